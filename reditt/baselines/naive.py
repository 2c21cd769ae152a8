"""Baselines without training."""

import numpy as np

from reditt.data.preprocessor import Preprocessor
from reditt.data.sequences import NextEvents, OutcomeScores, Sequences
from reditt.inference.predictor import Continuations


class MeanBaseline:
    """Predicts the mean training gap and the most frequent training type.

    As a distribution, it has exponential gaps, the types' frequencies, and a constant probability of ending.
    """

    def __init__(self, preprocessor: Preprocessor, sequences: Sequences, types: np.ndarray) -> None:
        self.sequences = sequences
        # As for the model, the type of an event is not scored if training never saw it.
        frequencies = np.r_[preprocessor.type_counts / preprocessor.type_counts.sum(), 1]
        self.type_frequencies = frequencies[types.clip(max=preprocessor.type_count)]
        self.end_probability = preprocessor.time_statistics.last_event_fraction if preprocessor.time_statistics else 0
        self.gap = preprocessor.mean_gap
        self.event_type = preprocessor.type_counts.argmax()

    def predict_next_events(self, origins: np.ndarray) -> NextEvents:
        count = len(origins)
        return NextEvents(np.full(count, self.gap), np.full(count, self.event_type), np.ones(count))

    def score_outcomes(self, origins: np.ndarray, end_time: float | None) -> OutcomeScores:
        end_probability = 0 if end_time is None else self.end_probability
        silences = (np.nan if end_time is None else end_time) - self.sequences.numeric_times[origins]
        silence_probability = end_probability + (1 - end_probability) * np.exp(-silences / self.gap)
        is_last = self.sequences.remaining_counts[origins] == 0
        successors = origins + ~is_last
        rates = (1 - end_probability) * self.type_frequencies[successors] / self.gap
        log_likelihood = np.log(np.where(is_last, silence_probability, rates))
        return OutcomeScores(
            log_likelihood - ~is_last * self.sequences.gaps[successors] / self.gap, silence_probability
        )

    def predict_continuations(self, origins: np.ndarray, horizon: int) -> Continuations:
        shape = (len(origins), horizon)
        return Continuations.from_gaps(np.full(shape, self.gap), np.full(shape, self.event_type))


class RepeatBaseline:
    """Repeats the last `horizon` gaps and types. A shorter history is repeated cyclically."""

    def __init__(self, preprocessor: Preprocessor, sequences: Sequences, types: np.ndarray) -> None:
        self.positions = sequences.positions
        self.types = types
        self.gaps = np.where(sequences.positions > 0, sequences.gaps, preprocessor.mean_gap)

    def predict_next_events(self, origins: np.ndarray) -> NextEvents:
        return NextEvents(self.gaps[origins], self.types[origins], np.ones(len(origins)))

    def predict_continuations(self, origins: np.ndarray, horizon: int) -> Continuations:
        period = self.positions[origins, None].clip(1, horizon)
        event_indices = origins[:, None] - period + 1 + np.arange(horizon) % period
        return Continuations.from_gaps(self.gaps[event_indices], self.types[event_indices])
