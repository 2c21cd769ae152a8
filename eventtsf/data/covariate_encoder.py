"""Covariate columns as standardized numbers and one-hot categories."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from common.errors import InputError
from eventtsf.data.covariates import CovariateColumn
from eventtsf.data.series import SeriesCollection

MAX_CATEGORIES = 32  # the most frequent ones; the others, and new ones, are all zeros
MAX_STANDARDIZED_COVARIATE = 8
LOG_LEVEL_RATIO = 3  # a positive column whose series' means differ by more, such as prices, is read as its logarithm
MIN_WITHIN_STD = 0.05


def mask_first_steps(offsets: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return a mask of the first `lengths` rows of each of the concatenated series."""
    return np.arange(offsets[-1]) < (offsets[:-1] + lengths).repeat(np.diff(offsets))


@dataclass(frozen=True)
class ColumnEncoder:
    name: str
    categories: list[str] | None = None
    log_floor: float | None = None  # if set, the column is clipped to it and read as its logarithm
    mean: float = 0
    std: float = 1
    within_std: float = 1  # of the standardized column around its series' means
    has_missing: bool = False

    @classmethod
    def fit(cls, column: CovariateColumn, values: np.ndarray, series_indices: np.ndarray) -> Self:
        observed = pd.Series(values, series_indices).dropna()
        if column.categories is not None:
            counts = observed.map(lambda index: column.categories[int(index)]).value_counts().sort_index()
            return cls(column.name, sorted(counts.nlargest(MAX_CATEGORIES).index))
        if observed.empty:
            raise InputError(f"The covariate '{column.name}' has no value before the test split.")
        levels = observed.groupby(level=0).mean()
        log_floor = None
        if observed.min() > 0 and levels.max() > LOG_LEVEL_RATIO * levels.min():
            log_floor = float(observed.min() / 10)
            observed = np.log(observed)
        std = float(observed.std(ddof=0)) if observed.min() < observed.max() else max(abs(observed.iloc[0]), 1)
        within_std = float((observed - observed.groupby(level=0).transform("mean")).std(ddof=0)) / std
        return cls(
            name=column.name,
            log_floor=log_floor,
            mean=float(observed.mean()),
            std=float(std),
            within_std=max(within_std, MIN_WITHIN_STD),
            has_missing=len(observed) < len(values),
        )

    @property
    def channel_stds(self) -> list[float]:
        """The within-series standard deviation of each encoded channel."""
        if self.categories is not None:
            return [1.0] * len(self.categories)
        return [self.within_std, 1.0][: 1 + self.has_missing]

    def encode(self, column: CovariateColumn, values: np.ndarray) -> np.ndarray:
        """(...) -> (..., channels). A missing number is read as the mean."""
        if self.categories is not None:
            return values[..., None] == pd.Index(column.categories or ()).get_indexer(self.categories)
        if self.log_floor is not None:
            values = np.log(values.clip(self.log_floor))
        standardized = ((values - self.mean) / self.std).clip(-MAX_STANDARDIZED_COVARIATE, MAX_STANDARDIZED_COVARIATE)
        is_missing = np.isnan(values)
        return np.stack([np.where(is_missing, 0, standardized), is_missing][: 1 + self.has_missing], -1)


@dataclass(frozen=True)
class CovariateGroup:
    """The encoders of the known, the past or the static columns."""

    encoders: tuple[ColumnEncoder, ...] = ()

    @classmethod
    def fit(cls, columns: tuple[CovariateColumn, ...], values: np.ndarray, series_indices: np.ndarray) -> Self:
        by_column = zip(columns, values.T, strict=True)
        return cls(tuple(ColumnEncoder.fit(column, cells, series_indices) for column, cells in by_column))

    @property
    def channel_stds(self) -> np.ndarray:
        return np.array([std for encoder in self.encoders for std in encoder.channel_stds], np.float32)

    @property
    def channel_count(self) -> int:
        return len(self.channel_stds)

    def encode(self, columns: tuple[CovariateColumn, ...], values: np.ndarray) -> np.ndarray:
        """(..., columns) -> (..., channels)."""
        names = [column.name for column in columns]
        channels = [values[..., :0]]
        for encoder in self.encoders:
            if encoder.name not in names:
                raise InputError(f"The model was fitted with the covariate '{encoder.name}', which is not given.")
            index = names.index(encoder.name)
            if (encoder.categories is None) != (columns[index].categories is None):
                kind = "numbers" if encoder.categories is None else "categories"
                raise InputError(f"The covariate '{encoder.name}' must hold {kind}, as it did in the fit.")
            channels.append(encoder.encode(columns[index], values[..., index]))
        return np.concatenate(channels, -1, dtype=np.float32)


@dataclass(frozen=True)
class CovariateEncoder:
    known: CovariateGroup = CovariateGroup()
    past: CovariateGroup = CovariateGroup()
    static: CovariateGroup = CovariateGroup()

    @classmethod
    def fit(cls, series: SeriesCollection, lengths: np.ndarray) -> Self:
        """Fit on the observed steps among the first `lengths` of each series."""
        covariates = series.covariates
        indices = np.flatnonzero(mask_first_steps(series.offsets, lengths) & ~np.isnan(series.values))
        series_indices = series.offsets.searchsorted(indices, "right") - 1
        known_indices = indices + (covariates.known_offsets - series.offsets)[series_indices]
        present = np.flatnonzero(lengths)
        return cls(
            known=CovariateGroup.fit(covariates.known_columns, covariates.known[known_indices], series_indices),
            past=CovariateGroup.fit(covariates.past_columns, covariates.past[indices], series_indices),
            static=CovariateGroup.fit(covariates.static_columns, covariates.static[present], present),
        )

    @classmethod
    def from_dict(cls, groups: dict[str, Any]) -> Self:
        return cls(**{
            name: CovariateGroup(tuple(ColumnEncoder(**fields) for fields in encoders))
            for name, encoders in groups.items()
        })  # fmt: skip

    def to_dict(self) -> dict[str, Any]:
        return {name: [asdict(encoder) for encoder in group.encoders] for name, group in vars(self).items()}
