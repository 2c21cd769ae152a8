"""An ensemble of small MLPs that predict one step's distribution. They serve every step, so examples are many."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from eventtsf.data.features.lags import LagOutput
from eventtsf.nn.ensemble_linear import EnsembleLinear
from eventtsf.nn.state_encoder import MAX_INPUT
from eventtsf.nn.step_distribution import StepParameters
from eventtsf.options import ModelOptions

LEARNED_CONDITIONING_COUNT = 2
CONDITIONING_FEATURE_COUNT = LEARNED_CONDITIONING_COUNT + 1  # with the log scale
INITIAL_LOG_SCALE = -1
LOG_SCALE_RANGE = (-6, 3)
MAX_SKEW = 1.5
# These set how fast an output moves under Adam, whose steps have the same size for every weight.
GATE_GAIN = 0.3
ZERO_LOGIT_GAIN = 3
OPTIONAL_OFFSET_STRIDE = 3  # between the members that read last year, which identifies a date in a short series
NOISE_RATIO = 30  # of the most regularized member's input noise to the least regularized one's


class InputSizes(NamedTuple):
    lag_features: int
    known_features: int  # the calendar and the events' timing
    features: int
    offsets: int
    optional_offsets: int  # the last offsets, which only some members read


class StepPoints(NamedTuple):
    """The inputs that depend on no sample. They start with (members or 1, ...); see `HeadInputs`."""

    known_features: Tensor
    features: Tensor
    offsets: Tensor
    prior_offset: Tensor
    zero_logit: Tensor


class EncodedPoints(NamedTuple):
    hidden: Tensor
    offsets: Tensor
    prior_offset: Tensor
    zero_logit: Tensor


class StepMLP(nn.Module):
    """The location is the seasonal mean, plus a learned shift, plus each offset times a learned gate.

    Gated offsets follow a series' own effects beyond the range of the training data, which a shift does not. The
    members differ in their input noise and in the optional offsets, since small data sets need far more regularization
    than large ones. Calibration then weights them.
    """

    noise_levels: Tensor
    offset_mask: Tensor

    def __init__(self, sizes: InputSizes, options: ModelOptions) -> None:
        super().__init__()
        count = options.members
        width = options.head_width
        self.lag_projection = EnsembleLinear(count, sizes.lag_features, width)
        self.known_projection = EnsembleLinear(count, sizes.known_features, width)
        # An input that is always 0 in training, such as last year in a short series, keeps the weight 0.
        self.feature_projection = EnsembleLinear(count, sizes.features + sizes.offsets, width, starts_at_zero=True)
        self.hidden_layer = EnsembleLinear(count, width, width)
        self.dropout = nn.Dropout(options.dropout)
        self.output_projection = EnsembleLinear(count, width, 2, starts_at_zero=True)  # location and log scale
        self.shape_projection = EnsembleLinear(count, width, 2, starts_at_zero=True)  # skew and zero logit
        self.gate_projection = EnsembleLinear(count, width, sizes.offsets, starts_at_zero=True)
        self.skip_projection = EnsembleLinear(count, sizes.lag_features, 1, starts_at_zero=True)
        self.conditioning_projection = EnsembleLinear(count, width, LEARNED_CONDITIONING_COUNT)
        noise_levels = options.input_noise * NOISE_RATIO ** torch.linspace(-1, 0, count)
        self.register_buffer("noise_levels", noise_levels, persistent=False)
        offset_mask = torch.ones(count, sizes.offsets)
        offset_mask[torch.arange(count) % OPTIONAL_OFFSET_STRIDE > 0, sizes.offsets - sizes.optional_offsets :] = 0
        self.register_buffer("offset_mask", offset_mask, persistent=False)

    def encode_points(self, points: StepPoints) -> EncodedPoints:
        offsets = points.offsets * self.offset_mask.view(
            -1, *[1] * (points.offsets.dim() - 2), self.offset_mask.shape[1]
        )
        # The calendar and the covariates are exact and sparse, so only the most regularized members blur them.
        features = self._add_noise(points.features, power=2).expand(*offsets.shape[:-1], -1)
        offsets = self._add_noise(offsets) * (offsets != 0)
        features = torch.cat([features, offsets], -1).clamp(-MAX_INPUT, MAX_INPUT)
        known = self.known_projection(self._add_noise(points.known_features, power=2))
        return EncodedPoints(known + self.feature_projection(features), offsets, points.prior_offset, points.zero_logit)

    def forward(
        self, points: EncodedPoints, lags: LagOutput, state_term: Tensor | None = None
    ) -> tuple[StepParameters, Tensor]:
        """Return each member's parameters (members, ...) and last hidden layer (members, ..., width)."""
        lag_features = self._add_noise(lags.features)
        hidden = self.lag_projection(lag_features.clamp(-MAX_INPUT, MAX_INPUT)) + points.hidden
        hidden = F.silu(hidden if state_term is None else hidden + state_term)
        hidden = hidden + F.silu(self.hidden_layer(self.dropout(hidden) if self._is_perturbed(hidden) else hidden))
        shift, log_scale = self.output_projection(hidden).float().unbind(-1)
        skew, zero_shift = self.shape_projection(hidden).float().unbind(-1)
        gated_offset = GATE_GAIN * (self.gate_projection(hidden).float() * points.offsets).sum(-1)
        linear_shift = self.skip_projection(lag_features)[..., 0].float()
        parameters = StepParameters(
            location=lags.seasonal_mean + points.prior_offset + gated_offset + linear_shift + shift,
            log_scale=(log_scale + INITIAL_LOG_SCALE).clamp(*LOG_SCALE_RANGE),
            skew=skew.clamp(-MAX_SKEW, MAX_SKEW),
            zero_logit=points.zero_logit + ZERO_LOGIT_GAIN * zero_shift,
        )
        return parameters, hidden

    def compute_conditioning(self, hidden: Tensor, log_scale: Tensor) -> Tensor:
        """Return what the denoiser reads of the members' `hidden` layers and the ensemble's `log_scale`."""
        learned = self.conditioning_projection(hidden).float().mean(0)
        return torch.cat([learned, log_scale[..., None] - INITIAL_LOG_SCALE], -1)

    def _add_noise(self, x: Tensor, power: int = 1) -> Tensor:
        if not self._is_perturbed(x):
            return x
        return torch.addcmul(x, self.noise_levels[:, None, None] ** power, torch.randn_like(x))

    def _is_perturbed(self, x: Tensor) -> bool:
        """Noise and dropout act on the members' own (members, points, features), not on the flow's whole windows."""
        return self.training and x.dim() == 3
