"""The direct head: all events of a point forecast in one pass, from the frozen transformer's state at the origin.

The OTD aligns each type separately, so a forecast is a number of events per type and their times. For each candidate
type, the head proposes increasing times and predicts the decreasing gain in OTD of appending each. A forecast of M
events is the M proposals of highest gain.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from common.nn.embeddings import build_mlp, build_zero_linear
from reditt.nn.history_embedding import KERNELS, TYPE_COUNT_FEATURES
from reditt.options import MAX_DIRECT_HORIZON

HIDDEN_WIDTH = 64
MAX_CANDIDATE_TYPES = 12
MAX_GAIN = 2  # of an exact match, in units of the OTD cost
LOG_GAP_RANGE = (-12, 8)


class OriginState(NamedTuple):
    """What the transformer and the bank provide at each origin."""

    state: Tensor  # (origins, width)
    token: Tensor  # (origins, width)
    type_logits: Tensor  # (origins, types), of the next event
    type_counts: Tensor  # (origins, TYPE_COUNT_FEATURES, types)
    reference_counts: Tensor  # (origins, types), in the continuations of the references


class TypeFeatures(NamedTuple):
    """The scalar inputs of a candidate type, beside its counts: (origins, candidates) each."""

    next_probability: Tensor
    next_log_probability: Tensor
    log_reference_count: Tensor
    frequency: Tensor
    log_frequency: Tensor


class DirectHeadInputs(NamedTuple):
    """The size of these is independent of the number of types, so training can hold them for all of its origins."""

    context: Tensor  # (origins, 2 * width)
    candidate_types: Tensor  # (origins, candidates)
    frequencies: Tensor  # (origins, candidates): a rough estimate of each type's fraction of the next events
    type_features: Tensor  # (origins, candidates, features)


class ProposedEvents(NamedTuple):
    """(origins, events) each, in order of decreasing gain. Within a type, that is the order of time."""

    times: Tensor  # since the origin, in mean gaps
    types: Tensor
    gains: Tensor  # in units of the OTD cost


class DirectHead(nn.Module):
    """All candidate types share the weights, so a rare type is forecast from its counts as a frequent one is.

    Attributes:
        otd_cost: The OTD cost that the head is trained for, in mean gaps.
        is_validated: For each horizon from 0, whether the head may replace the consensus.
    """

    type_prior: Tensor
    otd_cost: Tensor
    is_validated: Tensor

    def __init__(self, type_counts: list[int], state_width: int, otd_cost: float = 1.0) -> None:
        super().__init__()
        self.context_projection = build_mlp(2 * state_width + 2, 2 * HIDDEN_WIDTH, HIDDEN_WIDTH)
        self.type_embedding = nn.Embedding(len(type_counts), HIDDEN_WIDTH)
        nn.init.normal_(self.type_embedding.weight, std=0.3)
        self.feature_projection = nn.Linear(TYPE_COUNT_FEATURES + len(TypeFeatures._fields), HIDDEN_WIDTH)
        self.hidden_layer = nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH)
        self.pooled_layer = nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH)
        self.output_layer = build_zero_linear(HIDDEN_WIDTH, 2 * MAX_DIRECT_HORIZON)
        self.register_buffer("type_prior", torch.tensor(type_counts) / sum(type_counts), persistent=False)
        self.register_buffer("otd_cost", torch.tensor(otd_cost))
        self.register_buffer("is_validated", torch.zeros(MAX_DIRECT_HORIZON + 1, dtype=torch.bool))

    def supports_forecast(self, horizon: int, otd_cost: float) -> bool:
        """Return whether the head is validated for `horizon`, and trained for `otd_cost` in mean gaps."""
        is_validated = horizon <= MAX_DIRECT_HORIZON and bool(self.is_validated[horizon])
        return is_validated and math.isclose(float(self.otd_cost), otd_cost, rel_tol=1e-5)

    def build_inputs(self, origin: OriginState) -> DirectHeadInputs:
        """Select the most frequent types of each origin as candidates. This uses no trained weight."""
        log_probabilities = origin.type_logits.log_softmax(-1)
        history_counts = origin.type_counts[:, KERNELS.index("slow_decay")]
        pseudo_counts = history_counts + origin.reference_counts / 4 + 2 * log_probabilities.exp() + 3 * self.type_prior
        candidate_count = min(MAX_CANDIDATE_TYPES, len(self.type_prior))
        frequencies, types = F.normalize(pseudo_counts, p=1, dim=-1).topk(candidate_count)
        log_probabilities = log_probabilities.gather(-1, types)
        # The factors and shifts bring each feature to roughly unit scale.
        features = TypeFeatures(
            next_probability=3 * log_probabilities.exp(),
            next_log_probability=log_probabilities.clamp(min=-10) / 3 + 1,
            log_reference_count=origin.reference_counts.gather(-1, types).log1p(),
            frequency=3 * frequencies,
            log_frequency=frequencies.log() / 2 + 1.5,
        )
        counts = origin.type_counts.mT.take_along_dim(types[..., None], 1)
        type_features = torch.cat([(3 * counts).log1p(), torch.stack(features, -1)], -1)
        return DirectHeadInputs(torch.cat([origin.state, origin.token], -1), types, frequencies, type_features)

    def forward(self, inputs: DirectHeadInputs, horizon: int, extra_count: int = 0) -> ProposedEvents:
        """Return the best `horizon` proposals, followed by at most `extra_count` of the next best."""
        context = F.pad(inputs.context, (0, 1), value=horizon / 10 - 1.5)
        context = F.pad(context, (0, 1), value=math.log(horizon / 10))
        x = self.type_embedding(inputs.candidate_types) + self.feature_projection(inputs.type_features)
        x = x + self.context_projection(context)[:, None]
        activation = F.silu(x)
        x = x + self.hidden_layer(activation) + self.pooled_layer(activation.mean(1, keepdim=True))
        log_gaps, decay_logits = self.output_layer(F.silu(x)).float().chunk(2, -1)
        # At initialization, a frequent type has shorter gaps and a gain that decays more slowly.
        frequencies = inputs.frequencies[..., None]
        times = (0.7 * log_gaps.clamp(*LOG_GAP_RANGE).exp() / frequencies.sqrt()).cumsum(-1)
        decays = F.softplus(decay_logits - (horizon * frequencies + 0.5).log()).cumsum(-1).flatten(1)
        best = decays.argsort(dim=-1, stable=True)[:, : horizon + extra_count]
        return ProposedEvents(
            times=times.flatten(1).gather(1, best),
            types=inputs.candidate_types.gather(1, best // MAX_DIRECT_HORIZON),
            gains=MAX_GAIN * (-decays.gather(1, best)).exp(),
        )
