"""Finds the texts under which every training value is 0."""

import numpy as np

from eventtsf.data.events import EventCalendar
from eventtsf.data.series import SeriesCollection
from eventtsf.data.splits import MAX_TIMESTAMP

MIN_SURPRISAL = 14  # in nats: by chance, the zeros would occur under fewer than one text in a million


def find_closure_texts(
    series: SeriesCollection, lengths: np.ndarray, calendar: EventCalendar, text_indices: np.ndarray, text_count: int
) -> np.ndarray:
    """Return a mask of the texts whose events cover only zeros, among each series' first `lengths` steps."""
    surprisal = np.zeros(text_count)
    has_nonzero = np.zeros(text_count, bool)
    for index in np.flatnonzero(lengths).tolist():
        values = series.values[series.offsets[index] :][: lengths[index]]
        step_starts = series.get_step_starts(np.array(index), np.arange(len(values) + 1))
        spans = calendar.find_visible(index, step_starts, MAX_TIMESTAMP)
        cumulative = np.pad(np.stack([values == 0, np.abs(values) > 0]).cumsum(1), [(0, 0), (1, 0)])
        zero_counts, nonzero_counts = cumulative[:, spans.stop_steps] - cumulative[:, spans.start_steps.clip(0)]
        zero_share = max(1, cumulative[0, -1]) / cumulative[:, -1].sum()
        texts = text_indices[spans.event_indices]
        np.add.at(surprisal, texts, -np.log(zero_share) * zero_counts)
        has_nonzero[texts[nonzero_counts > 0]] = True
    return ~has_nonzero & (surprisal >= MIN_SURPRISAL)
