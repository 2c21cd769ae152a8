"""The statistics of the training split, and the conversion of events to unit-free tensors."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from reditt.data.attributes import AttributeEncoder
from reditt.data.batch import EventTensors
from reditt.data.clock import detect_seconds_per_unit
from reditt.data.gap_transform import GapTransform
from reditt.data.sequences import Sequences
from reditt.data.time_statistics import TimeStatistics
from reditt.options import DataOptions

MAX_SCALED_GAP = 1e6  # in mean gaps; larger values would overflow float32 sums


@dataclass(frozen=True)
class Preprocessor:
    """Everything that is estimated from the training split without a network."""

    labels: list[str]
    type_counts: np.ndarray
    gap_transform: GapTransform
    has_datetimes: bool
    max_sequence_length: int
    readings: dict[str, str]  # what the train table settled, for reading histories
    attributes: AttributeEncoder
    time_statistics: TimeStatistics | None  # None if the log has no calendar, no end of observation and no attributes
    seen_until: float | None  # the latest time that the train and dev splits cover, if their end is known

    @classmethod
    def from_sequences(
        cls,
        train: Sequences,
        options: DataOptions | None = None,
        *,
        readings: dict[str, str] | None = None,
        end_time: float | None = None,
        seen_until: float | None = None,
    ) -> Self:
        """`end_time` is the end of observation of `train`."""
        options = options or DataOptions()
        has_calendar = detect_seconds_per_unit(train) is not None
        uses_hazard = has_calendar or end_time is not None or options.attribute_names
        type_indices, type_counts = np.unique(train.types, return_counts=True)
        return cls(
            labels=[train.label_strings[index] for index in type_indices],
            type_counts=type_counts,
            gap_transform=GapTransform.from_gaps(train.gaps[train.positions > 0]),
            has_datetimes=train.has_datetimes,
            max_sequence_length=int(train.lengths.max()),
            readings=readings or {},
            attributes=AttributeEncoder.from_sequences(train, options),
            time_statistics=TimeStatistics.from_sequences(train, end_time, options.zone) if uses_hazard else None,
            seen_until=seen_until,
        )

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        return cls(
            labels=list(state["labels"]),
            type_counts=np.asarray(state["type_counts"]),
            gap_transform=GapTransform(state["mean_gap"], np.asarray(state["knots"])),
            has_datetimes=state["has_datetimes"],
            max_sequence_length=state["max_sequence_length"],
            readings=state["readings"],
            attributes=AttributeEncoder.from_dict(state["attributes"]),
            time_statistics=state["time_statistics"] and TimeStatistics.from_dict(state["time_statistics"]),
            seen_until=state["seen_until"],
        )

    def to_dict(self) -> dict[str, Any]:
        """Return plain containers, which JSON and `torch.load(weights_only=True)` accept."""
        return {
            "labels": self.labels,
            "type_counts": self.type_counts.tolist(),
            "mean_gap": self.mean_gap,
            "knots": self.gap_transform.knots.tolist(),
            "has_datetimes": self.has_datetimes,
            "max_sequence_length": self.max_sequence_length,
            "readings": self.readings,
            "attributes": asdict(self.attributes),
            "time_statistics": self.time_statistics and self.time_statistics.to_dict(),
            "seen_until": self.seen_until,
        }

    @property
    def type_count(self) -> int:
        return len(self.labels)

    @property
    def mean_gap(self) -> float:
        return self.gap_transform.mean_gap

    def resolve_otd_cost(self, otd_cost: float | None) -> float:
        """The default scales with the data, so that a change of time unit changes no forecast."""
        return otd_cost or 2 * self.mean_gap

    def encode_events(self, sequences: Sequences) -> EventTensors:
        types = sequences.map_types(pd.Index(self.labels))
        gaps = np.minimum(sequences.gaps / self.mean_gap, MAX_SCALED_GAP)
        z_values = np.where(sequences.positions > 0, self.gap_transform.compute_z_values(gaps), 0)
        return EventTensors(
            types=torch.from_numpy(np.where(types < 0, self.type_count, types)),
            gaps=torch.from_numpy(gaps).float(),
            z_values=torch.from_numpy(z_values).float(),
            positions=torch.from_numpy(sequences.positions),
        )

    def compute_target_z_values(self, sequences: Sequences) -> Tensor:
        """Return the z-values that the flow learns to generate, with tied gaps dequantized: (events,)."""
        tie_fractions = np.random.default_rng(0).random(sequences.event_count)
        z_values = self.gap_transform.compute_z_values(sequences.gaps / self.mean_gap, tie_fractions)
        return torch.from_numpy(z_values).float()

    def convert_labels(self, history: Sequences) -> pd.Index:
        """Return `labels` with the dtype of the labels of `history`: 3 for 3, and "3" for "3"."""
        labels = pd.Index(self.labels)
        dtype = history.labels.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            dtype = dtype.categories.dtype
        if dtype.kind in "iuf":
            numbers = pd.Index(pd.to_numeric(labels, errors="coerce"))
            return numbers if list(map(str, numbers.tolist())) == self.labels else labels
        originals = dict(zip(history.label_strings, history.labels, strict=True))
        return pd.Index([originals.get(label, label) for label in labels])
