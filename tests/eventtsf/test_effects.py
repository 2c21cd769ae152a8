"""The effects of covariates and events, on stores where they are known."""

import numpy as np
import pandas as pd
import pytest

import eventtsf
from eventtsf.data.simulator import simulate
from tests.eventtsf.stores import DAY, LEVEL, ORIGIN, PRICE_EFFECT, PROMOTION_EFFECTS, SLOW_RATE, make_event
from tests.support import fit_eventtsf


@pytest.fixture(scope="module")
def history(stores):
    return stores.history.query("series_id != 'slow'")


def add_event(model, history, events, event, horizon=14):
    return model.what_if(history, events, add=event, horizon=horizon, quantiles=[0.1, 0.5, 0.9], samples=100)


def select_days(table, first_day, day_count=1):
    return table[table["timestamp"].between(ORIGIN + first_day * DAY, ORIGIN + (first_day + day_count) * DAY, "left")]


def test_price_effect_is_recovered(store_model, stores, history):
    future = pd.DataFrame({"timestamp": pd.date_range(ORIGIN, periods=14), "price": 9})
    past = history.dropna(subset="value")
    changed = future.assign(price=11)
    effects = store_model.what_if(past, stores.events, horizon=14, future=future, scenario_future=changed, samples=50)
    np.testing.assert_allclose(effects.groupby("series_id")["effect_mean"].mean(), 2 * PRICE_EFFECT, rtol=0.2)


def test_future_table_equals_rows_without_values(store_model, stores, history):
    future = history.loc[history["value"].isna(), ["series_id", "timestamp", "price"]]
    forecast = store_model.predict(history.dropna(subset="value"), stores.events, future=future)
    pd.testing.assert_frame_equal(forecast, store_model.predict(history, stores.events))


def test_missing_future_covariate_is_named(store_model, stores, history):
    with pytest.raises(eventtsf.InputError, match="'price' is not given for series 'a'"):
        store_model.predict(history.dropna(subset="value"), stores.events)


def test_each_series_has_its_own_event_effect(store_model, stores, history):
    effects = select_days(add_event(store_model, history, stores.events, make_event("Promotion", 7, 5)), 7, 5)
    found = effects.groupby("series_id")["effect_mean"].mean().to_dict()
    assert found == pytest.approx(PROMOTION_EFFECTS, rel=0.15, abs=8)


def test_one_day_promotion_is_part_of_five_day_one(store_model, stores, history):
    effects = add_event(store_model, history, stores.events, make_event("Promotion", 9))
    found = select_days(effects, 9).set_index("series_id")["effect_mean"].to_dict()
    assert found == pytest.approx(PROMOTION_EFFECTS, rel=0.3, abs=10)
    assert select_days(effects, 10, 3)["effect_mean"].abs().mean() < 8


@pytest.mark.parametrize("text", ["banana", "50% off everything"])
def test_unfamiliar_text_only_widens_interval(store_model, stores, history, text, caplog):
    table = add_event(store_model, history, stores.events, make_event(text, 7, 5))
    effects = select_days(table, 7, 5)
    assert effects["effect_mean"].abs().max() < 0.01 * LEVEL
    assert (effects["effect_q0.1"] < 0).all()
    assert (effects["effect_q0.9"] > 0).all()
    assert table.attrs["unfamiliar_texts"] == [text]
    assert f"Unfamiliar texts: '{text}'" in caplog.text


def test_unrelated_text_moves_nothing_on_simulator(trained_eventtsf):
    series, events = simulate()
    start = series["timestamp"].max().ceil("D") + DAY
    event = pd.DataFrame({"start": [start], "end": [start + DAY - pd.Timedelta(seconds=1)], "text": "banana"})
    effects = trained_eventtsf.what_if(series, events, add=event, horizon=72, samples=100)
    assert effects["effect_mean"].abs().max() < 1


def test_long_closure_reaches_zero_in_every_store(store_model, stores, history):
    events = pd.concat([stores.events, make_event("Store closed", 7, 14)])
    forecast = store_model.predict(history, events, 28)
    assert (select_days(forecast, 7, 14)["mean"] == 0).all()
    assert (select_days(forecast, 22, 6)["q0.5"] > 0.7 * LEVEL).all()


@pytest.mark.parametrize("factor", [0, 1.5])
def test_new_event_is_learned_from_history_without_refit(store_model, stores, factor):
    history = stores.get_history("c")
    events = stores.events.query("series_id == 'c'")
    for day in (-12, -5):
        history.loc[history["timestamp"] == ORIGIN + day * DAY, "value"] *= factor
        events = pd.concat([events, make_event("Marathon passes the door", day)])
    effects = add_event(store_model, history, events, make_event("Marathon passes the door", 9))
    effect = select_days(effects, 9).iloc[0]
    assert effect["effect_mean"] == pytest.approx((factor - 1) * effect["baseline"], rel=0.35)


