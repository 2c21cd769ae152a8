"""Metrics whose state is a sum and a weight for each case.

Such states add up exactly over ranks with uneven or empty shards, and they are what a paired bootstrap needs.
"""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from common.quantiles import compute_quantiles


class CaseMetric(Metric):
    """(sum of totals / sum of weights) ** power. A subclass implements `compute_terms`."""

    full_state_update = False
    higher_is_better: bool | None = False
    power = 1.0
    total: Tensor
    weight: Tensor

    def __init__(self, case_count: int = 1) -> None:
        super().__init__()
        self.add_state("total", torch.zeros(case_count, dtype=torch.float64), dist_reduce_fx="sum")
        self.add_state("weight", torch.zeros(case_count, dtype=torch.float64), dist_reduce_fx="sum")

    def compute_terms(self, forecast: Any, target: Any) -> tuple[Tensor, Tensor]:
        """Return the total and the weight of each row: (rows,), (rows,)."""
        raise NotImplementedError

    def update(self, forecast: Any, target: Any, case_indices: Tensor | None = None) -> None:
        """Add rows. `case_indices` gives the case of each row; by default all belong to case 0."""
        total, weight = self.compute_terms(forecast, target)
        if case_indices is None:
            case_indices = torch.zeros(len(total), dtype=torch.long)
        self.total.index_add_(0, case_indices.to(self.device), total.to(self.total))
        self.weight.index_add_(0, case_indices.to(self.device), weight.to(self.weight))

    def compute(self) -> Tensor:
        return (self.total.sum() / self.weight.sum()) ** self.power


class ValueMetric(CaseMetric):
    """Scores samples (rows, steps, samples) against values (rows, steps), and skips the values that are NaN."""

    def error(self, samples: Tensor, target: Tensor) -> Tensor:
        """Return the error of each step: (rows, steps)."""
        raise NotImplementedError

    def compute_weight(self, target: Tensor) -> Tensor:
        return torch.ones_like(target)

    def compute_terms(self, forecast: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        observed_mask = ~target.isnan()
        total = self.error(forecast, target).where(observed_mask, 0).sum(-1)
        weight = self.compute_weight(target).where(observed_mask, 0).sum(-1)
        return total, weight


def compute_tensor_quantiles(samples: Tensor, levels: tuple[float, ...]) -> Tensor:
    return torch.from_numpy(compute_quantiles(samples.numpy(force=True), levels)).to(samples)
