"""The user's own forecasts, aligned with the cases of a backtest."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from common.errors import InputError
from common.quantiles import LEVELS
from common.tables import Source, Table, read_table
from eventtsf.data.ids import find_series_indices
from eventtsf.data.series import SeriesCollection, to_wall_clock
from eventtsf.options import DataOptions

DEFAULT_NAME = "against"
POINT_COLUMNS = ("mean", "forecast", "value")
QUANTILE_COLUMN = re.compile(r"q0?\.\d+")
SAMPLE_COUNT = 100


class ForecastSamples(NamedTuple):
    """(points, samples) each. A table that holds both a mean and quantiles gives different ones."""

    distribution: np.ndarray
    mean: np.ndarray


def convert_quantiles_to_samples(quantiles: np.ndarray, levels: Sequence[float] = LEVELS) -> np.ndarray:
    """Return (..., SAMPLE_COUNT) samples whose deciles interpolate the (..., levels) `quantiles` exactly."""
    deciles = np.array(LEVELS)
    midpoints = (np.arange(SAMPLE_COUNT) + 0.5) / SAMPLE_COUNT
    nearest_deciles = deciles[np.abs(midpoints[:, None] - deciles).argmin(1)]
    interpolation = np.stack([np.interp(nearest_deciles, levels, column) for column in np.eye(len(levels))])
    return np.sort(quantiles) @ interpolation


@dataclass(frozen=True)
class ExternalForecasts:
    table_name: str
    keys: pd.DataFrame  # forecaster, series, timestamp, and origin if the table has one
    point_forecasts: np.ndarray | None
    levels: list[float]
    quantiles: np.ndarray  # (rows, levels)

    @classmethod
    def from_table(cls, source: Source, series: SeriesCollection, options: DataOptions) -> Self:
        """Read [series_id], [origin], timestamp, [forecaster], and a point forecast or columns such as q0.1."""
        roles: dict[str, tuple[str, ...]] = {
            "series_id": tuple(dict.fromkeys((options.series_id_column, "series_id"))),
            "timestamp": tuple(dict.fromkeys((options.timestamp_column, "timestamp"))),
            "origin": ("origin",),
            "forecaster": ("forecaster",),
            "forecast": tuple(dict.fromkeys((*POINT_COLUMNS, options.value_column))),
        }
        required = {"timestamp", "series_id"} if len(series) > 1 else {"timestamp"}
        readings = series.report.settled.series_table
        table = read_table(source, roles, required, options, readings=readings, name="the table of --against")
        names = [name for name in table.unread_columns if QUANTILE_COLUMN.fullmatch(name)]
        names.sort(key=lambda name: float(name[1:]))
        if not names and not table.has_role("forecast"):
            raise InputError(f"{table.name} needs a column named mean or forecast, or quantiles such as q0.1 and q0.9.")
        columns = table.select_columns(names, "--against")
        return cls(
            table_name=table.name,
            keys=_read_keys(table, series),
            point_forecasts=table.read_numbers("forecast") if table.has_role("forecast") else None,
            levels=[float(name[1:]) for name in names],
            quantiles=np.array([columns.read_numbers(name) for name in names]).reshape(-1, len(table)).T,
        )

    def align_forecasts(self, points: pd.DataFrame) -> dict[str, ForecastSamples]:
        """Return each forecaster's samples at `points`, whose columns are series, origin and timestamp."""
        key_names = [name for name in points.columns if name in self.keys.columns]
        forecasts = {}
        for name, keys in self.keys.groupby("forecaster", sort=False):
            positions = pd.MultiIndex.from_frame(keys[key_names]).get_indexer(
                pd.MultiIndex.from_frame(points[key_names])
            )
            if (positions < 0).any():
                point = points.iloc[int((positions < 0).argmax())]
                raise InputError(
                    f"{self.table_name} has no forecast '{name}' for series '{point['series']}' at "
                    f"{pd.Timestamp(point['timestamp'], unit='us')} from the origin "
                    f"{pd.Timestamp(point['origin'], unit='us')}. All forecasters are scored on the same cases."
                )
            forecasts[str(name)] = self._get_samples(keys.index.to_numpy()[positions])
        return forecasts

    def _get_samples(self, rows: np.ndarray) -> ForecastSamples:
        samples = []
        if self.levels:
            samples.append(convert_quantiles_to_samples(self.quantiles[rows], self.levels))
        if self.point_forecasts is not None:
            samples.append(self.point_forecasts[rows, None])
        return ForecastSamples(distribution=samples[0], mean=samples[-1])


def _read_keys(table: Table, series: SeriesCollection) -> pd.DataFrame:
    keys = pd.DataFrame({"forecaster": DEFAULT_NAME, "series": series.names[0]}, range(len(table)))
    if table.has_role("forecaster"):
        keys["forecaster"] = table.read_texts("forecaster")
    if table.has_role("series_id"):
        labels = table.read_labels("series_id")
        indices = find_series_indices(labels.text, series.names)
        names = [series.names[index] if index >= 0 else text for index, text in zip(indices, labels.text, strict=True)]
        keys["series"] = np.array(names, object)[labels.codes]
    for role in filter(table.has_role, ("origin", "timestamp")):
        times = table.read_times(role)
        if times.tz is not None and series.clock is None:
            raise table.build_error(role, 0, "this time has a zone, but the series has not.")
        # An instant tells the two occurrences of a repeated hour apart, where the wall clock does not.
        if series.ends is not None and times.tz is None:
            times = times.tz_localize(series.ends.tz, np.ones(len(times), bool), "shift_forward")
        keys[role] = to_wall_clock(times, "UTC")
    if (is_repeat := keys.duplicated().to_numpy()).any():
        message = "this forecast occurs twice. Tell the two apart with a column 'origin' or 'forecaster'."
        raise table.build_error("timestamp", int(is_repeat.argmax()), message)
    return keys
