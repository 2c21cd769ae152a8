"""Metrics as torchmetrics with per-case states."""

from common.metrics.base import CaseMetric, ValueMetric
from common.metrics.point import MAE, MSE, RMSE
from common.metrics.probabilistic import CRPS, WQL, Cover80

__all__ = ["CRPS", "MAE", "MSE", "RMSE", "WQL", "CaseMetric", "Cover80", "ValueMetric"]
