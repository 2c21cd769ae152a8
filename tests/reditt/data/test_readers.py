"""Event logs in formats and spellings other than a plain table of numbers."""

import gzip
import json
import pickle
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import reditt
from reditt.data.durations import parse_span
from reditt.data.readers import LogConventions, open_event_table, read_event_log
from reditt.data.splits import read_splits
from reditt.datasets.sources import resolve_sources
from reditt.options import DataOptions
from tests.support import SHORT_FIT_ARGUMENTS, make_event_log


def format_xes_event(activity, time, transition="complete", attributes=""):
    return (
        f'<event><string key="concept:name" value="{activity}"/><date key="time:timestamp" value="{time}"/>'
        f'<string key="lifecycle:transition" value="{transition}"/>{attributes}</event>'
    )


def format_xes(traces):
    body = "".join(f'<trace><string key="concept:name" value="{name}"/>{content}</trace>' for name, content in traces)
    return (
        '<?xml version="1.0" encoding="UTF-8"?><log xmlns="http://www.xes-standard.org/">'
        f'<global scope="event"><string key="concept:name" value="__INVALID__"/></global>{body}</log>'
    ).encode()


XES = format_xes(
    [
        (
            "NA",
            '<int key="age" value="40"/>'
            + format_xes_event("Prüfen", "2024-01-31T09:00:00.000+01:00", "START")
            + format_xes_event(
                "Prüfen", "2024-01-31T10:00:00.000+01:00", "COMPLETE", '<float key="cost" value="2.5"/>'
            ),
        ),
        ("NA", format_xes_event("Close", "2024-02-01T10:00:00.000+01:00", "Closed")),
        ("empty", ""),
    ]
)


def list_events(source, **options):
    return read_event_log(source, DataOptions(**options)).to_frame().to_numpy().tolist()


@pytest.mark.parametrize(
    ("name", "content"), [("log.xes", XES), ("LOG.XES.GZ", gzip.compress(XES))], ids=["plain", "gz"]
)
def test_xes_has_one_event_per_activity(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert list_events(tmp_path / name) == [
        ["NA", pd.Timestamp("2024-01-31T09:00Z"), "Prüfen"],
        ["NA #2", pd.Timestamp("2024-02-01T09:00Z"), "Close"],
    ]
    types = [event[2] for event in list_events(tmp_path / name, lifecycle="all")]
    assert types == ["Prüfen+start", "Prüfen+complete", "Close+closed"]


def test_xes_attributes_are_columns(tmp_path):
    (tmp_path / "log.xes").write_bytes(XES)
    table = open_event_table(tmp_path / "log.xes", DataOptions()).select_columns(["age", "case:age", "cost"], "")
    for name, expected in [("age", 40), ("case:age", 40), ("cost", 2.5)]:
        np.testing.assert_array_equal(table.read_feature(name), [expected, np.nan])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (XES[:-20], "log.xes is not valid XES"),
        (b"<log/>", "no trace with events"),
        (XES.replace(b"2024-02-01", b"soon"), "log.xes, column 'time:timestamp', index trace 2, event 1"),
    ],
    ids=["truncated", "empty", "time"],
)
def test_invalid_xes(tmp_path, content, message):
    (tmp_path / "log.xes").write_bytes(content)
    with pytest.raises(reditt.InputError, match=message):
        list_events(tmp_path / "log.xes")


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"time_since_start": [5, 6, 8], "time_since_last_event": [0, 1, 2]}, [5, 6, 8]),
        ({"time_since_start": [5, 6, 8], "time_since_last_event": [5, 0.5, 0.25]}, [5, 5.5, 5.75]),
        ({"time_since_last_event": [0, 1, 2]}, [0, 1, 3]),
    ],
)
def test_easytpp_gaps_take_precedence(tmp_path, record, expected):
    (tmp_path / "train.json.gz").write_bytes(gzip.compress(json.dumps(record | {"type_event": [1, 0, 1]}).encode()))
    source = resolve_sources(tmp_path, DataOptions())["train"]
    assert list_events(source) == [[0, time, label] for time, label in zip(expected, [1, 0, 1], strict=True)]


def test_easytpp_pickle_converts_as_the_error_says(tmp_path, run_cli):
    events = [{"time_since_start": time, "time_since_last_event": 2.0, "type_event": 3} for time in (2.0, 4.0)]
    (tmp_path / "train.pkl").write_bytes(pickle.dumps({"dim_process": 4, "train": [events]}))
    output = run_cli("reditt", "fit", tmp_path, "--out", tmp_path / "run", succeeds=False)
    assert "Pickles are not opened" in output and "json.dump(pandas.read_pickle(path)['train']" in output
    (tmp_path / "train.json").write_text(json.dumps(pd.read_pickle(tmp_path / "train.pkl")["train"]))
    assert list_events(tmp_path / "train.json") == [[0, 2, 3], [0, 4, 3]]


