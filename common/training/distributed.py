"""The processes of one job, however they were launched."""

import logging
import os
import pickle
import signal
import subprocess
import threading
from collections.abc import Callable
from datetime import timedelta
from functools import cache
from typing import Any, NamedTuple

import torch
from lightning import Trainer
from lightning.fabric.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from torch import distributed

from common.device import select_device
from common.errors import InputError, TrainingError
from common.logger import logger
from common.options import HardwareOptions

RANK_ZERO_TIMEOUT = timedelta(days=7)  # downloads and embeddings may outlast the 30 minutes of other collectives


class SrunEnvironment(SLURMEnvironment):
    """The tasks of an `srun`. `resolve_hardware` derives the devices from them, so --ntasks-per-node is optional."""

    def __init__(self) -> None:
        # `requeue_on_signal` covers every stage of a job, where Lightning's handler covers only the training loop.
        super().__init__(auto_requeue=False)

    @staticmethod
    def detect() -> bool:
        """Whatever the job's name. The shell of sbatch or salloc has the job's variables too, but is no task."""
        is_shell = "SLURM_PTY_PORT" in os.environ or (
            "SLURM_JOB_ID" in os.environ and "SLURM_STEP_ID" not in os.environ
        )
        return "SLURM_PROCID" in os.environ and "SLURM_NTASKS" in os.environ and not is_shell

    @staticmethod
    def _validate_srun_used() -> None:
        pass

    @staticmethod
    def _validate_srun_variables() -> None:
        pass

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        pass


class Hardware(NamedTuple):
    """The Trainer's arguments that must agree with the launcher. Otherwise every process trains alone as rank 0."""

    environment_class: type[ClusterEnvironment]
    accelerator: str
    devices: int
    num_nodes: int

    @property
    def world_size(self) -> int:
        return self.devices * self.num_nodes


_process_group_hardware: Hardware | None = None  # set once this process has joined others, which it does for life


def get_fabric_option(name: str, value: str, aliases: dict[str, str]) -> str:
    """Return the option `name`: `value` or, if that is auto, what `fabric run` was given."""
    fabric_value = os.environ.get(f"LT_{name.upper()}", "auto")
    fabric_value = aliases.get(fabric_value, fabric_value)
    if "auto" not in (value, fabric_value) and value != fabric_value:
        raise InputError(f"`fabric run --{name} {fabric_value}` contradicts --trainer.{name} {value}. Pass one.")
    return fabric_value if value == "auto" else value


def _count_srun_tasks() -> tuple[int, int]:
    """Return the tasks on each node, and the nodes."""
    task_count = int(os.environ["SLURM_NTASKS"])
    node_count = int(os.environ.get("SLURM_STEP_NUM_NODES") or os.environ.get("SLURM_NNODES", "1"))
    # SLURM writes equal counts as 4(x2), and unequal ones as 3,1.
    if task_count % node_count or "," in os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""):
        raise InputError(f"srun spread {task_count} tasks unevenly over {node_count} nodes. Pass --ntasks-per-node.")
    return task_count // node_count, node_count


def resolve_hardware(options: HardwareOptions) -> Hardware:
    accelerator = get_fabric_option("accelerator", options.accelerator, {"gpu": "cuda"})
    if accelerator not in ("auto", "cpu", "cuda") or os.environ.get("LT_STRATEGY", "ddp") not in ("ddp", "auto"):
        raise InputError("The commands run on cpu or cuda, with the strategy ddp. For others, use your own Trainer.")
    accelerator = select_device(accelerator).type
    if TorchElasticEnvironment.detect():
        devices = int(os.environ["LOCAL_WORLD_SIZE"])
        hardware = Hardware(TorchElasticEnvironment, accelerator, devices, int(os.environ["WORLD_SIZE"]) // devices)
    elif SrunEnvironment.detect() and int(os.environ["SLURM_NTASKS"]) > 1:
        hardware = Hardware(SrunEnvironment, accelerator, *_count_srun_tasks())
    elif _process_group_hardware is not None:  # as in `evaluate` after a fit with --trainer.devices
        hardware = _process_group_hardware
    else:
        hardware = Hardware(LightningEnvironment, accelerator, options.devices or 1, options.num_nodes or 1)
        if hardware.world_size == 1 and int(os.environ.get("SLURM_NTASKS", "1")) > 1:
            logger.info("This command was not started by srun, so it runs as one process.")
    if options.devices not in (None, hardware.devices) or options.num_nodes not in (None, hardware.num_nodes):
        raise InputError(
            f"The launcher started {hardware.devices} processes on each of {hardware.num_nodes} nodes. "
            "Leave out --trainer.devices and --trainer.num_nodes, or make them match."
        )
    if accelerator == "cuda" and hardware.devices > torch.cuda.device_count():
        raise InputError(f"{hardware.devices} GPUs per node are needed, and {torch.cuda.device_count()} are visible.")
    return hardware


def requeue_on_signal() -> None:
    """Requeue the SLURM job on the SIGUSR1 that `sbatch --signal=SIGUSR1@90` sends before the time limit."""

    def requeue_job(*_: object) -> None:
        job_id = os.environ["SLURM_JOB_ID"]
        if "SLURM_ARRAY_TASK_ID" in os.environ:
            job_id = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
        if os.environ["SLURM_PROCID"] == "0":
            logger.info(f"Requeueing job {job_id} before its time limit.")
            subprocess.run(["scontrol", "requeue", job_id], check=False)

    is_main_thread = threading.current_thread() is threading.main_thread()
    if SrunEnvironment.detect() and is_main_thread and signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL:
        signal.signal(signal.SIGUSR1, requeue_job)


def start_processes(trainer: Trainer, hardware: Hardware) -> None:
    """Form the trainer's process group now, starting the other processes if no launcher did."""
    global _process_group_hardware
    requeue_on_signal()
    strategy = trainer.strategy
    if strategy.launcher is not None:
        strategy.launcher.launch(strategy.setup_environment, trainer=trainer)
        _process_group_hardware = hardware
    else:
        strategy.setup_environment()
    if not trainer.is_global_zero:
        logger.setLevel(logging.ERROR)


@cache
def _get_rank_zero_group(world_group: Any) -> Any:
    return distributed.new_group(backend="gloo", timeout=RANK_ZERO_TIMEOUT)


def _make_picklable(error: Exception) -> Exception:
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return TrainingError(f"Rank 0 failed with {error!r}.")


def run_on_rank_zero[T](function: Callable[[], T]) -> T:
    """Call `function` on rank 0. Every rank waits for it, and gets its result or its exception."""
    if not distributed.is_initialized():
        return function()
    group = _get_rank_zero_group(distributed.group.WORLD)
    if distributed.get_rank() > 0:
        message: list[Any] = [None, None]
        distributed.broadcast_object_list(message, src=0, group=group)
        result, error = message
        if error is not None:
            raise error
        return result
    try:
        result = function()
    except Exception as error:
        distributed.broadcast_object_list([None, _make_picklable(error)], src=0, group=group)
        raise
    distributed.broadcast_object_list([result, None], src=0, group=group)
    return result
