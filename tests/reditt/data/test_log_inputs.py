"""Event logs in the forms that users supply."""

import json

import numpy as np
import pandas as pd
import pytest

import reditt
from reditt.data.durations import parse_span
from tests.support import SHORT_FIT_ARGUMENTS, fit_reditt, make_event_log


@pytest.fixture(scope="module")
def integer_time_forecast(tmp_path_factory):
    log = make_event_log()
    log["time"] = np.ceil(20 * log["time"])
    return log, fit_reditt(log, tmp_path_factory.mktemp("integer_times")).predict(log.head(60), 5)


@pytest.mark.parametrize(("scale", "offset"), [(3600, 0), (1 / 24, 0), (0.001, 3e8)])
def test_time_unit_changes_only_the_unit(scale, offset, integer_time_forecast, tmp_path):
    log, expected = integer_time_forecast
    rescaled = log.assign(time=offset + scale * log["time"])
    actual = fit_reditt(rescaled, tmp_path).predict(rescaled.head(60), 5)
    assert actual["type"].tolist() == expected["type"].tolist()
    np.testing.assert_allclose((actual["time"] - offset) / scale, expected["time"], atol=0.05)


@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_datetimes_keep_their_zone(zone, tmp_path):
    log = make_event_log()
    log["time"] = pd.Timestamp("2024-03-01", tz=zone) + pd.to_timedelta(log["time"], unit="D")
    forecaster = fit_reditt(log, tmp_path)
    history = log.head(25)
    for result in (forecaster.predict(history, 4), forecaster.next(history)):
        assert str(result["time"].dt.tz) == str(zone)
        assert (result["time"] - history["time"].max()).between(pd.Timedelta(0), pd.Timedelta(days=30)).all()
    with pytest.raises(reditt.InputError, match="date-times, but these are numbers"):
        forecaster.next(make_event_log(1))


def test_constant_gaps_are_exact(tmp_path):
    log = make_event_log().assign(time=np.tile(np.arange(25.0), 30))
    forecaster = fit_reditt(log, tmp_path)
    assert forecaster.predict(log.head(25), 3)["time"].tolist() == [25, 26, 27]
    assert forecaster.next(log.head(25))["time"].tolist() == [25]


def test_simultaneous_events_keep_their_frequency(tmp_path):
    log = make_event_log(100)
    log["time"] = np.floor(log["time"] / 2)
    times = fit_reditt(log, tmp_path).predict(log.head(250), 20, samples=16)["time"].to_numpy().reshape(-1, 20)
    assert (np.diff(times) == 0).mean() == pytest.approx((log["time"].diff() == 0).mean(), abs=0.1)


def test_extreme_gaps_stay_finite(tmp_path):
    gaps = 10 ** np.random.default_rng(0).uniform(-3, 8, (30, 25))
    log = make_event_log().assign(time=gaps.cumsum(1).ravel())
    forecaster = fit_reditt(log, tmp_path)
    assert np.isfinite(forecaster.predict(log, 5)["time"]).all()
    assert np.isfinite(list(forecaster.evaluate()["reditt"].values())).all()


def test_single_sequence_is_split_by_time(tmp_path):
    log = make_event_log(1, 130_000).drop(columns="sequence_id")
    forecaster = fit_reditt(log, tmp_path, model={"batch_events": 256}, trainer={"max_epochs": 1})
    assert forecaster.model.bank.sequences.times.tolist() == log["time"][:104_000].tolist()
    assert forecaster.model.bank_content.partition
    assert forecaster.evaluate(max_cases=3)["protocol"]["split"] == "by time"
    assert len(forecaster.predict(log, 5)) == 5


def test_forecast_is_independent_of_the_batch(small_reditt):
    histories = [make_event_log(1, length, seed=length) for length in (1, 3, 400)]
    for forecast in (small_reditt.next, lambda history: small_reditt.predict(history, 8, samples=2)):
        expected = pd.concat(map(forecast, histories), ignore_index=True)
        pd.testing.assert_frame_equal(forecast(pd.concat(histories)), expected, rtol=1e-4)


def test_type_column_is_optional(tmp_path):
    log = make_event_log().drop(columns="type")
    assert set(fit_reditt(log, tmp_path).predict(log, 2)["type"]) == {"event"}


def test_thousands_of_types(tmp_path):
    log = make_event_log(200, types=map(str, range(3000)))
    forecaster = fit_reditt(log, tmp_path, model={"batch_events": 128}, trainer={"max_epochs": 1})
    assert set(forecaster.predict(log.head(25), 3)["type"]) <= set(log["type"])


