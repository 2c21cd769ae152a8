"""Which steps the rows of an events table cover."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from eventtsf import InputError
from eventtsf.data.frequency import DAY, Frequency
from eventtsf.data.grid import Grid
from tests.eventtsf.data.reading import (
    list_covered,
    make_days,
    make_hours,
    make_opening_hours,
    make_table,
    parse_times,
    read_series,
    read_tables,
    store_grid,
)


def make_events(start, text="Sale", **columns):
    """Return a table in which tuples of texts have become timestamps."""
    columns = {name: parse_times(*cells) if isinstance(cells, tuple) else cells for name, cells in columns.items()}
    return pd.DataFrame({"start": parse_times(*start), "text": text, **columns})


def find_covered(source, events, **options):
    return list_covered(*read_tables(source, events, **options))


def list_hours(day):
    return pd.date_range(day, periods=24, freq="h").tolist()


SALES = make_events(("2024-06-03", "2024-06-10"), end=("2024-06-04", "2024-06-10"))
SALE_DAYS = parse_times("2024-06-03", "2024-06-04", "2024-06-10")
TWO_SHOPS = pd.concat([make_days(series_id="a"), make_days(series_id="b")])


def test_one_day_event_makes_ends_inclusive(to_source):
    series, calendar = read_tables(make_days(), to_source(SALES))
    assert list_covered(series, calendar) == SALE_DAYS
    assert "An end date is the last day of its event (--data.end_inclusive)." in series.report.describe()
    assert find_covered(make_days(), to_source(SALES[:1]), grid=store_grid(series)) == SALE_DAYS[:2]


@pytest.mark.parametrize("make_history", [make_days, make_hours])
def test_ambiguous_ends_need_option(make_history, to_source):
    events = to_source(SALES[:1])
    with pytest.raises(InputError, match=r"(line 2|index 0): .*--data\.end_inclusive"):
        read_tables(make_history(), events)
    for is_inclusive, days in ((True, 2), (False, 1)):
        _, calendar = read_tables(make_history(), events, end_inclusive=is_inclusive)
        assert (calendar.end - calendar.start).tolist() == [days * DAY]


@pytest.mark.parametrize("end", ["2024-06-04 00:00", "2024-06-03 23:59:59"])
def test_end_with_time_is_exclusive(end):
    assert find_covered(make_days(), SALES[:1].assign(end=end)) == SALE_DAYS[:1]


@pytest.mark.parametrize(("end", "hour_count"), [("2024-06-04 00:00", 48), ("2024-06-03 17:00", 18)])
def test_option_includes_end_with_time(end, hour_count):
    assert len(find_covered(make_hours(), SALES[:1].assign(end=end), end_inclusive=True)) == hour_count


def test_database_dates_are_inclusive():
    events = SALES.assign(start=SALES["start"].dt.strftime("%F %T"), end=SALES["end"].dt.strftime("%F %T"))
    assert find_covered(make_days(), events) == SALE_DAYS


def test_format_1_run_keeps_exclusive_ends(to_source):
    grid = Grid(Frequency("fixed", DAY), None, ["0"])
    assert find_covered(make_days(), to_source(SALES[:1]), grid=grid) == SALE_DAYS[:1]
    assert find_covered(make_days(), to_source(SALES), grid=grid) == SALE_DAYS


@pytest.mark.parametrize("end", ["2024-06-02", "2024-06-02 23:00"])
def test_end_before_start_is_refused(end):
    with pytest.raises(InputError, match="ends before it starts"):
        read_tables(make_days(), SALES[:1].assign(end=end), end_inclusive=True)


def test_bare_date_is_whole_day(to_source):
    assert find_covered(make_hours(), to_source(make_events(["2024-06-03"]))) == list_hours("2024-06-03")


def test_bare_date_beside_times():
    events = pd.DataFrame({"start": ["2024-06-03", "2024-06-05 19:30", "2024-06-06 00:00"], "text": "Match"})
    expected = list_hours("2024-06-03") + parse_times("2024-06-05 19:00", "2024-06-06 00:00")
    assert find_covered(make_hours(), events) == expected


def test_fit_settles_what_midnight_means():
    mixed = make_events(("2024-06-03 00:00", "2024-06-05 01:30"))
    dated_grid = store_grid(read_series(make_hours(), events=mixed[:1]))
    assert len(find_covered(make_hours(), mixed, grid=dated_grid)) == 24 + 1
    timed_grid = store_grid(read_series(make_hours(), events=mixed))
    assert len(find_covered(make_hours(), mixed[:1], grid=timed_grid)) == 1


def test_written_date_needs_no_zone():
    history = make_table(pd.date_range("2024-06-01", periods=99, freq="h", tz="Asia/Tokyo"))
    assert find_covered(history, pd.DataFrame({"start": ["2024-06-03"], "text": "Sale"})) == list_hours("2024-06-03")


def test_date_marks_value_labelled_in_evening():
    evening = pd.Timedelta(hours=18)
    history = make_table(make_days()["timestamp"] + evening)
    assert find_covered(history, SALES) == [day + evening for day in SALE_DAYS]


def test_bare_known_at_is_end_of_day(to_source):
    series, calendar = read_tables(make_days(), to_source(make_events(["2024-06-03"], known_at=("2024-06-03",))))
    for origin, count in (("2024-06-03 23:00", 0), ("2024-06-04", 1)):
        assert len(list_covered(series, calendar, origin=pd.Timestamp(origin).value // 1000)) == count


@pytest.mark.parametrize("alias", ["W-SUN", "W-SAT", "W-FRI"])
def test_week_label(alias, to_source):
    weeks = make_table(pd.date_range("2024-01-01", periods=40, freq=alias))
    events = to_source(make_events(["2024-06-05"]))
    with pytest.raises(InputError, match=r"--data\.week_label start\|end"):
        read_tables(to_source(weeks), events)
    last_day = pd.Period("2024-06-05", alias).end_time.normalize()
    assert find_covered(weeks, events, week_label="end") == [last_day]
    assert find_covered(weeks, events, week_label="start") == [last_day - pd.Timedelta(weeks=1)]
    assert read_tables(weeks)[1] is None


def test_weekly_periods_need_no_label():
    weeks = pd.DataFrame({"value": 1.0}, pd.period_range("2024-01-01", periods=40, freq="W-SAT"))
    assert find_covered(weeks, make_events(["2024-06-08"])) == parse_times("2024-06-02")


def test_monday_is_first_day():
    weeks = make_table(pd.date_range("2024-01-01", periods=40, freq="W-MON"))
    assert find_covered(weeks, make_events(["2024-06-09"])) == parse_times("2024-06-03")


def test_event_stays_off_the_step_before_closed_time():
    assert find_covered(make_opening_hours(), make_events(["2024-06-03"])) == list_hours("2024-06-03")[9:18]
    business_days = make_table(pd.bdate_range("2024-05-01", periods=60))
    assert find_covered(business_days, make_events(["2024-06-08"])) == []
    assert find_covered(business_days, make_events(["2024-06-08 15:00"])) == parse_times("2024-06-10")


@pytest.mark.parametrize("missing", ["NA", "n/a", "-", "None", "", None])
def test_missing_text_is_no_event(missing, to_source):
    events = make_events(("2024-06-03", "2024-06-04"), ["Sale", missing])
    series, calendar = read_tables(make_days(), to_source(events))
    assert calendar.texts.tolist() == ["Sale"]
    assert len(read_tables(make_days(), to_source(events[1:]), store_grid(series))[1]) == 0


def test_table_without_any_text_gives_times():
    assert find_covered(make_days(), SALES.assign(text="")) == SALE_DAYS


@pytest.mark.parametrize("option", ["series_id_column", "events_series_id_column"])
def test_unread_id_column_is_refused(option, to_source):
    events = to_source(SALES.assign(store="a"))
    with pytest.raises(InputError, match=f"'store' holds such ids.*--data.{option}"):
        read_tables(TWO_SHOPS, events)
    series, calendar = read_tables(TWO_SHOPS, events, **{option: "store"})
    assert [list_covered(series, calendar, index) for index in (0, 1)] == [SALE_DAYS, []]


def test_event_numbers_are_no_ids():
    shops = pd.concat([make_days(series_id=1), make_days(series_id=2)])
    assert find_covered(shops, SALES.assign(event_id=[1, 2])) == SALE_DAYS
    with pytest.raises(InputError, match="'store' holds such ids"):
        read_tables(shops, SALES.assign(store=[1, 2]))


def test_unread_ids_of_other_fitted_series_are_refused():
    with pytest.raises(InputError, match="'store' holds such ids"):
        read_tables(make_days(series_id="b"), SALES.assign(store="A"), store_grid(read_series(TWO_SHOPS)))


@pytest.mark.parametrize("name", ["end_date", "bis"])
def test_unread_end_column_is_refused(name, to_source):
    events = to_source(SALES.rename(columns={"end": name}))
    with pytest.raises(InputError, match=f"'{name}' .* --data.end_column"):
        read_tables(make_days(), events)
    assert find_covered(make_days(), events, end_column=name) == SALE_DAYS


@pytest.mark.parametrize("column", [{"announced": "2024-05-01"}, {"written": "2024-07-01"}])
def test_unread_known_at_column_is_refused(column, to_source):
    with pytest.raises(InputError, match=r"--data\.known_at_column"):
        read_tables(make_days(), to_source(SALES.assign(**column)))


def test_other_unread_columns_are_listed(to_source):
    events = SALES.drop(columns="end").assign(visitors=[2030, 2100], owner="Kim", planned="2024-01-05", empty=np.nan)
    series, calendar = read_tables(TWO_SHOPS, to_source(events))
    assert len(calendar) == 2
    assert "Events table: unused columns 'visitors', 'owner', 'planned', 'empty'." in series.report.describe()


@pytest.mark.parametrize(("name", "spelling"), [("007", "7"), ("North", "north")])
def test_misspelled_id_is_refused(name, spelling):
    with pytest.raises(InputError, match=f"there is no series '{spelling}', but there is '{name}'"):
        read_tables(make_days(series_id=name), SALES.assign(series_id=[name, spelling]))


@pytest.mark.parametrize(("name", "spelling"), [("Zo\u00eb", "Zoe\u0308"), ("a b", "a\u00a0b"), (3, 3.0)])
def test_id_matches_in_other_form(name, spelling):
    assert find_covered(make_days(series_id=name), SALES.assign(series_id=spelling)) == SALE_DAYS


def test_events_of_other_series_are_left_out(capsys):
    assert find_covered(TWO_SHOPS, SALES.assign(series_id=["z", "a"])) == SALE_DAYS[2:]
    assert "1 events are for series that are not in the data, such as 'z'" in capsys.readouterr().err


@pytest.mark.parametrize(
    "arguments", [{"events": pd.DataFrame({"start": ["2024-07-04"], "text": "x"})}, {"holidays": "US"}]
)
def test_dates_need_zone_of_mixed_offsets(arguments, tmp_path):
    times = pd.date_range("2024-03-01", "2024-07-10", freq="h", tz="America/Los_Angeles")
    make_table(times).to_csv(path := tmp_path / "series.csv", index=False)
    assert read_series(path).lengths.tolist() == [len(times)]
    with pytest.raises(InputError, match=r"several UTC offsets.*--data\.zone"):
        read_tables(path, **arguments)
    assert list_covered(*read_tables(path, zone="America/Los_Angeles", **arguments))[-24:] == list_hours("2024-07-04")


def test_date_is_local_day_on_utc_grid():
    times = pd.date_range("2024-03-01", periods=200, freq="6h", tz="UTC").tz_convert("America/Los_Angeles")
    _, calendar = read_tables(make_table(times), make_events(["2024-04-01"]))
    assert pd.to_datetime([*calendar.start, *calendar.end], unit="us").tolist() == parse_times(
        "2024-04-01 07:00", "2024-04-02 07:00"
    )


@pytest.mark.parametrize("container", [list, tuple], ids=["text", "timestamps"])
def test_dated_end_beside_timed_end_needs_option(container):
    events = make_events(("2024-06-03", "2024-06-10"), end=container(["2024-06-04", "2024-06-10 18:00"]))
    with pytest.raises(InputError, match=r"2024-06-04.*--data\.end_inclusive"):
        read_tables(make_days(), events)
    assert find_covered(make_days(), events, end_inclusive=True) == SALE_DAYS


@pytest.mark.parametrize("missing", ["NA", "N/A"])
def test_missing_id_means_all_series(missing, to_source):
    events = to_source(SALES.assign(series_id=missing))
    assert find_covered(TWO_SHOPS, events) == SALE_DAYS
    series, calendar = read_tables(TWO_SHOPS.replace({"series_id": {"a": missing}}), events)
    assert [list_covered(series, calendar, index) for index in (0, 1)] == [SALE_DAYS, []]


def test_fit_needs_one_matching_id():
    events = SALES.assign(series_id=["ALL", "store a"])
    with pytest.raises(InputError, match=r"None of the series ids .*'ALL', 'store a'.* 'a', 'b'"):
        read_tables(TWO_SHOPS, events)
    assert find_covered(TWO_SHOPS, events, grid=store_grid(read_series(TWO_SHOPS))) == []


def test_typed_midnights_beside_a_time_are_dates():
    events = make_events(("2024-06-03", "2024-06-05 19:00"), known_at=("2024-06-01", "2024-06-01 09:00"))
    series, calendar = read_tables(make_hours(), events)
    assert list_covered(series, calendar) == list_hours("2024-06-03") + parse_times("2024-06-05 19:00")
    assert pd.to_datetime(calendar.known_at, unit="us").tolist() == parse_times("2024-06-02", "2024-06-01 09:00")


def test_typed_evening_event_ends_at_midnight():
    events = make_events(("2024-06-03 23:00", "2024-06-05 17:00"), end=("2024-06-04", "2024-06-05 18:00"))
    assert find_covered(make_hours(), events) == parse_times("2024-06-03 23:00", "2024-06-05 17:00")


@pytest.mark.parametrize(
    ("period", "stop"),
    [
        *[(month, "2024-02-01") for month in ("2024-01", "Jan-24", "01/2024", "January 2024", pd.Period("2024-01"))],
        (pd.Period("2024-01-01", "W"), "2024-01-08"),
        ("2024-Q1", "2024-04-01"),
        (2024, "2025-01-01"),
        *[(day, "2024-01-02") for day in ("2024-01-01", "1 Jan 2024", "2024 Jan 1", 20240101)],
    ],
)
def test_date_names_whole_period(period, stop):
    _, calendar = read_tables(make_days(), pd.DataFrame({"start": [period], "known_at": [period], "text": "Sale"}))
    assert pd.to_datetime([*calendar.end, *calendar.known_at], unit="us").tolist() == parse_times(stop, stop)


@pytest.mark.parametrize("column", [{"start_time": "18:00"}, {"days": 3}, {"duration": "2h"}])
def test_unread_time_part_is_refused(column, to_source):
    (name,) = column
    events = to_source(make_events(["2024-06-03"], **column))
    with pytest.raises(InputError, match=f"unread column '{name}'.*--data.ignore_columns"):
        read_tables(make_hours(), events)
    assert find_covered(make_hours(), events, ignore_columns=name) == list_hours("2024-06-03")


def test_flags_and_audit_dates_are_no_roles(to_source):
    stores = pd.concat([make_days(series_id=number) for number in (1, 2, 3)])
    events = make_events(SALE_DAYS, is_holiday=1, national=[1, 0, 1], priority=[1, 2, 1], last_updated="2024-09-01")
    assert find_covered(stores, to_source(events)) == SALE_DAYS
    with pytest.raises(InputError, match="'shop' holds such ids"):
        read_tables(stores, to_source(events.assign(shop=1)))
    format_1_grid = Grid(Frequency("fixed", DAY), None, ["1", "2", "3"])
    assert find_covered(stores, to_source(events.assign(shop=1)), grid=format_1_grid) == SALE_DAYS


def test_arrow_dates_need_no_zone():
    history = make_table(pd.date_range("2024-06-01", periods=99, freq="h", tz="Asia/Tokyo"))
    events = pa.table({"start": [pd.Timestamp("2024-06-03").date()], "text": ["Sale"]})
    assert find_covered(history, events) == list_hours("2024-06-03")
