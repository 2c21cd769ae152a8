"""Metrics of the next event."""

import numpy as np
import torch
from torch import Tensor

from common.metrics import CaseMetric
from reditt.data.sequences import NextEvents, OutcomeScores


class GapRMSE(CaseMetric):
    power = 0.5

    def compute_terms(self, forecast: NextEvents, truth: NextEvents) -> tuple[Tensor, Tensor]:
        return torch.from_numpy((forecast.gaps - truth.gaps) ** 2), torch.ones(len(truth.gaps))


class GapMAE(CaseMetric):
    def compute_terms(self, forecast: NextEvents, truth: NextEvents) -> tuple[Tensor, Tensor]:
        medians = forecast.gaps if forecast.median_gaps is None else forecast.median_gaps
        return torch.from_numpy(np.abs(medians - truth.gaps)), torch.ones(len(truth.gaps))


class TypeAccuracy(CaseMetric):
    higher_is_better = True

    def compute_terms(self, forecast: NextEvents, truth: NextEvents) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(forecast.types == truth.types), torch.ones(len(truth.types))


class LogLikelihood(CaseMetric):
    higher_is_better = True

    def compute_terms(self, forecast: OutcomeScores, is_last: np.ndarray) -> tuple[Tensor, Tensor]:
        return _skip_missing(forecast.log_likelihood)


class EndBrier(CaseMetric):
    """The Brier score of "no further event until the end of observation", which is known for every event."""

    def compute_terms(self, forecast: OutcomeScores, is_last: np.ndarray) -> tuple[Tensor, Tensor]:
        return _skip_missing((forecast.silence_probability - is_last) ** 2)


def _skip_missing(values: np.ndarray) -> tuple[Tensor, Tensor]:
    is_known = ~np.isnan(values)
    return torch.from_numpy(np.where(is_known, values, 0)), torch.from_numpy(is_known)
