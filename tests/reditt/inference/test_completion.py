import numpy as np
import pandas as pd
import pytest

import reditt
from reditt.inference.completion import build_completion_table
from tests.reditt.builders import (
    LEAVING_PROBABILITY,
    build_random_model,
    make_purchase_log,
    make_sequences,
    make_ticket_log,
)


def test_suffix_stops_at_the_closing(ticket_forecaster):
    log = make_ticket_log(40, seed=1)
    is_history = log.groupby("sequence_id").cumcount() < 2
    actual = ticket_forecaster.predict_suffix(log[is_history]).groupby("sequence_id")["type"].agg(tuple)
    expected = log[~is_history].groupby("sequence_id")["type"].agg(tuple)
    assert (actual == expected).mean() >= 0.9
    assert ticket_forecaster.predict_suffix(log).empty
    completion = ticket_forecaster.predict_completion(log)
    assert (completion["finished_probability"] > 0.95).all()
    assert completion["end_q0.9"].tolist() == log.groupby("sequence_id", sort=False)["time"].max().tolist()


def test_completion_equals_closed_form(purchase_forecaster):
    completion = purchase_forecaster.predict_completion(make_purchase_log(100, seed=1), samples=32)
    assert completion["finished_probability"].mean() == pytest.approx(LEAVING_PROBABILITY, abs=0.03)
    assert completion["remaining_events"].mean() == pytest.approx(1 / LEAVING_PROBABILITY - 1, rel=0.15)


def test_completion_agrees_with_sampled_suffixes(purchase_forecaster):
    history = make_purchase_log(1, seed=3)
    completion = purchase_forecaster.predict_completion(history, samples=1000).iloc[0]
    suffixes = purchase_forecaster.predict_suffix(history, samples=1000, seed=1)
    end_times = suffixes.groupby("sample")["time"].max().reindex(np.arange(1000), fill_value=history["time"].max())
    assert 1 - suffixes["sample"].nunique() / 1000 == pytest.approx(completion["finished_probability"], abs=0.002)
    assert len(suffixes) / 1000 == pytest.approx(completion["remaining_events"], rel=0.12)
    for level in (0.5, 0.9):
        assert (end_times <= completion[f"end_q{level}"]).mean() == pytest.approx(level, abs=0.05)


def test_completion_is_independent_of_the_batch(purchase_forecaster):
    history = make_purchase_log(40, seed=1)
    last_customer = history[history["sequence_id"] == history["sequence_id"].max()]
    expected = purchase_forecaster.predict_completion(history).tail(1).reset_index(drop=True)
    actual = purchase_forecaster.predict_completion(last_customer)
    pd.testing.assert_frame_equal(actual.select_dtypes("number"), expected.select_dtypes("number"), rtol=0.01)


def test_endless_sequences_are_rejected():
    model = build_random_model(make_sequences(), end_time=100, neighbours=0)
    model.process.models_end = False
    history = make_sequences(1, 3, seed=1)
    with pytest.raises(reditt.InputError, match="not expected to end"):
        build_completion_table(model, model.search(model.encode_sequences(history), history.last_event_indices), 2, 0)
