"""Finding a grid's frequency, from timestamps or from --data.frequency."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries import offsets
from pandas.tseries.frequencies import to_offset

from common.errors import InputError
from eventtsf.data.frequency import DAY, MINUTE, MONDAY, MONTH_RULES, WEEK, Frequency, count_months

MAX_CHANCE = 0.01  # that missing rows alone leave a slot empty, for the slot to count as closed
MAX_RARE_SHARE = 0.1  # of a typical slot's row count
_OFFSET_GRID_TYPES = {
    (offsets.MonthBegin, offsets.QuarterBegin, offsets.YearBegin): "month",
    (offsets.MonthEnd, offsets.QuarterEnd, offsets.YearEnd): "month_end",
    (offsets.BMonthBegin, offsets.BQuarterBegin, offsets.BYearBegin): "business_month_start",
    (offsets.BMonthEnd, offsets.BQuarterEnd, offsets.BYearEnd): "business_month_end",
}
_HALF_MONTH_GRID_TYPES = {"SMS-15": "half_month_15", "SMS-16": "half_month_16", "SME-15": "half_month_end"}
_ALIASES = {"d": "D", "w": "W", "H": "h", "T": "min", "M": "ME", "Q": "QE", "Y": "YE"}


class AnchoredFrequency(NamedTuple):
    frequency: Frequency
    anchor: np.ndarray  # any label on the grid


def infer_frequency(timestamps: np.ndarray, is_next: np.ndarray, anchors: np.ndarray) -> Frequency:
    """Infer the spacing of timestamps that are sorted within each series. Closed slots are found separately.

    Args:
        timestamps: Of all rows.
        is_next: Whether each consecutive pair is two distinct times of one series.
        anchors: The first timestamp of each row's series.
    """
    gaps = np.diff(timestamps)[is_next]
    if gaps.min() == gaps.max() < 13 * DAY:
        return Frequency("fixed", int(gaps[0]))
    candidates = [Frequency("fixed", _find_shortest_common(gaps))]
    median_gap = np.median(gaps)
    if median_gap >= 13 * DAY and (gaps % WEEK).any():
        months = max(1, _find_shortest_common(np.diff(count_months(timestamps))[is_next]))
        rules = [
            Frequency(grid_type, months if len(rule.start_days) == 1 else 1) for grid_type, rule in MONTH_RULES.items()
        ]
        candidates = rules + candidates
    elif median_gap < WEEK and (gaps % candidates[0].size).any():
        return _infer_weekly_pattern(timestamps, gaps) or candidates[0]

    def score_candidate(frequency: Frequency) -> int:
        """Count the rows on the grid, less those that would share a step."""
        steps = frequency.count_steps(anchors, timestamps)
        on_grid = frequency.get_timestamps(anchors, steps) == timestamps
        return int(on_grid.sum() - (np.diff(steps)[is_next] == 0).sum())

    return max(candidates, key=score_candidate) if len(candidates) > 1 else candidates[0]


def _find_shortest_common(gaps: np.ndarray) -> int:
    """Return the shortest gap that is not rare: missing rows make longer gaps, and off-grid rows shorter ones."""
    counts = pd.Series(gaps).value_counts()
    return int(counts.index[counts >= counts.max() / 5].min())


def _infer_weekly_pattern(timestamps: np.ndarray, gaps: np.ndarray) -> Frequency | None:
    """Return the common divisor of uneven gaps that recur every week, as for Monday, Wednesday and Friday."""
    size = int(np.gcd.reduce(np.r_[gaps, DAY]))
    counts = pd.Series(pd.unique(timestamps) % WEEK).value_counts()
    return Frequency("fixed", size) if size >= MINUTE and counts.min() >= max(3, counts.max() / 2) else None


def find_open_slots(timestamps: np.ndarray, size: int) -> np.ndarray | None:
    """Return a mask of the week's steps without the hours and weekdays that never occur, or None if all occur.

    A slot is closed only if the rate of missing rows cannot explain that it is empty.
    """
    if size < 10**6 or DAY % size:
        return None
    steps = pd.unique((timestamps - MONDAY) // size)
    counts = np.bincount(steps % (WEEK // size), minlength=WEEK // size).reshape(7, -1)
    occurs = counts > 0
    if occurs.all():
        return None
    day_count = (np.ptp(steps) + 1) * size / DAY
    week_count = int(day_count // 7)
    hour_occurs = occurs.any(0)
    day_occurs = occurs.any(1) | (week_count == 0)
    open_day_count = day_count * day_occurs.mean()
    missing_rate = max(1 - len(steps) / (open_day_count * hour_occurs.sum()), 1 / (len(steps) + 2))
    # Quiet hours lack more rows than the average does.
    missing_rate_by_hour = np.maximum(missing_rate, 1 - counts.sum(0) / (occurs.sum(0).clip(1) * day_count / 7))
    is_closed = ~occurs & hour_occurs & (occurs.size * missing_rate_by_hour**week_count < MAX_CHANCE) & (week_count > 2)
    if len(hour_occurs) * missing_rate ** int(open_day_count) < MAX_CHANCE:
        is_closed[:, ~hour_occurs] = True
    if week_count > 1 and 7 * missing_rate**week_count < MAX_CHANCE:
        is_closed[~day_occurs] = True
    if occurs.any(1).tolist() == [True] * 5 + [False] * 2 and len(steps) >= 10 * hour_occurs.sum():
        is_closed[5:] = True  # a closed weekend is common enough to need less evidence
    return ~is_closed.ravel() if is_closed.any() else None


def find_forecast_slots(timestamps: np.ndarray, size: int) -> np.ndarray | None:
    """Return `find_open_slots` of one sorted series without its exceptions, such as one open Sunday in a year.

    A rare slot that occurs in both of the last two weeks is a change of schedule, and stays open.
    """
    _, slots, counts = np.unique((timestamps - MONDAY) % WEEK // size, return_inverse=True, return_counts=True)
    recent_counts = np.bincount(slots[timestamps > timestamps[-1] - 2 * WEEK], minlength=len(counts))
    is_regular = (counts > MAX_RARE_SHARE * np.median(counts[slots])) | (recent_counts == 2)
    return find_open_slots(timestamps[is_regular[slots]], size)


def remove_closed_slots(frequency: Frequency, timestamps: np.ndarray) -> Frequency:
    is_open = find_open_slots(timestamps, frequency.size) if frequency.grid_type == "fixed" else None
    if is_open is None:
        return frequency
    slots = tuple(np.flatnonzero(is_open).tolist())
    is_business = frequency.size == DAY and slots == (0, 1, 2, 3, 4)
    return Frequency("business", DAY) if is_business else frequency._replace(slots=slots)


def parse_frequency(alias: str, week_label: str | None) -> AnchoredFrequency:
    """Parse a pandas offset alias. Weeks end on their label, as in pandas, unless that is a Monday."""
    error = InputError(f"--data.frequency '{alias}' is not supported. Use one such as 15min, h, D, B, W, MS, ME or QS.")
    try:
        offset = to_offset(re.sub(r"(?<![^\d])[A-Za-z]$", lambda unit: _ALIASES.get(unit[0], unit[0]), alias))
    except ValueError:
        raise error from None
    if offset.n < 1:
        raise error
    monday = pd.Timestamp(MONDAY, unit="us")
    anchor = np.array(offset.rollforward(monday).value // 1000)
    if isinstance(offset, offsets.Tick | offsets.Day) and offset.nanos % 1000 == 0:
        return AnchoredFrequency(Frequency("fixed", offset.nanos // 1000), anchor)
    if isinstance(offset, offsets.Week):
        if week_label == "start" and "-" not in alias:
            anchor = np.array(MONDAY)
        labels_end = week_label == "end" or (week_label is None and anchor != MONDAY)
        return AnchoredFrequency(Frequency("week_end" if labels_end else "fixed", offset.n * WEEK), anchor)
    if offset.freqstr == "B":
        return AnchoredFrequency(Frequency("business", DAY), anchor)
    if offset.freqstr in _HALF_MONTH_GRID_TYPES:
        return AnchoredFrequency(Frequency(_HALF_MONTH_GRID_TYPES[offset.freqstr], 1), anchor)
    for offset_types, grid_type in _OFFSET_GRID_TYPES.items():
        if type(offset) in offset_types:
            months = (1, 3, 12)[offset_types.index(type(offset))]
            return AnchoredFrequency(Frequency(grid_type, offset.n * months), anchor)
    raise error
