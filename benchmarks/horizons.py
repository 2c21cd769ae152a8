"""Seconds of training and sampling against the horizon, and the latency of single calls, on one thread."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch

import eventtsf
import reditt
from benchmarks.harness import measure_median_seconds, print_table
from eventtsf.data.simulator import simulate
from eventtsf.storage import load_dataset
from eventtsf.training.datamodule import SeriesDataModule
from reditt.datasets.simulator import Simulator

SHORT_FIT: dict[str, Any] = {"trainer": {"max_epochs": 3, "progress": False}, "wandb": {"mode": "disabled"}}


def measure_series_horizon(directory: Path, horizon: int) -> dict:
    tables = simulate()
    fitted = eventtsf.fit(*tables, out=directory / str(horizon), data={"horizon": horizon}, **SHORT_FIT)
    model = fitted.model
    rng = np.random.default_rng(0)
    datamodule = SeriesDataModule(load_dataset(fitted.run)).bind_model(model)
    sampling = partial(fitted.predict, *tables)
    row = {"horizon": horizon, "forecast": measure_median_seconds(sampling)}
    model.train()
    step = measure_median_seconds(
        lambda: model.compute_loss(datamodule.sample_train_batch(rng)).backward(), repeat_count=9
    )
    return {**row, "training batch": step}


def time_python(*arguments: object) -> float:
    return measure_median_seconds(
        partial(subprocess.run, [sys.executable, *map(str, arguments)], check=True, capture_output=True)
    )


def main() -> None:
    torch.set_num_threads(1)
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        print_table(
            "EventTSF, 100 paths",
            pd.DataFrame([measure_series_horizon(directory, horizon) for horizon in (24, 96, 192, 1008)]),
        )
        model = reditt.fit("simulator", directory / "run", **SHORT_FIT)
        history = Simulator().generate_log(16, 60, seed=1)
        rows = [
            {
                "horizon": horizon,
                "64 futures": measure_median_seconds(partial(model.predict, history, horizon, samples=64)) / 16,
                "default": measure_median_seconds(partial(model.predict, history, horizon)) / 16,
            }
            for horizon in (10, 100, 1000)
        ]
        print_table("ReDiTT, for each of 16 histories", pd.DataFrame(rows))
        history.to_csv(log := directory / "log.csv")
        series = directory / "series.csv"
        events = directory / "events.csv"
        for table, file in zip(simulate(), (series, events), strict=True):
            table.to_csv(file)
        latencies = {
            "next, one history, loaded model": measure_median_seconds(
                partial(model.next, history.head(60)), repeat_count=51
            ),
            "reditt fit --help": time_python("-m", "reditt", "fit", "--help"),
            "import torch": time_python("-c", "import torch"),
            "import torch, pandas": time_python("-c", "import torch, pandas"),
            "reditt next": time_python("-m", "reditt", "next", directory / "run", log),
            "reditt predict": time_python("-m", "reditt", "predict", directory / "run", log, "--horizon", 20),
            "eventtsf predict": time_python("-m", "eventtsf", "predict", directory / "192", series, "--events", events),
        }
        print_table("Single calls", pd.DataFrame(latencies.items(), columns=["call", "seconds"]))


if __name__ == "__main__":
    main()
