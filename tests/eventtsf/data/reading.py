"""Reading small tables without a fit."""

import json

import numpy as np
import pandas as pd

from eventtsf.data.frequency import Frequency
from eventtsf.data.grid import Grid
from eventtsf.data.readers import read_inputs
from eventtsf.options import DataOptions


def make_table(timestamps, value=100.0, **columns):
    return pd.DataFrame({"timestamp": timestamps, "value": value, **columns})


def make_days(count=100, **columns):
    return make_table(pd.date_range("2024-05-01", periods=count), **columns)


def make_hours(days=10, **columns):
    return make_table(pd.date_range("2024-06-01", periods=24 * days, freq="h"), **columns)


def make_opening_hours(days=60):
    table = make_hours(days)
    return table[table["timestamp"].dt.hour.between(9, 17)]


def read_tables(source, events=None, grid=None, future=None, **options):
    return read_inputs(source, events, DataOptions(**options), grid, future=future)


def read_series(source, **options):
    return read_tables(source, **options)[0]


def store_grid(series):
    """Return what a fit on `series` would store, after a round trip through JSON."""
    frequency, readings = json.loads(json.dumps([series.frequency, series.report.readings]))
    return Grid(Frequency(*frequency), series.clock, series.names, readings)


def list_future(series, horizon, series_index=0):
    return series.get_future_timestamps(series_index, horizon).timestamps.tolist()


def list_covered(series, calendar, series_index=0, origin=2**62):
    """Return the labels of the steps that an event covers, up to 30 steps after the series' end."""
    steps = np.arange(series.lengths[series_index] + 31)
    spans = calendar.find_visible(series_index, series.get_step_starts(np.array(series_index), steps), origin)
    ranges = zip(spans.start_steps.clip(0), spans.stop_steps, strict=True)
    covered = np.array(sorted({step for start, stop in ranges for step in range(start, stop)}), np.int64)
    return pd.to_datetime(series.get_timestamps(np.array(series_index), covered), unit="us").tolist()


def parse_times(*texts):
    return [pd.Timestamp(text) for text in texts]
