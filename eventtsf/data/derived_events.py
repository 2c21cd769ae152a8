"""Events from other sources than an events table: columns of the series table, and public holidays."""

import warnings
from collections.abc import Sequence
from functools import cache

import numpy as np
import pandas as pd

from common.errors import InputError
from eventtsf.data.event_times import shift_dates_to_steps
from eventtsf.data.events import ALL_SERIES, EventCalendar
from eventtsf.data.extra_columns import AlignedTable
from eventtsf.data.frequency import DAY
from eventtsf.data.rows import SeriesRows
from eventtsf.data.series import SeriesCollection

_TRUE_TEXTS = ("1", "true", "yes", "y", "t", "x")
_FALSE_TEXTS = ("0", "false", "no", "n", "f")


def read_embedded_events(rows: SeriesRows, series: SeriesCollection) -> EventCalendar:
    """Each run of sorted rows with one embedding is an event. Zeros and empty cells are no event."""
    timestamps = rows.get_timestamps(series.clock)
    vectors = np.nan_to_num(rows.table.read_vectors("embedding"))[rows.row_indices]
    first_rows = np.flatnonzero(np.r_[True, ~rows.is_same_series() | np.diff(vectors, axis=0).any(1)])
    calendar = EventCalendar.create_known_in_advance(
        series_indices=rows.series_indices[first_rows],
        start=timestamps[first_rows],
        end=timestamps[np.r_[first_rows[1:], len(rows)] - 1] + 1,
        texts=[""] * len(first_rows),
        vectors=vectors[first_rows],
    )
    return calendar.select(vectors[first_rows].any(1))


def read_column_events(name: str, tables: Sequence[AlignedTable], series: SeriesCollection) -> EventCalendar:
    """Each run of steps with one flag or label is an event. The future table replaces the history at its steps."""
    marks = None
    for table in tables:
        if table.columns.has_role(name):
            texts = _read_event_texts(table, name)[table.row_indices]
            given = pd.DataFrame({"series": table.series_indices, "step": table.steps, "text": texts})
            if marks is not None:
                is_replaced = _index_by_step(marks).isin(_index_by_step(given))
                given = pd.concat([marks[~is_replaced], given])
            marks = given[(given["text"] != "") & (given["step"] >= 0)]
    assert marks is not None  # the history has every event column
    marks = marks.drop_duplicates().sort_values(["series", "text", "step"])
    series_indices, steps, texts = (marks[column].to_numpy() for column in ("series", "step", "text"))
    is_first = np.ones(len(marks), bool)
    is_first[1:] = (np.diff(series_indices) != 0) | (np.diff(steps) != 1) | (texts[1:] != texts[:-1])
    return EventCalendar.create_known_in_advance(
        series_indices=series_indices[is_first],
        start=series.get_step_starts(series_indices[is_first], steps[is_first]),
        end=series.get_step_starts(series_indices[is_first], steps[np.roll(is_first, -1)] + 1),
        texts=texts[is_first],
    )


def _index_by_step(marks: pd.DataFrame) -> pd.MultiIndex:
    return pd.MultiIndex.from_frame(marks[["series", "step"]])


def _read_event_texts(table: AlignedTable, name: str) -> np.ndarray:
    """Return each row's text: the column's name for a flag, the name and the value for a number, else the label."""

    def describe_cell(cell: str) -> str:
        if cell.lower() in _FALSE_TEXTS + _TRUE_TEXTS:
            return name if cell.lower() in _TRUE_TEXTS else ""
        number = pd.to_numeric(cell.replace(",", "."), errors="coerce")
        return cell if np.isnan(number) else {0: "", 1: name}.get(number, f"{name} {number:g}")

    cells = pd.Categorical(table.columns.read_feature(name, numeric=False))
    return np.array([*map(describe_cell, cells.categories), ""], object)[cells.codes]


def build_holiday_events(region: str, series: SeriesCollection) -> EventCalendar:
    """Return a whole-day event for each public holiday, from the year before the data on."""
    days, names = _list_holidays(region, pd.Timestamp(series.anchors.min(), unit="us").year - 1)
    start = shift_dates_to_steps(days, series)
    return EventCalendar.create_known_in_advance(np.full(len(days), ALL_SERIES), start, start + DAY, names)


@cache
def _list_holidays(region: str, first_year: int) -> tuple[np.ndarray, tuple[str, ...]]:
    import holidays

    country, _, subdivision = region.partition("-")
    try:
        entity = holidays.country_holidays(country.upper(), subdivision.upper() or None)
    except NotImplementedError:
        raise InputError(
            f"--data.holidays '{region}' is unknown. Give an ISO 3166 code, such as US or DE-BY."
        ) from None
    # Without a language, the names would depend on the user's locale.
    language = "en_US" if "en_US" in entity.supported_languages else entity.default_language
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about years without lunar dates
        years = range(first_year, entity.end_year + 1)
        calendar = holidays.country_holidays(entity.country, entity.subdiv, years, language=language)
    dated_names = [(day, name) for day in sorted(calendar) for name in calendar.get_list(day)]
    days = np.array([day for day, _ in dated_names], "datetime64[us]").astype(np.int64)
    return days, tuple(name for _, name in dated_names)
