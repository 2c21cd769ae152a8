"""The windows of the train split, of the dev split, or of both."""

import math

import numpy as np
import torch

from common.errors import InputError
from eventtsf.data.augmentation import NO_AUGMENTATION, Augmentation
from eventtsf.data.batch import Origins, WindowBatch
from eventtsf.data.splits import TimeSplit
from eventtsf.data.windows import CPU, WindowBuilder

FIXED_BATCH_SIZE = 48
SHORT_HISTORY_WEIGHT = 0.15
CANDIDATES_PER_ORIGIN = 8


class SplitWindows:
    """Windows whose targets all lie in one split. They see no event that starts after the end of that split."""

    def __init__(self, builder: WindowBuilder, split: TimeSplit, split_name: str) -> None:
        series = builder.series
        split_end = split.dev_start if split_name == "train" else split.test_start
        self.builder = builder.select_events(builder.calendar.is_known_before(split_end))
        step_range = split.get_step_range(series, split_name)
        self.stop_steps = step_range.stop
        in_split = np.zeros(len(series.values), bool)
        for offset, start, stop in zip(series.offsets[:-1], step_range.start.clip(1), step_range.stop, strict=True):
            in_split[offset + start : offset + stop] = True
        # An origin follows an observed value, as in prediction.
        self._value_indices = np.flatnonzero(in_split[1:] & ~np.isnan(series.values[:-1])) + 1
        if not len(self):
            raise InputError(f"Too little data: no series has a value to forecast in the {split_name} split.")

    def __len__(self) -> int:
        return len(self._value_indices)

    def sample_origins(self, rng: np.random.Generator, count: int) -> Origins:
        """Draw origins, and seldom those with less than a season of history.

        In two years of weekly data they are most origins, and unlike any forecast that follows.
        """
        candidates = self._to_origins(rng.choice(self._value_indices, CANDIDATES_PER_ORIGIN * count))
        weights = np.where(candidates.steps < self.builder.spec.season_length, SHORT_HISTORY_WEIGHT, 1)
        return candidates.select(rng.choice(len(weights), count, replace=False, p=weights / weights.sum()))

    def select_fixed_origins(self, max_count: int) -> Origins:
        """Return distinct random origins that are the same on every call."""
        return self._to_origins(np.random.default_rng(0).permutation(self._value_indices)[:max_count])

    def build_batch(
        self, origins: Origins, augmentation: Augmentation = NO_AUGMENTATION, device: torch.device = CPU
    ) -> WindowBatch:
        stop_steps = self.stop_steps[origins.series_indices]
        horizon = self.builder.spec.horizon
        return self.builder.build_windows(
            origins, horizon, stop_steps=stop_steps, augmentation=augmentation, device=device
        )

    def build_fixed_batches(self, max_window_count: int, device: torch.device = CPU) -> list[WindowBatch]:
        origins = self.select_fixed_origins(max_window_count)
        batches = np.array_split(np.arange(len(origins)), math.ceil(len(origins) / FIXED_BATCH_SIZE))
        return [self.build_batch(origins.select(indices), device=device) for indices in batches]

    def get_targets(self, origins: Origins) -> np.ndarray:
        """Return the values over the horizon, with NaN after the end of the split: (origins, horizon)."""
        steps = origins.steps[:, None] + np.arange(self.builder.spec.horizon)
        return self.builder.series.get_values(origins.series_indices, steps, self.stop_steps[origins.series_indices])

    def _to_origins(self, value_indices: np.ndarray) -> Origins:
        offsets = self.builder.series.offsets
        series_indices = offsets.searchsorted(value_indices, "right") - 1
        return Origins(series_indices, value_indices - offsets[series_indices])
