"""Known, past and static covariates."""

import numpy as np

from eventtsf.data.features.context import InputSource, StepInputs, WindowContext
from eventtsf.data.features.lags import RECENT_SEASON_COUNT
from eventtsf.data.window_spec import WindowSpec

SHORT_MEAN_LENGTH = 3
LONG_MEAN_SEGMENTS = 3
SHORT_LAGS = (1, 2, 3, 4, 5, 6, 7)


class KnownCovariates(InputSource):
    """Each step's value, its rolling means, and what it was during the values behind the seasonal mean."""

    def __init__(self, spec: WindowSpec) -> None:
        self.feature_count = 8 * spec.covariates.known.channel_count

    def compute_inputs(self, context: WindowContext, seasonal_mean: np.ndarray) -> StepInputs:
        spec = context.spec
        origin = context.memory_length
        past, future = np.split(context.known_covariates, [origin], 1)
        cumulative = context.known_covariates.cumsum(1, dtype=np.float64)
        rolling_means = [
            (cumulative[:, origin:] - cumulative[:, origin - length : -length]) / length
            for length in (SHORT_MEAN_LENGTH, spec.segment_length, LONG_MEAN_SEGMENTS * spec.segment_length)
        ]
        is_regular = context.memory.is_regular[..., None]
        seasonal = context.compute_seasonal_mean(past, is_regular, RECENT_SEASON_COUNT)
        change = (future - seasonal) / spec.covariates.known.channel_stds
        recent = [past[:, -length:].mean(1, keepdims=True) for length in (spec.segment_length, spec.season_length)]
        return StepInputs(features=[future, *rolling_means, seasonal, change, *recent])


class PastCovariates(InputSource):
    """The lags of each step, where the latest value stands for those from the origin on, and recent means."""

    def __init__(self, spec: WindowSpec) -> None:
        self.lags = np.unique([*SHORT_LAGS, spec.segment_length, spec.season_length])
        self.feature_count = (len(self.lags) + 2) * spec.covariates.past.channel_count

    def compute_inputs(self, context: WindowContext, seasonal_mean: np.ndarray) -> StepInputs:
        spec = context.spec
        length = max(RECENT_SEASON_COUNT * spec.season_length, self.lags[-1])
        past = context.get_past_covariates(np.arange(-length, 0))
        level = past.mean(1, keepdims=True)
        deviations = (past - level) / spec.covariates.past.channel_stds
        lagged = deviations[:, (np.arange(context.future_length)[:, None] - self.lags).clip(max=-1)]
        recent = deviations[:, -spec.segment_length :].mean(1, keepdims=True)
        return StepInputs(features=[lagged.reshape(*lagged.shape[:2], -1), recent, level])


class StaticCovariates(InputSource):
    def __init__(self, spec: WindowSpec) -> None:
        self.feature_count = spec.covariates.static.channel_count

    def compute_inputs(self, context: WindowContext, seasonal_mean: np.ndarray) -> StepInputs:
        return StepInputs(features=[context.get_static_covariates()[:, None]])
