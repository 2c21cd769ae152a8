"""Stopping real processes of both models, and resuming their fits."""

import os
import signal
import time

import numpy as np

import eventtsf
import reditt
from tests.support import (
    SHORT_FIT_ARGUMENTS,
    fit_eventtsf,
    fit_reditt,
    make_event_log,
    make_series_table,
    start_process,
    wait_for_process,
)

TRAINER = {"max_epochs": 6, "patience": 6}


def signal_when_exists(path, signal_number, *arguments):
    process = start_process(*arguments, *SHORT_FIT_ARGUMENTS, "--trainer.max_epochs", 6, "--trainer.patience", 6)
    while not path.exists():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.002)
    os.killpg(process.pid, signal_number)
    return wait_for_process(process, succeeds=False)


def assert_same_weights(model, expected_model):
    np.testing.assert_equal(model.run.load("weights").arrays, expected_model.run.load("weights").arrays)


def test_kill_in_each_stage_resumes_to_the_same_weights(tmp_path):
    log_path = tmp_path / "log.csv"
    run_path = tmp_path / "run"
    make_event_log().to_csv(log_path, index=False)
    for name in ("run.json", "checkpoints/vae.ckpt", "checkpoints/model.ckpt"):
        signal_when_exists(run_path / name, signal.SIGKILL, "reditt", "fit", log_path, "--out", run_path, "--resume")
    assert not reditt.load(run_path).run.finished
    resumed = fit_reditt(log_path, run_path, resume=True, trainer=TRAINER)
    assert_same_weights(resumed, fit_reditt(log_path, tmp_path / "uninterrupted", trainer=TRAINER))
    assert not list(run_path.glob(".*"))


def test_ctrl_c_leaves_a_run_that_predicts_and_resumes(tmp_path):
    series_path = tmp_path / "series.csv"
    run_path = tmp_path / "run"
    make_series_table().to_csv(series_path, index=False)
    arguments = "eventtsf", "fit", series_path, "--out", run_path
    assert "--resume" in signal_when_exists(run_path / "checkpoints/model.ckpt", signal.SIGINT, *arguments)
    assert np.isfinite(eventtsf.load(run_path).predict(series_path)["mean"]).all()
    resumed = fit_eventtsf(series_path, None, run_path, resume=True, trainer=TRAINER)
    assert_same_weights(resumed, fit_eventtsf(series_path, None, tmp_path / "uninterrupted", trainer=TRAINER))
