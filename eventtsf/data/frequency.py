"""The regular grid of a series. Timestamps are wall-clock microseconds since 1970, as int64."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.offsets import BaseOffset, BMonthBegin, BMonthEnd, Day, MonthEnd

MINUTE = 60_000_000
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
MONDAY = -3 * DAY  # the Monday before the epoch
CALENDAR_FEATURE_COUNT = 19
MAX_SEGMENT_LENGTH = 288
_UNITS = {"week": WEEK, "day": DAY, "hour": HOUR, "minute": MINUTE, "second": 10**6, "microsecond": 1}


class MonthRule(NamedTuple):
    """How a month is divided into periods, and which date labels each."""

    description: str
    label_offsets: tuple[BaseOffset, ...]  # from the first of the month
    start_days: tuple[int, ...] = (0,)  # the first day of each period, 0-based
    labels_end: bool = False
    tolerance: int = 0  # how far a public holiday may move a label


MONTH_RULES = {
    "month_end": MonthRule("on its last day", (MonthEnd(0),), labels_end=True),
    "month": MonthRule("on the same day", (MonthEnd(0),)),  # the anchor's day, at most the month's last
    "business_month_start": MonthRule("on its first business day", (BMonthBegin(0),), tolerance=8 * DAY),
    "business_month_end": MonthRule("on its last business day", (BMonthEnd(0),), labels_end=True, tolerance=8 * DAY),
    "half_month_15": MonthRule("on the 1st and the 15th", (Day(0), Day(14)), (0, 14)),
    "half_month_16": MonthRule("on the 1st and the 16th", (Day(0), Day(15)), (0, 15)),
    "half_month_end": MonthRule("on the 15th and the last day", (Day(14), MonthEnd(0)), (0, 15), labels_end=True),
}


class Seasonality(NamedTuple):
    segment_length: int  # the default number of steps in a segment
    season_length: int  # steps after which the series tends to repeat


def get_weekday(timestamps: np.ndarray) -> np.ndarray:
    """Return 0 for Monday to 6 for Sunday."""
    return (timestamps - MONDAY) // DAY % 7


def count_months(timestamps: np.ndarray) -> np.ndarray:
    """Return the whole months since the epoch."""
    return np.asarray(timestamps).astype("datetime64[us]").astype("datetime64[M]").astype(np.int64)


def _get_month_starts(months: np.ndarray) -> np.ndarray:
    return np.asarray(months).astype("datetime64[M]").astype("datetime64[us]").astype(np.int64)


class Frequency(NamedTuple):
    """A grid's spacing. An anchor, the timestamp of step 0, gives it a phase. All methods broadcast."""

    grid_type: str  # "fixed", "business", "week_end" (weeks labelled by their last day), or a key of MONTH_RULES
    size: int  # microseconds, or periods of the month rule
    slots: Sequence[int] = ()  # the steps of a week, from Monday 00:00, that a fixed grid keeps; empty keeps all

    def __str__(self) -> str:
        if rule := MONTH_RULES.get(self.grid_type):
            unit = "month" if len(rule.start_days) == 1 else "half-month"
            count = self.size
            detail = f" {rule.description}"
        else:
            unit = next(name for name, duration in _UNITS.items() if self.size % duration == 0)
            count = self.size // _UNITS[unit]
            unit = "business day" if self.grid_type == "business" else unit
            detail = " on its last day" if self.grid_type == "week_end" else ""
        if len(self.slots):
            detail = f" at {len(self.slots)} of a week's {WEEK // self.size} steps"
        return (f"every {unit}" if count == 1 else f"every {count} {unit}s") + detail

    @property
    def open_slots(self) -> np.ndarray:
        return np.arange(5) if self.grid_type == "business" else np.asarray(self.slots, np.int64)

    @property
    def min_step_duration(self) -> int:
        rule = MONTH_RULES.get(self.grid_type)
        return self.size * 28 * DAY // len(rule.start_days) if rule else self.size

    @property
    def steps_per_year(self) -> int:
        """Steps in 12 months, or in 52 weeks so that the weekday is the same."""
        if rule := MONTH_RULES.get(self.grid_type):
            return max(1, 12 * len(rule.start_days) // self.size)
        return 52 * len(self.open_slots) or max(1, 52 * WEEK // self.size)

    def get_timestamps(self, anchor: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return the labels of the steps."""
        if rule := MONTH_RULES.get(self.grid_type):
            months, periods = np.divmod(self._count_periods(anchor) + steps * self.size, len(rule.start_days))
            month_starts = _get_month_starts(months)
            dates = pd.DatetimeIndex(month_starts.ravel().view("datetime64[us]"))
            choices = [(dates + offset).asi8.reshape(month_starts.shape) for offset in rule.label_offsets]
            labels = np.choose(periods, choices) + anchor % DAY
            if self.grid_type == "month":
                return np.minimum(labels, month_starts + anchor - _get_month_starts(count_months(anchor)))
            return labels
        if len(slots := self.open_slots):
            weeks, indices = np.divmod(self._count_open_slots(anchor, anchor) + steps, len(slots))
            return MONDAY + weeks * WEEK + slots[indices] * self.size + anchor % self.size
        return anchor + steps * self.size

    def get_step_starts(self, anchor: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return when the steps begin, which is before the label if that is the period's last or business day."""
        if self.grid_type == "week_end":
            return (anchor // DAY + 1) * DAY + (steps - 1) * self.size
        if self.grid_type == "month" or not (rule := MONTH_RULES.get(self.grid_type)):
            return self.get_timestamps(anchor, steps)
        first_periods = self._count_periods(anchor) + steps * self.size - rule.labels_end * (self.size - 1)
        months, periods = np.divmod(first_periods, len(rule.start_days))
        return _get_month_starts(months) + np.take(rule.start_days, periods) * DAY

    def count_steps(self, anchor: np.ndarray, timestamps: np.ndarray) -> np.ndarray:
        """Return the last step that begins at or before each timestamp."""
        if rule := MONTH_RULES.get(self.grid_type):
            periods = self._count_periods(timestamps) - self._count_periods(anchor)
            steps = (periods + rule.labels_end * (self.size - 1)) // self.size
            return steps - (timestamps < self.get_step_starts(anchor, steps))
        if len(self.open_slots):
            return self._count_open_slots(anchor, timestamps) - self._count_open_slots(anchor, anchor)
        first_start = self.get_step_starts(anchor, np.array(0)) if self.grid_type == "week_end" else anchor
        return (timestamps - first_start) // self.size

    def is_label(self, anchor: np.ndarray, steps: np.ndarray, timestamps: np.ndarray) -> np.ndarray:
        """Return whether each timestamp labels its step."""
        labels = self.get_timestamps(anchor, steps)
        rule = MONTH_RULES.get(self.grid_type)
        return np.abs(labels - timestamps) <= rule.tolerance if rule else labels == timestamps

    def _count_periods(self, timestamps: np.ndarray) -> np.ndarray:
        start_days = MONTH_RULES[self.grid_type].start_days
        months = count_months(timestamps)
        days = (timestamps - _get_month_starts(months)) // DAY
        return months * len(start_days) + np.searchsorted(start_days, days, "right") - 1

    def _count_open_slots(self, anchor: np.ndarray, timestamps: np.ndarray) -> np.ndarray:
        slots = self.open_slots
        weeks, elapsed = np.divmod(timestamps - anchor % self.size - MONDAY, WEEK)
        return weeks * len(slots) + slots.searchsorted(elapsed // self.size, "right") - 1

    def get_seasonality(self) -> Seasonality:
        if self.grid_type in MONTH_RULES:
            year = self.steps_per_year
            return Seasonality(year, year) if year > 1 else Seasonality(4, 4)
        if len(slots := self.open_slots) and self.size >= MINUTE:
            # A segment must divide the season, so days of unequal length get the divisor that is nearest to a day.
            day_length = np.bincount(slots * self.size // DAY).max()
            target = len(slots) if day_length == 1 else day_length
            divisors = [length for length in range(2, MAX_SEGMENT_LENGTH + 1) if len(slots) % length == 0]
            nearest = min(divisors, key=lambda length: abs(np.log(length / target)), default=len(slots))
            return Seasonality(nearest, len(slots))
        if self.size < DAY and DAY % self.size == 0 and DAY // self.size <= MAX_SEGMENT_LENGTH:
            return Seasonality(DAY // self.size, WEEK // self.size)
        if self.size < HOUR and HOUR % self.size == 0 and HOUR // self.size <= 60:
            return Seasonality(HOUR // self.size, DAY // self.size)
        return {DAY: Seasonality(7, 7), WEEK: Seasonality(13, 52)}.get(self.size, Seasonality(12, 12))

    def compute_calendar_features(self, timestamps: np.ndarray, yearly: bool) -> np.ndarray:
        """Encode time of day, weekday and time of year, where the grid resolves them: (...) -> (..., features)."""
        day = (timestamps % DAY / DAY).astype(np.float32)[..., None] * np.arange(1, 5, dtype=np.float32)
        year = (timestamps / (365.2425 * DAY) % 1).astype(np.float32)[..., None] * np.arange(1, 3, dtype=np.float32)
        angle = 2 * np.pi * np.concatenate([day, year], -1)
        resolved = np.repeat([self.min_step_duration < DAY, yearly], [4, 2])
        weekdays = (get_weekday(timestamps)[..., None] == np.arange(7)) & (self.min_step_duration < WEEK)
        return np.concatenate([np.sin(angle) * resolved, np.cos(angle) * resolved, weekdays], -1)
