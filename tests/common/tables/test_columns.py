"""Labels, numbers, times, texts and vectors."""

import csv
import io
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from common.errors import InputError
from common.options import TableOptions
from common.tables import read_table

NAN = float("nan")
quick = settings(max_examples=30, derandomize=True, database=None, deadline=None)


def read_frame_column(cells, dtype=None, **options):
    frame = pd.DataFrame({"x": pd.Series(cells, dtype=dtype), "other": 0})
    return read_table(frame, {"x": "x"}, ["x"], TableOptions(**options))


@pytest.fixture
def read_csv_column(write_file):
    def read_cells(cells, delimiter=",", **options):
        buffer = io.StringIO()
        csv.writer(buffer, delimiter=delimiter).writerows([cell, "other"] for cell in ["x", *cells])
        return read_table(write_file(buffer.getvalue()), {"x": "x"}, ["x"], TableOptions(**options))

    return read_cells


def test_labels_are_kept_as_written(read_csv_column):
    written = ["007", "7", "NA", "None", "1.0", "1", "日本", "nan", "null"]
    for table in (
        read_csv_column([*written, "7"]),
        read_frame_column([*written, "7"]),
        read_frame_column([*written, "7"], "category"),
    ):
        labels = table.read_labels("x")
        assert labels.text == labels.values.tolist() == written
        assert labels.codes.tolist() == [*range(9), 1] and labels.codes.dtype == np.int64


def test_labels_match_by_text_and_keep_their_objects():
    labels = read_frame_column([3, "3", 3.0, True, 1, (1, 2)], object).read_labels("x")
    assert (labels.text, labels.codes.tolist()) == (["3", "3.0", "True", "1", "(1, 2)"], [0, 0, 1, 2, 3, 4])
    assert [type(value) for value in labels.values] == [int, float, bool, int, tuple]


@pytest.mark.parametrize("dtype", ["int16", "Int64", "category", "int64[pyarrow]"])
def test_labels_keep_their_dtype(dtype):
    labels = read_frame_column([9, 2, 9], dtype).read_labels("x")
    assert (labels.text, labels.codes.tolist(), labels.values.dtype) == (["9", "2"], [0, 1, 0], dtype)


@pytest.mark.parametrize(
    ("cells", "dtype"), [(["a", " "], None), ([1, NAN], None), (["a", None], "category"), ([1, None], object)]
)
def test_an_empty_label_is_an_error(cells, dtype):
    with pytest.raises(InputError, match="index 1: the label is empty"):
        read_frame_column(cells, dtype).read_labels("x")


@pytest.mark.parametrize(
    ("cells", "delimiter", "expected"),
    [
        (["1.234", "2.500"], ",", [1.234, 2.5]),
        (["1.234", "NA"], ",", [1.234, NAN]),
        (["1,234", "2,500"], ";", [1.234, 2.5]),
        (["1.234", "0.500"], ";", [1.234, 0.5]),
        (["1.234", "2,5"], ";", [1234, 2.5]),
        (["1,234", "1,000,000"], ",", [1234, 1e6]),
        (["1 234,5", "1'234", "1,5E+03"], "\t", [1234.5, 1234, 1500]),
        (["12,34,567.5", "+.5", "5."], ",", [1234567.5, 0.5, 5]),
        (["$1,234.50", "-$2", "(3.5)", "4-", "5 €", "\uff16"], ",", [1234.5, -2, -3.5, -4, 5, 6]),
        (["", "NA", "NaN", "null", "#N/A", "#DIV/0!", "-", "0"], ",", [NAN] * 7 + [0]),
        (["1700000000.001", "0.30000000000000004", "5e-324"], ",", [1700000000.001, 0.1 + 0.2, 5e-324]),
    ],
)
def test_numbers(read_csv_column, cells, delimiter, expected):
    np.testing.assert_array_equal(read_csv_column(cells, delimiter).read_numbers("x", allow_missing=True), expected)


