"""The optimizer, the callbacks and the test metrics, on a linear regression."""

import math

import pytest
import torch
from lightning import Trainer
from lightning.pytorch.callbacks import LambdaCallback

from common.errors import TrainingError
from tests.common.training.toy import (
    SLOPE,
    ToyDataModule,
    ToyModule,
    build_config,
    evaluate_toy,
    fit_toy,
    read_slope,
)

PLAIN_TRAINER = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


def fail_in_epoch(epoch, error=KeyboardInterrupt):
    class FailingModule(ToyModule):
        def on_train_batch_start(self, batch, batch_idx):
            if (self.current_epoch, batch_idx) == (epoch, 3):
                raise error

    return FailingModule


def test_schedule_spans_the_trainers_steps():
    rates = []
    record = LambdaCallback(on_train_batch_start=lambda t, *_: rates.append(t.optimizers[0].param_groups[0]["lr"]))
    module = ToyModule({"learning_rate": 1.0, "warmup_steps": 4})
    Trainer(max_epochs=40, callbacks=[record], **PLAIN_TRAINER).fit(module, datamodule=ToyDataModule())
    expected = [min(1, (step + 1) / 4) * (0.55 + 0.45 * math.cos(math.pi * step / 400)) for step in range(400)]
    assert rates == pytest.approx(expected)


def test_fit_learns_the_slope(tmp_path):
    fit_toy(tmp_path, build_config(max_epochs=12))
    assert read_slope(tmp_path) == pytest.approx(SLOPE, abs=0.05)


def test_early_stopping_keeps_the_best_weights(tmp_path):
    config = build_config(max_epochs=50, patience=2, learning_rate=0.05)
    module = fit_toy(tmp_path, config, datamodule=ToyDataModule(dev_slope=1.0))
    assert module.current_epoch < 15
    assert read_slope(tmp_path) == pytest.approx(1, abs=0.25)
    assert module.network.weight.item() > read_slope(tmp_path) + 0.3


@pytest.mark.parametrize("epoch", [0, 1, 4])
def test_resume_reaches_the_same_weights(epoch, tmp_path):
    config = build_config(learning_rate=0.05)
    with pytest.raises(KeyboardInterrupt):
        fit_toy(tmp_path / "resumed", config, module_class=fail_in_epoch(epoch))
    fit_toy(tmp_path / "resumed", config, resume=True)
    fit_toy(tmp_path / "uninterrupted", config)
    assert read_slope(tmp_path / "resumed") == read_slope(tmp_path / "uninterrupted")


def test_resume_takes_the_new_learning_rate(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit_toy(tmp_path, build_config(), module_class=fail_in_epoch(2))
    module = fit_toy(tmp_path, build_config(learning_rate=0.001), resume=True)
    assert module.trainer.optimizers[0].param_groups[0]["lr"] == pytest.approx(0.0001)


def test_non_finite_loss_keeps_the_last_good_weights(tmp_path):
    class DivergingModule(ToyModule):
        def compute_loss(self, batch):
            return super().compute_loss(batch) * (math.nan if self.current_epoch else 1)

    with pytest.raises(TrainingError, match="not finite in epoch 2"):
        fit_toy(tmp_path, build_config(), module_class=DivergingModule)
    assert 0 < read_slope(tmp_path) < SLOPE


@pytest.mark.parametrize(("precision", "dtype"), [("auto", torch.float32), ("bf16-mixed", torch.bfloat16)])
def test_precision_sets_the_activations_dtype(precision, dtype, tmp_path):
    assert fit_toy(tmp_path, build_config(precision=precision, max_epochs=1)).output_dtype == dtype


def test_overridden_compute_is_reported(tmp_path):
    fit_toy(tmp_path, config := build_config(max_epochs=1))
    scores = evaluate_toy(tmp_path, config)
    # The targets are 3 * (-1, -0.5, 0, 0.5, 1), and the baseline forecasts 0.
    assert scores["zero"] == {"mse": pytest.approx(4.5), "worst": pytest.approx(9)}
