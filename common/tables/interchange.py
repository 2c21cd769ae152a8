"""Conversion between pandas and other in-memory tables, such as polars and Arrow."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import narwhals as nw
import pandas as pd
import pyarrow as pa


def is_table(source: Any) -> bool:
    """Return whether `source` is an in-memory table, as opposed to a path."""
    if isinstance(source, pd.DataFrame):
        return True
    return isinstance(nw.from_native(source, pass_through=True), nw.DataFrame | nw.LazyFrame)


def to_pandas(table: Any) -> pd.DataFrame:
    """Return an in-memory table as a pandas DataFrame. Integers beside nulls stay integers."""
    if isinstance(table, pd.DataFrame):
        return table
    frame = nw.from_native(table)
    eager = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    return eager.to_arrow().to_pandas(integer_object_nulls=True, date_as_object=False)


def to_arrow(frame: pd.DataFrame) -> pa.Table:
    """Return `frame` without its index. A column of mixed types becomes text, by which labels are matched."""
    mixed = [
        name
        for name, column in frame.items()
        if pd.api.types.is_object_dtype(column) or isinstance(column.dtype, pd.CategoricalDtype)
        if len(set(map(type, column.dropna().astype(object)))) > 1
    ]
    return pa.Table.from_pandas(frame.astype(dict.fromkeys(mixed, "str")), preserve_index=False)


def convert_like(frame: pd.DataFrame, source: Any) -> Any:
    """Return `frame` as a table of the library of `source`. A path gives pandas."""
    if isinstance(source, pd.DataFrame) or not is_table(source):
        return frame
    backend = nw.from_native(source).implementation
    table = to_arrow(frame)
    return nw.from_arrow(table, backend=backend).to_native() if backend.is_polars() else table


def preserve_table_type[**P](method: Callable[P, pd.DataFrame]) -> Callable[P, Any]:
    """Make a method return the type of table that its first argument after `self` has."""
    parameter = list(inspect.signature(method).parameters)[1]

    @functools.wraps(method)
    def call_method(*args: P.args, **kwargs: P.kwargs) -> Any:
        source = args[1] if len(args) > 1 else kwargs.get(parameter)
        return convert_like(method(*args, **kwargs), source)

    return call_method
