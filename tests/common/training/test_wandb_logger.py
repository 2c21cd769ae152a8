"""What wandb's offline files hold."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

import reditt
from common.config import CONF
from common.options import WandbOptions
from common.training.wandb_logger import resolve_mode
from tests.common.training.toy import ToyModule, build_config, evaluate_toy, fit_toy
from tests.support import (
    SHORT_FIT_ARGUMENTS,
    fit_eventtsf,
    fit_reditt,
    make_event_log,
    make_series_table,
    make_vector_events,
)
from tests.wandb_files import read_wandb


def read_config(run_record):
    return {item.key: json.loads(item.value_json) for item in run_record.config.update}


@pytest.mark.parametrize(
    ("name", "diagnostic", "upload_plots"), [("reditt", "model/gate_0", False), ("eventtsf", "model/alpha_event", True)]
)
def test_config_curves_and_scores_are_logged(name, diagnostic, upload_plots, tmp_path):
    settings = {
        "wandb": {"mode": "offline", "upload_plots": upload_plots},
        "variant": "trial",
        "data": {"name": "shop"},
    }
    if name == "reditt":
        model = fit_reditt(make_event_log(types=["private type", "b"]), tmp_path / "run", **settings)
    else:
        model = fit_eventtsf(make_series_table(), make_vector_events(), tmp_path / "run", **settings)
    scores = model.evaluate(plot=tmp_path / "figure.png")
    logged = read_wandb(model.run.path)
    assert {(run.run_id, run.run_group) for run in logged.runs} == {(model.run.id, "shop/trial")}
    assert read_config(logged.runs[0])["model"]["width"] == 16
    assert [len(logged.history[key]) for key in ("model/train_loss", "model/dev_loss", diagnostic)] == [2, 2, 2]
    assert ("vae/dev_loss" in logged.history) == (name == "reditt")
    for forecaster in set(scores) - {"protocol"}:
        assert logged.history[f"test/{forecaster}/rmse"] == [scores[forecaster]["rmse"]]
    files = [path for path in (model.run.path / "wandb").rglob("*") if path.is_file()]
    assert sum(path.suffix == ".png" for path in files) == upload_plots
    assert not any(b"private type" in path.read_bytes() for path in files)


def test_sessions_of_one_run_continue_its_steps(tmp_path):
    class InterruptedModule(ToyModule):
        def on_train_epoch_start(self):
            if self.current_epoch == 2:
                raise KeyboardInterrupt

    config = build_config(max_epochs=4)
    config.wandb.mode = "offline"
    with pytest.raises(KeyboardInterrupt):
        fit_toy(tmp_path, config, module_class=InterruptedModule)
    fit_toy(tmp_path, config, resume=True)
    evaluate_toy(tmp_path, config)
    logged = read_wandb(tmp_path)
    assert len({run.run_id for run in logged.runs}) == 1
    assert [run.resume for run in logged.runs] == [True] * 3
    assert logged.history["model/epoch"] == [0, 1, 2, 3]
    assert logged.steps == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("option", "variables", "expected"),
    [
        (None, {}, "offline"),
        (None, {"WANDB_MODE": "disabled"}, "disabled"),
        (None, {"WANDB_SWEEP_ID": "sweep"}, "online"),
        ("offline", {"WANDB_MODE": "online", "WANDB_SWEEP_ID": "sweep"}, "offline"),
    ],
)
def test_mode_precedence(option, variables, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", variables)
    assert resolve_mode(WandbOptions(option)) == expected


def test_shipped_sweep_logs_its_metric_under_the_agents_variables(tmp_path):
    """Runs the command as the agent builds it, offline."""
    sweep = yaml.safe_load((CONF / "sweeps" / "reditt.yaml").read_text())
    values = {name: {"value": space.get("min") or space["values"][0]} for name, space in sweep["parameters"].items()}
    assert sweep["command"][-1] == "${args}"
    command = [*sweep["command"][:-1], *SHORT_FIT_ARGUMENTS[: SHORT_FIT_ARGUMENTS.index("--wandb.mode")]]
    command += ["--trainer.max_epochs=1", *create_sweep_command_args({"args": values})["args"]]
    make_event_log().to_csv(tmp_path / "log.csv", index=False)
    variables = {
        "MODE": "offline",
        "SWEEP_ID": "sweep",
        "RUN_ID": "trial1",
        "PROJECT": "p",
        "NAME": "n",
        "RUN_GROUP": "g",
    }
    environment = {f"WANDB_{name}": value for name, value in variables.items()} | {"DATA": "log.csv"}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(command, env=os.environ | environment, cwd=tmp_path, check=True)
    model = reditt.load(tmp_path / "runs/sweep/trial1")
    assert (model.config.model.width, model.config.trainer.learning_rate) == (32, 0.0005)
    logged = read_wandb(model.run.path)
    (run,) = logged.runs
    assert (run.run_id, run.sweep_id, run.project, run.display_name, run.run_group) == (
        "trial1",
        "sweep",
        "p",
        "n",
        "g",
    )
    assert logged.history[sweep["metric"]["name"]] == logged.history["model/dev_loss"]
    model.evaluate()
    assert {run.run_id for run in read_wandb(model.run.path).runs} == {"trial1"}
