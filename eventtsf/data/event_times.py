"""What the times of an events table mean: bare dates, inclusive ends, and closed time."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from common.errors import InputError
from common.tables import Table
from common.zones import load_zone
from eventtsf.data.events import KNOWN_IN_ADVANCE, EventCalendar
from eventtsf.data.frequency import DAY
from eventtsf.data.rows import validate_zone_presence
from eventtsf.data.series import SeriesCollection, to_last_instants, to_wall_clock
from eventtsf.options import DataOptions


class EventTimes(NamedTuple):
    start: np.ndarray
    end: np.ndarray  # exclusive
    known_at: np.ndarray


class _TimeColumn(NamedTuple):
    timestamps: np.ndarray  # 0 where not given
    is_given: np.ndarray
    is_date: np.ndarray  # without a time of day
    durations: np.ndarray  # of the day, month or other period that a date names


def read_event_times(table: Table, rows: np.ndarray, series: SeriesCollection, options: DataOptions) -> EventTimes:
    """Read the times of the table's `rows`."""
    start, end, known_at = (_read_time_column(table, role, rows, series) for role in ("start", "end", "known_at"))
    if not start.is_given.all():
        raise table.build_error("start", rows[start.is_given.argmin()], "the time is missing. Fill it in.")
    start_day = start.timestamps // DAY * DAY
    has_one_day_event = _are_all_midnights(start) and (end.is_given & (end.timestamps == start.timestamps)).any()
    if _are_all_midnights(end) and (options.end_inclusive or has_one_day_event):
        end = end._replace(is_date=end.is_given)  # dates that a database wrote with 00:00:00
    elif not _are_all_midnights(end) and table.has_timestamp_dtype("end"):
        end = end._replace(is_date=end.is_date & start.is_date)  # an evening event may end at midnight
    is_inclusive = _settle_end_inclusive(table, rows, start, end, series, options)
    stop = np.where(end.is_given, end.timestamps + end.durations * (end.is_date & is_inclusive), start.timestamps)
    _validate_order(table, rows, (stop < start.timestamps) | (end.is_date & (end.timestamps < start_day)))
    if options.end_inclusive:  # the instant of an end with a time of day is covered too
        stop = stop + (end.is_given & ~end.is_date)
    is_whole_day = start.is_date & (stop == start.timestamps)
    stop = np.where(is_whole_day, stop + start.durations, stop)
    begin = _convert_dates(start.timestamps, start.is_date, shift_dates_to_steps, series)
    stop = _convert_dates(stop, end.is_date | is_whole_day, shift_dates_to_steps, series)
    if is_whole_day.any():
        series.report.statements.append("An event on a date without a time of day lasts that whole day.")
    if known_at.is_date.any():
        series.report.statements.append("An event that is known on a date is known at the end of that day.")
    known = known_at.timestamps + known_at.durations * known_at.is_date
    known = _convert_dates(known, known_at.is_date, _localize_dates, series)
    return EventTimes(begin, np.maximum(begin, stop), np.where(known_at.is_given, known, KNOWN_IN_ADVANCE))


def _convert_dates(
    timestamps: np.ndarray,
    is_date: np.ndarray,
    convert: Callable[[np.ndarray, SeriesCollection], np.ndarray],
    series: SeriesCollection,
) -> np.ndarray:
    return np.where(is_date, convert(timestamps, series), timestamps) if is_date.any() else timestamps


def _read_time_column(table: Table, role: str, rows: np.ndarray, series: SeriesCollection) -> _TimeColumn:
    if not table.has_role(role) or (times := table.read_times(role, allow_missing=True)[rows]).isna().all():
        zeros = np.zeros(len(rows), np.int64)
        return _TimeColumn(zeros, zeros.astype(bool), zeros.astype(bool), zeros)
    is_given = ~times.isna()
    is_date = table.find_bare_dates(role)[rows]
    # A date needs no zone: it is a day of the series' calendar.
    if times.tz is not None or not is_date[is_given].all():
        validate_zone_presence(table, role, rows[0], times, series.clock)
    timestamps = np.where(is_given, to_wall_clock(times, series.clock), 0)
    is_midnight = is_given & (timestamps % DAY == 0)
    is_date &= is_midnight
    # Typed timestamps cannot show which are dates, and a few rows are too few to tell. So the fit's table decides.
    midnight_is_date = series.report.settled.midnight_is_date
    if table.has_timestamp_dtype(role) and role in midnight_is_date:
        is_date = is_midnight & midnight_is_date[role]
    elif is_midnight.any() or role == "end":
        midnight_is_date.setdefault(role, bool(is_date.any()))
    day_counts = table.count_period_days(role)[rows] if is_date.any() else np.ones(len(rows), np.int64)
    return _TimeColumn(timestamps, is_given, is_date, DAY * day_counts)


