"""polars and Arrow tables go in, and the same type comes out."""

from datetime import date, datetime

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from common.options import TableOptions
from common.tables import is_table, preserve_table_type, read_table
from tests.support import make_series_table, make_vector_events

COLUMNS = {"id": [2**60 + 1, None, 7], "day": [date(2024, 1, 31), None, date(2024, 2, 1)], "value": [1.5, None, None]}


class Service:
    @preserve_table_type
    def predict(self, history):
        return pd.DataFrame({"type": [3, "a"], "time": pd.date_range("2024-01-01", periods=2, tz="Asia/Tokyo")})


@pytest.mark.parametrize("build_table", [pl.DataFrame, pl.LazyFrame, pa.table])
def test_other_libraries_are_read(build_table):
    table = read_table(build_table(COLUMNS), {name: name for name in COLUMNS}, [], TableOptions())
    assert table.read_labels("id").text == ["1152921504606846977", "7"]
    assert table.read_times("day").tolist() == [datetime(2024, 1, 31), datetime(2024, 2, 1)]
    assert table.find_bare_dates("day").all()
    assert table.read_numbers("value", allow_missing=True)[0] == 1.5


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (pl.DataFrame(COLUMNS), pl.DataFrame),
        (pl.LazyFrame(COLUMNS), pl.DataFrame),
        (pa.table(COLUMNS), pa.Table),
        (pd.DataFrame(COLUMNS), pd.DataFrame),
        ("log.csv", pd.DataFrame),
    ],
)
def test_result_type_follows_the_input(source, expected):
    assert type(Service().predict(source)) is type(Service().predict(history=source)) is expected
    assert is_table(source) is not isinstance(source, str)


def test_conversion_keeps_labels_and_zone():
    result = Service().predict(pl.DataFrame(COLUMNS))
    assert result["type"].to_list() == ["3", "a"]
    assert result["time"][0].isoformat() == "2024-01-01T00:00:00+09:00"


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_series_forecast_has_the_type_of_the_history(small_eventtsf, convert):
    history = make_series_table()
    events = make_vector_events()
    result = small_eventtsf.predict(convert(history), convert(events))
    assert type(result) is type(convert(history))
    pd.testing.assert_frame_equal(result.to_pandas(), small_eventtsf.predict(history, events))
    assert type(small_eventtsf.what_if(convert(history), events, convert(events[:-1]), samples=8)) is type(result)