def test_compact_dates_follow_the_fit_and_the_option():
    log = pd.DataFrame({"time": [20250131, 20250201]})
    assert read_event_log(log, DataOptions()).gaps.tolist() == [0, 86_400]
    assert read_event_log(log, DataOptions(compact_dates=False)).gaps.tolist() == [0, 70]
    assert read_event_log(log, DataOptions(), LogConventions(["event"], False, {}, {})).gaps.tolist() == [0, 70]


def test_short_split_is_read_like_train():
    train = pd.DataFrame({"time": pd.date_range("2024-01-01", periods=20).strftime("%d/%m/%Y"), "type": "a b"})
    dev = pd.DataFrame({"time": ["01/02/2024", "02/03/2024"], "type": "a\xa0b"})
    splits = read_splits({"train": train, "dev": dev}, DataOptions(test_fraction=0))
    events = splits.held_out["dev"].sequences.to_frame()
    assert events["time"].tolist() == [datetime(2024, 2, 1), datetime(2024, 3, 2)]
    assert events["type"].tolist() == ["a b", "a b"]


def test_fit_states_and_stores_its_readings(tmp_path, run_cli):
    """A Windows-1251 export with day-first dates and a repeated header, then histories in other formats."""
    log = make_event_log(types=["Новый заказ", "Оплата"])
    log["time"] = (pd.Timestamp("2024-01-01") + pd.to_timedelta(log["time"], unit="D")).dt.strftime("%d.%m.%Y %H:%M")
    text = "".join(rows.to_csv(sep=";", index=False) for rows in (log[:100], log[100:]))
    (tmp_path / "log.csv").write_bytes(text.encode("cp1251"))
    output = run_cli("reditt", "fit", tmp_path / "log.csv", "--out", tmp_path / "run", *SHORT_FIT_ARGUMENTS)
    assert "600 events in 24 sequences, 2 types" in output
    assert "Read with encoding 'Windows-1251', date order 'dmy'." in output

    histories = {
        "iso.csv": "sequence_id,time,type\na,2024-03-01,Новый заказ".encode(),
        "short.csv": "sequence_id;time;type\na;01.03.2024;Новый\xa0заказ".encode("cp1251"),
        "compact.csv": "sequence_id,time,type\na,20240301,Новый заказ".encode(),
        "log.xes": format_xes([("a", format_xes_event("Новый заказ", "2024-03-01T00:00:00"))]),
    }
    outputs = set()
    for name, content in histories.items():
        (tmp_path / name).write_bytes(content)
        outputs.add(run_cli("reditt", "next", tmp_path / "run", tmp_path / name))
    assert len(outputs) == 1 and "2024-03-0" in outputs.pop()

    arguments = "reditt", "predict", tmp_path / "run", tmp_path / "iso.csv", "--samples", 4, "--within"
    assert run_cli(*arguments, "1d", "--now", "02.03.2024") == run_cli(*arguments, "24h", "--now", "2024-03-02")
    assert "minutes or months" in run_cli(*arguments, "3m", succeeds=False)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_forecasts_have_the_type_of_the_history(small_reditt, convert):
    history = make_event_log(2, seed=1)
    table = convert(history)
    for method, arguments in [("next", ()), ("predict", (3,)), ("within", (0.5,)), ("evidence", ())]:
        forecast = getattr(small_reditt, method)
        result = forecast(table, *arguments)
        assert type(result) is type(table)
        pd.testing.assert_frame_equal(result.to_pandas(), forecast(history, *arguments))
    assert read_splits(resolve_sources(table, DataOptions()), DataOptions()).train.event_count == 40


@pytest.mark.parametrize(
    ("span", "seconds"),
    [("3min", 180), ("1h30m", 5400), ("2m 30s", 150), ("PT3M", 180), ("P2D", 172_800), ("2 weeks", 1_209_600)],
)
def test_spans(span, seconds):
    assert parse_span(span, has_datetimes=True) == seconds


@pytest.mark.parametrize("span", ["3m", "3 M", "1.5m", "1m2d", "3mo", "3 months", "3MS", "P3M", "P1M2D", "1y", "1 5d"])
def test_ambiguous_spans(span):
    with pytest.raises(reditt.InputError, match=r"months|must be a duration"):
        parse_span(span, has_datetimes=True)
