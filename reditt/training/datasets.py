"""The batches of each training stage, drawn from one split."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor

from common.errors import InputError
from reditt.bank import Query
from reditt.bank.faiss_index import MAX_EXACT_KEYS
from reditt.data.preprocessor import Preprocessor
from reditt.data.splits import DataSplit
from reditt.model.process import TrainingBatch
from reditt.model.reditt import ReDiTT

MAX_DEV_EVENTS = 32_768  # per validation epoch


class SplitDataset(Protocol):
    batches_per_pass: float

    def sample_batch(self, rng: np.random.Generator) -> Any:
        """Return a random training batch."""

    def build_fixed_batches(self) -> list[Any]:
        """Return batches that cover the split, or about MAX_DEV_EVENTS evenly spaced events of a larger one."""


class EventBatch(NamedTuple):
    """(events,) each."""

    z_values: Tensor
    types: Tensor


class SingleEventDataset:
    """The split's events of known types, for the VAE."""

    # The VAE needs a fixed number of steps, however small the data set is.
    batches_per_pass = math.inf

    def __init__(self, split: DataSplit, preprocessor: Preprocessor, batch_size: int) -> None:
        self.events = preprocessor.encode_events(split.sequences)
        self.batch_size = batch_size
        is_known = self.events.types.numpy() < preprocessor.type_count
        self.event_indices = np.flatnonzero(is_known & (split.sequences.numeric_times >= split.start_time))
        if not len(self.event_indices):
            raise InputError("No event of the dev split has a type that occurs in the train split.")

    def sample_batch(self, rng: np.random.Generator) -> EventBatch:
        return self._build_batch(rng.choice(self.event_indices, self.batch_size))

    def build_fixed_batches(self) -> list[EventBatch]:
        stride = math.ceil(len(self.event_indices) / MAX_DEV_EVENTS)
        event_indices = self.event_indices[::stride]
        return [self._build_batch(indices) for indices in _split_evenly(event_indices, self.batch_size)]

    def _build_batch(self, event_indices: np.ndarray) -> EventBatch:
        return EventBatch(self.events.z_values[event_indices], self.events.types[event_indices])


class WindowDataset:
    """Rows of consecutive origins with their neighbours, for the generative process.

    Sequences are concatenated and a row may span several, with attention masked between them. So all rows have one
    length, long sequences are cut, and short ones need no padding.
    """

    def __init__(self, split: DataSplit, model: ReDiTT) -> None:
        sequences = split.sequences
        process = model.process
        self.bank = model.bank
        self.history = self.bank if sequences is self.bank.sequences else model.encode_sequences(sequences)
        self.row_length = process.origins_per_row
        self.rows_per_batch = max(1, model.options.batch_events // process.events_per_row)
        self.max_fixed_rows = MAX_DEV_EVENTS // process.events_per_row
        self.batches_per_pass = sequences.event_count / model.options.batch_events
        self.targets = process.build_targets(split).to(model.device)
        self.origins = process.select_training_origins(split)
        self.origin_index_by_event = np.full(sequences.event_count, -1, np.int32)
        self.origin_index_by_event[self.origins] = np.arange(len(self.origins))
        # Training reads only a sample of a large log, so its neighbours are searched batch by batch.
        is_small = len(self.origins) <= MAX_EXACT_KEYS
        self.neighbours = self.bank.search(self.history, self.origins).neighbours if is_small else None

    def sample_batch(self, rng: np.random.Generator) -> TrainingBatch:
        anchors = rng.choice(self.origins, self.rows_per_batch)
        return self.build_batch(anchors - rng.integers(self.row_length, size=self.rows_per_batch))

    def build_fixed_batches(self) -> list[TrainingBatch]:
        row_starts = np.unique(self.origins // self.row_length) * self.row_length
        row_starts = row_starts[:: math.ceil(len(row_starts) / self.max_fixed_rows)]
        return [self.build_batch(starts) for starts in _split_evenly(row_starts, self.rows_per_batch)]

    def build_batch(self, row_starts: np.ndarray) -> TrainingBatch:
        """A row may extend beyond either end of the log. Those positions are masked."""
        to_tensor = self.history.to_tensor
        event_indices = (row_starts[:, None] + np.arange(self.row_length)).ravel()
        clipped_indices = event_indices.clip(0, self.history.sequences.event_count - 1)
        origin_indices = np.where(event_indices == clipped_indices, self.origin_index_by_event[clipped_indices], -1)
        if self.neighbours is None:
            neighbours = self.bank.search(self.history, clipped_indices).neighbours
        else:
            neighbours = self.neighbours.select_rows(to_tensor(origin_indices))
        # A masked position has no neighbours of its own, so a later position must not inherit any from it.
        loss_mask = to_tensor(origin_indices >= 0)
        neighbours = neighbours._replace(sequence_index=neighbours.sequence_index.masked_fill(~loss_mask[:, None], -1))
        query = Query(self.history, to_tensor(event_indices), neighbours, self.bank)
        return TrainingBatch(query, loss_mask.view(-1, self.row_length), self.targets)


def _split_evenly(values: np.ndarray, max_size: int) -> list[np.ndarray]:
    return np.array_split(values, math.ceil(len(values) / max_size))
