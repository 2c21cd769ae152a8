"""Proper scoring rules and interval coverage of sampled forecasts."""

import torch
from torch import Tensor

from common.metrics.base import ValueMetric, compute_tensor_quantiles
from common.quantiles import LEVELS


class CRPS(ValueMetric):
    """E|X - y| - E|X - X'| / 2 over the samples, with the second term from their sorted order."""

    def error(self, samples: Tensor, target: Tensor) -> Tensor:
        sample_count = samples.shape[-1]
        rank = torch.arange(1, sample_count + 1).to(samples)
        residuals = (samples - target[..., None]).sort(-1).values
        half_spread = (residuals * (2 * rank - sample_count - 1)).sum(-1) / sample_count**2
        return residuals.abs().mean(-1) - half_spread


class WQL(ValueMetric):
    """Twice the pinball loss over |y|, averaged over the levels 0.1 to 0.9."""

    def error(self, samples: Tensor, target: Tensor) -> Tensor:
        residuals = target[..., None] - compute_tensor_quantiles(samples, LEVELS)
        levels = samples.new_tensor(LEVELS)
        return 2 * torch.maximum(levels * residuals, (levels - 1) * residuals).mean(-1)

    def compute_weight(self, target: Tensor) -> Tensor:
        return target.abs()


class Cover80(ValueMetric):
    """The fraction of values between the 0.1 and 0.9 quantiles."""

    higher_is_better = None

    def error(self, samples: Tensor, target: Tensor) -> Tensor:
        lower, upper = compute_tensor_quantiles(samples, (0.1, 0.9)).unbind(-1)
        return ((lower <= target) & (target <= upper)).to(target)
