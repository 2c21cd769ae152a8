"""Grids are inferred, and continued as pandas continues them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eventtsf import InputError
from eventtsf.data.frequency import DAY, HOUR, WEEK, Frequency
from eventtsf.data.frequency_inference import parse_frequency
from tests.eventtsf.data.reading import (
    list_future,
    make_days,
    make_hours,
    make_opening_hours,
    make_table,
    read_series,
    store_grid,
)

ALIASES = ["10min", "h", "D", "B", "W", "2W", "MS", "ME", "BMS", "BME", "QS", "QE-NOV", "BQS", "BQE", "YS", "BYE"]
ALIASES += ["SMS", "SMS-16", "SME"]


def make_shop_hours(weeks=8):
    """Return 09:00 to 17:00 on weekdays, and to 13:00 on Saturdays."""
    times = pd.date_range("2024-01-01", periods=168 * weeks, freq="h")
    return times[(times.hour >= 9) & (times.hour <= np.array([17] * 5 + [13, 0])[times.day_of_week])]


@pytest.mark.parametrize("alias", [*ALIASES, "15D", "30D", "bh"])
def test_grid_continues_as_in_pandas(alias, to_source):
    times = pd.date_range("1990-01-01", periods=230, freq=alias)
    series = read_series(to_source(make_table(times[:200].delete([7, 50]))))
    assert list_future(series, 30) == times[200:].tolist()
    assert np.flatnonzero(np.isnan(series.values)).tolist() == [7, 50]
    short = read_series(to_source(make_table(times[198:200])), grid=store_grid(series))
    assert list_future(short, 30) == times[200:].tolist()


@given(st.sampled_from(ALIASES), st.integers(-(10**15), 10**15))
def test_step_contains_timestamp(alias, timestamp):
    frequency, anchor = parse_frequency(alias, None)
    step = frequency.count_steps(anchor, np.array(timestamp))
    assert frequency.get_step_starts(anchor, step) <= timestamp < frequency.get_step_starts(anchor, step + 1)
    assert frequency.count_steps(anchor, frequency.get_timestamps(anchor, step)) == step


@pytest.mark.parametrize(("alias", "start"), [("BME", "2024-06-01"), ("BQE", "2024-04-01"), ("SME", "2024-06-16")])
def test_end_label_stands_for_its_period(alias, start):
    series = read_series(make_table(pd.date_range("2015-01-01", "2024-06-30", freq=alias)))
    assert pd.Timestamp(series.get_step_starts(np.array(0), series.lengths[0] - 1), unit="us") == pd.Timestamp(start)


@pytest.mark.parametrize("alias", ["CBMS", "CBME"])
def test_holiday_may_move_business_label(alias):
    holidays = ["2021-01-01", "2021-05-31", "2023-01-02", "2024-01-01", "2024-03-29"]
    offset = type(pd.tseries.frequencies.to_offset(alias))(holidays=holidays)
    times = pd.date_range("2021-01-01", "2024-12-31", freq=offset)
    series = read_series(make_table(times[:-6]))
    assert series.lengths.tolist() == [42]
    assert list_future(series, 6) == times[-6:].tolist()


@pytest.mark.parametrize("alias", ["D", "W", "M", "Q", "Y"])
def test_period_index_is_read(alias):
    periods = pd.period_range("1990-01-01", periods=30, freq=alias)
    series = read_series(pd.DataFrame({"value": 1.0}, periods[:24]))
    assert list_future(series, 6) == periods[24:].start_time.tolist()


@pytest.mark.parametrize("start", ["2024-01-29", "2024-08-26", "2024-09-10"])
@pytest.mark.parametrize("is_zoned", [True, False])
def test_clock_change_loses_no_hour(start, is_zoned):
    times = pd.date_range(start, periods=24 * 60, freq="h", tz="Europe/Berlin")
    times = times if is_zoned else times.tz_localize(None)
    series = read_series(make_table(times, np.arange(len(times))))
    assert list_future(series, 120) == pd.date_range(times[-1], periods=121, freq="h")[1:].tolist()


def test_opening_hours_are_the_grid(to_source):
    table = make_opening_hours(67)
    series = read_series(to_source(table[: 9 * 60]))
    assert series.lengths.tolist() == [9 * 60]
    assert series.frequency.get_seasonality() == (9, 63)
    assert series.frequency.steps_per_year == 9 * 364
    assert list_future(series, 63) == table["timestamp"][9 * 60 :].tolist()


def test_empty_nights_are_closed():
    table = make_hours(30)
    table["value"] = table["value"].where(table["timestamp"].dt.hour.between(9, 17))
    assert read_series(table).lengths.tolist() == [9 * 30]


def test_short_saturday_is_followed():
    times = make_shop_hours()
    series = read_series(make_table(times[:-50]))
    assert series.frequency.get_seasonality() == (10, 50)
    assert list_future(series, 50) == times[-50:].tolist()


@pytest.mark.parametrize("weekmask", ["Mon Tue Wed Thu Fri Sat", "Sun Mon Tue Wed Thu", "Mon Wed Fri", "Sat Sun"])
def test_weekdays_that_never_occur_are_skipped(weekmask):
    times = pd.bdate_range("2024-01-01", periods=70, freq="C", weekmask=weekmask)
    series = read_series(make_table(times[:60].delete(20)))
    day_count = len(weekmask.split())
    assert series.frequency.get_seasonality() == (day_count, day_count)
    assert list_future(series, 10) == times[60:].tolist()


def test_opening_hours_follow_clock_change():
    times = pd.date_range("2024-02-01", "2024-04-05", freq="h", tz="Europe/Berlin")
    times = times[(times.hour >= 9) & (times.hour <= 17)]
    assert list_future(read_series(make_table(times[:-90])), 90) == times[-90:].tolist()


def test_each_series_keeps_its_closed_days():
    days = make_days(70)
    no_sundays = days[days["timestamp"].dt.day_of_week < 6]
    series = read_series(pd.concat([days[:-7].assign(series_id="a"), no_sundays[:-6].assign(series_id="b")]))
    assert list_future(series, 7, 0) == days["timestamp"][-7:].tolist()
    assert list_future(series, 6, 1) == no_sundays["timestamp"][-6:].tolist()


@pytest.mark.parametrize("days", [3, 9, 20, 60])
def test_random_missing_rows_close_no_slot(days):
    rng = np.random.default_rng(days)
    for missing_rate in (0.05, 0.3, 0.6):
        series = read_series(make_hours(days).sample(frac=1 - missing_rate, random_state=rng))
        assert series.frequency == Frequency("fixed", HOUR)


def test_first_mondays_are_no_weekly_grid():
    with pytest.raises(InputError, match="off the grid"):
        read_series(make_table(pd.date_range("2020-01-01", periods=30, freq="WOM-1MON")))


def test_value_in_closed_time_is_refused():
    grid = store_grid(read_series(make_opening_hours()))
    with pytest.raises(InputError, match="2024-06-01 18:00:00 is off the grid of the fitted model"):
        read_series(make_hours()[9:20], grid=grid)


@pytest.mark.parametrize(
    ("frequency", "expected"),
    [
        (Frequency("fixed", HOUR), 8736),
        (Frequency("business", DAY), 260),
        (Frequency("week_end", WEEK), 52),
        (Frequency("half_month_end", 1), 24),
        (Frequency("month_end", 3), 4),
    ],
)
def test_steps_per_year(frequency, expected):
    assert frequency.steps_per_year == expected


@pytest.mark.parametrize("alias", ["D", "B", "bh"])
def test_local_schedule_with_mixed_offsets_needs_zone(alias, tmp_path):
    times = pd.date_range("2024-01-01", periods=1010, freq=alias).tz_localize("Europe/Berlin")
    make_table(times[:-10]).to_csv(path := tmp_path / "series.csv", index=False)
    for options in ({}, {"aggregate": "sum", "frequency": "D"}):
        with pytest.raises(InputError, match=r"--data\.zone"):
            read_series(path, **options)
    assert list_future(read_series(path, zone="Europe/Berlin"), 10) == times[-10:].tolist()


@pytest.mark.parametrize(("open_weeks", "is_forecast"), [([60], False), ([129], False), ([128, 129], True)])
def test_rare_sunday_is_not_forecast(open_weeks, is_forecast):
    days = pd.date_range("2022-01-03", periods=7 * 130)
    series = read_series(make_table(days[(days.day_of_week < 6) | np.isin(np.arange(len(days)) // 7, open_weeks)]))
    assert any(day.day_of_week == 6 for day in list_future(series, 14)) == is_forecast