def test_evidence_lists_own_past_events_and_their_effects(store_model, stores, history):
    events = pd.concat([stores.events, make_event("Promotion", 7, 5), make_event("banana", 2)])
    table = store_model.evidence(history, events, 14)
    assert table.query("text == 'banana'")["analogue_text"].isna().tolist() == [True] * 6
    promotions = table.query("text == 'Promotion'")
    assert (promotions["analogue_start"] < ORIGIN).all()
    np.testing.assert_allclose(promotions["similarity"], 1, atol=1e-5)
    effects = (promotions["weight"] * promotions["effect"]).groupby(promotions["series_id"]).sum()
    assert effects.to_dict() == pytest.approx(PROMOTION_EFFECTS, rel=0.1, abs=6)


def test_scenario_removes_events_and_add_keeps_them(store_model, stores, caplog):
    history = stores.get_history("a")
    events = stores.events.query("series_id == 'a'")
    event = make_event("Promotion", 7, 5, "a")
    replaced = store_model.what_if(history, events, event, 14, samples=10)
    assert f"adds 1 events and removes {len(events)}" in caplog.text
    assert replaced.attrs["removed_events"] == len(events)
    added = store_model.what_if(history, events, add=event, horizon=14, samples=10)
    pd.testing.assert_frame_equal(
        added, store_model.what_if(history, events, pd.concat([events, event]), 14, samples=10)
    )


def test_slow_seller_gets_counts(store_model, stores):
    values = store_model.predict(stores.get_history("slow"), horizon=28, samples=200)["value"]
    assert (values == values.round()).all()
    assert (values == 0).mean() == pytest.approx(np.exp(-SLOW_RATE), abs=0.1)
    assert values.mean() == pytest.approx(SLOW_RATE, abs=0.12)


def test_item_without_recent_sales_keeps_small_rate(store_model, stores):
    history = stores.get_history("slow").tail(66 + 56)
    history["value"] = np.r_[np.ones(10), np.zeros(56), np.full(56, np.nan)]
    forecast = store_model.predict(history, horizon=56, quantiles=[0.5, 0.999])
    assert (forecast["q0.999"] >= 1).all()
    assert forecast["mean"].between(0.001, 0.3).all()


def test_new_id_with_equal_values_gets_effect_and_interval(store_model, stores):
    history = stores.get_history("c").tail(10 + 56).assign(series_id="new", price=10)
    history["value"] = np.r_[np.full(10, 100.0), np.full(56, np.nan)]
    tomorrow = store_model.predict(history, make_event("Promotion", 0, 5), 1).iloc[0]
    assert tomorrow["q0.1"] < tomorrow["q0.9"]
    assert 108 < tomorrow["q0.5"] < 170


def test_lagging_series_is_named_or_forecast_from_origin(store_model, stores, history, caplog):
    history = history.assign(
        value=history["value"].mask((history["series_id"] == "b") & (history["timestamp"] >= ORIGIN - 100 * DAY))
    )
    starts = store_model.predict(history, stores.events, 7).groupby("series_id")["timestamp"].min()
    assert starts["b"] == ORIGIN - 100 * DAY
    assert "The series 'b' end before the others" in caplog.text
    forecast = store_model.predict(history, stores.events, 7, origin=ORIGIN)
    assert (forecast.groupby("series_id")["timestamp"].min() == ORIGIN).all()
    assert forecast.query("series_id == 'b'")["q0.5"].mean() == pytest.approx(LEVEL, rel=0.25)


def test_series_without_history_is_named_and_others_are_forecast(store_model, stores, history, caplog):
    new_store = stores.get_history("a").assign(series_id="new", value=np.nan)
    forecast = store_model.predict(pd.concat([history, new_store]), stores.events, 7)
    assert set(forecast["series_id"]) == set(PROMOTION_EFFECTS)
    assert "'new'" in caplog.text


def test_chart_removes_only_events_ahead(store_model, stores, history):
    events = pd.concat([stores.events, make_event("Promotion", 21, 5)])
    (axes,) = store_model.plot(history, events, 28, series="e").axes
    assert axes.get_title("left") == "Series e"
    lines = {line.get_label(): np.ravel(line.get_ydata()) for line in axes.lines}
    difference = lines["median"] - lines["median without events"]
    assert not difference[:14].any()
    assert difference[21:26].mean() == pytest.approx(PROMOTION_EFFECTS["e"], rel=0.2)
    with pytest.raises(eventtsf.InputError, match="no series 'z'"):
        store_model.plot(history, events, 28, series="z")


def test_linear_trend_is_continued_and_covered(tmp_path):
    line = 1000 + 10 * np.arange(273)
    values = line + np.random.default_rng(0).normal(0, 5, len(line))
    series = pd.DataFrame({"timestamp": pd.date_range("2019-01-07", periods=273, freq="W-MON"), "value": values})
    model = fit_eventtsf(series[:260], None, tmp_path, trainer={"max_epochs": 8}, model={"samples": 100})
    forecast = model.predict(series[:260], horizon=13)
    assert np.abs(forecast["q0.5"] - line[260:]).max() < 10
    assert ((forecast["q0.1"] <= values[260:]) & (values[260:] <= forecast["q0.9"])).sum() >= 8
    assert (forecast["q0.9"] - forecast["q0.1"]).max() < 40
