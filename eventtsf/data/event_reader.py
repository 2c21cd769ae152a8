"""The events table."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from common.errors import InputError
from common.logger import logger
from common.tables import Source, Table, read_table
from eventtsf.data.event_times import read_event_times
from eventtsf.data.events import ALL_SERIES, EventCalendar
from eventtsf.data.grid import Grid
from eventtsf.data.ids import find_misspelled_id, find_series_indices
from eventtsf.data.readings import SettledReadings, format_names
from eventtsf.data.rows import choose_columns
from eventtsf.data.series import SeriesCollection
from eventtsf.data.unread_columns import validate_unread_columns
from eventtsf.options import MAX_TEXT_LENGTH, DataOptions


def read_events(
    source: Source, series: SeriesCollection, options: DataOptions, grid: Grid | None, is_named: bool
) -> EventCalendar:
    """`is_named` says whether the series table has ids. Events of series that it does not hold are left out."""
    report = series.report
    table = _read_events_table(source, options, grid is not None, report.settled)
    if not len(table):
        return EventCalendar.create_empty()
    texts = np.array(table.read_texts("text") if table.has_role("text") else [""] * len(table), dtype=object)
    vectors = table.read_vectors("embedding") if table.has_role("embedding") else None
    rows = _find_event_rows(table, texts, vectors, report.settled)
    if len(rows) < len(table):
        report.statements.append(f"{len(table) - len(rows):,} rows of the events table have no text, and are no event.")
    known_names = {*series.names, *report.dropped_ids, *(grid.series_names if grid else ())}
    report.unused_event_columns = table.unread_columns
    if report.settled.validates_unread_columns:
        validate_unread_columns(table, options, series.frequency, known_names if is_named else ())
    start, end, known_at = read_event_times(table, rows, series, options)
    report.settled.events_table |= table.readings
    calendar = EventCalendar(
        np.full(len(rows), ALL_SERIES), start, end, known_at, texts[rows], None if vectors is None else vectors[rows]
    )
    if not table.has_role("series_id"):
        return calendar
    ids = _read_series_ids(table, known_names)[rows]
    if is_named:
        if grid is None:
            _validate_any_id_matches(table, ids, known_names)
        return _assign_series(calendar, table, rows, ids, series, known_names)
    if len({name.strip() for name in ids} - {""}) > 1:
        raise InputError(f"{table.name} has events for several series, but the series table has no id column.")
    return calendar


def _read_events_table(source: Source, options: DataOptions, is_fitted: bool, settled: SettledReadings) -> Table:
    columns = choose_columns(options, is_fitted, "series_id", "start", "end", "known_at", "text", "embedding")
    if options.events_series_id_column is not None:
        columns["series_id"] = (options.events_series_id_column, *columns["series_id"])
    # Without its known_at column, a text would be used before its time.
    required = {"start", *(["known_at"] if options.known_at_column != "known_at" else [])}
    options = replace(options, sheet=options.events_sheet)
    table = read_table(source, columns, required, options, True, settled.events_table, "the events DataFrame")
    if len(table) and not (table.has_role("text") or table.has_role("embedding")):
        table.select_columns([options.text_column], "--data.text_column")  # raises the error for a missing column
    return table


def _find_event_rows(
    table: Table, texts: np.ndarray, vectors: np.ndarray | None, settled: SettledReadings
) -> np.ndarray:
    """A row with neither a text nor a vector is no event, unless the table gives only the times of its events."""
    if max(lengths := list(map(len, texts))) > MAX_TEXT_LENGTH:
        raise table.build_error(
            "text", int(np.argmax(lengths)), f"the text is longer than {MAX_TEXT_LENGTH:,} characters."
        )
    if not table.has_role("text"):
        return np.arange(len(table))
    settled.has_texts = settled.has_texts or any(text.strip() for text in texts)
    if not settled.has_texts:
        return np.arange(len(table))
    is_event = np.array([bool(text) for text in table.read_texts("text", na_as_empty=True)])
    return np.flatnonzero(is_event if vectors is None else is_event | ~np.isnan(vectors).any(1))


def _read_series_ids(table: Table, known_names: Collection[str]) -> np.ndarray:
    """Return "" for a missing id. NA and the like are ids only if a series has that name."""
    ids = table.read_texts("series_id")
    is_missing = np.array(table.read_texts("series_id", na_as_empty=True), object) == ""
    return np.where(is_missing & (find_series_indices(ids, known_names) < 0), "", np.array(ids, object))


def _validate_any_id_matches(table: Table, ids: np.ndarray, known_names: Collection[str]) -> None:
    given = [name for name in dict.fromkeys(ids) if name.strip()]
    if given and (find_series_indices(given, known_names) < 0).all() and not find_misspelled_id(given, known_names):
        raise InputError(
            f"None of the series ids in {table.name} ({format_names(given)}) is in the series table, which has "
            f"{format_names(sorted(known_names))}. Spell the ids alike. An empty id means all series."
        )


def _assign_series(
    calendar: EventCalendar,
    table: Table,
    rows: np.ndarray,
    ids: np.ndarray,
    series: SeriesCollection,
    known_names: Collection[str],
) -> EventCalendar:
    """Give each event its series. One with an empty id applies to all."""
    is_shared = np.array([not name.strip() for name in ids], bool)
    series_indices = find_series_indices(ids.tolist(), series.names)
    # A history may hold only some of the fit's series, beside the whole calendar.
    is_unknown = (find_series_indices(ids.tolist(), known_names) < 0) & ~is_shared
    if misspelled := find_misspelled_id(dict.fromkeys(ids[is_unknown]), series.names):
        name, series_name = misspelled
        raise table.build_error(
            "series_id",
            rows[(ids == name).argmax()],
            f"there is no series '{name}', but there is '{series_name}'. Spell the id alike in both tables.",
        )
    if is_unknown.any():
        logger.info(
            f"{is_unknown.sum():,} events are for series that are not in the data, such as '{ids[is_unknown][0]}'."
        )
    calendar = replace(calendar, series_indices=np.where(is_shared, ALL_SERIES, series_indices))
    return calendar.select(is_shared | (series_indices >= 0))
