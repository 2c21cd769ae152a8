"""Errors of point forecasts: the samples' mean or median."""

from torch import Tensor

from common.metrics.base import ValueMetric, compute_tensor_quantiles


class MSE(ValueMetric):
    def error(self, samples: Tensor, target: Tensor) -> Tensor:
        return (samples.mean(-1) - target).square()


class RMSE(MSE):
    power = 0.5


class MAE(ValueMetric):
    def error(self, samples: Tensor, target: Tensor) -> Tensor:
        return (compute_tensor_quantiles(samples, (0.5,))[..., 0] - target).abs()