def _are_all_midnights(column: _TimeColumn) -> bool:
    return not (column.timestamps % DAY).any()


def _settle_end_inclusive(
    table: Table, rows: np.ndarray, start: _TimeColumn, end: _TimeColumn, series: SeriesCollection, options: DataOptions
) -> bool:
    """Return whether an end that is a date is the event's last day."""
    settled = series.report.settled
    if not end.is_date.any():
        return False
    if options.end_inclusive is not None:
        settled.end_inclusive = options.end_inclusive
    elif (end.is_date & (end.timestamps == start.timestamps // DAY * DAY)).any():
        settled.end_inclusive = True
    elif settled.end_inclusive is None:
        index = end.is_date.argmax()
        first_day, end_day = (pd.Timestamp(column.timestamps[index], unit="us").date() for column in (start, end))
        raise table.build_error(
            "end",
            rows[index],
            f"the event from {first_day} to {end_day} may or may not include {end_day}. Set --data.end_inclusive true "
            "if an end date is an event's last day, or false if it is the day after.",
        )
    settled.end_inclusive = bool(settled.end_inclusive)
    meaning = "the last day of" if settled.end_inclusive else "the day after"
    series.report.statements.append(f"An end date is {meaning} its event (--data.end_inclusive).")
    return settled.end_inclusive


def _validate_order(table: Table, rows: np.ndarray, is_backwards: np.ndarray) -> None:
    """In the repeated hour of a clock change, a later instant can show an earlier time."""
    if is_backwards.any():
        start, end = (table.read_times(role, allow_missing=True)[rows] for role in ("start", "end"))
        if start.tz is not None and end.tz is not None:
            is_backwards = is_backwards & (end < start)
    if is_backwards.any():
        raise table.build_error("end", rows[is_backwards.argmax()], "the event ends before it starts.")


def _localize_dates(midnights: np.ndarray, series: SeriesCollection) -> np.ndarray:
    """Return the grid clock's timestamps of local midnights."""
    settled = series.report.settled
    if settled.has_mixed_offsets:
        raise InputError(
            "The fit's timestamps have several UTC offsets, so the local day of an event's date or of a holiday "
            "is unknown. Fit with --data.zone, as in --data.zone America/Los_Angeles."
        )
    if settled.date_zone is None:
        return midnights
    return to_wall_clock(to_last_instants(midnights, load_zone(settled.date_zone), "UTC"), series.clock)


def shift_dates_to_steps(midnights: np.ndarray, series: SeriesCollection) -> np.ndarray:
    """Return where dates begin on the grid: a daily value labelled 18:00 belongs to its date, not to two."""
    local_midnights = _localize_dates(midnights, series)
    if series.frequency.min_step_duration < DAY:
        return local_midnights
    return midnights + int(np.median(series.get_step_starts(np.arange(len(series)), np.array(0)) % DAY))


def skip_closed_time(calendar: EventCalendar, series: SeriesCollection) -> EventCalendar:
    """Move a start in closed time to the next step, which keeps the event off the step before the closure.

    An event of half a day or more that touches no step, such as a holiday on a closed Sunday, is left out.
    """
    frequency = series.frequency
    if not len(frequency.open_slots) or not series.report.settled.skips_closed_time:
        return calendar
    anchor = series.anchors[0]
    steps = frequency.count_steps(anchor, calendar.start)
    is_closed = calendar.start >= frequency.get_timestamps(anchor, steps) + frequency.size
    start = np.where(is_closed, frequency.get_timestamps(anchor, steps + 1), calendar.start)
    is_skipped = (calendar.end <= start) & (calendar.end - calendar.start >= DAY // 2)
    return replace(calendar, start=start, end=np.maximum(start, calendar.end)).select(~is_skipped)
