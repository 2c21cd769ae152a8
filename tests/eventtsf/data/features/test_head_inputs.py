import numpy as np
import pandas as pd
import pytest
import torch

from eventtsf.data.augmentation import RandomAugmentation
from eventtsf.data.batch import Origins
from eventtsf.data.features.last_year import LastYear
from tests.eventtsf.stores import DATA_OPTIONS, DAY, FIRST_DAY, make_event
from tests.eventtsf.support import build_module


def attach_vectors(events):
    return events.assign(embedding=[[1.0, float(text == "Promotion")] for text in events["text"]])


@pytest.mark.parametrize("origin_step", [3, 263, 400, 500])
def test_nothing_from_origin_on_changes_training_inputs(stores, origin_step):
    origin = FIRST_DAY + origin_step * DAY
    series = stores.series
    events = attach_vectors(stores.events).assign(known_at=FIRST_DAY - DAY + pd.Timedelta(seconds=1))
    is_later = series["timestamp"] >= origin
    changed_series = series.assign(
        value=series["value"].mask(is_later, -0.5), visitors=series["visitors"].mask(is_later, 9)
    )
    # This event precedes the origin, but is recorded after it.
    late_event = attach_vectors(make_event("Promotion", origin_step - 560 - 30, 28, "a"))
    changed_events = pd.concat([events, late_event.assign(known_at=origin + pd.Timedelta(seconds=1))])
    module, datamodule = build_module(series, events, data=DATA_OPTIONS)
    _, changed_datamodule = build_module(changed_series, changed_events, data=DATA_OPTIONS)
    origins = Origins(np.arange(7), np.full(7, origin_step))
    outcomes = []
    for dataset in (datamodule.dataset, changed_datamodule.dataset):
        builder = module.model.create_window_builder(dataset.series, dataset.calendar)
        augmentation = RandomAugmentation(np.random.default_rng(0), module.model.options)
        batch = builder.build_windows(origins, 28, stop_steps=dataset.series.lengths, augmentation=augmentation)
        context = builder.build_context(origins, 28)
        outcomes.append([
            batch._replace(**dict.fromkeys(("values", "zero_mask"), batch.values[:, : batch.context_segments])),
            builder.retriever.find_analogues(context).weights.sum(1),
        ])  # fmt: skip
    torch.testing.assert_close(*outcomes, rtol=1e-5, atol=1e-5)


def test_later_values_do_not_change_forecast_or_evidence(store_model, stores):
    origin = FIRST_DAY + 400 * DAY
    series = stores.series
    is_later = series["timestamp"] >= origin
    changed = series.assign(value=series["value"].mask(is_later, 0), visitors=series["visitors"].mask(is_later))
    for method in (store_model.predict, store_model.evidence):
        expected = method(changed.assign(value=series["value"].mask(is_later)), stores.events)
        pd.testing.assert_frame_equal(method(changed, stores.events, origin=origin), expected)


def test_past_covariate_reaches_forecast(store_model, stores):
    history = stores.get_history("a")
    changed = history.assign(visitors=history["visitors"].mask(history["value"].shift(-1).isna(), 6))
    assert not store_model.predict(changed, horizon=7).equals(store_model.predict(history, horizon=7))


@pytest.mark.parametrize(("frequency", "year_length"), [("D", 364), ("W-MON", 52)])
def test_last_year_is_scaled_by_ratio_of_levels(frequency, year_length):
    values = np.r_[np.full(year_length, 100.0), np.full(year_length, 150.0)]
    values[year_length - 3] = 140
    values[-50] += 100  # so that no window is constant
    series = pd.DataFrame(
        {"timestamp": pd.date_range("2021-01-04", periods=len(values), freq=frequency), "value": values}
    )
    module, datamodule = build_module(series, trend=False)
    builder = module.model.create_window_builder(datamodule.dataset.series, None)
    context = builder.build_context(Origins(np.array([0]), np.array([len(values) - 5])), 5)
    seasonal_mean = context.scaling.apply(150.0, np.arange(context.future_length))
    offsets = LastYear().compute_inputs(context, seasonal_mean).offsets[0][0, :5, 0] * context.scaling.scale
    np.testing.assert_allclose(offsets, [0, 0, 60, 0, 0], atol=0.5)
