"""A linear regression on the shared base classes, so that they are tested apart from both models."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

import torch
import yaml

from common.config import instantiate_options
from common.metrics import MSE
from common.options import HardwareOptions, RunOptions, SplitOptions
from common.pipeline import evaluate_run, start_fit
from common.runs import Run, RunSchema
from common.training.base_module import BaseModule
from common.training.datamodule import BaseDataModule
from common.training.distributed import run_on_rank_zero

SCHEMA = RunSchema("toy")
SLOPE = 3.0


@dataclass
class Config(RunOptions):
    model: SplitOptions = field(default_factory=SplitOptions)
    data: SplitOptions = field(default_factory=SplitOptions)


class ToyDataModule(BaseDataModule):
    def __init__(self, case_count=5, dev_slope=SLOPE):
        super().__init__()
        self.cases = torch.linspace(-1, 1, case_count)[:, None]
        self.dev_slope = dev_slope

    def get_epoch_steps(self):
        return 10

    def sample_train_batch(self, rng):
        x = torch.from_numpy(rng.normal(size=(8, 1))).float()
        return x, SLOPE * x

    def build_dev_batches(self):
        return [(self.cases, self.dev_slope * self.cases)]

    def get_cases(self, split_name):
        return self.cases


class WorstCase(MSE):
    def compute(self):
        return self.total.max()


class ToyEvaluator:
    forecaster_names = ("toy", "zero")

    def __init__(self, network, cases):
        self.network = network
        self.cases = cases
        self.case_count = len(cases)

    def build_metrics(self):
        return {"mse": MSE(self.case_count), "worst": WorstCase(self.case_count)}

    def update_metrics(self, accumulator, case_indices):
        x = self.cases[case_indices]
        for name, forecast in {"toy": self.network(x), "zero": 0 * x}.items():
            accumulator.update(name, accumulator.metric_names, forecast[..., None], SLOPE * x, case_indices)

    def describe_protocol(self):
        return {"dataset": "line", "data": "digest", "part": "test"}


class ToyModule(BaseModule):
    def __init__(self, optimizer=None):
        super().__init__(optimizer)
        self.save_hyperparameters()
        self.network = torch.nn.Linear(1, 1)
        self.unused = torch.nn.Parameter(torch.zeros(1))
        for parameter in self.parameters():
            torch.nn.init.zeros_(parameter)

    def compute_loss(self, batch):
        x, y = batch
        self.output_dtype = (forecast := self.network(x)).dtype
        return (forecast - y + 0.01 * torch.randn_like(y)).square().mean()

    def build_evaluator(self, cases):
        return ToyEvaluator(self.network, cases)


def build_config(**trainer):
    trainer = {"max_epochs": 6, "learning_rate": 0.3, "weight_decay": 0, "progress": False} | trainer
    return instantiate_options(Config, {"trainer": trainer, "wandb": {"mode": "disabled"}})


def fit_toy(path, config, *, module_class=ToyModule, datamodule=None, overwrite=False, resume=False, digest="data"):
    """Return the trained module."""
    module = module_class(config.trainer.get_optimizer_settings())
    with start_fit(SCHEMA, path, config, overwrite=overwrite, resume=resume) as job:
        if (run := job.open_run("line", digest)) is not None and not job.is_done("model"):
            data = datamodule or ToyDataModule()
            job.train_stage("model", module, data, lambda: run.save_weights("weights", module.network))
    return module


def evaluate_toy(path, config, case_count=5):
    run = Run(path, SCHEMA)
    module = ToyModule()
    run.load_weights("weights", module.network)
    return evaluate_run(run, config, module, ToyDataModule(case_count), HardwareOptions(), None)


def read_slope(path):
    return Run(path, SCHEMA).load("weights").arrays["weight"].item()


def report_rank(path, settings):
    """Fit and evaluate as one rank of a job, and write what this rank saw."""
    config = build_config(**settings)
    module = fit_toy(path / "run", config)
    try:
        run_on_rank_zero(lambda: {}["absent"])
    except KeyError as error:
        shared_error = repr(error)
    report = {
        "slope": module.network.weight.item(),
        "dtype": str(module.output_dtype),
        "error": shared_error,
        "scores": evaluate_toy(path / "run", config, case_count=1),
    }
    (path / f"rank{module.global_rank}.yaml").write_text(yaml.safe_dump(report))


if __name__ == "__main__":
    report_rank(Path(sys.argv[1]), yaml.safe_load(sys.argv[2]))
