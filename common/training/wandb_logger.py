"""Lightning's WandbLogger, set up so that one run directory is one wandb run."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import WandbLogger

from common.atomic import write_text
from common.errors import InputError
from common.options import RunOptions, WandbOptions

DEFAULT_PROJECT = "reditt-eventtsf"


class RunLogger(WandbLogger):
    """Logs one row per epoch as `STAGE/KEY`, and continues the step count of the run's earlier sessions."""

    def __init__(self, session: Any, directory: Path) -> None:
        super().__init__(save_dir=directory, experiment=session)
        self._step_path = directory / "wandb" / "step"
        self._stage_name = ""
        self._pending_row: dict[str, float] = {}

    def start_stage(self, stage_name: str) -> None:
        self._stage_name = stage_name
        self.experiment.define_metric(f"{stage_name}/*", step_metric=f"{stage_name}/epoch")

    def log_hyperparams(self, params: Any) -> None:
        """Log nothing. A module's hyperparameters hold the user's labels, and the config has the settings."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        for key, value in metrics.items():
            self._pending_row[f"{self._stage_name}/{key.replace('val_loss', 'dev_loss')}"] = value
        # Lightning logs the validation metrics first, and the training metrics at the end of the epoch.
        if "train_loss" in metrics:
            self.log_row(self._pending_row)
            self._pending_row = {}

    def log_row(self, row: Mapping[str, Any]) -> None:
        # An offline session starts at step 0, and `wandb sync` would replace the earlier rows with its own.
        stored_step = int(self._step_path.read_text()) if self._step_path.exists() else 0
        step = max(stored_step, self.experiment.step)
        write_text(self._step_path, str(step + 1))
        self.experiment.log(dict(row), step=step, commit=True)


def resolve_mode(options: WandbOptions) -> str:
    """Return the option, else wandb's variable, else offline. A sweep needs its metric, so it is online."""
    return options.mode or os.environ.get("WANDB_MODE") or ("online" if "WANDB_SWEEP_ID" in os.environ else "offline")


@contextmanager
def open_run_logger(
    directory: Path, run_id: str, config: RunOptions, *, model_name: str, dataset_name: str
) -> Iterator[RunLogger | None]:
    """Open the wandb run `run_id` in `directory`. Yields None if wandb is disabled."""
    options = config.wandb
    mode: Any = resolve_mode(options)
    if mode == "disabled":
        yield None
        return
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    # The console, the code and the machine's details can all hold a user's data or paths.
    settings = wandb.Settings(
        console="off",
        silent=mode != "online",
        save_code=False,
        disable_git=True,
        x_disable_meta=True,
        x_disable_machine_info=True,
        x_save_requirements=False,
    )
    group = f"{dataset_name}/{config.variant}"
    try:
        session = wandb.init(
            id=run_id,
            resume="allow",
            mode=mode,
            dir=directory.absolute(),  # wandb's service process may have another working directory
            project=options.project or os.environ.get("WANDB_PROJECT", DEFAULT_PROJECT),
            entity=options.entity,
            group=os.environ.get("WANDB_RUN_GROUP", group),
            name=os.environ.get("WANDB_NAME", f"{group}/seed{config.seed}"),
            job_type=os.environ.get("WANDB_JOB_TYPE", model_name),
            config={"dataset": dataset_name, **asdict(config)},
            settings=settings,
            reinit="create_new",
        )
    except (wandb.Error, ValueError) as error:
        raise InputError(f"wandb could not start: {error} Run `wandb login`, or pass --wandb.mode offline.") from error
    with session:
        yield RunLogger(session, directory)
