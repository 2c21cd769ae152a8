"""Layouts of the series table, mistyped years, and several rows in one step."""

import numpy as np
import pandas as pd
import pytest

from eventtsf import InputError
from tests.eventtsf.data.reading import (
    list_future,
    make_days,
    make_hours,
    make_table,
    parse_times,
    read_series,
    store_grid,
)


def make_transactions(count=2000):
    rng = np.random.default_rng(0)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 91 * 86400, count), unit="s")
    return make_table(times, rng.integers(1, 9, count).astype(float))


@pytest.mark.parametrize("year", [2042, 2025, 2023, 2014])
@pytest.mark.parametrize("order", ["as typed", "sorted", "shuffled"])
def test_mistyped_year_is_named(year, order, to_source):
    table = make_days()
    table.loc[20, "timestamp"] = pd.Timestamp(year, 5, 21)
    table = {"sorted": table.sort_values("timestamp"), "shuffled": table.sample(frac=1, random_state=0)}.get(
        order, table
    )
    with pytest.raises(InputError, match=rf"(line \d+|index 20): {year}-05-21 00:00:00 is far from"):
        read_series(to_source(table))


@pytest.mark.parametrize(("alias", "row"), [("h", 99), ("B", 0), ("W", 50), ("MS", 99), ("D", 900)])
def test_mistyped_year_on_other_grids(alias, row):
    table = make_table(pd.date_range("2010-01-01", periods=max(100, row + 100), freq=alias))[: max(100, row + 2)]
    table.loc[row, "timestamp"] += pd.DateOffset(years=18)
    with pytest.raises(InputError, match=f"index {row}: .* is far from"):
        read_series(pd.concat([table.assign(series_id="a"), make_days(0, series_id="b")]))


@pytest.mark.parametrize(("table", "row", "years"), [(make_days(), 95, 18), (make_hours(2), 47, 1)])
def test_mistyped_year_in_last_rows(table, row, years):
    table.loc[row:, "timestamp"] += pd.DateOffset(years=years)
    with pytest.raises(InputError, match=f"index {row}: .* is far from"):
        read_series(table)


def test_long_closure_is_no_mistyped_year():
    days = make_days(900)
    assert read_series(days.drop(index=range(300, 800))).lengths.tolist() == [900]
    days.loc[300:898, "value"] = np.nan
    assert read_series(days).lengths.tolist() == [900]


def test_repeated_rows_need_aggregate(to_source):
    source = to_source(pd.concat([make_days(value=1.0)] * 5))
    with pytest.raises(InputError, match=r"400 of the series' 500 rows .* --data.aggregate sum\|mean\|first"):
        read_series(source)
    for method, expected in {"sum": 5, "mean": 1, "first": 1}.items():
        assert read_series(source, aggregate=method).values.tolist() == [expected] * 100


def test_few_repeats_are_read_once():
    days = make_days(value=np.arange(100.0))
    assert read_series(pd.concat([days, days[40:45]])).values.tolist() == list(range(100))


@pytest.mark.parametrize("method", ["sum", "mean", "first"])
@pytest.mark.parametrize("alias", ["h", "D", "B", "W", "MS", "ME"])
def test_transactions_resample_as_in_pandas(alias, method):
    table = make_transactions()
    expected = table.sort_values("timestamp").resample(alias, on="timestamp")["value"].agg(method)
    series = read_series(table, aggregate=method, frequency=alias)
    np.testing.assert_allclose(series.values, expected)
    assert list_future(series, 1) == [expected.index[-1] + expected.index.freq]


@pytest.mark.parametrize("aggregate", [None, "sum"])
def test_transactions_need_frequency(aggregate):
    with pytest.raises(InputError, match=r"--data\.aggregate and --data\.frequency"):
        read_series(make_transactions(), aggregate=aggregate)


def test_unsold_item_has_zeros_to_the_end():
    slow = make_table(parse_times("2024-01-02 10:00", "2024-01-02 11:00", "2024-01-04 09:00"), 1.0, series_id="slow")
    series = read_series(
        pd.concat([make_transactions().assign(series_id="fast"), slow]), aggregate="sum", frequency="D"
    )
    assert series.values[91:].tolist() == [2, 0, 1] + [0] * 87
    regular = make_days(10).drop(index=4)
    assert read_series(regular, aggregate="sum", frequency="D", grid=store_grid(series)).values[4] == 0
    assert np.isnan(read_series(regular, aggregate="sum", frequency="D").values[4])


def test_partial_weeks_are_left_out_of_sums():
    series = read_series(make_days(100, value=1.0), aggregate="sum", frequency="W", week_label="start")
    assert series.values.tolist() == [7] * 13
    assert list_future(series, 1) == parse_times("2024-08-05")
    assert "The last step, from 2024-08-05 00:00:00, is incomplete and is left out." in series.report.describe()


