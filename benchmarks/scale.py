"""Seconds and peak memory on generated CSV files of growing size. Fits and forecasts run in processes of their own."""

import argparse
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import eventtsf
import reditt
from benchmarks.harness import print_table
from eventtsf.data.readers import read_inputs
from eventtsf.options import DataOptions as SeriesOptions
from reditt.bank.faiss_index import FaissIndex
from reditt.bank.recent_matcher import compute_keys
from reditt.data.readers import read_event_log
from reditt.datasets.simulator import Simulator
from reditt.options import DataOptions
from reditt.storage import save_bank

ONE_EPOCH: dict[str, Any] = {"trainer": {"max_epochs": 1, "progress": False}, "wandb": {"mode": "disabled"}}
HOURS = 2 * 365 * 24


class Measurements(dict):
    def record_seconds(self, name: str, work: Callable[[], Any]) -> Any:
        started = time.perf_counter()
        result = work()
        self[name] = time.perf_counter() - started
        return result

    def add_peak_memory(self, work: str) -> dict:
        return {**self, f"{work}, peak GiB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20}


def write_events(file: Path, size: int) -> None:
    pyarrow.csv.write_csv(pa.table(Simulator().generate_log(size // 100, 100)), file)


def write_series(file: Path, size: int) -> None:
    rng = np.random.default_rng(0)
    timestamps = pd.date_range("2022-01-01", periods=HOURS, freq="h", unit="s")
    values = rng.lognormal(size=(size, 1)) * (5 + np.sin(np.arange(HOURS) * np.pi / 12) + rng.random((size, HOURS)))
    columns = {
        "series_id": np.arange(size).repeat(HOURS),
        "timestamp": np.tile(timestamps, size),
        "value": values.ravel(),
    }
    pyarrow.csv.write_csv(pa.table(columns), file)


def fit_events(file: Path, size: int) -> dict:
    row = Measurements(events=size)
    row.record_seconds("read", lambda: read_event_log(file, DataOptions()))
    model = row.record_seconds("fit, one epoch", lambda: reditt.fit(file, file.with_name("run"), **ONE_EPOCH))
    row.record_seconds("of which the bank", lambda: save_bank(model.run, model.model, model.model.bank.sequences))
    return row.add_peak_memory("fit")


def forecast_events(file: Path) -> dict:
    row = Measurements()
    model = reditt.load(file.with_name("run"))
    row.record_seconds("next, all", lambda: model.next(file))
    row.record_seconds("20 events, all", lambda: model.predict(file, 20, samples=1))
    measured = row.add_peak_memory("forecast")
    bank = model.model.bank
    probes = model.model.encode_sequences(read_event_log(Simulator().generate_log(200, 20, seed=1), DataOptions()))
    queries = compute_keys(probes, probes.to_tensor(probes.sequences.last_event_indices))
    seventh_similarity = FaissIndex(compute_keys(bank, bank.key_event_indices)).search(queries, 7).similarity[:, -1:]
    return {
        **measured,
        "recall@7": float((bank.index.search(queries, 7).similarity >= seventh_similarity - 1e-6).float().mean()),
    }


def fit_series(file: Path, size: int) -> dict:
    row = Measurements(series=size)
    row.record_seconds("read", lambda: read_inputs(file, None, SeriesOptions()))
    row.record_seconds("fit, one epoch", lambda: eventtsf.fit(file, out=file.with_name("run"), **ONE_EPOCH))
    return row.add_peak_memory("fit")


def forecast_series(file: Path) -> dict:
    row = Measurements()
    model = eventtsf.load(file.with_name("run"))
    row.record_seconds("192 hours, all", lambda: model.predict(file))
    return row.add_peak_memory("forecast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="*", default=[10**5, 10**6, 10**7])
    parser.add_argument("--series", type=int, nargs="*", default=[10, 100, 1000])
    options = parser.parse_args()
    benchmarks = (
        ("ReDiTT", options.events, write_events, fit_events, forecast_events),
        ("EventTSF", options.series, write_series, fit_series, forecast_series),
    )
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for title, sizes, write, fit, forecast in benchmarks:
            rows = []
            for size in sizes:
                with TemporaryDirectory() as directory:
                    pool.submit(write, file := Path(directory, "data.csv"), size).result()
                    rows.append(pool.submit(fit, file, size).result() | pool.submit(forecast, file).result())
            print_table(title, pd.DataFrame(rows))


if __name__ == "__main__":
    main()
