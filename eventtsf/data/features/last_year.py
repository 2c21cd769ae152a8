"""The same steps of earlier years, adjusted to the current level."""

from typing import NamedTuple

import numpy as np

from eventtsf.data.features.context import EPSILON, InputSource, StepInputs, WindowContext, compute_weighted_mean
from eventtsf.data.features.lags import RECENT_SEASON_COUNT

YEAR_COUNT = 3
LEVEL_RATIO_RANGE = (0.5, 2)
LEVEL_DECAY = 1.5  # over the segment whose level is compared between years
ANNUAL_SMOOTHING_LENGTHS = (1, 3, 7)  # in steps
ANNUAL_PRIOR_WEIGHT = 0.7
AVAILABILITY_CODE = 3  # stands out from the input noise, since the error is far lower with a year of history


class _YearEstimate(NamedTuple):
    offsets: np.ndarray  # (batch, future_length, smoothing lengths)
    is_available: np.ndarray  # (batch, future_length, 1)


class LastYear(InputSource):
    """Gives the latest available year and the mean of YEAR_COUNT years, each unsmoothed and smoothed twice."""

    offset_count = 2 * len(ANNUAL_SMOOTHING_LENGTHS)
    feature_count = 1

    def compute_inputs(self, context: WindowContext, seasonal_mean: np.ndarray) -> StepInputs:
        year_length = context.spec.frequency.steps_per_year
        year_count = np.clip((context.origins.steps.max() + context.future_length) // year_length, 1, YEAR_COUNT)
        years = [_estimate_year(context, seasonal_mean, year * year_length) for year in range(1, year_count + 1)]
        offsets, is_available = map(np.stack, zip(*years, strict=True))
        latest = (offsets * (is_available & (is_available.cumsum(0) == 1))).sum(0)
        prior_weight = ANNUAL_PRIOR_WEIGHT * context.spec.has_annual_season
        return StepInputs(
            offsets=[latest, compute_weighted_mean(offsets, is_available, 0)],
            features=[AVAILABILITY_CODE * (is_available.any(0) & context.spec.has_annual_season)],
            prior_offset=prior_weight * latest[..., 0],
        )


def _estimate_year(context: WindowContext, seasonal_mean: np.ndarray, lag: int) -> _YearEstimate:
    spec = context.spec
    season_length = spec.season_length
    is_annual = spec.has_annual_season
    level_length = spec.segment_length if is_annual else RECENT_SEASON_COUNT * season_length
    smoothing_lengths = ANNUAL_SMOOTHING_LENGTHS if is_annual else (1, season_length, level_length)
    margin = max(level_length, smoothing_lengths[-1])
    leads = np.arange(-margin, context.future_length + smoothing_lengths[-1] // 2 + 1)
    past = context.get_past_values(leads - lag)

    before_origin = slice(margin - level_length, margin)
    weights = past.is_regular[:, before_origin] & context.memory.is_regular[:, -level_length:]
    weights = weights * np.exp(np.linspace(-LEVEL_DECAY * is_annual, 0, level_length, dtype=np.float32))
    level = compute_weighted_mean(context.memory.values[:, -level_length:], weights, 1)[:, None]
    past_level = compute_weighted_mean(past.values[:, before_origin], weights, 1)[:, None]
    zero_level = context.zero_level[:, :1]
    ratio = ((level - zero_level + EPSILON) / (past_level - zero_level).clip(EPSILON)).clip(*LEVEL_RATIO_RANGE)
    ratio = np.where(context.support.is_non_negative[:, None], ratio, 1)

    if is_annual:
        estimates = level + ratio * (past.values - past_level)
        mask = past.is_regular
    else:
        # The error that the seasonal mean had in that year.
        seasons = context.split_seasons(past.values[:, before_origin], RECENT_SEASON_COUNT)
        is_regular = context.split_seasons(past.is_regular[:, before_origin], RECENT_SEASON_COUNT)
        phases = leads % season_length
        estimates = ratio * (past.values - compute_weighted_mean(seasons, is_regular, 1)[:, phases])
        mask = past.is_regular & is_regular.any(1)[:, phases]

    future = np.arange(context.future_length) + margin
    smoothed, has_values = _smooth(estimates, mask, future, smoothing_lengths)
    if is_annual:
        return _YearEstimate(smoothed - seasonal_mean[..., None], has_values[..., :1])
    smoothed[..., 1:] *= context.compute_profile(seasonal_mean)[..., None]
    return _YearEstimate(smoothed, has_values[..., 1:2])


def _smooth(
    values: np.ndarray, mask: np.ndarray, centers: np.ndarray, lengths: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return masked means around the columns `centers`, and whether each has a value: (batch, centers, lengths)."""
    cumulative = np.stack([values * mask, mask]).cumsum(2, dtype=np.float64)
    stops = centers[:, None] + (np.array(lengths) - 1) // 2
    sums, counts = cumulative[..., stops] - cumulative[..., stops - np.array(lengths)]
    return (sums / counts.clip(1)).astype(np.float32), counts > 0
