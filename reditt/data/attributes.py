"""Static and event attributes as network inputs. An event's input holds only values up to that event."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from common.errors import InputError
from reditt.data.batch import AttributeSpec, AttributeTensors
from reditt.data.sequences import Sequences
from reditt.options import DataOptions

QUANTILE_LEVELS = (np.arange(99) + 0.5) / 99
MAX_CATEGORIES = 1000
MIN_CATEGORY_COUNT = 5  # a rarer category is treated as missing, so that ids cannot be memorized
NUMERIC_FEATURES = ("latest", "mean", "is_known", "is_current")


@dataclass(frozen=True)
class AttributeEncoder:
    quantiles: dict[str, list[float]]  # of each numeric attribute
    categories: dict[str, list[str]]  # of each categorical attribute
    static_names: list[str]

    @classmethod
    def from_sequences(cls, train: Sequences, options: DataOptions) -> Self:
        quantiles = {}
        categories = {}
        for name in options.attribute_names:
            column = train.attributes[name]
            if name in options.static_attributes:
                _validate_static(column, train)
                column = _keep_first_values(column, train)
            if column.isna().all():
                raise InputError(f"The attribute '{name}' has no value in the train split.")
            if isinstance(column.dtype, pd.CategoricalDtype):
                counts = column.value_counts().head(MAX_CATEGORIES)
                categories[name] = sorted(counts.index[counts >= MIN_CATEGORY_COUNT])
            else:
                quantiles[name] = np.nanquantile(column, QUANTILE_LEVELS, method="lower").tolist()
        return cls(quantiles, categories, list(options.static_attributes))

    @classmethod
    def from_dict(cls, state: dict[str, Any] | None) -> Self:
        return cls(**state) if state else cls({}, {}, [])

    @property
    def is_numeric(self) -> dict[str, bool]:
        return dict.fromkeys(self.quantiles, True) | dict.fromkeys(self.categories, False)

    @property
    def spec(self) -> AttributeSpec:
        category_counts = [len(values) for values in self.categories.values()]
        return AttributeSpec(len(NUMERIC_FEATURES) * len(self.quantiles), category_counts)

    def encode(self, sequences: Sequences) -> AttributeTensors:
        numbers = np.empty((sequences.event_count, len(self.quantiles), len(NUMERIC_FEATURES)), np.float32)
        codes = np.empty((sequences.event_count, len(self.categories)), np.int64)
        for index, (name, quantiles) in enumerate(self.quantiles.items()):
            numbers[:, index] = _encode_numbers(self._get_column(name, sequences), quantiles, sequences)
        for index, (name, categories) in enumerate(self.categories.items()):
            latest = self._get_column(name, sequences).groupby(sequences.sequence_indices).ffill()
            codes[:, index] = latest.cat.set_categories(categories).cat.codes.to_numpy(np.int64) + 1
        return AttributeTensors(torch.from_numpy(numbers).flatten(1), torch.from_numpy(codes))

    def _get_column(self, name: str, sequences: Sequences) -> pd.Series:
        column = sequences.attributes[name]
        return _keep_first_values(column, sequences) if name in self.static_names else column


def _keep_first_values(column: pd.Series, sequences: Sequences) -> pd.Series:
    """A static attribute is known from the first row that has it, however many rows repeat it."""
    return column.where(column.notna().groupby(sequences.sequence_indices).cumsum() == 1)


def _validate_static(column: pd.Series, sequences: Sequences) -> None:
    value_counts = column.groupby(sequences.sequence_indices).nunique()
    if (value_counts > 1).any():
        raise InputError(
            f"The static attribute '{column.name}' has several values in the sequence "
            f"'{sequences.id_strings[value_counts.idxmax()]}'. Name it with --data.event_attributes instead."
        )


def _encode_numbers(column: pd.Series, quantiles: list[float], sequences: Sequences) -> np.ndarray:
    """Return NUMERIC_FEATURES for each event. Values are normal scores of their training ranks, which are bounded."""
    ranks = (np.searchsorted(quantiles, column, "left") + np.searchsorted(quantiles, column, "right")) / 2
    scores = torch.special.ndtri(torch.from_numpy((ranks + 0.5) / (len(quantiles) + 1))).numpy()
    is_current = column.notna()
    counts = is_current.groupby(sequences.sequence_indices).cumsum()
    current = pd.Series(scores).where(is_current)
    features = {
        "latest": current.groupby(sequences.sequence_indices).ffill().fillna(0),
        "mean": current.fillna(0).groupby(sequences.sequence_indices).cumsum() / counts.clip(lower=1),
        "is_known": counts > 0,
        "is_current": is_current,
    }
    return np.stack([features[name] for name in NUMERIC_FEATURES], -1)
