"""Reads the logs that a fitted model is asked about, in the way that its training log was read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from common.errors import InputError
from common.logger import logger
from common.tables import Source
from reditt.data.durations import parse_time
from reditt.data.observation import drop_unobserved_events, infer_end_time, parse_end_time
from reditt.data.preprocessor import Preprocessor
from reditt.data.readers import LogConventions, read_event_log
from reditt.data.sequences import Sequences
from reditt.data.splits import DataSplit
from reditt.options import DataOptions

MAX_LISTED_TYPES = 20


class History(NamedTuple):
    sequences: Sequences  # up to `now`
    now: float | None  # as a numeric time


@dataclass(frozen=True)
class HistoryReader:
    preprocessor: Preprocessor
    options: DataOptions
    expects_ids: bool

    def read_log(self, source: Source, *, attributes: bool = False) -> Sequences:
        preprocessor = self.preprocessor
        is_numeric: Mapping[str, bool] = preprocessor.attributes.is_numeric if attributes else {}
        conventions = LogConventions(preprocessor.labels, preprocessor.has_datetimes, preprocessor.readings, is_numeric)
        sequences = read_event_log(source, self.options, conventions, expects_ids=self.expects_ids)
        if sequences.has_datetimes != preprocessor.has_datetimes:
            fitted, given = ("numbers", "date-times") if sequences.has_datetimes else ("date-times", "numbers")
            raise InputError(f"The model was fitted on times that are {fitted}, but these are {given}.")
        return sequences

    def read_history(self, source: Source, now: Any = None, *, attributes: bool = True) -> History:
        """Events after `now` are dropped, and so are the sequences that start after it."""
        history = History(self.read_log(source, attributes=attributes), None)
        if now is not None:
            history = self._truncate(history.sequences, self.parse_time(now, "--now", history.sequences))
        if unknown_types := sorted(set(history.sequences.label_strings) - set(self.preprocessor.labels)):
            listing = ", ".join(map(repr, unknown_types[:MAX_LISTED_TYPES]))
            ellipsis = ", ..." if len(unknown_types) > MAX_LISTED_TYPES else ""
            logger.warning(
                f"These types are not in the training data, so only their times are used: {listing}{ellipsis}."
            )
        return history

    def read_split(self, source: Source) -> DataSplit:
        """Return a whole log with its end of observation, which is by default its own latest time."""
        log = self.read_history(source).sequences
        if self.options.observed_until is not None:
            return DataSplit(drop_unobserved_events(log, self.options), end_time=parse_end_time(log, self.options))
        if self.preprocessor.seen_until is None:
            return DataSplit(log)
        return DataSplit(log, end_time=infer_end_time(log) or float(log.numeric_times.max()))

    def parse_time(self, value: Any, option: str, log: Sequences) -> float:
        return parse_time(value, option, log, self.options, self.preprocessor.readings)

    def _truncate(self, log: Sequences, now: float) -> History:
        past = log.select_until(now)
        if not len(past):
            raise InputError(f"--now {log.format_time(now)} is earlier than every event of the history.")
        if dropped_count := log.event_count - past.event_count:
            logger.info(f"{dropped_count:,} events are later than --now, and are not read.")
        if (seen_until := self.preprocessor.seen_until) is not None and now < seen_until:
            logger.warning(
                f"The weights were fitted on data until {log.format_time(seen_until)}, which is after --now. To score "
                "a forecast of the past, use `backtest --refit`."
            )
        return History(past, now)
