import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import reditt
from tests.support import fit_reditt, make_event_log

FORMAT_1_RUN = Path(__file__).parents[1] / "common" / "stored_runs" / "format1" / "reditt"


@pytest.fixture
def format_1_path(tmp_path):
    return shutil.copytree(FORMAT_1_RUN, tmp_path / "run")


def test_format_1_gives_its_stored_forecast(format_1_path):
    forecaster = reditt.load(format_1_path, "cpu")
    actual = forecaster.predict(make_event_log(2, seed=1), 6, samples=2)
    pd.testing.assert_frame_equal(actual, pd.read_csv(format_1_path / "forecast.csv"), rtol=1e-5)
    scores = forecaster.evaluate()
    assert np.isfinite(scores["reditt"]["rmse"])
    assert scores["protocol"]["split"] == "by sequence"


def test_format_1_opens_with_an_ignored_option(format_1_path):
    settings = yaml.safe_load((format_1_path / "config.yaml").read_text())
    settings["model"]["window"] = 4
    (format_1_path / "config.yaml").write_text(yaml.safe_dump(settings))
    assert reditt.load(format_1_path, "cpu").config.model.window == 4


def test_format_1_resume_changes_nothing(format_1_path):
    contents = {path: path.read_bytes() for path in format_1_path.iterdir()}
    fit_reditt(make_event_log(), format_1_path, resume=True)
    assert {path: path.read_bytes() for path in contents} == contents


def test_format_1_bank_can_change(format_1_path):
    history = make_event_log(2, seed=1)
    forecaster = reditt.load(format_1_path, "cpu")
    expected = forecaster.next(history)
    forecaster.add_to_bank(make_event_log(1, seed=2))
    forecaster.remove_from_bank(["u2-0"])
    pd.testing.assert_frame_equal(reditt.load(format_1_path, "cpu").next(history), expected)
