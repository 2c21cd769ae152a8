"""Forecasts of series with holes, extreme scales, short histories and unusual events."""

import numpy as np
import pandas as pd
import pytest

import eventtsf
from tests.support import fit_eventtsf, make_series_table


def compute_wave(timestamps):
    return 50 + 20 * np.sin(2 * np.pi * pd.DatetimeIndex(timestamps).hour.to_numpy() / 24)


def assert_in_phase(forecast):
    assert np.abs(forecast["q0.5"] - compute_wave(forecast["timestamp"])).mean() < 2.5


def test_missing_rows_equal_empty_values(small_eventtsf):
    history = make_series_table()
    lost = np.r_[np.random.default_rng(0).random(len(history) - 1) < 0.3, False]
    forecast = small_eventtsf.predict(history[~lost], horizon=48)
    pd.testing.assert_frame_equal(
        small_eventtsf.predict(history.assign(value=history["value"].mask(lost)), horizon=48), forecast
    )
    assert_in_phase(forecast)


@pytest.mark.parametrize(("start", "zone"), [("2024-01-29", "Europe/Berlin"), ("2024-09-10", None)])
def test_forecast_stays_in_phase_across_clock_change(small_eventtsf, start, zone):
    timestamps = pd.date_range(start, periods=24 * 60, freq="h", tz="Europe/Berlin")
    history = pd.DataFrame({"timestamp": timestamps if zone else timestamps.tz_localize(None)})
    assert_in_phase(small_eventtsf.predict(history.assign(value=compute_wave(timestamps)), horizon=120))


# Relative effects are measured from 0, so a shift changes the forecast slightly.
@pytest.mark.parametrize(("shift", "scale", "rtol"), [(1e9, 1, 0.04), (0, 1e-6, 1e-3), (-100, 1, 0.04), (0, 1e9, 1e-3)])
def test_forecast_follows_scale(small_eventtsf, shift, scale, rtol):
    history = make_series_table()
    expected = small_eventtsf.predict(history)["q0.9"]
    found = small_eventtsf.predict(history.assign(value=shift + scale * history["value"]))["q0.9"]
    np.testing.assert_allclose((found - shift) / scale, expected, rtol=rtol)


@pytest.mark.parametrize("level", [0.0, 7.3])
def test_flat_series_stays_flat(level, tmp_path):
    history = make_series_table().assign(value=level)
    forecast = fit_eventtsf(history, None, tmp_path).predict(history)
    np.testing.assert_allclose(forecast.drop(columns=["series_id", "timestamp"]), level)


def test_nonnegative_series_has_no_negative_forecast(small_eventtsf):
    history = make_series_table().assign(value=np.random.default_rng(0).poisson(0.2, 24 * 60))
    assert small_eventtsf.predict(history, samples=50)["value"].min() == 0


def test_each_series_keeps_its_scale_and_origin(tmp_path):
    def table(name, scale, days):
        return make_series_table(24 * days).assign(series_id=name, value=lambda t: scale * t["value"])

    model = fit_eventtsf(pd.concat([table("007", 1, 60), table("NA", 1e4, 45)]), None, tmp_path)
    histories = [table("NA", 1e4, 45), table("new", 0.01, 20)]
    together = model.predict(pd.concat(histories), horizon=24)
    alone = pd.concat([model.predict(history, horizon=24) for history in histories], ignore_index=True)
    pd.testing.assert_frame_equal(together, alone, rtol=1e-4)
    assert together.groupby("series_id")["mean"].mean().tolist() == pytest.approx([5e5, 0.5], rel=0.1)


@pytest.mark.parametrize(("length", "horizon"), [(24 * 9 + 7, 31), (24 * 60 - 5, 1), (24 * 40, 1000)])
def test_forecast_has_requested_steps(small_eventtsf, length, horizon):
    history = make_series_table(length)
    forecast = small_eventtsf.predict(history, horizon=horizon, quantiles=[0.05, 0.5])
    assert list(forecast) == ["series_id", "timestamp", "mean", "q0.05", "q0.5"]
    assert forecast["timestamp"].tolist() == make_series_table(length + horizon)["timestamp"][length:].tolist()
    assert_in_phase(forecast.head(48))


@pytest.mark.parametrize("length", [1, 30, 72])
def test_short_history_is_forecast_in_phase(small_eventtsf, length):
    forecast = small_eventtsf.predict(make_series_table(length), horizon=48)
    assert np.isfinite(forecast["mean"]).all()
    if length >= 24:
        assert_in_phase(forecast)


def test_unusual_events_count_only_inside_window(trained_eventtsf):
    history = make_series_table()
    inside = pd.DataFrame({
        "start": pd.to_datetime(["2024-03-01", "2024-03-01", "2024-02-20", "2024-03-02"]),
        "end": pd.to_datetime(["2024-03-05", None, "2024-03-03", None]),
        "text": ["", "Ausverkauf 大特価 🎉", "word " * 50_000, None],
    })  # fmt: skip
    outside = pd.DataFrame({"start": pd.to_datetime(["1970-01-01", "2100-01-01"]), "text": ["Sale", "Storm"]})
    forecast = trained_eventtsf.predict(history, inside, 72)
    assert np.isfinite(forecast["mean"]).all()
    assert not forecast.equals(trained_eventtsf.predict(history, outside, 72))
    pd.testing.assert_frame_equal(trained_eventtsf.predict(history, pd.concat([inside, outside]), 72), forecast)


def test_dev_is_last_tenth_without_test_split(tmp_path):
    model = fit_eventtsf(make_series_table(), None, tmp_path, data={"test_fraction": 0})
    assert model.evaluate("dev")["protocol"]["horizon"] == 24 * 6
    with pytest.raises(eventtsf.InputError, match="no test part"):
        model.evaluate()


def test_event_moves_flat_series(tmp_path):
    days = pd.date_range("2021-01-01", "2024-12-31")
    opened = np.arange(len(days)) % 90 < 5
    series = pd.DataFrame({"timestamp": days, "value": 100.0 * opened})
    events = pd.DataFrame({"start": days[opened], "text": "Market stall open"})
    model = fit_eventtsf(series, events, tmp_path, trainer={"max_epochs": 15})
    assert model.predict(series[:1440], events, 3)["q0.5"].between(40, 130).all()
    assert (model.predict(series[:1430], events, 3)["q0.9"] == 0).all()
