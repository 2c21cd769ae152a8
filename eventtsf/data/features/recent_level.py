"""The lead, and the recent level beside the seasonal mean."""

import numpy as np

from eventtsf.data.features.context import (
    InputSource,
    StepInputs,
    WindowContext,
    compute_decaying_means,
    compute_weighted_mean,
)
from eventtsf.data.features.lags import EVENT_DISCOUNT
from eventtsf.data.window_spec import SEASON_COUNT


class RecentLevel(InputSource):
    offset_count = 12
    feature_count = 2

    def compute_inputs(self, context: WindowContext, seasonal_mean: np.ndarray) -> StepInputs:
        spec = context.spec
        segment_length = spec.segment_length
        is_regular = context.split_seasons(context.memory.is_regular, SEASON_COUNT)
        values = context.split_seasons(context.memory.values, SEASON_COUNT)
        event_mask = context.split_seasons(context.memory_event_mask, SEASON_COUNT)
        weights = is_regular * (1 - np.float32(EVENT_DISCOUNT) * event_mask)
        long_mean = compute_weighted_mean(values, weights, 1)

        def flatten(seasons: np.ndarray) -> np.ndarray:
            return seasons.reshape(context.batch_size, -1)

        residuals = flatten(values - long_mean[:, None])
        shifts = compute_decaying_means(residuals, flatten(weights), (2, segment_length, 3 * segment_length))[:, None]
        levels = compute_decaying_means(flatten(values), flatten(weights), (segment_length / 6, segment_length))
        profile = context.compute_profile(seasonal_mean)[..., None]
        seasonal = np.stack([long_mean, _compute_median(values, is_regular), values[:, -1]], -1)
        is_available = np.stack([is_regular.any(1), is_regular.any(1), is_regular[:, -1]], -1)
        seasonal = (context.repeat_season(seasonal) - seasonal_mean[..., None]) * context.repeat_season(is_available)
        # The head has no examples of leads beyond the training horizon.
        leads = np.arange(context.future_length).clip(max=spec.horizon - 1)
        return StepInputs(
            offsets=[seasonal, shifts, shifts * profile, levels[:, None] - seasonal_mean[..., None], profile],
            features=[2 * np.log1p(leads) / np.log1p(spec.horizon) - 1, np.exp(-leads / segment_length)],
        )


def _compute_median(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the median along axis 1 of the values in `mask`, or 0. `np.nanmedian` is many times slower."""
    ordered = np.sort(np.where(mask, values, np.inf), 1)
    count = mask.sum(1, keepdims=True)
    middle = np.take_along_axis(ordered, np.concatenate([(count - 1).clip(0) // 2, count // 2], 1), 1)
    return np.where(count[:, 0] > 0, middle.mean(1), 0)
