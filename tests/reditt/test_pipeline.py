import random
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import reditt
from tests.support import fit_reditt, make_event_log


def get_random_state():
    return (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        np.random.get_state()[2],
        torch.get_rng_state().tolist(),
    )


def test_test_split_does_not_affect_the_fit(tmp_path):
    runs = []
    for name in ("a", "b"):
        directory = tmp_path / name
        directory.mkdir()
        make_event_log().to_csv(directory / "train.csv", index=False)
        make_event_log(5, seed=1).to_csv(directory / "dev.csv", index=False)
        make_event_log(5, 40, types=f"{name}z", seed=ord(name)).to_csv(directory / "test.csv", index=False)
        runs.append(fit_reditt(directory, directory / "run").run)
    for store_name in ("transforms", "vae", "bank", "weights"):
        np.testing.assert_equal(runs[0].load(store_name), runs[1].load(store_name))


def test_fit_is_reproducible_and_preserves_random_state(small_reditt, tmp_path):
    initial_state = get_random_state()
    fit_reditt(make_event_log(), tmp_path / "run")
    moved = reditt.load((tmp_path / "run").rename(tmp_path / "moved"), "cpu")
    history = make_event_log(4, seed=3)
    actual = moved.predict(history, 6, samples=3, seed=5)
    assert get_random_state() == initial_state
    pd.testing.assert_frame_equal(actual, small_reditt.predict(history, 6, samples=3, seed=5))
    assert not moved.predict(history, 6, samples=3, seed=6).equals(actual)


def test_vae_options_reach_the_vae(tmp_path):
    forecaster = fit_reditt(make_event_log(), tmp_path, vae={"learning_rate": 0}, trainer={"max_epochs": 1})
    assert forecaster.model.vae.gap_encoder_scale == 1
    assert forecaster.model.process.network.type_head.weight.any()


@pytest.mark.parametrize(
    ("presets", "options", "message"),
    [
        ("paper", {"span": 16}, "span has no effect with --model.flow sequence"),
        ((), {"window": 4}, "window has no effect with --model.flow stream"),
        ("no_retrieval", {"matcher": "position"}, "matcher has no effect with --model.neighbours 0"),
        (("adaln", "no_retrieval"), {}, "conditioning has no effect"),
    ],
)
def test_ignored_option_is_rejected(presets, options, message, tmp_path):
    with pytest.raises(reditt.InputError, match=message):
        fit_reditt(make_event_log(), tmp_path / "run", config=presets, model=options)
    assert not (tmp_path / "run").exists()


def test_networks_and_prediction_import_no_heavier_layer(small_reditt):
    script = """
import sys
import reditt.nn.causal_transformer, reditt.nn.full_sequence_dit, reditt.nn.vae
assert not {"faiss", "pandas", "lightning"} & set(sys.modules)
import pandas
reditt.load(sys.argv[1]).predict(pandas.DataFrame({"time": [1, 2], "type": "a"}), 3, samples=2)
assert "lightning" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, small_reditt.run.path], check=True)