def test_id_column_as_type_is_rejected(tmp_path):
    with pytest.raises(reditt.InputError, match="Is that an id column"):
        fit_reditt(make_event_log(500).assign(type=np.arange(12_500)), tmp_path)


def test_unknown_types_warn_once(small_reditt, capsys):
    assert set(small_reditt.predict(make_event_log(3, types="axy"), 5)["type"]) <= set("abc")
    (warning,) = capsys.readouterr().err.splitlines()
    assert "'x', 'y'" in warning


def test_duplicates_of_train_are_counted(tmp_path):
    make_event_log().to_csv(tmp_path / "train.csv", index=False)
    pd.concat([make_event_log().head(50), make_event_log(3, seed=1)]).to_csv(tmp_path / "test.csv", index=False)
    make_event_log(3, seed=2).to_csv(tmp_path / "dev.csv", index=False)
    assert fit_reditt(tmp_path, tmp_path / "run").evaluate()["protocol"]["sequences_also_in_train"] == 2


def test_spreadsheet_export_equals_the_clean_log(tmp_path, run_cli):
    log = make_event_log(types=["007", "NA", "=SUM(A1)", "日本"]).round(3)
    export = log.set_axis(["Kunde", "Zeit", "Art"], axis=1).sample(frac=1, random_state=0).assign(extra=1)
    text = "Export\r\n\r\n" + export.to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n")
    file = tmp_path / "log.csv"
    file.write_bytes(text.encode("utf-16"))
    column_arguments = "--data.sequence_id_column", "kunde", "--data.time_column", "Zeit", "--data.type_column", "Art"
    output = run_cli("reditt", "fit", file, "--out", tmp_path / "run", *column_arguments, *SHORT_FIT_ARGUMENTS)
    assert "600 events in 24 sequences, 4 types" in output
    for name in ("f.csv", "f.parquet"):
        run_cli("reditt", "predict", tmp_path / "run", file, "--horizon", 9, "--samples", 2, "--out", tmp_path / name)
    expected = fit_reditt(log, tmp_path / "clean").predict(log, 9, samples=2)
    actual = pd.read_parquet(tmp_path / "f.parquet")
    pd.testing.assert_frame_equal(
        actual.sort_values("sequence_id", kind="stable", ignore_index=True),
        expected.sort_values("sequence_id", kind="stable", ignore_index=True),
    )
    csv_types = pd.read_csv(tmp_path / "f.csv", dtype=str, keep_default_na=False)["type"]
    assert set(csv_types) == {"007", "NA", "'=SUM(A1)", "日本"}


def test_labels_keep_their_dtype(tmp_path):
    log = make_event_log(types=[1, 2, 3])
    forecaster = fit_reditt(log, tmp_path)
    integer_types = forecaster.predict(log, 3)["type"]
    string_types = forecaster.predict(log.astype({"type": str}), 3)["type"]
    assert integer_types.dtype.kind == "i"
    assert integer_types.astype(str).tolist() == string_types.tolist()


def test_easytpp_json_equals_its_table(small_reditt, tmp_path):
    log = make_event_log(3)
    records = [
        {"seq_idx": sequence_id, "time_since_start": rows["time"].tolist(), "type_event": rows["type"].tolist()}
        for sequence_id, rows in log.groupby("sequence_id")
    ]
    (tmp_path / "test.json").write_text(json.dumps(records))
    pd.testing.assert_frame_equal(small_reditt.next(tmp_path / "test.json"), small_reditt.next(log))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"horizon": 0}, "horizon must be"),
        ({"horizon": 2.5}, "horizon must be an integer"),
        ({"horizon": "7d"}, "horizon must be an integer"),
        ({"horizon": 10**6}, "horizon must be"),
        ({"horizon": 5000, "samples": 5000}, "samples x horizon"),
        ({"horizon": 5, "samples": 0}, "samples must be"),
    ],
)
def test_invalid_request_is_rejected(small_reditt, arguments, message):
    with pytest.raises(reditt.InputError, match=message):
        small_reditt.predict(make_event_log(), **arguments)


def test_renamed_id_column_is_not_ignored(small_reditt):
    history = make_event_log(3, seed=1).rename(columns={"sequence_id": "customer"})
    with pytest.raises(reditt.InputError, match=r"one of \['customer'\] holds the ids"):
        small_reditt.next(history)
    assert len(small_reditt.next(history, data={"sequence_id_column": "customer"})) == 3
    assert len(small_reditt.next(history.drop(columns="customer"))) == 1


def test_span_with_a_comma_is_rejected():
    assert parse_span("1.5d", has_datetimes=True) == 36 * 3600
    with pytest.raises(reditt.InputError, match="must be a duration"):
        parse_span("1,5d", has_datetimes=True)
