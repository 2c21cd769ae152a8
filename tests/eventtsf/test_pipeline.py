import numpy as np
import pandas as pd
import pytest

import eventtsf
from tests.eventtsf.stores import DAY, ORIGIN
from tests.eventtsf.support import build_module
from tests.support import QUIET_SETTINGS, fit_eventtsf, make_series_table


def test_final_batches_hold_dev_values_and_no_test_values():
    series = make_series_table().assign(value=np.arange(24 * 60) + 0.5)
    _, datamodule = build_module(series, scaling_noise=0)

    def find_largest_value():
        batches = [datamodule.sample_train_batch(np.random.default_rng(seed)) for seed in range(3)]
        futures = [(batch, slice(batch.context_segments, None)) for batch in batches]
        return max(
            batch.scaling.invert(batch.values[:, future].flatten(1)[..., None].numpy())[..., 0][
                batch.observed_mask[:, future].flatten(1) > 0
            ].max()
            for batch, future in futures
        )

    assert find_largest_value() == pytest.approx(24 * 48 - 0.5, abs=0.1)
    datamodule.learns_dev_split = True
    assert find_largest_value() == pytest.approx(24 * 54 - 0.5, abs=0.1)


def test_final_model_learns_event_that_only_dev_split_has(tmp_path):
    days = pd.date_range("2023-01-02", periods=300)
    has_event = (np.arange(300) >= 240) & (np.arange(300) % 5 == 0)
    values = 100 + 30 * has_event + np.random.default_rng(0).normal(0, 5, 300)
    series = pd.DataFrame({"timestamp": days, "value": values})
    settings = {
        "data": {"dev_fraction": 0.2, "test_fraction": 0, "horizon": 14},
        "model": {"final_fraction": 2, "members": 1, "analogues": False, "series_effects": False},
        "trainer": {"max_epochs": 3, "learning_rate": 0.03},
    }
    model = fit_eventtsf(series, pd.DataFrame({"start": days[has_event], "text": "Sale"}), tmp_path, **settings)
    sale = pd.DataFrame({"start": [days[203]], "text": "Sale"})
    assert model.what_if(series[:200], add=sale, horizon=7, samples=20)["effect_mean"][3] > 4


def test_warm_start_keeps_settings_and_skill(store_model, stores, tmp_path):
    newer = stores.series[stores.series["timestamp"] < ORIGIN + 14 * DAY]
    model = eventtsf.fit(newer, stores.events, out=tmp_path, initial_run=store_model.run.path, **QUIET_SETTINGS)
    assert model.config.model == store_model.config.model
    assert model.config.data == store_model.config.data
    initial, continued = (
        forecaster.backtest(stores.series, stores.events, ORIGIN + 14 * DAY).scores["wql"][0]
        for forecaster in (store_model, model)
    )
    assert continued != initial
    assert continued < 1.15 * initial
    with pytest.raises(eventtsf.InputError, match="--refit"):
        model.backtest(stores.series, stores.events, ORIGIN + 13 * DAY)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"model": {"members": 3}}, "--model.members is 2"), ({"data": {"test_fraction": 0.2}}, "at least as new")],
)
def test_warm_start_refuses_other_network_or_older_data(store_model, stores, tmp_path, settings, message):
    with pytest.raises(eventtsf.InputError, match=message):
        eventtsf.fit(stores.series, stores.events, out=tmp_path, initial_run=store_model.run.path, **settings)
