"""Launchers, as real CPU processes on loopback."""

import json
import os
import signal

import pytest
import yaml

import eventtsf
import reditt
from common.errors import InputError
from common.options import HardwareOptions, TrainerOptions
from common.training.distributed import requeue_on_signal, resolve_hardware
from common.training.trainer import resolve_precision
from tests.common.training import toy
from tests.support import (
    SHORT_FIT_ARGUMENTS,
    find_free_port,
    make_event_log,
    make_series_table,
    start_process,
    wait_for_process,
)
from tests.wandb_files import read_wandb

LOOPBACK = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
SLURM_JOB = {"SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "bash", "SLURM_NTASKS": "4", "SLURM_NNODES": "2"}
SLURM_JOB |= {"SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0"}
SRUN_TASK = SLURM_JOB | {"SLURM_STEP_ID": "0"}


def set_variables(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def launch_devices(*arguments):
    return [start_process(*arguments, "--trainer.devices", 3, env=LOOPBACK)]


def launch_torchrun(*arguments):
    options = "--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", find_free_port()
    return [
        start_process("torch.distributed.run", *options, "--node-rank", node_rank, "-m", *arguments, env=LOOPBACK)
        for node_rank in (0, 1)
    ]


def launch_fabric(_, *arguments):
    options = "--accelerator", "cpu", "--precision", "bf16-mixed", "--devices", 2, "--main-port", find_free_port()
    environment = LOOPBACK | {"PYTHONPATH": os.getcwd()}
    return [start_process("lightning.fabric.cli", *options, toy.__file__, *arguments, env=environment)]


def launch_srun(*arguments):
    """The environment of `srun -n 2` on one node, without --ntasks-per-node, in a job named bash."""
    job = LOOPBACK | SRUN_TASK | {"MASTER_PORT": str(find_free_port()), "SLURM_NTASKS": "2", "SLURM_NNODES": "1"}
    return [start_process(*arguments, env=job | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank}) for rank in "01"]


@pytest.mark.parametrize(("launch", "dtype"), [(launch_srun, "torch.float32"), (launch_fabric, "torch.bfloat16")])
def test_ranks_share_gradients_scores_and_errors(launch, dtype, tmp_path):
    for process in launch(toy.__name__, tmp_path, "{max_epochs: 1}"):
        wait_for_process(process)
    first, second = (yaml.safe_load((tmp_path / f"rank{rank}.yaml").read_text()) for rank in (0, 1))
    # Each rank has other batches, so equal weights mean synchronized gradients. One process ends elsewhere.
    assert first == second
    assert first["slope"] != toy.fit_toy(tmp_path / "alone", toy.build_config(max_epochs=1)).network.weight.item()
    assert (first["dtype"], first["error"]) == (dtype, "KeyError('absent')")
    assert first["scores"].pop("protocol")["cases_per_rank"] == [1, 0]
    assert first["scores"].items() <= toy.evaluate_toy(tmp_path / "run", toy.build_config(), case_count=1).items()


@pytest.mark.parametrize(("package", "launch"), [(reditt, launch_torchrun), (eventtsf, launch_devices)])
def test_launched_fit_scores_as_one_process(package, launch, tmp_path):
    data_path = tmp_path / "data.csv"
    run_path = tmp_path / "run"
    (make_event_log() if package is reditt else make_series_table(24 * 160)).to_csv(data_path, index=False)
    arguments = "fit", data_path, "--out", run_path, "--evaluate", *SHORT_FIT_ARGUMENTS, "--wandb.mode", "offline"
    output = "".join(map(wait_for_process, launch(package.__name__, *arguments)))
    assert output.count("Training the model") == output.count("Try next") == 1
    assert read_wandb(run_path).history["model/epoch"] == [0, 1]
    scores = json.loads((run_path / "metrics.json").read_text())
    assert scores.pop("protocol")["cases_per_rank"] == ([2, 1] if package is reditt else [1, 1, 1])
    assert scores.items() <= package.load(run_path, "cpu").evaluate().items()


@pytest.mark.parametrize(
    ("variables", "devices", "num_nodes"),
    [(SRUN_TASK, 2, 2), (SLURM_JOB, 1, 1), (SRUN_TASK | {"SLURM_PTY_PORT": "1"}, 1, 1)],
    ids=["srun", "sbatch script", "interactive shell"],
)
def test_slurm_tasks_set_the_hardware(variables, devices, num_nodes, monkeypatch):
    set_variables(monkeypatch, variables)
    hardware = resolve_hardware(HardwareOptions("cpu"))
    assert (hardware.devices, hardware.num_nodes) == (devices, num_nodes)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"TORCHELASTIC_RUN_ID": "1", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}, "The launcher started 2 processes"),
        (SRUN_TASK | {"SLURM_STEP_TASKS_PER_NODE": "3,1"}, "--ntasks-per-node"),
        ({"LT_ACCELERATOR": "gpu"}, "contradicts --trainer.accelerator cpu"),
        ({"LT_PRECISION": "bf16"}, "contradicts --trainer.precision 32-true"),
    ],
)
def test_options_must_agree_with_the_launcher(variables, cause, monkeypatch):
    set_variables(monkeypatch, variables)
    options = TrainerOptions(accelerator="cpu", devices=4, precision="32-true")
    with pytest.raises(InputError, match=cause):
        resolve_precision(options, resolve_hardware(options))


def test_time_limit_signal_requeues_the_job(tmp_path, monkeypatch):
    scontrol = tmp_path / "scontrol"
    scontrol.write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/arguments\n')
    scontrol.chmod(0o755)
    set_variables(monkeypatch, SRUN_TASK | {"PATH": str(tmp_path)})
    handler = signal.signal(signal.SIGUSR1, signal.SIG_DFL)
    try:
        requeue_on_signal()
        signal.raise_signal(signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, handler)
    assert (tmp_path / "arguments").read_text() == "requeue 7\n"
