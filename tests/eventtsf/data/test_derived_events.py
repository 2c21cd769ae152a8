"""Event columns and public holidays."""

import pandas as pd
import pytest

from eventtsf import InputError
from tests.eventtsf.data.reading import list_covered, make_days, make_hours, make_table, parse_times, read_tables


def list_events(calendar):
    start, end = (pd.to_datetime(times, unit="us").day.tolist() for times in (calendar.start, calendar.end))
    return sorted(zip(calendar.texts, start, end, strict=True))


@pytest.mark.parametrize(("off", "on"), [(0, 1), (False, True), ("no", "Yes"), (None, 1.0), ("N", "Y")])
def test_runs_of_a_flag_are_events(off, on, to_source):
    table = make_days(6, value=[1, 1, 1, 1, None, None], promo=[on, off, off, on, on, off])
    _, calendar = read_tables(to_source(table), event_columns="promo")
    assert list_events(calendar) == [("promo", 1, 2), ("promo", 4, 6)]


def test_labels_are_texts(to_source):
    table = make_days(6, holiday=["0", "Easter", "Easter", "Fair", "NA", "none"], discount=[0, 0, 0, 0, 20, 20])
    _, calendar = read_tables(to_source(table), event_columns=["holiday", "discount"])
    assert list_events(calendar) == [("Easter", 2, 4), ("Fair", 4, 5), ("discount 20", 5, 7)]


def test_future_table_replaces_flags():
    table = make_days(4, value=[1, 1, 1, None], promo=[0, 1, 0, 1])
    future = make_days(6, promo=[0, 0, 0, 0, 0, 1])[3:].drop(columns="value")
    _, calendar = read_tables(table, future=future, event_columns="promo")
    assert list_events(calendar) == [("promo", 2, 3), ("promo", 6, 7)]


def test_runs_end_with_their_series():
    table = pd.concat([make_days(2, series_id="a", promo=1), make_days(3, series_id="b", promo=[0, 0, 1])])
    _, calendar = read_tables(table, event_columns="promo")
    assert calendar.series_indices.tolist() == [0, 1]
    assert len(read_tables(table.assign(promo=0), event_columns="promo")[1]) == 0


def test_weekly_flag_needs_no_week_label():
    weeks = make_table(pd.date_range("2024-01-07", periods=3, freq="W"), promo=[0, 1, 0])
    assert list_covered(*read_tables(weeks, event_columns="promo")) == parse_times("2024-01-14")


def test_holiday_covers_its_day():
    series, calendar = read_tables(make_hours(20), holidays="US")
    assert list_covered(series, calendar) == pd.date_range("2024-06-19", periods=24, freq="h").tolist()


def test_holidays_have_english_names_far_ahead(monkeypatch):
    monkeypatch.setenv("LANGUAGE", "de")
    epiphany = pd.Timestamp("2090-01-06").value // 1000
    for region, expected in {"DE-BY": ["Epiphany"], "DE": []}.items():
        _, calendar = read_tables(make_days(), holidays=region)
        assert calendar.texts[calendar.start == epiphany].tolist() == expected


@pytest.mark.parametrize("region", ["XX", "DE-XX", ""])
def test_unknown_region_is_refused(region):
    with pytest.raises(InputError, match=f"--data.holidays '{region}'"):
        read_tables(make_days(), holidays=region)
