"""The base of all LightningModules: the steps, the optimizer, the learning rate schedule and the test metrics."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from common.metrics.accumulator import Evaluator, MetricAccumulator, MetricResults
from common.options import OptimizerOptions
from common.random_state import seed_torch
from common.training.datamodule import CaseBatch


def compute_learning_rate_factor(step: int, total_steps: float, options: OptimizerOptions) -> float:
    """Return a linear warm-up times a cosine decay, which stays at its final value after `total_steps`."""
    warmup = min(1, (step + 1) / max(1, options.warmup_steps))
    cosine = (1 + math.cos(math.pi * min(1, step / total_steps))) / 2
    return warmup * (options.final_learning_rate_ratio + (1 - options.final_learning_rate_ratio) * cosine)


class BaseModule(LightningModule):
    """A subclass implements `compute_loss`, and `build_evaluator` for `trainer.test`.

    It logs `train_loss`, `val_loss` and the diagnostics once per epoch, and each test metric as `test_NAME`.

    Attributes:
        test_results: After `trainer.test`, the metrics of the model and of its baselines.
    """

    def __init__(self, optimizer: Mapping[str, Any] | None = None) -> None:
        """`optimizer` holds fields of OptimizerOptions."""
        super().__init__()
        self.optimizer_options = OptimizerOptions(**(optimizer or {}))
        self.evaluator: Evaluator | None = None
        self.test_metrics: MetricAccumulator | None = None
        self.test_results: MetricResults = {}

    def compute_loss(self, batch: Any) -> Tensor:
        raise NotImplementedError

    def compute_diagnostics(self) -> Mapping[str, float]:
        """Return values to log after each validation epoch."""
        return {}

    def build_evaluator(self, cases: Any) -> Evaluator:
        """Return the evaluator of the cases that the data module's `get_cases` gave."""
        raise NotImplementedError

    def configure_optimizers(self) -> OptimizerLRScheduler:
        options = self.optimizer_options
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        groups = [
            {"params": [matrix for matrix in parameters if matrix.dim() > 1], "weight_decay": options.weight_decay},
            {"params": [vector for vector in parameters if vector.dim() <= 1], "weight_decay": 0.0},
        ]
        # In mixed precision, Lightning refuses to clip the gradients of a fused optimizer.
        is_fused = not self.trainer.precision.endswith("mixed")
        betas = options.adam_beta1, options.adam_beta2
        optimizer = torch.optim.AdamW(groups, options.learning_rate, betas, fused=is_fused)
        total_steps = self.trainer.estimated_stepping_batches
        if total_steps <= 0:  # the trainer has no limit
            total_steps = math.inf
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: compute_learning_rate_factor(step, total_steps, options)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def _log_epoch_mean(self, name: str, value: Tensor | float, *, prog_bar: bool = False) -> None:
        self.log(name, value, prog_bar=prog_bar, on_step=False, on_epoch=True, batch_size=1, sync_dist=True)

    def training_step(self, batch: Any, batch_idx: int = 0) -> Tensor:
        loss = self.compute_loss(batch)
        self._log_epoch_mean("train_loss", loss)
        if self.trainer.world_size > 1:
            # DDP needs a gradient for every parameter, and a variant or a batch may leave some unused.
            loss = loss + 0 * sum(parameter.sum() for parameter in self.parameters() if parameter.requires_grad)
        return loss

    def validation_step(self, batch: Any, batch_idx: int = 0) -> Tensor:
        # The same noise in every epoch makes the losses comparable.
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            seed_torch(self.device, batch_idx)
            loss = self.compute_loss(batch)
        self._log_epoch_mean("val_loss", loss, prog_bar=True)
        if batch_idx == 0:
            for name, value in self.compute_diagnostics().items():
                self._log_epoch_mean(name, value)
        return loss

    def test_step(self, batch: CaseBatch, batch_idx: int = 0) -> None:
        if self.evaluator is None or self.test_metrics is None or batch_idx == 0:
            self.evaluator = self.build_evaluator(batch.cases)
            self.test_metrics = MetricAccumulator(self.evaluator)
        if len(batch.indices):
            self.evaluator.update_metrics(self.test_metrics, batch.indices)

    def on_test_epoch_end(self) -> None:
        if self.evaluator is None or self.test_metrics is None:
            return
        if self.device.type == "cuda":  # NCCL reduces only tensors on the GPU
            self.test_metrics.to(self.device)
        self.test_results = self.test_metrics.compute()
        for name, result in self.test_results[self.evaluator.forecaster_names[0]].items():
            # All ranks hold the same value. Its maximum over them is exact, where a mean would round.
            self.log(f"test_{name}", result.value, sync_dist=True, reduce_fx="max")

    def on_test_end(self) -> None:
        # The evaluator holds the test data, which a later copy of this module must not carry.
        self.evaluator = None
