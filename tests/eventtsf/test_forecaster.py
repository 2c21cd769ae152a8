import random
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import eventtsf
from eventtsf.data.simulator import EVENT_TYPES, simulate
from eventtsf.text.projection import USER_VECTORS
from tests.support import fit_eventtsf, make_series_table, make_vector_events

DAY = pd.Timedelta(days=1)


def test_statistics_and_text_projection_exclude_test_split(small_eventtsf):
    model = small_eventtsf.model
    values = make_series_table()["value"][: 24 * 48]
    statistics = model.spec.statistics["0"]
    assert [statistics.mean, statistics.std] == pytest.approx([values.mean(), values.std(ddof=0)])
    vectors = np.array(make_vector_events(range(2, 54, 3))["embedding"].tolist())
    assert model.text_pca.encoder == USER_VECTORS
    np.testing.assert_allclose(model.text_pca.center, vectors.mean(0), atol=1e-6)


def test_event_applies_from_known_at(small_eventtsf):
    history = make_series_table()
    event = make_vector_events([61])
    origin = history["timestamp"].max() + pd.Timedelta(hours=1)
    without_event = small_eventtsf.predict(history, event[:0], 48)
    with_event = small_eventtsf.predict(history, event, 48)
    assert not without_event.equals(with_event)
    assert small_eventtsf.predict(history, event.assign(known_at=f"{origin:%F %R}"), 48).equals(with_event)
    assert small_eventtsf.predict(history, event.assign(known_at=origin + pd.Timedelta("1s")), 48).equals(without_event)


def test_fit_depends_on_seed_and_not_on_test_split(small_eventtsf, tmp_path):
    series = make_series_table()
    events = make_vector_events()
    changed_series = series.assign(value=series["value"].where(series.index < 24 * 54, -1000.0))
    expected = fit_eventtsf(changed_series, events, tmp_path).predict(series, events, seed=3)
    pd.testing.assert_frame_equal(small_eventtsf.predict(series, events, seed=3), expected, check_exact=True)
    assert not small_eventtsf.predict(series, events, seed=4).equals(expected)


def test_evaluation_scores_what_predict_returns(small_eventtsf, copy_run):
    series = make_series_table()
    events = make_vector_events()
    forecast = small_eventtsf.predict(series[: 24 * 54], events, 144, samples=16)
    errors = forecast.groupby("timestamp")["value"].mean().to_numpy() - series["value"][24 * 54 :]
    assert copy_run(small_eventtsf).evaluate()["eventtsf"]["mse"] == pytest.approx(np.square(errors).mean(), rel=1e-5)


def test_fit_and_load_preserve_random_state(tmp_path):
    def draw_after(function):
        random.seed(1)
        np.random.seed(1)
        torch.manual_seed(1)
        function()
        return random.random(), np.random.random(), torch.rand(1).item()

    expected = draw_after(lambda: None)
    assert draw_after(lambda: fit_eventtsf(make_series_table(), None, tmp_path, trainer={"max_epochs": 1})) == expected
    assert draw_after(lambda: eventtsf.load(tmp_path)) == expected


class History(NamedTuple):
    series: pd.DataFrame
    events: pd.DataFrame
    origin: pd.Timestamp

    def append_event(self, day, text):
        """Return the events with one more, which lasts the `day`-th day after the origin."""
        start = self.origin + day * DAY
        return pd.concat([self.events, pd.DataFrame({"start": [start], "end": [start + DAY], "text": [text]})])


@pytest.fixture(scope="module")
def simulated_history():
    """The simulator up to a midnight in its test split that follows two days without events."""
    series, events = simulate()
    midnights = series["timestamp"][24 * 640 :: 24]
    origin = next(day for day in midnights if not events["start"].between(day - 2 * DAY, day, "left").any())
    return History(series[series["timestamp"] < origin], events[events["start"] < origin], origin)


@pytest.mark.parametrize(("text_set", "tolerance"), [("texts", 0.2), ("unseen_texts", 0.4)])
@pytest.mark.parametrize("name", ["sale", "closure", "concert", "advert"])
def test_what_if_recovers_true_effect(trained_eventtsf, simulated_history, name, text_set, tolerance):
    history = simulated_history
    event_type = EVENT_TYPES[name]
    effects = [
        trained_eventtsf.what_if(history.series, history.events, history.append_event(1, text), 72, samples=64)
        for text in getattr(event_type, text_set)
    ]
    mean_effect = np.mean([effect["effect_mean"][24:] for effect in effects], 0)
    slope = mean_effect @ event_type.effect / (event_type.effect @ event_type.effect)
    assert slope == pytest.approx(1, abs=tolerance)


def test_what_if_pairs_samples(trained_eventtsf, simulated_history):
    series = simulated_history.series
    planned = simulated_history.append_event(3, "Big discount sale")
    assert not trained_eventtsf.what_if(series, planned, planned, 48).filter(regex="effect|total").any(axis=None)
    moved = trained_eventtsf.what_if(series, planned, simulated_history.append_event(5, "Big discount sale"), 144)
    daily_effects = moved["effect_mean"].to_numpy().reshape(6, 24).mean(1)
    assert daily_effects == pytest.approx([0, 0, 0, -40, 0, 40], abs=8)
    assert moved["effect_q0.9"][72:96].max() < 0 < moved["effect_q0.1"][120:].min()


def test_true_texts_beat_shuffled_texts(trained_eventtsf):
    series, events = simulate()
    shuffled = events.assign(text=np.random.default_rng(0).permutation(events["text"]))

    def compute_error(calendar):
        forecasts = [trained_eventtsf.predict(series[: 24 * day], calendar, 168) for day in range(630, 700, 7)]
        return np.abs(pd.concat(forecasts)["q0.5"].to_numpy() - series["value"][24 * 630 :]).mean()

    assert compute_error(events) < 0.7 * min(compute_error(shuffled), compute_error(events[:0]))


def test_model_is_calibrated_and_beats_baseline(trained_eventtsf, copy_run):
    scores = copy_run(trained_eventtsf).evaluate()
    assert scores["eventtsf"]["cover80"] == pytest.approx(0.8, abs=0.08)
    for name in ("wql", "wql@events"):
        assert scores["eventtsf"][name] < 0.6 * scores["seasonal"][name]


def test_beta_depends_on_event_and_does_not_collapse(trained_eventtsf):
    model = trained_eventtsf.model
    concentrations = {}
    for name in ("closure", "storm"):
        vectors = np.array([model.text_pca.vectors_by_text[text] for text in EVENT_TYPES[name].texts])
        components = model.text_pca.project_vectors(vectors).mean(0)
        parameters = model.timestep_sampler(torch.tensor([1, *components], dtype=torch.float32))
        concentrations[name] = np.array([parameters.alpha.item(), parameters.beta.item()])
        assert stats.beta(*concentrations[name]).std() > 0.18  # the uniform distribution has 0.29
    assert np.abs(concentrations["storm"] - concentrations["closure"]).max() > 0.05
