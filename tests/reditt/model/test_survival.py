"""The process for logs with a calendar, an end or attributes."""

import numpy as np
import pandas as pd
import pytest
import torch

import reditt
from reditt.data.splits import DataSplit
from reditt.training.datasets import WindowDataset
from tests.reditt.builders import (
    DAY,
    TICKET_ATTRIBUTES,
    TICKETS_END,
    build_random_model,
    create_trainer,
    make_purchase_log,
    make_ticket_log,
    read_sequences,
)
from tests.support import fit_reditt, make_event_log

NOW = TICKETS_END + 10.5 * DAY / 24


def forecast_everything(forecaster, history, now):
    return [
        forecaster.next(history, now=now, top=2),
        forecaster.predict(history, 2, now=now, samples=2),
        forecaster.within(history, "2d", now=now, samples=16),
        forecaster.predict_suffix(history, now=now, samples=2),
        forecaster.predict_completion(history, now=now, samples=16),
    ]


def test_nothing_after_now_changes_a_forecast(ticket_forecaster, copy_run):
    forecaster = copy_run(ticket_forecaster)
    log = make_ticket_log(300, seed=1).groupby("sequence_id").filter(lambda rows: rows["time"].max() > NOW - DAY)
    is_past = log["time"] <= NOW
    # The priority is recorded only after `now`, which must not be filled backwards.
    log = log.assign(priority=log["priority"].mask(is_past))
    expected = forecast_everything(forecaster, log[is_past], NOW)
    later_tickets = make_ticket_log(100, seed=2)
    forecaster.add_to_bank(later_tickets.assign(time=later_tickets["time"] + 140 * DAY))
    assert log[is_past]["sequence_id"].isin(log[~is_past]["sequence_id"]).any()
    for actual_table, expected_table in zip(forecast_everything(forecaster, log, NOW), expected, strict=True):
        pd.testing.assert_frame_equal(actual_table, expected_table)


def test_training_ignores_later_attributes():
    frame = make_ticket_log(40)
    train = read_sequences(frame, **TICKET_ATTRIBUTES)
    model = build_random_model(train, np.inf, TICKET_ATTRIBUTES)
    outputs = []
    model.process.network.hazard_head.register_forward_hook(
        lambda module, inputs, output: outputs.append(output.hidden)
    )
    for log in (train, read_sequences(frame.assign(size=1 - frame["size"]), **TICKET_ATTRIBUTES)):
        torch.manual_seed(0)
        model.process.compute_loss(WindowDataset(DataSplit(log, end_time=np.inf), model).build_batch(np.array([0])))
    is_changed = (outputs[0] != outputs[1]).any(1).numpy()
    assert is_changed.any()
    assert not is_changed[train.positions[:32] == 0].any()


def test_plain_trainer_fits_in_mixed_precision(tmp_path):
    data = reditt.EventDataModule(make_ticket_log(40), max_cases=2, **TICKET_ATTRIBUTES)
    module = reditt.ReDiTTModule.from_datamodule(
        data, vae=reditt.VAEModule.from_datamodule(data), width=16, batch_events=64
    )
    trainer = create_trainer(max_epochs=1, precision="bf16-mixed")
    trainer.fit(module, datamodule=data)
    assert module.model.process.network.hazard_head.tail_head.weight.any()
    trainer.save_checkpoint(tmp_path / "model.ckpt")
    restored = reditt.ReDiTTModule.load_from_checkpoint(tmp_path / "model.ckpt", weights_only=True)
    expected, actual = (create_trainer().test(own, datamodule=data, verbose=False)[0] for own in (module, restored))
    assert np.isfinite(expected["test_log_likelihood"])
    assert actual == expected


def test_time_unit_changes_only_the_unit(tmp_path):
    log = make_purchase_log(60)
    seconds = (log["time"] - pd.Timestamp(0)).dt.total_seconds()
    in_milliseconds = log.assign(time=1000 * seconds)
    dated = fit_reditt(log, tmp_path / "dated", trainer={"max_epochs": 1})
    unix = fit_reditt(in_milliseconds, tmp_path / "unix", trainer={"max_epochs": 1})
    expected = dated.within(log, "5d", now=log["time"].max())
    actual = unix.within(in_milliseconds, 5 * 86_400_000, now=1000 * seconds.max())
    pd.testing.assert_frame_equal(actual, expected, atol=0.02)
    end_times = pd.to_datetime(unix.next(in_milliseconds)["time_q0.5"], unit="ms")
    assert (end_times - dated.next(log)["time_q0.5"]).abs().max() < pd.Timedelta(minutes=5)


