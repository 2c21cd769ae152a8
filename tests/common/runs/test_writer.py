"""Starting, replacing and locking a run directory, on the toy model."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

from common.atomic import write_text
from common.errors import InputError
from common.runs import Run, RunReplacedError
from tests.common.training.toy import SCHEMA, ToyModule, build_config, evaluate_toy, fit_toy, read_slope

OLD_CONFIG = build_config(max_epochs=1)
NEW_CONFIG = build_config(max_epochs=3)
RUN_FILES = ["config.yaml", "run.json", "weights.safetensors"]

KILLED_WRITER = """
import os, sys
from pathlib import Path
from common.atomic import atomic_file, hold_lock
path = Path(sys.argv[1])
with hold_lock(path / ".fit.lock"), hold_lock(path / ".write.lock"), atomic_file(path / "bank.safetensors") as file:
    file.write_text("incomplete")
    print(flush=True)
    sys.stdin.read()
"""


class InterruptedModule(ToyModule):
    def on_train_epoch_start(self):
        if self.current_epoch == 2:
            raise KeyboardInterrupt


def list_files(path):
    return sorted(entry.name for entry in path.iterdir())


@pytest.fixture(scope="module")
def slopes(tmp_path_factory):
    """The slopes that the two configs learn."""
    paths = [tmp_path_factory.mktemp("toy") for _ in range(2)]
    for path, config in zip(paths, (OLD_CONFIG, NEW_CONFIG), strict=True):
        fit_toy(path, config)
    return [read_slope(path) for path in paths]


@pytest.fixture
def run_path(tmp_path):
    fit_toy(tmp_path / "run", OLD_CONFIG)
    return tmp_path / "run"


def test_overwrite_replaces_only_the_runs_files(run_path, slopes):
    evaluate_toy(run_path, OLD_CONFIG)
    (run_path / "forecast.csv").write_text("mine")
    with pytest.raises(InputError, match="already holds a run"):
        fit_toy(run_path, NEW_CONFIG)
    fit_toy(run_path, NEW_CONFIG, overwrite=True)
    assert read_slope(run_path) == slopes[1] != slopes[0]
    assert list_files(run_path) == sorted([*RUN_FILES, "forecast.csv"])


@pytest.mark.parametrize("overwrite", [False, True])
def test_interrupted_overwrite_keeps_the_old_run_and_resumes(run_path, slopes, overwrite, capsys):
    with pytest.raises(KeyboardInterrupt):
        fit_toy(run_path, NEW_CONFIG, module_class=InterruptedModule, overwrite=True, digest="new")
    assert "still holds the previous run" in capsys.readouterr().err
    assert read_slope(run_path) == slopes[0]
    fit_toy(run_path, NEW_CONFIG, overwrite=overwrite, resume=True, digest="new")
    assert "Resuming" in capsys.readouterr().err
    assert read_slope(run_path) == slopes[1]


def test_overwrite_with_resume_refits_only_changed_settings(run_path, slopes):
    run_id = Run(run_path, SCHEMA).id
    fit_toy(run_path, OLD_CONFIG, overwrite=True, resume=True)
    assert Run(run_path, SCHEMA).id == run_id
    fit_toy(run_path, NEW_CONFIG, overwrite=True, resume=True)
    assert read_slope(run_path) == slopes[1]


def test_overwrite_removes_another_models_stores(run_path):
    run = Run(run_path, SCHEMA)
    run.save("bank", {})
    run.update_manifest(model="other", stores=["bank"])
    fit_toy(run_path, NEW_CONFIG, overwrite=True)
    assert list_files(run_path) == RUN_FILES


def test_overwrite_on_a_full_disk_keeps_the_old_run(run_path, slopes):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    script = (
        "import resource, sys, pathlib; from tests.common.training.toy import *; "
        f"resource.setrlimit(resource.RLIMIT_FSIZE, (2000, {limits[1]})); "
        "fit_toy(pathlib.Path(sys.argv[1]), build_config(), overwrite=True)"
    )
    result = subprocess.run([sys.executable, "-B", "-c", script, run_path], capture_output=True, text=True)
    assert result.stderr.splitlines()[-1].startswith("OSError")
    assert read_slope(run_path) == slopes[0]


def test_replacement_stopped_at_any_step_leaves_one_complete_run(run_path, slopes, tmp_path, monkeypatch):
    evaluate_toy(run_path, OLD_CONFIG)
    with monkeypatch.context() as patch:
        patch.setattr("common.runs.writer.install_replacement", lambda *_: None)
        fit_toy(run_path, NEW_CONFIG, overwrite=True)
    for step_limit in count():
        path = shutil.copytree(run_path, tmp_path / str(step_limit))
        steps = iter(range(step_limit))

        def limit(function, steps=steps):
            def call(*arguments, **keywords):
                if next(steps, None) is None:
                    raise KeyboardInterrupt
                return function(*arguments, **keywords)

            return call

        with monkeypatch.context() as patch:
            for name in ("unlink", "replace"):
                patch.setattr(Path, name, limit(getattr(Path, name)))
            try:
                with Run(path, SCHEMA).lock_for_writing():
                    pass
                break
            except KeyboardInterrupt:
                pass
        assert read_slope(path) == slopes[1]
        assert Run(path, SCHEMA).read_settings()["trainer"]["max_epochs"] == 3
        with Run(path, SCHEMA).lock_for_writing():
            pass
        assert list_files(path) == RUN_FILES
    assert step_limit > len(RUN_FILES)


def test_replaced_run_is_neither_read_nor_written(run_path):
    run = Run(run_path, SCHEMA)
    fit_toy(run_path, NEW_CONFIG, overwrite=True)
    with pytest.raises(RunReplacedError):
        run.load("weights")
    with pytest.raises(RunReplacedError), run.lock_for_writing():
        pass


def test_second_fit_is_refused_until_the_writer_is_killed(run_path, slopes):
    arguments = [sys.executable, "-c", KILLED_WRITER, run_path]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        with pytest.raises(InputError, match="Another fit is running"):
            fit_toy(run_path, NEW_CONFIG, overwrite=True)
        write_text(run_path / "notes.txt", "mine")
        assert len(list(run_path.glob(".writing-*/bank.safetensors"))) == 1
        os.kill(writer.pid, signal.SIGKILL)
    fit_toy(run_path, NEW_CONFIG, overwrite=True)
    assert read_slope(run_path) == slopes[1]
    assert list_files(run_path) == sorted([*RUN_FILES, "notes.txt"])


def test_resume_names_what_changed(run_path):
    with pytest.raises(InputError, match="other data"):
        fit_toy(run_path, OLD_CONFIG, resume=True, digest="other")
    config = build_config()
    config.data.dev_fraction = 0.2
    with pytest.raises(InputError, match=r"other settings \(--data.dev_fraction\)"):
        fit_toy(run_path, config, resume=True)


def test_resuming_a_finished_run_changes_no_file(run_path):
    modified_times = {path: path.stat().st_mtime_ns for path in run_path.rglob("*")}
    fit_toy(run_path, NEW_CONFIG, resume=True)
    assert {path: path.stat().st_mtime_ns for path in run_path.rglob("*")} == modified_times


def test_unfinished_fit_of_format_1_starts_again(tmp_path, slopes):
    with pytest.raises(KeyboardInterrupt):
        fit_toy(tmp_path, NEW_CONFIG, module_class=InterruptedModule)
    (tmp_path / "run.json").write_text(json.dumps(Run(tmp_path, SCHEMA).manifest | {"format_version": 1}))
    (tmp_path / "checkpoints" / "model.ckpt").write_text("another layout")
    fit_toy(tmp_path, NEW_CONFIG, resume=True)
    assert read_slope(tmp_path) == slopes[1]


@pytest.mark.parametrize("name", ["config.yaml", "run.json"])
def test_directory_of_other_files_is_unchanged(name, tmp_path):
    (tmp_path / name).write_text('{"name": "mine"}')
    with pytest.raises(InputError, match="not a run directory"):
        fit_toy(tmp_path, OLD_CONFIG, overwrite=True)
    assert list_files(tmp_path) == [name]
