"""The naive forecasters that are scored beside the model. Each depends on the data alone."""

from collections.abc import Callable
from functools import partial

import numpy as np

from eventtsf.baselines.seasonal import MAX_SEASON_COUNT, forecast_seasonal
from eventtsf.data.batch import Origins
from eventtsf.data.series import SeriesCollection

type Baseline = Callable[[SeriesCollection, Origins, int], np.ndarray]  # horizon -> (origins, horizon, samples)

# To add a baseline, write its function in this package and list it here. The first is the default of `compare`.
BASELINES: dict[str, Baseline] = {
    "seasonal": partial(forecast_seasonal, season_count=MAX_SEASON_COUNT),
    "seasonal_naive": partial(forecast_seasonal, season_count=1),
}
BASELINES_VERSION = 2  # recorded in the protocol; increment it when a baseline's forecasts change
