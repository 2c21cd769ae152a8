"""Time in ticks: whole multiples of a log's resolution, on the local wall clock if the log has a calendar."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from common.zones import get_zone_name
from reditt.data.sequences import Sequences

SECONDS_PER_DAY = 86_400
CALENDAR_RESOLUTIONS = (SECONDS_PER_DAY, 3600, 60, 1, 1e-3, 1e-6)  # in seconds, coarsest first
UNIX_SECONDS_RANGE = (6.3e8, 4.1e9)  # the years 1990 to 2100
UNIX_UNITS = (1, 1e-3, 1e-6, 1e-9)  # in seconds
FIRST_MONDAY = 4 * SECONDS_PER_DAY  # 1970-01-05
TIME_TOLERANCE = 4e-7  # in seconds; float64 rounds a Unix time by up to 2.4e-7
TICK_TOLERANCE = 1e-3
CONTINUOUS_RESOLUTION = 1e-7  # in mean gaps, for numeric times that lie on no grid
MAX_LOCAL_SECONDS = 2.2e11  # about the year 9000; time zones end at 9999


def detect_seconds_per_unit(sequences: Sequences) -> float | None:
    """Return the unit of date-times and of Unix times, and None for times that are on no calendar."""
    if sequences.has_datetimes:
        return 1.0
    low, high = UNIX_SECONDS_RANGE
    earliest, latest = sequences.times.min(), sequences.times.max()
    return next((unit for unit in UNIX_UNITS if low <= earliest * unit and latest * unit <= high), None)


@dataclass(frozen=True)
class Clock:
    resolution: float  # of a tick: in seconds on a calendar, and otherwise in the log's unit
    seconds_per_unit: float | None  # None without a calendar
    zone: str | None

    @classmethod
    def from_sequences(cls, train: Sequences, unix_zone: str | None = None) -> Self:
        """`unix_zone` is the zone of the wall clock for Unix times. By default it is UTC."""
        seconds_per_unit = detect_seconds_per_unit(train)
        if seconds_per_unit is None:
            return cls(_find_numeric_resolution(train.gaps[train.positions > 0]), None, None)
        zone = get_zone_name(train.zone) if train.has_datetimes else unix_zone
        seconds = _convert_to_local(train.numeric_times * seconds_per_unit, zone)
        for resolution in CALENDAR_RESOLUTIONS:
            if np.abs(seconds - np.round(seconds / resolution) * resolution).max() <= TIME_TOLERANCE:
                break
        return cls(resolution, seconds_per_unit, zone)

    @property
    def ticks_per_day(self) -> float | None:
        return None if self.seconds_per_unit is None else round(SECONDS_PER_DAY / self.resolution)

    @property
    def tick_length(self) -> float:
        """In the log's unit."""
        return self.resolution / (self.seconds_per_unit or 1)

    def convert_to_ticks(self, times: np.ndarray, sequences: Sequences) -> np.ndarray:
        """Convert numeric `times` on the time axis of `sequences`. On a calendar, tick 0 is a Monday's midnight."""
        if self.seconds_per_unit is None:
            return times / self.resolution
        seconds = _convert_to_local(times * self.seconds_per_unit, self._get_zone(sequences))
        return np.floor((seconds - FIRST_MONDAY + TIME_TOLERANCE) / self.resolution)

    def count_ticks(self, sequences: Sequences, origins: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the longest gap, in ticks, that leads from each of `origins` to no later than each of `times`."""
        is_finite = np.isfinite(times)
        starts = sequences.numeric_times[origins]
        ends = np.where(is_finite, times, starts)
        ticks = self.convert_to_ticks(ends, sequences) - self.convert_to_ticks(starts, sequences)
        return np.where(is_finite, np.floor(ticks + TICK_TOLERANCE).clip(min=0), np.inf)

    def convert_to_elapsed(self, sequences: Sequences, origins: np.ndarray, ticks: np.ndarray) -> np.ndarray:
        """Return the time in the log's unit from `origins` to `ticks` later. The arguments broadcast."""
        zone = self._get_zone(sequences)
        if self.seconds_per_unit is None or zone is None:
            return ticks * self.tick_length
        # A change of the UTC offset shortens or lengthens the interval.
        starts = sequences.numeric_times[origins] * self.seconds_per_unit
        local_starts = _convert_to_local(starts, zone)
        local_ends = local_starts + ticks * self.resolution
        offset_changes = (local_ends - _convert_from_local(local_ends, zone)) - (local_starts - starts)
        elapsed = ticks * self.resolution - offset_changes.round()
        return np.where(ticks > 0, elapsed.clip(min=0), 0) / self.seconds_per_unit

    def _get_zone(self, sequences: Sequences) -> str | None:
        """Date-times without a zone are on the wall clock already. Those with one are read in the zone of the fit."""
        if sequences.has_datetimes:
            return None if sequences.zone is None else self.zone or get_zone_name(sequences.zone)
        return self.zone


def _find_numeric_resolution(gaps: np.ndarray) -> float:
    """Return the step of the grid that all gaps lie on, or a negligible one if there is none."""
    finest = CONTINUOUS_RESOLUTION * (float(gaps.mean()) or 1.0)
    values = np.unique(np.r_[0, gaps])
    steps = np.diff(values)
    step = float(steps[steps > finest].min(initial=np.inf))
    if np.isfinite(step) and np.abs(values / step - np.round(values / step)).max() < TICK_TOLERANCE:
        return step
    return finest


def _to_whole_seconds(seconds: np.ndarray) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(np.floor(seconds.clip(max=MAX_LOCAL_SECONDS)).ravel().astype("datetime64[s]"))


def _convert_to_local(seconds: np.ndarray, zone: str | None) -> np.ndarray:
    if zone is None:
        return seconds
    instants = _to_whole_seconds(seconds)
    local = instants.tz_localize("UTC").tz_convert(zone).tz_localize(None)
    return seconds + (local - instants).total_seconds().to_numpy().reshape(seconds.shape)


def _convert_from_local(seconds: np.ndarray, zone: str) -> np.ndarray:
    """A time that the wall clock shows twice is the later instant, so that it never precedes a forecast's origin."""
    local = _to_whole_seconds(seconds)
    zoned = local.tz_localize(zone, ambiguous=np.zeros(len(local), bool), nonexistent="shift_forward")
    return seconds + (zoned.tz_convert(None) - local).total_seconds().to_numpy().reshape(seconds.shape)
