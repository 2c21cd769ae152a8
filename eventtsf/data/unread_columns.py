"""Detection of an events column that has no role, although it changes what the events mean."""

import re
from collections.abc import Collection

import pandas as pd

from common.errors import InputError
from common.tables import Table
from eventtsf.data.frequency import DAY, Frequency
from eventtsf.data.ids import simplify_id
from eventtsf.data.rows import list_unread_columns
from eventtsf.options import DataOptions

MIN_DISTINCT_NUMERIC_IDS = 6  # fewer small numbers may be a flag or a rating
_ID_NAMES = re.compile(
    r"series|store|shop|branch|outlet|site|location|station|region|dep(?:t|artment)|item|product|sku|article|meter\b"
    r"|sensor|customer|filiale|magasin|tienda|loja|(?:\b|_)id$|(?-i:[a-z]I[dD]$)",
    re.IGNORECASE,
)
_ROW_NUMBER_NAMES = re.compile(r"event.*|row.*|unnamed.*|index|n[or]\.?|#", re.IGNORECASE)
_END_NAMES = re.compile(r"(?:event.?)?(?:end(?:s|.?(?:date|time|at))?|until)", re.IGNORECASE)
_DURATION_NAMES = re.compile(r".*duration.*|(?:(?:n|num|length).?)?(?:days|hours|minutes|weeks)|length", re.IGNORECASE)
_KNOWN_AT_NAMES = re.compile(r"known|announc|publish", re.IGNORECASE)
_AUDIT_NAMES = re.compile(r"updat|modif|changed|edited|export|sync|load", re.IGNORECASE)
_TIME_OF_DAY = re.compile(r"\d\d?(?::\d\d){1,2}(?: ?[ap]m)?|\d\d? ?[ap]m", re.IGNORECASE)


def validate_unread_columns(
    table: Table, options: DataOptions, frequency: Frequency, series_names: Collection[str]
) -> None:
    """Raise an error if an unread column evidently holds the events' series ids or a part of their times."""
    for name in list_unread_columns(table, options):
        if table.columns.count(name) > 1:
            continue
        column = table.select_columns([name], "")
        cells = [cell for cell in column.read_texts(name, na_as_empty=True) if cell]
        if cells and (problem := _describe_problem(table, column, name, cells, frequency, series_names)):
            raise InputError(f"{table.name}: {problem}. If it is irrelevant, set --data.ignore_columns '{name}'.")


def _describe_problem(
    table: Table, column: Table, name: str, cells: list[str], frequency: Frequency, series_names: Collection[str]
) -> str | None:
    if not table.has_role("series_id") and _holds_ids(name, cells, series_names):
        return (
            f"without a column of series ids the events would apply to all series, but '{name}' holds such ids. "
            f"Set --data.series_id_column '{name}' (or --data.events_series_id_column, for this table alone)"
        )
    if _DURATION_NAMES.fullmatch(name) and not table.has_role("end"):
        return f"the unread column '{name}' seems to hold durations. Give the events' ends in a column 'end'"
    is_time_of_day = frequency.min_step_duration < DAY and all(map(_TIME_OF_DAY.fullmatch, cells))
    if is_time_of_day and table.find_bare_dates("start").any():
        return f"the unread column '{name}' holds times of day. Join them to their dates, as in 2024-01-31 18:00"
    if (role := _find_time_role(table, column, name)) and not table.has_role(role):
        meaning = {"end": "the events end", "known_at": "the events became known"}[role]
        return (
            f"there is no column '{role}', but the unread column '{name}' seems to say when {meaning}. "
            f"Name the column of those times with --data.{role}_column"
        )
    return None


def _holds_ids(name: str, cells: list[str], series_names: Collection[str]) -> bool:
    """Return whether half of the column's labels are ids, or half of the ids are among its labels.

    A few small numbers match numeric ids by chance, so they count only in a column that is named like an id.
    """
    labels = set(map(simplify_id, set(cells)))
    ids = set(map(simplify_id, series_names))
    if labels == ids and len(ids) == 1:  # then every event does apply to all series
        return False
    is_row_number = any(cells == list(map(str, range(first, first + len(cells)))) for first in (0, 1))
    if is_row_number and _ROW_NUMBER_NAMES.fullmatch(name):
        return False
    matches = labels & ids
    is_chance = len(matches) < MIN_DISTINCT_NUMERIC_IDS and all(re.fullmatch(r"\d{0,2}", label) for label in matches)
    if is_chance and not _ID_NAMES.search(name):
        return False
    return bool(matches) and 2 * len(matches) >= min(len(labels), len(ids))


def _find_time_role(table: Table, column: Table, name: str) -> str | None:
    """Return the role that the unread `column` seems to have."""
    if _KNOWN_AT_NAMES.search(name):
        return None if _read_dates(column, name) is None else "known_at"
    if _END_NAMES.fullmatch(name):
        return "end"
    if _AUDIT_NAMES.search(name) or not _holds_later_dates(column, name, table):
        return None
    return "known_at" if table.has_role("end") else "end"


def _read_dates(column: Table, name: str) -> pd.DatetimeIndex | None:
    # Numbers such as 2030 parse as years, so a column of dates has longer cells.
    if any(0 < len(cell) < 6 for cell in column.read_texts(name, na_as_empty=True)):
        return None
    try:
        return column.read_times(name, allow_missing=True).tz_localize(None)
    except InputError:
        return None


def _holds_later_dates(column: Table, name: str, table: Table) -> bool:
    start = table.read_times("start", allow_missing=True).tz_localize(None)  # first, as it may settle the date order
    if (times := _read_dates(column, name)) is None:
        return False
    return bool((times > start).any() and (times < start.normalize()).sum() <= 0.1 * times.notna().sum())
