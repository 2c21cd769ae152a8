"""The callbacks of one stage of a fit."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Callback, EarlyStopping, ModelCheckpoint, WeightAveraging
from torch import Tensor

from common.errors import TrainingError
from common.options import TrainerOptions
from common.random_state import seed_torch
from common.training.distributed import run_on_rank_zero


class BatchSeeding(Callback):
    """Seeds dropout and noise by the step and the rank, so that a resumed fit draws the same numbers."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        seed_torch(pl_module.device, self.seed, trainer.global_step, trainer.global_rank)


class BestWeights(Callback):
    """Calls `save_weights` on rank 0 when the averaged weights have the lowest dev loss so far, or in every epoch.

    It must precede WeightAveraging, which swaps the averaged weights out at the end of validation.
    """

    def __init__(self, stage_name: str, save_weights: Callable[[], None], *, keep_last: bool) -> None:
        self.stage_name = stage_name
        self.save_weights = save_weights
        self.keep_last = keep_last
        self.best_loss = math.inf

    def _get_finite_loss(self, trainer: Trainer, name: str) -> float:
        loss = float(trainer.callback_metrics[name])
        if not math.isfinite(loss):
            raise TrainingError(
                f"The {self.stage_name} loss is not finite in epoch {trainer.current_epoch + 1}. The last good "
                "checkpoint is kept. Pass a lower --trainer.learning_rate with --resume."
            )
        return loss

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loss = self._get_finite_loss(trainer, "val_loss")
        if loss < self.best_loss or self.keep_last:
            self.best_loss = loss
            run_on_rank_zero(self.save_weights)
        pl_module.log("best_val_loss", self.best_loss, sync_dist=True, reduce_fx="max")

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._get_finite_loss(trainer, "train_loss")

    def state_dict(self) -> dict[str, Any]:
        return {"best_loss": self.best_loss}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_loss = state_dict["best_loss"]


class ResumeWithCurrentOptions(Callback):
    """Applies the learning rate and patience of this command, where Lightning would restore the checkpoint's."""

    def __init__(self, patience: int) -> None:
        self.patience = patience

    def on_load_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        (scheduler,) = checkpoint["lr_schedulers"]
        (optimizer,) = checkpoint["optimizer_states"]
        learning_rate = pl_module.optimizer_options.learning_rate
        if scheduler["base_lrs"][0] not in (0, learning_rate):
            for group in optimizer["param_groups"]:
                group["lr"] *= learning_rate / scheduler["base_lrs"][0]
        scheduler["base_lrs"] = [learning_rate] * len(scheduler["base_lrs"])

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if (early_stopping := trainer.early_stopping_callback) is not None:
            early_stopping.patience = self.patience
            trainer.should_stop = early_stopping.wait_count >= self.patience


def build_weight_averaging(averaged_steps: float) -> WeightAveraging:
    """Return an exponential moving average over about `averaged_steps` steps, and over fewer at the start."""

    @torch.no_grad()
    def update_average(averages: list[Tensor], weights: list[Tensor], update_count: Tensor) -> None:
        rate = max(1 / max(1, averaged_steps), 5 / (5 + int(update_count)))
        torch._foreach_lerp_(averages, weights, rate)

    return WeightAveraging(use_buffers=False, multi_avg_fn=update_average)


def build_stage_callbacks(
    checkpoint_path: Path,
    options: TrainerOptions,
    *,
    seed: int,
    epoch_steps: int,
    save_weights: Callable[[], None],
    early_stopping: bool,
) -> list[Callback]:
    stage_name = checkpoint_path.stem
    callbacks = [
        BatchSeeding(seed),
        BestWeights(stage_name, save_weights, keep_last=not early_stopping),
        build_weight_averaging(options.averaged_epochs * epoch_steps),
        ResumeWithCurrentOptions(options.patience),
        ModelCheckpoint(checkpoint_path.parent, stage_name, enable_version_counter=False, save_on_train_epoch_end=True),
    ]
    if early_stopping:
        callbacks.append(EarlyStopping("val_loss", patience=options.patience))
    return callbacks