@pytest.mark.parametrize(
    ("cell", "delimiter", "point", "comma"),
    [
        ("1.234", ";", 1.234, 1234),
        ("1.234", "\t", 1.234, 1234),
        ("1,234", ",", 1234, 1.234),
        ("1,234", ";", 1234, 1.234),
    ],
)
def test_an_ambiguous_decimal_mark_needs_its_option(read_csv_column, cell, delimiter, point, comma):
    with pytest.raises(InputError, match=r"line 3: .*--data\.decimal"):
        read_csv_column(["987", cell], delimiter).read_numbers("x")
    assert read_csv_column(["987", cell], delimiter, decimal="point").read_numbers("x")[1] == point
    assert read_csv_column(["987", cell], delimiter, decimal="comma").read_numbers("x")[1] == comma


@pytest.mark.parametrize(
    "cell", ["inf", "-Infinity", "1e999", "abc", "1,5", "1,23,4", "0x10", "5²", "1$5", "5%", "", NAN, np.inf]
)
def test_an_unusable_number_is_an_error(cell):
    with pytest.raises(InputError, match="column 'x', index 2"):
        read_frame_column(["1.5", "2.5", cell], object).read_numbers("x")


def test_numbers_of_any_dtype():
    for table in (
        read_frame_column([1, None], "Int64"),
        read_frame_column([1, NAN], "Sparse[float]"),
        read_frame_column([Decimal("1.0"), None]),
        read_frame_column([1, "n/a"]),
        read_frame_column([1, None], "category"),
    ):
        np.testing.assert_array_equal(table.read_numbers("x", allow_missing=True), [1, NAN])


@quick
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_no_digit_is_lost(values):
    assert read_frame_column([repr(value) for value in values]).read_numbers("x").tolist() == values
    assert (
        read_frame_column([repr(value).replace(".", ",") for value in values], decimal="comma")
        .read_numbers("x")
        .tolist()
        == values
    )


SPELLINGS = {
    datetime(2020, 1, 31): [
        *[
            "2020-01-31",
            "2020/1/31",
            "20200131",
            20200131,
            20200131.0,
            "31.01.2020",
            "1/31/20",
            "31-Jan-20",
            "31JAN2020",
        ],
        *["Friday, January 31st, 2020", "2020年1月31日", date(2020, 1, 31), "1/31/2020 12:00 AM", "2020-01-30 24:00"],
    ],
    datetime(2020, 1, 1): [
        "2020-01",
        "Jan 2020",
        "Jan-20",
        "01/2020",
        "202001",
        "2020",
        2020,
        "2020-Q1",
        pd.Period("2020-01"),
    ],
    datetime(2020, 1, 31, 18): [
        "2020-01-31T18",
        "Jan 31, 2020 at 6pm",
        "2020013118",
        "31.01.2020 18.00",
        "20200131T1800",
    ],
    datetime(2020, 1, 31, 18, 5, 9): [
        "1/31/2020 6:05:09\u202fPM",
        "20200131180509",
        "2020-01-31 18.05.09",
        "Fri Jan 31 18:05:09 2020",
    ],
    datetime(2020, 1, 31, 8, 5, 9, 250000): [" 2020-01-31 08:05:09.25 ", "31.1.2020 8:05:09,250"],
    datetime(1969, 12, 31): ["12/31/69"],
    datetime(1500, 1, 1): ["1500-01-01", "1 January 1500"],
}


@pytest.mark.parametrize(("cell", "expected"), [(cell, time) for time, cells in SPELLINGS.items() for cell in cells])
def test_date_spellings(cell, expected):
    times = read_frame_column([cell, None]).read_times("x", allow_missing=True)
    assert (times.tolist(), times.dtype) == ([expected, pd.NaT], "datetime64[us]")


def test_one_row_proves_the_order_for_all():
    for proof, order, expected in [("13/02/2024 10:00", "dmy", "2024-02-01"), ("02/13/2024", "mdy", "2024-01-02")]:
        table = read_frame_column(["01/02/2024", "2024-03-04", proof])
        assert table.read_times("x")[:2].tolist() == [pd.Timestamp(expected), pd.Timestamp("2024-03-04")]
        assert table.readings == {"date_order": order}


