"""Raw covariate columns, aligned with the grids of their series."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

_COLUMN_FIELDS = ("known_columns", "past_columns", "static_columns")
_ARRAY_FIELDS = ("known_offsets", "known", "past", "static")


class CovariateColumn(NamedTuple):
    name: str
    categories: tuple[str, ...] | None  # None for numbers and flags


def gather_steps(
    array: np.ndarray, offsets: np.ndarray, series_indices: np.ndarray, steps: np.ndarray, stop: np.ndarray
) -> np.ndarray:
    """Return concatenated series at (n, length) `steps`, with NaN before step 0 and from the (n,) step `stop` on."""
    is_inside = (steps >= 0) & (steps < stop[:, None])
    gathered = array[(offsets[series_indices, None] + steps) * is_inside]
    gathered[~is_inside] = np.nan
    return gathered


@dataclass(frozen=True)
class Covariates:
    """float64 columns with NaN for a missing value, 0 and 1 for a flag, and an index for a category."""

    known_columns: tuple[CovariateColumn, ...]
    past_columns: tuple[CovariateColumn, ...]
    static_columns: tuple[CovariateColumn, ...]
    known_offsets: np.ndarray  # series s has the rows known_offsets[s] to known_offsets[s + 1], from its step 0
    known: np.ndarray  # (known steps, known columns); may reach past a series' last value
    past: np.ndarray  # (steps, past columns), aligned with the values
    static: np.ndarray  # (series, static columns)

    @classmethod
    def create_empty(cls, offsets: np.ndarray) -> Self:
        by_step = np.empty((offsets[-1], 0))
        return cls((), (), (), offsets, known=by_step, past=by_step, static=np.empty((len(offsets) - 1, 0)))

    def to_arrays(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """Return arrays and JSON metadata, both empty if there is no covariate."""
        columns = {name: [list(column) for column in getattr(self, name)] for name in _COLUMN_FIELDS}
        if not any(columns.values()):
            return {}, {}
        return {f"covariates/{name}": getattr(self, name) for name in _ARRAY_FIELDS}, {"covariates": columns}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], metadata: dict[str, Any]) -> Self:
        if "covariates" not in metadata:
            return cls.create_empty(arrays["offsets"])
        fields: dict[str, Any] = {name: arrays[f"covariates/{name}"] for name in _ARRAY_FIELDS}
        for field, columns in metadata["covariates"].items():
            fields[field] = tuple(
                CovariateColumn(name, None if categories is None else tuple(categories)) for name, categories in columns
            )
        return cls(**fields)
