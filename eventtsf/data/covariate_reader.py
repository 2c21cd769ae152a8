"""From aligned tables to covariate arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from common.errors import InputError
from eventtsf.data.aggregation import aggregate_steps
from eventtsf.data.covariates import CovariateColumn, Covariates
from eventtsf.data.extra_columns import AlignedTable
from eventtsf.data.series import SeriesCollection
from eventtsf.options import COVARIATE_OPTIONS, DataOptions


class _ParsedColumn(NamedTuple):
    column: CovariateColumn
    cells: list[tuple[AlignedTable, np.ndarray]]  # each table that has the column, and a value for each of its entries


def read_covariates(tables: Sequence[AlignedTable], series: SeriesCollection, options: DataOptions) -> Covariates:
    """`tables` are the history and optionally the future table, whose filled cells replace the history's."""
    settled = series.report.settled
    requested = [(option, name) for option in COVARIATE_OPTIONS for name in options.get_column_names(option)]
    fitted = {name: categories for _, name, categories in settled.covariates or []}
    if settled.covariates is not None and requested != [(option, name) for option, name, _ in settled.covariates]:
        raise InputError(f"The covariates must be those of the fit, which had {', '.join(fitted) or 'none'}.")
    parsed: dict[str, list[_ParsedColumn]] = {option: [] for option in COVARIATE_OPTIONS}
    for option, name in requested:
        parsed[option].append(_parse_column(name, tables if option == "known_covariates" else tables[:1], fitted))
    known, past, static = parsed.values()
    settled.covariates = [[option, *item.column] for option in COVARIATE_OPTIONS for item in parsed[option]]
    known_lengths = series.lengths.copy()
    for table in tables:
        np.maximum.at(known_lengths, table.series_indices, table.steps + 1)
    if known_lengths.sum() > options.max_steps:
        raise InputError(
            f"The history and its future rows have {known_lengths.sum():,} steps, more than --data.max_steps."
        )
    known_offsets = np.r_[0, known_lengths.cumsum()]
    return Covariates(
        known_columns=tuple(item.column for item in known),
        past_columns=tuple(item.column for item in past),
        static_columns=tuple(item.column for item in static),
        known_offsets=known_offsets,
        known=_stack_columns([_align_column(item, known_offsets) for item in known], known_offsets[-1]),
        past=_stack_columns([_align_column(item, series.offsets) for item in past], len(series.values)),
        static=_stack_columns([_reduce_column(item, series) for item in static], len(series)),
    )


def _stack_columns(columns: list[np.ndarray], row_count: int) -> np.ndarray:
    return np.stack(columns, 1) if columns else np.empty((row_count, 0))


def _parse_column(name: str, tables: Sequence[AlignedTable], fitted: dict[str, list[str] | None]) -> _ParsedColumn:
    """The fit's categories keep their indices, and new ones follow them."""
    is_numeric = fitted[name] is None if name in fitted else None
    categories = list(fitted.get(name) or [])
    cells = []
    for table in tables:
        if not table.columns.has_role(name):
            continue
        feature = table.columns.read_feature(name, is_numeric)
        is_numeric = not isinstance(feature, pd.Categorical)
        if isinstance(feature, pd.Categorical):
            categories += sorted(set(feature.categories) - set(categories))
            codes = feature.set_categories(categories).codes
            feature = np.where(codes < 0, np.nan, codes).astype(np.float64)
        cells.append((table, feature[table.row_indices]))
    return _ParsedColumn(CovariateColumn(name, None if is_numeric else tuple(categories)), cells)


def _align_column(parsed: _ParsedColumn, offsets: np.ndarray) -> np.ndarray:
    """Several rows in one step give their mean, or their first category."""
    aligned = np.full(offsets[-1], np.nan)
    method = "mean" if parsed.column.categories is None else "first"
    for table, values in parsed.cells:
        is_used = (table.steps >= 0) & (table.steps < np.diff(offsets)[table.series_indices]) & ~np.isnan(values)
        indices = (offsets[table.series_indices] + table.steps)[is_used]
        given = aggregate_steps(indices, values[is_used], len(aligned), method)
        aligned = np.where(np.isnan(given), aligned, given)
    return aligned


def _reduce_column(parsed: _ParsedColumn, series: SeriesCollection) -> np.ndarray:
    """Return the one value that each series has in a static column."""
    ((table, values),) = parsed.cells
    is_filled = ~np.isnan(values)
    static = aggregate_steps(table.series_indices[is_filled], values[is_filled], len(series), "first")
    if (differs := is_filled & (values != static[table.series_indices])).any():
        index = differs.argmax()
        raise table.columns.build_error(
            parsed.column.name,
            table.row_indices[index],
            f"this static covariate changes within series '{series.names[table.series_indices[index]]}'. "
            "Name it in --data.known_covariates or --data.past_covariates instead.",
        )
    return static
