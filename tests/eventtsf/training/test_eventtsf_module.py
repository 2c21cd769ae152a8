"""The module and the data module under a plain Trainer."""

import json
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Trainer
from lightning.pytorch.callbacks import WeightAveraging
from lightning.pytorch.loggers import CSVLogger

from eventtsf import EventTSFModule, SeriesDataModule
from tests.eventtsf.support import build_module
from tests.support import make_series_table, make_vector_events, run_command

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
DATA_OPTIONS = {"horizon": 48}


def create_trainer(**arguments):
    defaults = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return Trainer(accelerator="cpu", enable_model_summary=False, **defaults | arguments)


class Fit(NamedTuple):
    module: EventTSFModule
    datamodule: SeriesDataModule
    checkpoint_path: str
    log_directory: Path


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    module, datamodule = build_module(data=DATA_OPTIONS, learning_rate=0.02, warmup_steps=1)
    logger = CSVLogger(tmp_path_factory.mktemp("logs"))
    trainer = create_trainer(max_epochs=3, logger=logger, enable_checkpointing=True, callbacks=[WeightAveraging()])
    trainer.fit(module, datamodule=datamodule)
    return Fit(module, datamodule, trainer.checkpoint_callback.best_model_path, Path(logger.log_dir))


def test_logger_gets_losses_and_options(fit):
    rows = pd.read_csv(fit.log_directory / "metrics.csv")
    assert rows[["train_loss", "val_loss"]].count().tolist() == [3, 3]
    validation_losses = rows["val_loss"].dropna().tolist()
    assert validation_losses[-1] < validation_losses[0]
    hyperparameters = (fit.log_directory / "hparams.yaml").read_text()
    assert "width: 16" in hyperparameters
    assert "statistics" not in hyperparameters


def test_validation_loss_is_deterministic(fit):
    first, second = (create_trainer().validate(fit.module, fit.datamodule, verbose=False)[0] for _ in range(2))
    assert first == second
    assert first["val_loss"] > 0


def test_metrics_agree_with_predictions(fit):
    (metrics,) = create_trainer().test(fit.module, fit.datamodule, verbose=False)
    predictions = create_trainer().predict(fit.module, fit.datamodule)
    origins = np.concatenate([prediction.origins for prediction in predictions])
    assert list(origins) == list(pd.date_range("2024-02-24", periods=5))
    means = torch.cat([prediction.paths for prediction in predictions]).mean(-1).numpy()
    values = make_series_table().set_index("timestamp")["value"]
    targets = np.array([values[origin:][:48] for origin in origins])
    assert metrics["test_mse"] == pytest.approx(np.square(means - targets).mean(), rel=1e-5)
    assert metrics["test_wql"] < 0.05


def test_checkpoint_keeps_its_projection_on_other_data(fit):
    loaded = EventTSFModule.load_from_checkpoint(fit.checkpoint_path, weights_only=True)
    # With the events of a second series, a refitted projection would differ. That series has no test window.
    series = pd.concat([make_series_table().assign(series_id=0), make_series_table(48).assign(series_id=1)])
    others = make_vector_events([0, 1]).assign(series_id=1, embedding=[[5.0] * 4, [-9.0] * 4])
    events = pd.concat([make_vector_events().assign(series_id=0), others])
    (metrics,) = create_trainer().test(loaded, SeriesDataModule(series, events), verbose=False)
    assert metrics == pytest.approx(create_trainer().test(fit.module, fit.datamodule, verbose=False)[0], rel=1e-6)


def test_forward_samples_in_series_unit(fit):
    batch = next(iter(fit.datamodule.val_dataloader()))
    paths = fit.module.eval()(batch, sample_count=5)
    assert paths.shape == (len(batch.values), 48, 5)
    assert paths.mean().item() == pytest.approx(50, abs=2)


class FrozenModule(EventTSFModule):
    def compute_loss(self, batch):
        return 0 * super().compute_loss(batch)


def test_subclass_replaces_loss_without_events():
    module, datamodule = build_module(make_series_table(), module_class=FrozenModule, weight_decay=0.0)
    initial_weights = {key: value.clone() for key, value in module.state_dict().items()}
    trainer = create_trainer(max_steps=2, num_sanity_val_steps=0)
    trainer.fit(module, datamodule=datamodule)
    assert trainer.global_step == 2
    torch.testing.assert_close(module.state_dict(), initial_weights)


def report_rank(directory, checkpoint_path):
    module = EventTSFModule.load_from_checkpoint(checkpoint_path, weights_only=True)
    datamodule = SeriesDataModule(make_series_table(), make_vector_events())
    trainer = create_trainer(devices=2, strategy="ddp", max_steps=2, limit_val_batches=0)
    report = {"metrics": trainer.test(module, datamodule, verbose=False)[0]}
    report["case_count"] = sum(len(prediction.paths) for prediction in trainer.predict(module, datamodule))
    trainer.fit(module, datamodule=datamodule)
    report["weights"] = module.model.head.mlp.output_projection.weight.tolist()
    Path(directory, f"rank{trainer.global_rank}.json").write_text(json.dumps(report))


def test_ddp_gives_same_metrics_and_synchronized_weights(fit, tmp_path):
    run_command("tests.eventtsf.training.test_eventtsf_module", tmp_path, fit.checkpoint_path)
    first, second = (json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in range(2))
    loaded = EventTSFModule.load_from_checkpoint(fit.checkpoint_path, weights_only=True)
    datamodule = SeriesDataModule(make_series_table(), make_vector_events())
    assert first["metrics"] == second["metrics"] == create_trainer().test(loaded, datamodule, verbose=False)[0]
    assert [first["case_count"], second["case_count"]] == [3, 2]
    assert first["weights"] == second["weights"] != loaded.model.head.mlp.output_projection.weight.tolist()


if __name__ == "__main__":
    report_rank(*sys.argv[1:])
