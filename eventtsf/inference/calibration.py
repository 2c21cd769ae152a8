"""Forecasts of the dev split weight the seasonal head's members and correct its scale.

The dev split holds few independent windows and has already selected the epoch, so every correction is conservative.
"""

import numpy as np
import torch

from common.metrics import CRPS
from common.quantiles import compute_quantiles
from common.random_state import preserve_random_state, seed_torch
from eventtsf.data.split_windows import SplitWindows
from eventtsf.inference.sampling import sample_paths
from eventtsf.model.eventtsf_model import EventTSFModel
from eventtsf.nn.location_scale_head import MemberPredictions, SeasonalHead
from eventtsf.nn.recursive_head import RecursiveHead
from eventtsf.nn.step_distribution import StepParameters

UNIFORM_PRIOR_STRENGTH = 0.01  # the relative loss that one nat of divergence from equal member weights must save
WEIGHTING_STEPS = 60
WEIGHTING_LEARNING_RATE = 0.15
SHRINKAGE_FACTORS = (1.0, 0.8, 0.6, 0.4)
CRPS_TOLERANCE = 0.005  # the search goes on while the CRPS is within this fraction of the best
SCALE_FACTOR_RANGE = (0.75, 2.0)
SCALE_FACTOR_POWER = 0.5
SELECTION_MARGIN = 1.05  # the dev split has chosen the epoch and the member weights, so its errors are too small
MAX_SCALE_GROWTH = 0.5  # that of a random walk


def fit_member_logits(predictions: MemberPredictions) -> torch.Tensor:
    """Return the logits of the member weights that minimize the ensemble's loss, shrunk towards equal weights."""
    member_count = len(predictions.parameters.location)
    logits = predictions.values.new_zeros(member_count, requires_grad=True)

    def compute_loss() -> torch.Tensor:
        average = predictions.parameters.average_members(logits.softmax(0))
        return predictions._replace(parameters=average).compute_loss(zero_loss_weight=0)

    initial_loss = compute_loss().detach().clamp(min=1e-9)
    optimizer = torch.optim.Adam([logits], WEIGHTING_LEARNING_RATE)
    for _ in range(WEIGHTING_STEPS):
        negative_entropy = logits.softmax(0) @ logits.log_softmax(0)
        optimizer.zero_grad()
        (compute_loss() / initial_loss + UNIFORM_PRIOR_STRENGTH * negative_entropy).backward()
        optimizer.step()
    return logits.detach()


def compute_scale_factor(paths: np.ndarray, targets: np.ndarray) -> float:
    """Return a power below 1 of the factor by which the 80% interval must widen to cover 80% of `targets`."""
    low, median, high = np.moveaxis(compute_quantiles(paths, (0.1, 0.5, 0.9)), -1, 0)
    error = targets - median
    half_width = np.where(error > 0, high, low) - median
    # The scale does not govern the mass at zero.
    is_valid = ~np.isnan(error) & (half_width != 0) & (targets != 0) & (low != 0)
    required_factor = np.quantile(error[is_valid] / half_width[is_valid], 0.8) if is_valid.any() else 1.0
    return float(np.clip(SELECTION_MARGIN * required_factor**SCALE_FACTOR_POWER, *SCALE_FACTOR_RANGE))


def compute_scale_growth(paths: np.ndarray) -> float:
    """Return the exponent of the lead by which the spread grows from the horizon's first half to its second."""
    half = paths.shape[1] // 2
    spreads = paths.std(-1)
    if half == 0 or not spreads[:, :half].any():
        return 0
    # The halves' mean leads are a quarter and three quarters of the horizon.
    growth = np.log(max(1, spreads[:, -half:].mean() / spreads[:, :half].mean())) / np.log(3)
    return float(min(growth, MAX_SCALE_GROWTH))


@preserve_random_state()
def calibrate_head(model: EventTSFModel, dev_windows: SplitWindows) -> None:
    """Set the seasonal head's calibration buffers. `model` must be in evaluation mode."""
    head = model.head
    if not isinstance(head, SeasonalHead):
        return
    options = model.options
    seed_torch(model.device, 0)
    with torch.no_grad():
        batches = dev_windows.build_fixed_batches(options.dev_windows, model.device)
        parameters, *targets_by_batch = zip(*map(model.predict_members, batches), strict=True)
    members = StepParameters(*(torch.cat(fields, 1) for fields in zip(*parameters, strict=True)))
    with torch.enable_grad():
        predictions = MemberPredictions(members, *(torch.cat(fields, 1) for fields in targets_by_batch))
        head.member_logits.copy_(fit_member_logits(predictions))

    origins = dev_windows.select_fixed_origins(options.calibration_windows)
    targets = dev_windows.get_targets(origins)
    head.scale_factor.fill_(1)

    def sample_dev_paths() -> np.ndarray:
        return sample_paths(model, dev_windows.builder, origins, model.spec.horizon, options.calibration_samples)

    if isinstance(head, RecursiveHead):
        best_crps = np.inf
        chosen_factor = 1.0
        for factor in SHRINKAGE_FACTORS:
            head.shrinkage_factor.fill_(factor)
            totals, _ = CRPS().compute_terms(torch.from_numpy(sample_dev_paths()), torch.from_numpy(targets))
            if float(totals.sum()) >= (1 + CRPS_TOLERANCE) * best_crps:
                break
            best_crps = min(best_crps, float(totals.sum()))
            chosen_factor = factor
        head.shrinkage_factor.fill_(chosen_factor)
    paths = sample_dev_paths()
    head.scale_factor.fill_(compute_scale_factor(paths, targets))
    if not isinstance(head, RecursiveHead):  # whose spread grows through its own samples
        head.scale_growth.fill_(compute_scale_growth(paths))
