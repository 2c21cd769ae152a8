"""The split of all series into train, dev and test by time."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from common.errors import InputError
from common.options import SplitOptions
from eventtsf.data.frequency import DAY
from eventtsf.data.series import SeriesCollection

MIN_TIMESTAMPS = 12
MIN_DAYS_FOR_DAILY_SPLIT = 20
MAX_TIMESTAMP = 2**62


class StepRange(NamedTuple):
    """The steps [start, stop) of each series."""

    start: np.ndarray
    stop: np.ndarray


class TimeSplit(NamedTuple):
    """The timestamps at which the splits start. All series share them, so no training value follows a scored one."""

    dev_start: int
    test_start: int  # MAX_TIMESTAMP without a test split

    @classmethod
    def from_series(cls, series: SeriesCollection, options: SplitOptions) -> "TimeSplit":
        """Split the observed timestamps by count, at midnights if steps are sub-daily and there are enough days."""
        observed = [
            np.unique(series.get_step_starts(np.array(index), np.flatnonzero(~np.isnan(values))))
            for index, values in enumerate(np.split(series.values, series.offsets[1:-1]))
        ]
        timestamps = np.sort(pd.unique(np.concatenate(observed)))
        if len(timestamps) < MIN_TIMESTAMPS:
            raise InputError(
                f"Too little data: a fit needs {MIN_TIMESTAMPS} timestamps, and there are {len(timestamps)}."
            )
        days = np.unique(timestamps // DAY) * DAY
        by_day = series.frequency.min_step_duration < DAY and len(days) >= MIN_DAYS_FOR_DAILY_SPLIT
        boundaries = days if by_day else timestamps

        def get_index(fraction: float) -> int:
            return int(len(boundaries) * fraction + 1e-9)  # a whole number must not round down

        test_index = get_index(1 - options.test_fraction)
        dev_index = min(test_index - 1, get_index(1 - options.test_fraction - options.dev_fraction))
        test_start = int(boundaries[test_index]) if test_index < len(boundaries) else MAX_TIMESTAMP
        return cls(int(boundaries[dev_index]), test_start)

    def get_step_range(self, series: SeriesCollection, split_name: str) -> StepRange:
        dev_step = series.count_steps_before(self.dev_start)
        test_step = series.count_steps_before(self.test_start)
        ranges = {
            "train": StepRange(np.zeros_like(dev_step), dev_step),
            "dev": StepRange(dev_step, test_step),
            "train+dev": StepRange(np.zeros_like(dev_step), test_step),
            "test": StepRange(test_step, series.lengths),
        }
        return ranges[split_name]
