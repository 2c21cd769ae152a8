"""The covariate and event columns of the series table and the future table."""

from typing import NamedTuple

import numpy as np

from common.errors import InputError
from common.tables import Source, Table, read_table
from eventtsf.data.aggregation import label_rows
from eventtsf.data.frequency_inference import parse_frequency
from eventtsf.data.ids import find_series_indices
from eventtsf.data.rows import SeriesRows, choose_columns, validate_zone_presence
from eventtsf.data.series import SeriesCollection
from eventtsf.options import COLUMN_OPTIONS, COVARIATE_OPTIONS, DataOptions


class AlignedTable(NamedTuple):
    """Where the rows of a table lie on the grid. A row of a wide or shared table has an entry for each series."""

    columns: Table  # each requested column is a role
    row_indices: np.ndarray
    series_indices: np.ndarray
    steps: np.ndarray  # -1 for a row before its series starts, or in closed time


def align_history(rows: SeriesRows, series: SeriesCollection, options: DataOptions) -> AlignedTable:
    """Select the columns that `options` names, and record the others as unused."""
    table = rows.table
    covariates = [name for option in COVARIATE_OPTIONS for name in options.get_column_names(option)]
    if repeated := [name for name in covariates if covariates.count(name) > 1]:
        raise InputError(f"The column '{repeated[0]}' is named twice among the known, past and static covariates.")
    for option in filter(options.get_column_names, COLUMN_OPTIONS):
        selection = table.select_columns(options.get_column_names(option), f"--data.{option}")
        taken = set(table.columns) - set(selection.unread_columns) - set(table.unread_columns)
        if taken and option != "static_covariates":
            raise InputError(f"--data.{option} names '{min(taken)}', which holds the values, their times or their ids.")
    columns = table.select_columns(dict.fromkeys(covariates + options.get_column_names("event_columns")), "")
    series.report.unused_columns = [name for name in series.report.unused_columns if name in columns.unread_columns]
    return _align_rows(rows, columns, series)


def align_future(source: Source, series: SeriesCollection, options: DataOptions, is_named: bool) -> AlignedTable:
    """Read the table of known covariates and event columns ahead. Without ids, it applies to all series."""
    names = options.get_column_names("known_covariates") + options.get_column_names("event_columns")
    if not names:
        raise InputError("A future table needs a model fitted with --data.known_covariates or --data.event_columns.")
    roles = choose_columns(options, True, "series_id", "timestamp") | {f"column {name}": (name,) for name in names}
    readings = series.report.settled.series_table
    table = read_table(source, roles, {"timestamp"}, options, readings=readings, name="the future DataFrame")
    given = [name for name in dict.fromkeys(names) if table.has_role(f"column {name}")]
    columns = table.select_columns(given or names, "--future")
    times = table.read_times("timestamp")
    validate_zone_presence(table, "timestamp", 0, times, series.clock)
    if table.has_role("series_id") and is_named:
        labels = table.read_labels("series_id")
        series_indices = find_series_indices(labels.text, series.names)[labels.codes]
        row_indices = np.flatnonzero(series_indices >= 0)
        series_indices = series_indices[row_indices]
    else:
        series_indices, row_indices = np.indices((len(series), len(table))).reshape(2, -1)
        if not options.aggregate and (is_repeat := times.duplicated()).any():
            raise table.build_error(
                "timestamp",
                int(is_repeat.argmax()),
                "this time occurs more than once. Keep one row, or give this table and the history a column of ids "
                "(--data.series_id_column).",
            )
    values = np.full(len(row_indices), np.nan)
    rows = SeriesRows(table, series.ids, is_named, row_indices, series_indices, times[row_indices], values)
    if options.aggregate and options.frequency:
        rows = label_rows(rows, parse_frequency(options.frequency, options.week_label), series.clock)
    return _align_rows(rows, columns, series)


def validate_steps_have_rows(history: AlignedTable, series: SeriesCollection, options: DataOptions) -> None:
    """In a transaction log, a step without rows has no known covariate or flag, which would reveal its value of 0."""
    names = options.get_column_names("known_covariates") + options.get_column_names("event_columns")
    if not (names and options.aggregate == "sum" and series.report.settled.zero_fill):
        return
    is_inside = (history.steps >= 0) & (history.steps < series.lengths[history.series_indices])
    step_indices = (series.offsets[history.series_indices] + history.steps)[is_inside]
    if empty_count := np.count_nonzero(np.bincount(step_indices, minlength=len(series.values)) == 0):
        raise InputError(
            f"{history.columns.name} has no row for {empty_count:,} steps, whose sum is 0, so '{names[0]}' is "
            "known only where there are transactions and would reveal the values. Add a row with the value 0 for each "
            "such step, or use --data.past_covariates or an events table."
        )


def validate_future_event_columns(
    history: AlignedTable, future: AlignedTable, series: SeriesCollection, options: DataOptions
) -> None:
    """Refuse a future table that lacks an event column, unless the history's own rows reach past its values."""
    missing = [name for name in options.get_column_names("event_columns") if not future.columns.has_role(name)]
    if missing and (history.steps < series.lengths[history.series_indices]).all():
        raise InputError(
            f"{future.columns.name} has no column '{missing[0]}', which is in --data.event_columns. Its columns are "
            f"{future.columns.columns}. Add it, with 0 for no event."
        )


def _align_rows(rows: SeriesRows, columns: Table, series: SeriesCollection) -> AlignedTable:
    frequency = series.frequency
    anchors = series.anchors[rows.series_indices]
    timestamps = rows.get_timestamps(series.clock)
    steps = frequency.count_steps(anchors, timestamps)
    on_grid = frequency.is_label(anchors, steps, timestamps)
    is_valid = (timestamps - anchors) % frequency.size == 0 if len(frequency.open_slots) else on_grid
    if not is_valid.all():
        raise rows.build_error(int(is_valid.argmin()), f"is off the grid of the values, which has one {frequency}.")
    return AlignedTable(columns, rows.row_indices, rows.series_indices, np.where(on_grid, steps.clip(-1), -1))
