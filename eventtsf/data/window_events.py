"""The events that each window of a batch knows of at its origin."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from eventtsf.data.event_texts import EventTexts
from eventtsf.data.events import EventCalendar, EventSpans


class WindowEvents(NamedTuple):
    """One entry for each pair of a window and an event. It covers the leads [start, stop); the origin is lead 0."""

    window_indices: np.ndarray
    event_indices: np.ndarray
    text_indices: np.ndarray
    start_leads: np.ndarray
    stop_leads: np.ndarray
    weights: np.ndarray  # from 0 to 1: the text's familiarity, which is how much of the event the network sees

    def select(self, index: np.ndarray) -> "WindowEvents":
        return WindowEvents(*(column[index] for column in self))

    def sum_by_step(self, values: np.ndarray, batch_size: int, leads: range) -> Tensor:
        """Sum (events, channels) `values` over the events that cover each of `leads`: (batch, steps, channels)."""
        step_count = len(leads)
        differences = torch.zeros(batch_size * (step_count + 1), values.shape[1], dtype=torch.float64)
        addends = torch.from_numpy(values.astype(np.float64))
        for boundaries, sign in ((self.start_leads, 1), (self.stop_leads, -1)):
            indices = self.window_indices * (step_count + 1) + (boundaries - leads.start).clip(0, step_count)
            differences.index_add_(0, torch.from_numpy(indices), addends, alpha=sign)
        return differences.view(batch_size, step_count + 1, -1).cumsum(1)[:, :-1].float()

    def compute_max_by_step(self, values: np.ndarray, batch_size: int, step_count: int) -> np.ndarray:
        """Return the largest of the non-negative `values` of the events that cover each future step."""
        maxima = np.zeros((batch_size, step_count), np.float32)
        for index in np.flatnonzero((values > 0) & (self.stop_leads > 0)):
            covered = maxima[self.window_indices[index], max(self.start_leads[index], 0) : self.stop_leads[index]]
            np.maximum(covered, values[index], out=covered)
        return maxima

    def compute_mask(self, batch_size: int, leads: range) -> np.ndarray:
        """Return which of `leads` any event covers: (batch, steps)."""
        return self.sum_by_step(np.ones((len(self.weights), 1)), batch_size, leads)[..., 0].numpy() > 0.5

    def weight_components(self, components: np.ndarray) -> np.ndarray:
        """Return each event's weight, and its (events, components) `components` times that weight."""
        return self.weights[:, None] * np.column_stack([np.ones(len(components)), components])


def find_window_events(
    calendar: EventCalendar, texts: EventTexts, series_indices: np.ndarray, step_starts: np.ndarray, origin_index: int
) -> WindowEvents:
    """Find the events between (batch, steps + 1) `step_starts` that are known at the column `origin_index`."""
    by_window = [
        calendar.find_visible(index, starts, starts[origin_index])
        for index, starts in zip(series_indices, step_starts, strict=True)
    ]
    visible = EventSpans(*map(np.concatenate, zip(*by_window, strict=True)))
    text_indices = texts.text_indices[visible.event_indices]
    return WindowEvents(
        window_indices=np.repeat(np.arange(len(by_window)), [len(spans.event_indices) for spans in by_window]),
        event_indices=visible.event_indices,
        text_indices=text_indices,
        start_leads=visible.start_steps - origin_index,
        stop_leads=visible.stop_steps - origin_index,
        weights=texts.familiarity[text_indices],
    )
