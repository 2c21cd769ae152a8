"""The events of each window as features of its steps and segments."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from eventtsf.data.window_events import WindowEvents
from eventtsf.data.window_spec import WindowSpec

# A step sees the events from this many segments before it to this many after it.
LOOK_BACK_SEGMENTS = 2
LOOK_AHEAD_SEGMENTS = 1


class EventFeatures(NamedTuple):
    """See the fields of `WindowBatch`. Here the steps are one flat dimension."""

    segment_events: Tensor
    event_timing: Tensor


class BinEdges(NamedTuple):
    """Offsets in steps from the current step, which is the bin (-1, 0]."""

    starts: np.ndarray  # fine bins that count event starts
    texts: np.ndarray  # coarse bins that pool texts


@cache
def compute_bin_edges(segment_length: int) -> BinEdges:
    past = np.r_[np.arange(1, 7), np.array([1 / 3, 1 / 2, 3 / 4, 1, 3 / 2, 2]) * segment_length]
    future = np.r_[0, 1, 2, np.array([1 / 4, 1 / 2, 1]) * segment_length]
    starts = np.r_[-past, future].clip(-LOOK_BACK_SEGMENTS * segment_length, LOOK_AHEAD_SEGMENTS * segment_length)
    texts = np.r_[-1, np.array([-2, -1, -1 / 4, 0, 1 / 2]) * segment_length]
    return BinEdges(np.unique(starts.round()).astype(int), np.unique(texts.round()).astype(int))


def count_event_features(component_count: int) -> int:
    """Return the width of pooled events: an indicator and the mean text components."""
    return 1 + component_count


def count_timing_features(segment_length: int, component_count: int) -> int:
    edges = compute_bin_edges(segment_length)
    return len(edges.starts) - 1 + (len(edges.texts) - 1) * count_event_features(component_count)


def _sum_in_bins(values: Tensor, edges: np.ndarray, start: int, stop: int) -> Tensor:
    """Sum (batch, steps, channels) in bins around each step of [start, stop): (batch, stop - start, bins, channels)."""
    cumulative = values.cumsum(1, dtype=torch.float64)
    at_edges = torch.stack([cumulative[:, start + edge : stop + edge] for edge in edges], 2)
    return at_edges.diff(dim=2).float()


def _pool_events(sums: Tensor) -> Tensor:
    """Turn [count, summed components] into [indicator, mean components]."""
    return sums / sums[..., :1].clamp(min=1)


def compute_event_features(
    events: WindowEvents, components: np.ndarray, spec: WindowSpec, batch_size: int, future_length: int
) -> EventFeatures:
    """Compute the features of `events`, whose texts are (events, components) `components`."""
    segment_length = spec.segment_length
    origin = max(spec.history_segments, LOOK_BACK_SEGMENTS) * segment_length + 1
    leads = range(-origin, future_length + LOOK_AHEAD_SEGMENTS * segment_length)
    starts = events._replace(stop_leads=events.start_leads + 1)
    start_counts = starts.sum_by_step(events.weights[:, None], batch_size, leads)
    text_sums = events.sum_by_step(events.weight_components(components), batch_size, leads)

    future_stop = origin + future_length
    edges = compute_bin_edges(segment_length)
    binned_starts = _sum_in_bins(start_counts, edges.starts, origin, future_stop).log1p()
    binned_texts = _pool_events(_sum_in_bins(text_sums, edges.texts, origin, future_stop))
    history_start = origin - spec.history_segments * segment_length
    segment_sums = text_sums[:, history_start:future_stop].unflatten(1, (-1, segment_length)).sum(2)
    return EventFeatures(
        segment_events=_pool_events(segment_sums),
        event_timing=torch.cat([binned_starts.flatten(2), binned_texts.flatten(2)], -1),
    )
