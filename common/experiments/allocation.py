"""Which trials of an experiment a task runs, and the cores and GPUs of each of its jobs."""

import json
import os
import re
from pathlib import Path

from common.atomic import write_text
from common.errors import InputError

# Each trial is one process or starts its own, and is a wandb run of its own.
_LAUNCHER_VARIABLES = ("SLURM_NTASKS", "SLURM_PROCID", "WANDB_RUN_ID")


def resolve_share(share: str | None, out: Path) -> slice:
    """Return this task's share of the trials: `share`, written I/N, or else that of a SLURM array's task."""
    if share is None:
        return _resolve_array_share(out) if "SLURM_ARRAY_TASK_ID" in os.environ else slice(None)
    match = re.fullmatch(r"(\d+)/(\d+)", share)
    if not match or int(match[1]) >= int(match[2]):
        raise InputError(f"--share is written I/N with I from 0 to N - 1, such as 0/4, not '{share}'.")
    return slice(int(match[1]), None, int(match[2]))


def _resolve_array_share(out: Path) -> slice:
    """The array's task ids are recorded in `out`, so that resubmitted tasks keep their shares of the whole."""

    def get_variable(name: str, default: int) -> int:
        return int(os.environ.get(f"SLURM_ARRAY_TASK_{name}", str(default)))

    task_id = get_variable("ID", 0)
    task_count = get_variable("COUNT", 1)
    first_id = get_variable("MIN", 0)
    step = get_variable("STEP", 1)
    task_ids = [first_id + index * step for index in range(task_count)]
    last_id = get_variable("MAX", task_ids[-1])
    record_path = out / "array.json"
    recorded_ids = json.loads(record_path.read_bytes()) if record_path.exists() else []
    if {first_id, task_id, last_id} <= set(recorded_ids):
        task_ids = recorded_ids
    elif last_id == task_ids[-1] and task_id in task_ids:
        write_text(record_path, json.dumps(task_ids))
    else:
        # SLURM does not give the ids of a list such as 1,4,9. Its tasks take whichever trials are not locked.
        return slice(None)
    return slice(task_ids.index(task_id), None, len(task_ids))


def _list_gpus() -> list[str]:
    if (visible_devices := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [device for device in visible_devices.split(",") if device]
    import torch

    return [str(index) for index in range(torch.cuda.device_count())]


def build_job_environments(job_count: int) -> list[dict[str, str]]:
    """Return the environment variables of each concurrent job, with its part of the allocated cores and GPUs."""
    inherited = {name: value for name, value in os.environ.items() if name not in _LAUNCHER_VARIABLES}
    if job_count == 1:
        return [inherited]
    core_count = int(os.environ.get("SLURM_CPUS_PER_TASK") or os.process_cpu_count() or 1)
    gpus = _list_gpus()
    environments = []
    for job_index in range(job_count):
        environment = {"OMP_NUM_THREADS": str(max(1, core_count // job_count)), **inherited}
        if gpus:
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[job_index % len(gpus) :: job_count])
        environments.append(environment)
    return environments
