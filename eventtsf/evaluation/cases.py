"""The rolling origins of a held-out split, and their targets. Given the horizon, they depend on the data alone."""

import math

import numpy as np

from common.errors import InputError
from eventtsf.data.batch import Origins
from eventtsf.data.dataset import SeriesDataset
from eventtsf.data.splits import MAX_TIMESTAMP


class BacktestCases:
    """Origins lie half a horizon apart, from the split's first step. A split shorter than the horizon shortens it.

    Attributes:
        segment_length: The frequency's default segment. Strides are multiples of it, and `@events` scores use it.
        available_count: The number of origins, of which `max_cases` evenly spaced ones are kept.
    """

    def __init__(self, dataset: SeriesDataset, split_name: str, horizon: int, max_cases: int) -> None:
        self.dataset = dataset
        self.split_name = split_name
        step_range = dataset.split.get_step_range(dataset.series, split_name)
        self._stop_steps = step_range.stop
        self.horizon = int(min(horizon, (step_range.stop - step_range.start).max()))
        if self.horizon == 0:
            raise InputError(f"The data has no {split_name} part. Evaluate --part dev, or set --data.test_fraction.")
        self.segment_length = dataset.series.frequency.get_seasonality().segment_length
        self.stride = self.segment_length * max(1, math.ceil(self.horizon / self.segment_length) // 2)

        steps_by_series = [self._list_steps(start, stop) for start, stop in zip(*step_range, strict=True)]
        series_indices = np.repeat(np.arange(len(steps_by_series)), list(map(len, steps_by_series)))
        origins = Origins(series_indices, np.concatenate(steps_by_series))
        origins = origins.select(origins.steps > 0)  # a forecast needs a history
        self.available_count = len(origins)
        kept = np.linspace(0, len(origins) - 1, min(max_cases, len(origins)))
        self.origins = origins.select(kept.round().astype(int))

    def __len__(self) -> int:
        return len(self.origins)

    def _list_steps(self, start: int, stop: int) -> np.ndarray:
        """Return one series' origins. If its share of the split is shorter than the horizon, that share is scored."""
        if start == stop:
            return np.empty(0, np.int64)
        return np.arange(start, max(start, stop - self.horizon) + 1, self.stride)

    def get_targets(self, origins: Origins) -> np.ndarray:
        """Return the observed values, with NaN after the end of the split: (origins, horizon)."""
        steps = origins.steps[:, None] + np.arange(self.horizon)
        return self.dataset.series.get_values(origins.series_indices, steps, self._stop_steps[origins.series_indices])

    def compute_event_mask(self, origins: Origins) -> np.ndarray:
        """Return which steps lie in a segment with an event, known at the origin or not: (origins, horizon)."""
        length = self.segment_length
        steps = origins.steps[:, None] + np.arange(self.horizon + 1)
        step_starts = self.dataset.series.get_step_starts(origins.series_indices[:, None], steps)
        event_mask = np.zeros((len(origins), self.horizon), bool)
        for index, series_index in enumerate(origins.series_indices):
            spans = self.dataset.calendar.find_visible(series_index, step_starts[index], MAX_TIMESTAMP)
            for start, stop in zip(spans.start_steps.clip(0), spans.stop_steps, strict=True):
                event_mask[index, start // length * length : math.ceil(stop / length) * length] = True
        return event_mask
