"""What the default training budget gains on a large simulated log, over 100 batches per epoch."""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import reditt
from benchmarks.harness import print_table
from reditt.datasets.simulator import Simulator

SEQUENCE_LENGTH = 100
TYPE_COUNT = 20
MOTIF_COUNT = 1000  # more than in the data set `simulator`, so that there is more to learn
TEST_SEQUENCE_COUNT = 500
SCORES = ("accuracy", "mae", "rmse", "log_likelihood", "otd@20")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--epoch_steps", type=int, nargs="+", default=[100, 0], help="0 is the default budget")
    parser.add_argument("--config", nargs="*", default=[], help="presets, such as no_retrieval")
    options = parser.parse_args()
    simulator = Simulator(TYPE_COUNT, MOTIF_COUNT)
    log = simulator.generate_log(options.events // SEQUENCE_LENGTH, SEQUENCE_LENGTH)
    test_log = simulator.generate_log(TEST_SEQUENCE_COUNT, SEQUENCE_LENGTH, seed=1)
    rows = []
    for epoch_steps in options.epoch_steps:
        with TemporaryDirectory() as directory:
            start = time.process_time()
            model = reditt.fit(
                log,
                Path(directory),
                config=options.config,
                data={"test_fraction": 0, "dev_fraction": 0.01},
                trainer={"epoch_steps": epoch_steps or None, "progress": False},
                direct_head={"max_epochs": 0},
                wandb={"mode": "disabled"},
            )
            row = {"epoch_steps": epoch_steps or "default", "CPU seconds": time.process_time() - start}
            scores = model.evaluate(on=test_log)["reditt"]
        rows.append(row | {name: scores[name] for name in SCORES})
    print_table(f"{options.events:,} events", pd.DataFrame(rows))


if __name__ == "__main__":
    main()
