"""What the training split says about time: its clock, its opening hours, and how long its gaps and silences last."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import torch

from reditt.data.batch import HazardSpec, TimeTensors
from reditt.data.clock import Clock
from reditt.data.life_table import estimate_life_table
from reditt.data.sequences import Sequences

DAYS_PER_WEEK = 7
HOURS_PER_DAY = 24
MIN_CLOSED_EVIDENCE = 12.0  # a slot without events is closed if this many were expected in it
CLOSED_LEVEL = 1e-7  # positive, so that an event in a closed slot has a finite loss
MARGIN_PRIOR_COUNT = 1.0
SLOT_PRIOR_COUNT = 20.0
MAX_AGE_QUANTILE = 0.99


@dataclass(frozen=True)
class TimeStatistics:
    clock: Clock
    hazard_spec: HazardSpec
    models_end: bool  # whether the silence after each sequence's last event is known
    last_event_fraction: float

    @classmethod
    def from_sequences(cls, train: Sequences, end_time: float | None, unix_zone: str | None) -> Self:
        """`end_time` is the end of observation: infinite if every sequence is complete, and None if it is unknown."""
        clock = Clock.from_sequences(train, unix_zone)
        ticks = clock.convert_to_ticks(train.numeric_times, train)
        has_gap = train.positions > 0
        gaps = np.diff(ticks, prepend=0)[has_gap].round().clip(min=0)
        silences = np.empty(0)
        if end_time is not None:
            silences = clock.count_ticks(train, train.last_event_indices, np.full(len(train), end_time)) + 1
        life_table = estimate_life_table(gaps, silences)
        activity = np.ones(1)
        if clock.ticks_per_day is not None:
            slots_per_day = int(min(HOURS_PER_DAY, clock.ticks_per_day))
            slots = (ticks // (clock.ticks_per_day / slots_per_day)).astype(np.int64)
            # A burst of one sequence within one slot counts once.
            is_counted = has_gap & ((np.diff(slots, prepend=0) != 0) | (train.positions == 1))
            activity = estimate_weekly_activity(slots[is_counted], slots_per_day)
        spec = HazardSpec(
            edges=life_table.edges.tolist(),
            hazards=life_table.hazards.tolist(),
            tail_index=life_table.tail_index,
            weekly_activity=activity.tolist(),
            ticks_per_day=clock.ticks_per_day,
            mean_gap=float(gaps.mean()) or 1.0,
            max_age=float(np.quantile(_compute_ages(ticks, train), MAX_AGE_QUANTILE)),
        )
        return cls(clock, spec, end_time is not None, len(train) / train.event_count)

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        records: dict[str, Any] = {"clock": Clock(**state["clock"]), "hazard_spec": HazardSpec(**state["hazard_spec"])}
        return cls(**state | records)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"hazard_spec": self.hazard_spec._asdict()}

    def encode(self, sequences: Sequences) -> TimeTensors:
        ticks = self.clock.convert_to_ticks(sequences.numeric_times, sequences)
        return TimeTensors(torch.from_numpy(ticks), torch.from_numpy(_compute_ages(ticks, sequences)))

    def snap_to_open_ticks(self, sequences: Sequences, origins: np.ndarray, elapsed: np.ndarray) -> np.ndarray:
        """Round `elapsed` since `origins` to a tick, and postpone it to the next open slot. The arguments broadcast."""
        clock = self.clock
        if clock.ticks_per_day is None:
            return elapsed
        start_times = sequences.numeric_times[origins]
        gaps = clock.count_ticks(sequences, origins, start_times + elapsed + clock.tick_length / 2)
        ticks = clock.convert_to_ticks(start_times, sequences) + gaps
        is_open = np.array(self.hazard_spec.weekly_activity) > CLOSED_LEVEL
        slot_ticks = DAYS_PER_WEEK * clock.ticks_per_day / len(is_open)
        slots = (ticks // slot_ticks).astype(np.int64) % len(is_open)
        open_slots = np.flatnonzero(np.tile(is_open, 2))
        waits = (open_slots[open_slots.searchsorted(slots)] - slots) * slot_ticks - ticks % slot_ticks
        return clock.convert_to_elapsed(sequences, origins, gaps + waits.clip(min=0) * (gaps > 0))


def _compute_ages(ticks: np.ndarray, sequences: Sequences) -> np.ndarray:
    """Ages are clipped at 0, since the wall clock runs backwards once a year."""
    return (ticks - ticks[sequences.offsets[sequences.sequence_indices]]).clip(min=0)


def estimate_weekly_activity(slots: np.ndarray, slots_per_day: int) -> np.ndarray:
    """Return the relative event rate in each slot of the week, from the events' `slots` counted from a Monday.

    It is a weekday's factor times a time of day's, times a correction per slot, each shrunk towards 1. Only the
    slots that the log spans count as observed.
    """
    shape = (DAYS_PER_WEEK, slots_per_day)
    slot_count = DAYS_PER_WEEK * slots_per_day
    weekly_slots = np.arange(slot_count).reshape(shape)
    counts = np.bincount(slots % slot_count, minlength=slot_count).reshape(shape)
    occurrences = (slots.max() - weekly_slots) // slot_count - (slots.min() - 1 - weekly_slots) // slot_count
    uniform_counts = occurrences * len(slots) / occurrences.sum()
    levels = np.ones(shape)
    for axis, prior_count in ((1, MARGIN_PRIOR_COUNT), (0, MARGIN_PRIOR_COUNT), ((), SLOT_PRIOR_COUNT)):
        observed = counts.sum(axis, keepdims=True)
        expected = (uniform_counts * levels).sum(axis, keepdims=True)
        is_closed = (observed == 0) & (expected >= MIN_CLOSED_EVIDENCE)
        levels = levels * np.where(is_closed, 0, (observed + prior_count) / (expected + prior_count))
    return (levels / levels.mean()).clip(min=CLOSED_LEVEL).ravel()
