"""Reading run directories of both models."""

import json
import os
import pickle
import random
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import eventtsf
import reditt
from tests.support import fit_eventtsf, fit_reditt, make_event_log, make_series_table, make_vector_events

DAMAGES = {
    "truncated": lambda content: content[: len(content) // 7],
    "changed": lambda content: content[:-2] + b"\xff\x01",
    "pickle": lambda content: pickle.dumps(print),
    "missing": None,
}


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
@pytest.mark.parametrize("fixture", ["small_reditt", "small_eventtsf"])
def test_damaged_file_is_named(fixture, damage, request, copy_run):
    model = copy_run(request.getfixturevalue(fixture))
    for path in [*model.run.path.glob("*.safetensors"), model.run.path / "run.json"]:
        content = path.read_bytes()
        path.unlink()
        if damage is not None:
            path.write_bytes(damage(content))
        with pytest.raises(reditt.InputError, match=path.name):
            type(model)(model.run.path, "cpu").evaluate()
        path.write_bytes(content)


def test_other_model_and_newer_format_are_refused(small_reditt, copy_run):
    run = copy_run(small_reditt).run
    with pytest.raises(eventtsf.InputError, match="Use the `reditt` command"):
        eventtsf.load(run.path)
    (run.path / "run.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(reditt.InputError, match="Upgrade"):
        reditt.load(run.path)


def test_bad_data_does_not_replace_a_run(small_reditt, copy_run):
    path = copy_run(small_reditt).run.path
    with pytest.raises(reditt.InputError, match="Too little data"):
        fit_reditt(make_event_log(1, 3), path, overwrite=True)
    assert reditt.load(path).run.id == small_reditt.run.id


def test_read_only_run_prints_its_scores(small_reditt, copy_run):
    path = copy_run(small_reditt).run.path
    path.chmod(0o555)
    # Without this capability, root obeys permissions too.
    prefix = ["setpriv", "--bounding-set", "-dac_override"] if os.geteuid() == 0 else []
    if prefix and not shutil.which("setpriv"):
        pytest.skip("root needs setpriv to obey permissions")
    result = subprocess.run([*prefix, sys.executable, "-m", "reditt", "evaluate", path], capture_output=True, text=True)
    path.chmod(0o755)
    assert result.returncode == 0, result.stderr
    assert "accuracy" in result.stdout
    assert "were not stored" in result.stderr
    assert not (path / "metrics.json").exists()


def draw_random_numbers():
    return random.random(), np.random.random(), torch.rand(()).item()


def seed_generators():
    random.seed(1)
    np.random.seed(1)
    torch.manual_seed(1)


@pytest.mark.parametrize("package", [reditt, eventtsf])
def test_callers_random_state_is_unchanged(package, tmp_path):
    seed_generators()
    expected = draw_random_numbers()
    seed_generators()
    tables = (make_event_log(),) if package is reditt else (make_series_table(), make_vector_events())
    (fit_reditt if package is reditt else fit_eventtsf)(*tables, tmp_path)
    model = package.load(tmp_path)
    model.predict(*tables, 3)
    model.evaluate(max_cases=1)
    assert draw_random_numbers() == expected