def test_no_event_outside_office_hours(ticket_forecaster):
    history = make_ticket_log(150, seed=1).groupby("sequence_id").head(1)
    following = ticket_forecaster.next(history)
    times = pd.concat([
        ticket_forecaster.predict_suffix(history, samples=10)["time"],
        ticket_forecaster.predict(history.head(30), 3)["time"],
        following["time"],
        following["time_q0.9"],
    ])  # fmt: skip
    assert times.dt.hour.between(9, 16).all()
    assert (times.dt.day_of_week < 5).all()
    in_utc = ticket_forecaster.next(history.assign(time=history["time"].dt.tz_convert("UTC")))
    assert (in_utc["time"] == following["time"]).all()


def test_attributes_determine_the_next_type(ticket_forecaster):
    history = make_ticket_log(100, seed=1).groupby("sequence_id").head(2)
    assigned = history[history["type"] == "assign"]
    expected = np.select([assigned["priority"] == "high", assigned["size"] > 0.5], ["escalate", "review"], "close")
    assert np.mean(ticket_forecaster.next(history)["type"] == expected) > 0.9
    without_values = ticket_forecaster.next(history.assign(priority="new", size=np.nan), top=5)
    assert without_values.groupby("sequence_id")["probability"].sum().to_numpy() == pytest.approx(1)
    assert without_values["probability"].median() < 0.3
    with pytest.raises(reditt.InputError, match="size"):
        ticket_forecaster.next(history.drop(columns="size"))


def test_next_quantiles_match_samples(purchase_forecaster, small_reditt):
    purchases = make_purchase_log(1, seed=1)
    cases = (purchase_forecaster, purchases, purchases["time"].max() + 4 * DAY), (small_reditt, make_event_log(1), None)
    for forecaster, history, now in cases:
        times = forecaster.predict(history, 1, now=now, samples=1000)["time"]
        following = forecaster.next(history, now=now)
        assert now is None or times.min() > now
        for level in (0.1, 0.5, 0.9):
            assert (times <= following[f"time_q{level}"].item()).mean() == pytest.approx(level, abs=0.04)


def test_scored_gap_is_given_that_it_is_observed(purchase_forecaster):
    history = read_sequences(make_purchase_log(1, seed=1))
    model = purchase_forecaster.model
    end_time = history.numeric_times[-1] + 86_400
    events = model.predict_next_events(model.encode_sequences(history), history.last_event_indices, end_time)
    # The mean of an exponential gap of mean 3 days, given that it is at most 1 day.
    assert events.gaps.item() / 86_400 == pytest.approx(3 - 1 / np.expm1(1 / 3), abs=0.06)


def test_bare_dates_give_bare_dates(tmp_path):
    log = make_purchase_log(100).assign(time=lambda log: log["time"].dt.normalize())
    forecast = fit_reditt(log, tmp_path).predict(log, 10, samples=4)
    assert (forecast["time"] == forecast["time"].dt.normalize()).all()
    expected = (log.groupby("sequence_id")["time"].diff().dropna() == 0 * DAY).mean()
    gaps = forecast.groupby(["sequence_id", "sample"])["time"].diff().dropna()
    assert (gaps == 0 * DAY).mean() == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data": {"static_attributes": "resource"}}, "several values in the sequence 't0-0'"),
        ({"data": {"event_attributes": "absent"}}, "--data.event_attributes"),
        ({"data": {"event_attributes": "type"}}, "another role"),
        ({"data": {"observed_until": pd.Timestamp("2020-01-01")}}, "earlier than every event"),
        ({"data": {"event_attributes": "size"}, "config": "paper"}, "reads no attributes"),
        ({"model": {"solver_steps": 4}}, "solver_steps has no effect"),
    ],
)
def test_invalid_option_is_rejected(settings, message, tmp_path):
    with pytest.raises(reditt.InputError, match=message):
        fit_reditt(make_ticket_log(10).assign(resource=lambda log: log.index % 2), tmp_path, **settings)


def test_runs_without_an_end_say_so(small_reditt, tmp_path):
    with pytest.raises(reditt.InputError, match=r"--now needs.*--data\.observed_until"):
        small_reditt.next(make_event_log(1), now=100)
    log = make_purchase_log(40)
    paper = fit_reditt(log, tmp_path, config="paper", trainer={"max_epochs": 1}, model={"solver_steps": 2})
    assert len(paper.next(log.head(3))) > 0
    with pytest.raises(reditt.InputError, match="Refit with the default flow"):
        paper.within(log, "7d")