def test_an_unproved_order_needs_its_option():
    cells = ["01/01/2024", "01/02/2024"]
    with pytest.raises(InputError, match=r"index 1: '01/02/2024'.*--data\.date_order"):
        read_frame_column(cells).read_times("x")
    assert read_frame_column(cells, date_order="dmy").read_times("x")[1] == datetime(2024, 2, 1)
    table = read_frame_column(cells, date_order="mdy")
    assert (table.read_times("x")[1], table.readings) == (datetime(2024, 1, 2), {})


def test_a_column_that_proves_the_order_settles_another():
    frame = pd.DataFrame({"start": ["01/02/2024"], "end": ["13/02/2024"]})
    table = read_table(frame, {"start": "start", "end": "end"}, ["start"], TableOptions())
    assert table.read_times("start")[0] == datetime(2024, 2, 1)
    assert table.readings == {"date_order": "dmy"}


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["13/01/2024", "01/13/2024"], {}, "index 1: '01/13/2024' has the month first, but '13/01/2024'"),
        (["13/01/2024"], {"date_order": "mdy"}, "the order is mdy.*--data.date_order"),
        (["24-01-31"], {}, "start or end with the year"),
        ([f"24/01/{day:02}" for day in range(1, 32)], {}, "start or end with the year"),
        (["12/31/68", "1/1/69"], {}, "index 0: .* the 1900s or the 2000s"),
        (["2024-01-01", "2024-01-01T00:00Z"], {}, "index 1: .* only one has a time zone"),
        ([pd.Timestamp(0, tz="UTC"), pd.Timestamp(0)], {}, "index 1: .* only one has a time zone"),
        (["2024-01-01", ""], {}, "index 1: the time is missing"),
        (["2024-01-01"], {"zone": "Mars"}, "--data.zone 'Mars'"),
        ([45293], {}, "spreadsheet's day number"),
        *[
            (["2024-01-01", cell], {}, "index 1: .* is not a date")
            for cell in [
                "2023-02-29",
                "now",
                "12:30",
                "Jan 5",
                "7",
                "2024-01-01 25:00",
                "2024-01-01 1:00 IST",
                "31/31/24",
            ]
        ],
    ],
)
def test_an_unusable_time_is_an_error(cells, options, message):
    with pytest.raises(InputError, match=message):
        read_frame_column(cells, **options).read_times("x")


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("2024-01-31T18:00:00+05:30", "2024-01-31T18:00:00+05:30"),
        ("2024-01-31 18:00-08", "2024-01-31T18:00:00-08:00"),
        ("2024-01-31T18:00:00.5Z", "2024-01-31T18:00:00.500000+00:00"),
        ("Wed, 31 Jan 2024 18:00:00 -0330", "2024-01-31T18:00:00-03:30"),
        ("2024-01-31 18:00:00 UTC", "2024-01-31T18:00:00+00:00"),
        (1706724000, "2024-01-31T18:00:00+00:00"),
        ("1706724000001", "2024-01-31T18:00:00.001000+00:00"),
    ],
)
def test_one_offset_is_kept(cell, expected):
    assert read_frame_column([cell]).read_times("x")[0].isoformat() == expected


def test_the_repeated_hour_of_a_clock_change_stays_two_hours():
    text = ["2024-10-27T02:30:00+02:00", "2024-10-27T02:30:00+01:00"]
    objects = [datetime(2024, 10, 27, 2, 30, tzinfo=timezone(timedelta(hours=hours))) for hours in (2, 1)]
    for cells in (text, objects, ["27.10.2024 02:30 CEST", "27.10.2024 02:30 CET"]):
        assert [t.isoformat()[11:] for t in read_frame_column(cells).read_times("x")] == [
            "00:30:00+00:00",
            "01:30:00+00:00",
        ]
        assert [t.isoformat() for t in read_frame_column(cells, zone="Europe/Paris").read_times("x")] == text


