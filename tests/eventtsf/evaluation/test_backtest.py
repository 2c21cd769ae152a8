import numpy as np
import pandas as pd
import pytest
import scoringrules

import eventtsf
from tests.eventtsf.stores import DAY, ORIGIN
from tests.support import make_series_table, make_vector_events

ORIGINS = [ORIGIN, ORIGIN + 7 * DAY]
LEVELS = np.arange(1, 10) / 10


@pytest.fixture(scope="module")
def result(store_model, stores):
    return store_model.backtest(stores.series, stores.events, ORIGINS, 14)


def test_forecasts_equal_predict_and_hold_actual_values(store_model, stores, result):
    forecasts = result.forecasts.query("origin == @ORIGIN")
    expected = store_model.predict(stores.history, stores.events, 14)
    pd.testing.assert_frame_equal(forecasts[expected.columns], expected)
    merged = result.forecasts.merge(stores.series, on=["series_id", "timestamp"])
    assert merged["actual"].tolist() == merged["value"].tolist()
    assert (merged["timestamp"] == merged["origin"] + (merged["lead"] - 1) * DAY).all()


@pytest.mark.parametrize(("name", "column"), [("by_origin", "origin"), ("by_series", "series_id"), ("by_lead", "lead")])
def test_scores_match_scoringrules(result, name, column):
    forecasts = result.forecasts
    losses = [scoringrules.quantile_score(forecasts["actual"], forecasts[f"q{level:g}"], level) for level in LEVELS]
    sums = forecasts.assign(loss=2 * np.mean(losses, 0)).groupby(column, sort=False)[["loss", "actual"]].sum()
    scores = getattr(result, name).query("forecaster == 'eventtsf'")
    np.testing.assert_allclose(scores["wql"], sums["loss"] / sums["actual"])


def test_own_forecasts_are_scored_on_same_cases(store_model, stores, result):
    own = result.forecasts.assign(mean=result.forecasts["actual"] + 3).sample(frac=1, random_state=0)
    scores = store_model.backtest(stores.series, stores.events, ORIGINS, 14, against=own).scores.set_index("forecaster")
    assert scores.index.tolist() == ["eventtsf", "seasonal", "seasonal_naive", "against"]
    assert scores.loc["against", "wql"] == pytest.approx(scores.loc["eventtsf", "wql"])
    assert scores.loc["against", "rmse"] == pytest.approx(3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table[1:], "no forecast 'against' for series 'a' at 2024-07-15"),
        (lambda table: table.drop(columns="origin").drop_duplicates(["series_id", "timestamp"]), "column 'origin'"),
        (lambda table: table[["origin", "series_id", "timestamp"]], "needs a column named mean"),
    ],
)
def test_incomplete_own_forecasts_are_refused(store_model, stores, result, change, message):
    with pytest.raises(eventtsf.InputError, match=message):
        store_model.backtest(stores.series, stores.events, ORIGINS, 14, against=change(result.forecasts))


@pytest.mark.parametrize(("day", "message"), [(-1, "--refit"), (56, "No series has values both before and from")])
def test_seen_or_unscorable_origin_is_refused(store_model, stores, day, message):
    with pytest.raises(eventtsf.InputError, match=message):
        store_model.backtest(stores.series, stores.events, ORIGIN + day * DAY, 14)


def test_refit_learns_nothing_from_origin_on(small_eventtsf):
    series = make_series_table()
    changed = series.assign(value=series["value"].where(series["timestamp"] < "2024-01-21", 0))
    first, second = (
        small_eventtsf.backtest(table, make_vector_events(), "2024-01-21", 24, refit=True).forecasts
        for table in (series, changed)
    )
    pd.testing.assert_frame_equal(first.drop(columns="actual"), second.drop(columns="actual"))
    assert (first["q0.5"] - first["actual"]).abs().mean() < 2.5
