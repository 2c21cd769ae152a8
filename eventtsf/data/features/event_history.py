"""Every series' past events, and the event-free baseline against which their effects are measured."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from eventtsf.data.events import EventCalendar
from eventtsf.data.features.lags import ZERO_DISCOUNT
from eventtsf.data.frequency import DAY
from eventtsf.data.series import SeriesCollection
from eventtsf.data.splits import MAX_TIMESTAMP
from eventtsf.data.window_spec import SEASON_COUNT, WindowSpec

EVENT_WEIGHT = 0.05  # in the baseline, of a value during an event
LEVEL_SEASONS = 4


def get_baseline_stride(spec: WindowSpec) -> int:
    """Return the steps between the baseline's lags. A lag of a year would hold an annual event's own effect."""
    return 1 if spec.has_annual_season else spec.season_length


@dataclass(frozen=True)
class EventHistory:
    """One entry for each pair of a series and an event in it, sorted by series and start.

    The baseline and the level at a step depend only on earlier values, and on events that were known by that step.
    """

    event_indices: np.ndarray
    start_positions: np.ndarray  # indices into the concatenated values
    stop_positions: np.ndarray
    known_at: np.ndarray
    baselines: np.ndarray  # aligned with the values: the mean of SEASON_COUNT lags, with events discounted
    levels: np.ndarray  # aligned with the values: the recent mean of their magnitude

    @classmethod
    def from_series(cls, series: SeriesCollection, calendar: EventCalendar, spec: WindowSpec) -> Self:
        stride = get_baseline_stride(spec)
        lingering_steps = spec.segment_length // 4 if spec.frequency.min_step_duration < DAY else 0
        baselines = np.full(len(series.values), np.nan)
        levels = np.zeros(len(series.values), np.float32)
        entries = []
        for index, (offset, length) in enumerate(zip(series.offsets[:-1], series.lengths, strict=True)):
            step_starts = series.get_step_starts(np.array(index), np.arange(length + 1))
            spans = calendar.find_visible(index, step_starts, MAX_TIMESTAMP)
            starts = spans.start_steps.clip(0)
            entries.append(np.stack([spans.event_indices, offset + starts, offset + spans.stop_steps]))
            if not len(starts):
                continue
            # The first baseline that reads an event's steps is one stride after its start.
            is_known = calendar.known_at[spans.event_indices] <= step_starts[(starts + stride).clip(max=length)]
            stops = (spans.stop_steps[is_known] + lingering_steps).clip(max=length)
            changes = np.bincount(starts[is_known], minlength=length + 1) - np.bincount(stops, minlength=length + 1)
            values = series.values[offset : offset + length]
            baselines[offset : offset + length] = _compute_baselines(values, changes[:-1].cumsum() > 0, stride)
            levels[offset : offset + length] = _compute_levels(values, max(LEVEL_SEASONS * stride, SEASON_COUNT))
        event_indices, start_positions, stop_positions = np.concatenate(entries, 1)
        order = np.argsort(start_positions, kind="stable")
        known_at = calendar.known_at[event_indices[order]]
        return cls(event_indices[order], start_positions[order], stop_positions[order], known_at, baselines, levels)


def _compute_baselines(values: np.ndarray, event_mask: np.ndarray, stride: int) -> np.ndarray:
    is_observed = ~np.isnan(values)
    weights = np.where(event_mask, EVENT_WEIGHT, 1) * (is_observed - ZERO_DISCOUNT * (values == 0))
    terms = np.stack([np.where(is_observed, values, 0) * weights, weights])
    sums = np.zeros_like(terms)
    for lag in range(stride, (SEASON_COUNT + 1) * stride, stride):
        sums[:, lag:] += terms[:, :-lag]
    return np.divide(sums[0], sums[1], out=np.full(len(values), np.nan), where=sums[1] > 0)


def _compute_levels(values: np.ndarray, length: int) -> np.ndarray:
    """Return the mean magnitude of the nonzero values among the `length` steps before each step."""
    magnitudes = np.nan_to_num(np.abs(values))
    cumulative = np.pad(np.stack([magnitudes, magnitudes > 0]).cumsum(1), [(0, 0), (length + 1, 0)])
    sums, counts = cumulative[:, length:-1] - cumulative[:, : len(values)]
    return sums / counts.clip(1)
