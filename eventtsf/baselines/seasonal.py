"""The same step of earlier seasons as a forecast."""

import numpy as np
import pandas as pd

from eventtsf.data.batch import Origins
from eventtsf.data.series import SeriesCollection

MAX_SEASON_COUNT = 8


def forecast_seasonal(series: SeriesCollection, origins: Origins, horizon: int, *, season_count: int) -> np.ndarray:
    """Return the last `season_count` seasons as samples: (origins, horizon, season_count).

    A missing value is filled from another season, else from an earlier step, else with the series' first value.
    """
    period = series.frequency.get_seasonality().season_length
    steps = origins.steps[:, None] + np.arange(-MAX_SEASON_COUNT * period, 0)
    context = series.get_values(origins.series_indices, steps, origins.steps)
    # One row for each origin and step of the period, and one column for each season.
    table = pd.DataFrame(context.reshape(-1, MAX_SEASON_COUNT, period).swapaxes(1, 2).reshape(-1, MAX_SEASON_COUNT))
    table = table.ffill(axis=1).bfill(axis=1)
    table = table.groupby(np.arange(len(table)) // period).ffill()
    samples = table.to_numpy().reshape(len(origins), period, MAX_SEASON_COUNT)
    first_values = series.values[series.offsets[origins.series_indices], None, None]
    samples = np.where(np.isnan(samples), first_values, samples)
    return samples[:, np.arange(horizon) % period, -season_count:]
