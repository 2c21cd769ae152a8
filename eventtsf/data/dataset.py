"""The series, events and split of a fit."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from common.checksum import compute_checksum
from common.tables import Source
from eventtsf.data.event_texts import EventTexts
from eventtsf.data.events import EventCalendar
from eventtsf.data.grid import Grid
from eventtsf.data.readers import read_inputs
from eventtsf.data.series import SeriesCollection
from eventtsf.data.simulator import simulate
from eventtsf.data.splits import TimeSplit
from eventtsf.options import DataOptions


@dataclass(frozen=True)
class SeriesDataset:
    name: str
    series: SeriesCollection
    calendar: EventCalendar
    split: TimeSplit
    texts: EventTexts | None = None  # once a model has encoded them

    @classmethod
    def from_tables(
        cls, name: str, source: Source, events: Source | None, options: DataOptions, grid: Grid | None = None
    ) -> Self:
        """Read and split the tables. `source` may be "simulator". `grid` is that of a model to train further."""
        if isinstance(source, str) and source == "simulator" and not Path(source).exists():
            source, simulated_events = simulate()
            events = simulated_events.drop(columns="event_type") if events is None else events
        return cls.from_inputs(name, *read_inputs(source, events, options, grid), options)

    @classmethod
    def from_inputs(
        cls, name: str, series: SeriesCollection, calendar: EventCalendar | None, options: DataOptions
    ) -> Self:
        calendar = EventCalendar.create_empty() if calendar is None else calendar
        # Sorted, so that a fit does not depend on the order of the rows.
        order = np.lexsort((calendar.texts.astype("U64"), calendar.end, calendar.series_indices, calendar.start))
        return cls(name, series, calendar.select(order), TimeSplit.from_series(series, options))

    @property
    def learned_lengths(self) -> np.ndarray:
        """Each series' number of steps in the train and dev splits, from which the final model learns."""
        return self.series.count_steps_before(self.split.test_start)

    @property
    def learned_until(self) -> int:
        """The timestamp of the first step that follows the train and dev splits in every series."""
        indices = np.flatnonzero(self.learned_lengths)
        return int(self.series.get_timestamps(indices, self.learned_lengths[indices]).max())

    def select_training_events(self) -> EventCalendar:
        overlaps_series = self.calendar.end >= self.series.anchors.min()
        stop = min(self.split.test_start, self.learned_until)
        return self.calendar.select(self.calendar.is_known_before(stop) & overlaps_series)

    def compute_series_digest(self) -> str:
        """Return the digest of what is scored. It omits the events, so that runs with and without them compare."""
        arrays, _ = self.series.to_arrays()
        return compute_checksum(arrays, repr((self.series.names, tuple(self.split))))

    def compute_events_digest(self) -> str:
        return compute_checksum(self.calendar.to_arrays(), repr(list(self.calendar.texts)))
