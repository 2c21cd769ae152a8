"""Small models that need neither a Trainer nor a run directory."""

import numpy as np
import torch

from eventtsf import EventTSFModule, SeriesDataModule
from tests.support import make_series_table, make_vector_events


def build_module(series=None, calendar=None, *, data=None, module_class=EventTSFModule, **settings):
    """Return an untrained module and its data module, by default for 60 days of an hourly sine wave."""
    if series is None:
        series = make_series_table()
        calendar = make_vector_events()
    datamodule = SeriesDataModule(series, calendar, **(data or {}))
    torch.manual_seed(0)
    return module_class.from_datamodule(datamodule, **{"width": 16, "samples": 16, **settings}), datamodule


def train_model(model, datamodule, step_count, learning_rate=0.01):
    optimizer = torch.optim.Adam(model.parameters(), learning_rate, fused=True)
    rng = np.random.default_rng(0)
    model.train()
    for _ in range(step_count):
        optimizer.zero_grad()
        model.compute_loss(datamodule.sample_train_batch(rng)).backward()
        optimizer.step()
    model.eval()