def test_a_named_zone_is_kept_and_naive_times_stay_naive():
    zoned = pd.date_range("2024-01-01", periods=2, tz="Asia/Tokyo", unit="ns")
    for dtype in (None, object, "category", "timestamp[ns, tz=Asia/Tokyo][pyarrow]"):
        times = read_frame_column(zoned, dtype).read_times("x")
        assert (times.tolist(), times.dtype) == (zoned.tolist(), "datetime64[us, Asia/Tokyo]")
    assert read_frame_column(["2024-01-01"], zone="Asia/Tokyo").read_times("x").tolist() == [datetime(2024, 1, 1)]


def test_nanoseconds_are_kept():
    for cell in ("1970-01-01T00:00:01.000000001", pd.Timestamp(1_000_000_001)):
        assert read_frame_column([cell]).read_times("x")[0].value == 1_000_000_001


@quick
@given(
    st.lists(st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1)), min_size=1),
    st.sampled_from(
        ["%Y-%m-%dT%H:%M:%S.%f", "%d/%m/%Y %I:%M:%S.%f %p", "%a %d %B %Y, %H:%M:%S,%f", "%Y%m%dT%H%M%S.%f"]
    ),
)
def test_what_strftime_writes_is_read_back(times, layout):
    assert (
        read_frame_column([time.strftime(layout) for time in times], date_order="dmy").read_times("x").tolist() == times
    )


def test_an_event_time_is_a_number_or_a_date(read_csv_column):
    assert read_csv_column(["20200131", "1700000000.001"]).read_numbers_or_times("x").tolist() == [
        20200131,
        1700000000.001,
    ]
    assert read_csv_column(["2020-01-31"]).read_numbers_or_times("x").tolist() == [datetime(2020, 1, 31)]
    with pytest.raises(InputError, match="line 2: 'soon' is not a number"):
        read_csv_column(["soon", "1", "2"]).read_numbers_or_times("x")


def test_texts_are_kept_whole(read_csv_column):
    texts = ['Nets vs. Knicks, "live"\n19:30', "NA", "", "東京" * 100_000]
    assert read_csv_column(texts).read_texts("x") == texts
    assert read_frame_column(["a", None, 3]).read_texts("x") == ["a", "", "3"]


def test_vectors():
    cells = [None, [0.5, 2], np.array([0.5, 2]), "[0.5, 2]", "[0.5\n 2. ]", "", []]
    vectors = read_frame_column(cells, object).read_vectors("x")
    np.testing.assert_array_equal(vectors, np.float32([[NAN] * 2, *[[0.5, 2]] * 4, *[[NAN] * 2] * 2]), strict=True)


@pytest.mark.parametrize("cell", ["[1]", "[1 ... 2]", "[1, a]", [[1], [2]], "[1, inf]", [1, NAN], [1, 1e300]])
def test_an_unusable_vector_is_an_error(cell):
    with pytest.raises(InputError, match="index 1"):
        read_frame_column([[1, 2], cell], object).read_vectors("x")


@pytest.mark.parametrize("dtype", ["str", "category", object])
@pytest.mark.parametrize("variant", ["Café\xa0Nord", "Café  Nord ", "Cafe\u0301 Nord", "Café Nord\u200b"])
def test_invisible_differences_are_one_label(dtype, variant):
    labels = read_frame_column([variant, "café nord", "Café Nord"], dtype).read_labels("x")
    assert labels.text == labels.values.tolist() == ["Café Nord", "café nord"]
    assert labels.codes.tolist() == [0, 1, 0]
    assert read_frame_column([variant], dtype).read_labels("x").text == [variant]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([20250131, 20250201], datetime(2025, 1, 31)),
        ([20250131.0], datetime(2025, 1, 31)),
        (["202501311805"], datetime(2025, 1, 31, 18, 5)),
        ([20250131180509], datetime(2025, 1, 31, 18, 5, 9)),
        ([202501, 202502], datetime(2025, 1, 1)),
        ([20250131, 20250132], 20250131),
        ([20250131.5], 20250131.5),
        ([1738346709], 1738346709),
        ([2024, 2025], 2024),
    ],
)
def test_compact_event_times(cells, expected):
    assert read_frame_column(cells).read_numbers_or_times("x")[0] == expected


