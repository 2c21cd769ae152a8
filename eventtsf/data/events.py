"""Validated text events, and the steps of a series that they cover."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

ALL_SERIES = -1
KNOWN_IN_ADVANCE = np.iinfo(np.int64).min


class EventSpans(NamedTuple):
    """The steps [start, stop) that each event covers in a window."""

    event_indices: np.ndarray
    start_steps: np.ndarray  # -1 for an event that starts before the window
    stop_steps: np.ndarray


@dataclass(frozen=True)
class EventCalendar:
    """Events as wall-clock timestamps. An event covers [start, end); an instant has end == start."""

    series_indices: np.ndarray  # or ALL_SERIES
    start: np.ndarray
    end: np.ndarray
    known_at: np.ndarray
    texts: np.ndarray  # dtype object
    vectors: np.ndarray | None = None  # user-supplied embeddings, NaN where missing

    def __len__(self) -> int:
        return len(self.start)

    @classmethod
    def create_empty(cls) -> Self:
        empty = np.empty(0, np.int64)
        return cls(series_indices=empty, start=empty, end=empty, known_at=empty, texts=np.empty(0, object))

    @classmethod
    def create_known_in_advance(
        cls,
        series_indices: np.ndarray,
        start: np.ndarray,
        end: np.ndarray,
        texts: Sequence[str] | np.ndarray,
        vectors: np.ndarray | None = None,
    ) -> Self:
        return cls(series_indices, start, end, np.full(len(start), KNOWN_IN_ADVANCE), np.array(texts, object), vectors)

    @classmethod
    def concatenate(cls, calendars: Sequence["EventCalendar"]) -> Self:
        """Join calendars. If one has vectors, the events of the others get rows of NaN."""
        names = [column.name for column in fields(cls) if column.name != "vectors"]
        columns = {name: np.concatenate([getattr(calendar, name) for calendar in calendars]) for name in names}
        if sizes := [calendar.vectors.shape[1] for calendar in calendars if calendar.vectors is not None]:
            columns["vectors"] = np.concatenate([
                np.full((len(calendar), sizes[0]), np.nan, np.float32) if calendar.vectors is None else calendar.vectors
                for calendar in calendars
            ])  # fmt: skip
        return cls(**columns)

    def select(self, index: np.ndarray) -> Self:
        """Return the events at an integer or boolean `index`."""
        columns = {column.name: getattr(self, column.name) for column in fields(self)}
        selected: dict[str, Any] = {name: column[index] for name, column in columns.items() if column is not None}
        return type(self)(**selected)

    def is_known_before(self, timestamp: int) -> np.ndarray:
        """Return a mask of the events that had started and were known before `timestamp`."""
        return (self.start < timestamp) & (self.known_at <= timestamp)

    @cached_property
    def _sorted_by_series(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.series_indices, kind="stable")
        return order, self.series_indices[order]

    def find_visible(self, series_index: int, step_starts: np.ndarray, origin: int) -> EventSpans:
        """Find the events of one series that are known at `origin` and overlap the steps between `step_starts`."""
        order, sorted_series = self._sorted_by_series
        shared_count, low, high = sorted_series.searchsorted([0, series_index, series_index + 1])
        indices = np.concatenate([order[:shared_count], order[low:high]])
        start = self.start[indices]
        overlaps = (start < step_starts[-1]) & ((self.end[indices] > step_starts[0]) | (start >= step_starts[0]))
        indices = indices[overlaps & (self.known_at[indices] <= origin)]
        start_steps = step_starts.searchsorted(self.start[indices], "right") - 1
        stop_steps = np.maximum(step_starts.searchsorted(self.end[indices]), start_steps + 1)
        return EventSpans(indices, start_steps, stop_steps.clip(max=len(step_starts) - 1))

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            "events/series": self.series_indices,
            "events/start": self.start,
            "events/end": self.end,
            "events/known_at": self.known_at,
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], texts: list[str]) -> Self:
        return cls(
            series_indices=arrays["events/series"],
            start=arrays["events/start"],
            end=arrays["events/end"],
            known_at=arrays["events/known_at"],
            texts=np.array(texts, dtype=object),
        )