def test_resampling_follows_local_days():
    times = pd.date_range("2024-03-25", "2024-04-02 23:00", freq="h", tz="Europe/Berlin")
    series = read_series(make_table(times, 1.0), aggregate="sum", frequency="1d")
    assert series.values.tolist() == [24] * 6 + [23, 24, 24]
    assert list_future(series, 1) == [pd.Timestamp("2024-04-03", tz="Europe/Berlin")]


@pytest.mark.parametrize("alias", ["3m", "often", "0D", "bh"])
def test_unsupported_frequency_is_refused(alias):
    with pytest.raises(InputError, match=f"--data.frequency '{alias}'"):
        read_series(make_hours(), aggregate="sum", frequency=alias)


def test_wide_table(to_source):
    days = pd.date_range("2024-01-01", periods=3)
    source = to_source(pd.DataFrame({"date": days, "north": [1, 2, 3], "price": [7, 8, 9], "east": [None, 5, 6]}))
    with pytest.raises(InputError, match=r"--data\.wide true"):
        read_series(source)
    series = read_series(source, wide=True, known_covariates="price")
    assert series.names == ["east", "north"]
    assert series.values.tolist() == [5, 6, 1, 2, 3]
    assert series.covariates.known[:, 0].tolist() == [8, 9, 7, 8, 9]


def test_wide_fit_reads_long_history():
    wide = make_days().rename(columns={"value": "north"})
    grid = store_grid(read_series(wide, wide=True))
    assert read_series(make_days(series_id="north"), wide=True, grid=grid).names == ["north"]


def test_series_without_value_is_dropped_and_named(to_source, capsys):
    table = pd.concat([make_days(5, series_id="new", value=np.nan), make_days(5, series_id="old")])
    series = read_series(to_source(table))
    assert (series.names, series.report.dropped_ids) == (["old"], ["new"])
    assert "1 series with no value: 'new'" in capsys.readouterr().err
    with pytest.raises(InputError, match="has no values"):
        read_series(to_source(table[:5]))


def test_no_break_space_is_one_series(to_source):
    table = make_days(series_id="North shop")
    table.loc[7, "series_id"] = "North\N{NO-BREAK SPACE}shop"
    assert read_series(to_source(table)).names == ["North shop"]


def test_short_history_keeps_date_order(tmp_path):
    make_days().to_csv(tmp_path / "fit.csv", index=False, date_format="%d/%m/%Y")
    make_days(3).to_csv(tmp_path / "short.csv", index=False, date_format="%d/%m/%Y")
    short = read_series(tmp_path / "short.csv", grid=store_grid(read_series(tmp_path / "fit.csv")))
    assert list_future(short, 1) == parse_times("2024-05-04")


@pytest.mark.parametrize("row", [0, 20, 99])
def test_mistyped_year_within_dates_of_other_series(row):
    table = make_days(series_id="a")
    table.loc[row, "timestamp"] += pd.DateOffset(years=2 if row == 0 else 1)
    with pytest.raises(InputError, match=f"index {row}: .* is far from"):
        read_series(
            pd.concat([table.sort_values("timestamp"), make_days(800, series_id="b").set_axis(range(100, 900))])
        )


def test_one_series_may_resume_after_long_gap():
    resumed = make_days(600, series_id="a").drop(index=range(100, 599))
    assert read_series(pd.concat([resumed, make_days(600, series_id="b")])).lengths.tolist() == [600, 600]


@pytest.mark.parametrize(
    ("start", "count", "step", "alias", "expected"),
    [
        ("2024-01-01", 53, "h", "D", [24, 24]),
        ("2024-01-01 01:00", 71, "h", "D", [24, 24]),
        ("2024-01-01", 72, "h", "D", [24, 24, 24]),
        ("2024-01-01", 149, "D", "MS", [31, 29, 31, 30]),
        ("2024-01-01", 65, "B", "MS", [23, 21, 21]),
    ],
)
def test_sum_keeps_only_complete_steps(start, count, step, alias, expected):
    table = make_table(pd.date_range(start, periods=count, freq=step), 1.0)
    assert read_series(table, aggregate="sum", frequency=alias).values.tolist() == expected


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("names", [["value"], ["north"], ["east", "north"]])
def test_unnamed_date_index_in_file(names, suffix, tmp_path):
    table = pd.DataFrame(1.0, pd.date_range("2024-01-01", periods=5), names)
    {"csv": table.to_csv, "xlsx": table.to_excel}[suffix](path := tmp_path / f"series.{suffix}")
    series = read_series(path, wide=names != ["value"])
    assert series.lengths.tolist() == [5] * len(names)
    assert list_future(series, 1) == parse_times("2024-01-06")


def test_ignored_wide_column_is_no_series():
    table = make_days(note="x").rename(columns={"value": "north"})
    assert read_series(table, wide=True, ignore_columns="Note").names == ["north"]