def test_typo_among_compact_dates_is_an_error():
    with pytest.raises(InputError, match="index 28: '20250231' is not a date"):
        read_frame_column([*range(20250201, 20250229), 20250231]).read_numbers_or_times("x")


def test_fit_on_numbers_keeps_compact_numbers():
    table = read_table(
        pd.DataFrame({"x": [20250131]}), {"x": "x"}, [], TableOptions(), readings={"time_type": "numbers"}
    )
    assert table.read_numbers_or_times("x").tolist() == [20250131]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", "NA", "$2"], [1.5, NAN, 2]),
        (["TRUE", "no", "", "1"], [1, 0, NAN, 1]),
        ([True, None], [1, NAN]),
        ([None, None], [NAN, NAN]),
    ],
)
def test_numeric_features(cells, expected):
    np.testing.assert_array_equal(read_frame_column(cells).read_feature("x"), np.float64(expected), strict=True)


@pytest.mark.parametrize(
    ("cells", "dtype", "numeric", "expected"),
    [
        (["0", "a", "n/a"], None, None, ["0", "a", NAN]),
        (["01234", "98765"], None, None, ["01234", "98765"]),
        ([1, 2], "category", None, ["1", "2"]),
        ([1.0, None], None, False, ["1", NAN]),
    ],
)
def test_categorical_features(cells, dtype, numeric, expected):
    pd.testing.assert_extension_array_equal(
        read_frame_column(cells, dtype).read_feature("x", numeric), pd.Categorical(expected)
    )


def test_word_in_a_numeric_feature_is_an_error():
    with pytest.raises(InputError, match="index 30: 'warm' is not a number"):
        read_frame_column([*map(str, range(30)), "warm"]).read_feature("x")
    with pytest.raises(InputError, match="index 0: 'warm' is not a number"):
        read_frame_column(["warm"]).read_feature("x", numeric=True)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2024-06-03", "2024-06-03 00:00", "3 Oct 2024", "3 Oct 2024 12am", ""], [True, False, True, False, False]),
        ([date(2024, 6, 3), datetime(2024, 6, 3, 18)], [True, False]),
        ([datetime(2024, 6, 3), None], [True, False]),
        ([datetime(2024, 6, 3), datetime(2024, 6, 3, 18)], [True, False]),
        ([datetime(2024, 6, 3), datetime(2024, 6, 3, 2)], [False, False]),
    ],
)
def test_bare_dates(cells, expected):
    assert read_frame_column(cells).find_bare_dates("x").tolist() == expected


def test_escaped_formula_matches_its_label():
    assert read_frame_column(["'=SUM(A1)", "=SUM(A1)", "'tis"]).read_labels("x").text == ["=SUM(A1)", "'tis"]


def test_missing_texts_can_be_empty():
    assert read_frame_column(["Sale", "NA", "-", None]).read_texts("x", na_as_empty=True) == ["Sale", "", "", ""]


@pytest.mark.parametrize("method", ["read_labels", "read_texts", "read_numbers", "read_times", "read_feature"])
def test_lone_surrogate_is_an_input_error(method, write_file):
    path = write_file('{"x": "a"}\n{"x": "b\\ud800"}', "t.jsonl")
    for table in (read_frame_column(["a", "b\ud800"], object), read_table(path, {"x": "x"}, ["x"], TableOptions())):
        with pytest.raises(InputError, match=r"(index 1|line 2): .*lone surrogate"):
            getattr(table, method)("x")


@pytest.mark.parametrize("dtype", [object, pd.ArrowDtype(pa.list_(pa.int64()))])
def test_list_is_no_label(dtype):
    with pytest.raises(InputError, match=r"index 0: .* is a list"):
        read_frame_column([[1, 2], [3]], dtype).read_labels("x")
