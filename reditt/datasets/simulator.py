"""A marked, self-exciting process with recurring motifs. Its distribution is known, and so is the optimal score."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from reditt.data.sequences import NextEvents, OutcomeScores, SampledTrajectories, Sequences
from reditt.data.splits import SplitSources
from reditt.options import DataOptions

CONTEXT_LENGTH = 3  # the number of consecutive types that identify a position in a motif
MOTIF_LENGTH = 9
MOTIF_CONTINUATION_PROBABILITY = 0.9
MOTIF_LOG_GAP_STD = 0.2
BACKGROUND_LOG_GAP_STD = 0.6
EXCITATION_EXPONENT = 0.5  # a background gap scales with this power of the previous gap
FINAL_TYPE = 0
END_PROBABILITY = 0.4  # after an event of FINAL_TYPE, in a log whose sequences end
OBSERVED_UNTIL = 200  # as in the data set's preset
MAX_ENDING_LENGTH = 500  # more events than fit into the observation


class SimulatorState(NamedTuple):
    context: np.ndarray  # (..., CONTEXT_LENGTH): the latest types, oldest first; -1 before the sequence's start
    previous_gap: np.ndarray  # (...)


class NextEventDistribution(NamedTuple):
    motif_type: np.ndarray  # the type that continues the motif, or -1 outside motifs
    log_gap_mean: np.ndarray
    log_gap_std: np.ndarray


class Simulator:
    """If the last three types occur in a motif, the motif's next type and gap tend to follow. Otherwise the type is
    uniform, and the gap is log-normal and correlated with the previous gap.

    There are hundreds of motifs, each observed a few times, so retrieval finds what a small network cannot memorize.
    Type indices refer to `labels`.
    """

    def __init__(self, type_count: int = 20, motif_count: int = 250, seed: int = 0) -> None:
        rng = np.random.default_rng(seed)
        self.labels = [f"type {index:02}" for index in range(type_count)]
        self.motif_types = np.full((type_count,) * CONTEXT_LENGTH, -1)
        self.motif_log_gaps = rng.normal(-0.5, 0.7, self.motif_types.shape)
        for motif in rng.integers(type_count, size=(motif_count, MOTIF_LENGTH)):
            for end in range(CONTEXT_LENGTH, MOTIF_LENGTH):
                self.motif_types[tuple(motif[end - CONTEXT_LENGTH : end])] = motif[end]

    def generate_log(self, sequence_count: int, length: int, seed: int = 0) -> pd.DataFrame:
        """Return sequences of equal length, each from its own time 0."""
        initial_state = SimulatorState(np.full((sequence_count, CONTEXT_LENGTH), -1), np.zeros(sequence_count))
        events = self._sample_events(initial_state, length, np.random.default_rng([1, seed]))
        columns = {
            "sequence_id": np.repeat([f"s{seed}-{index}" for index in range(sequence_count)], length),
            "time": events.gaps.cumsum(-1).ravel(),
            "type": pd.Index(self.labels)[events.types.ravel()],
        }
        return pd.DataFrame(columns)

    def generate_ending_log(self, sequence_count: int, seed: int = 0) -> pd.DataFrame:
        """Return sequences that start at random times, may end after FINAL_TYPE, and are cut at OBSERVED_UNTIL."""
        log = self.generate_log(sequence_count, MAX_ENDING_LENGTH, seed)
        rng = np.random.default_rng([2, seed])
        log["time"] += rng.uniform(0, OBSERVED_UNTIL, sequence_count).repeat(MAX_ENDING_LENGTH)
        is_end = (log["type"] == self.labels[FINAL_TYPE]) & (rng.random(len(log)) < END_PROBABILITY)
        earlier_ends = is_end.groupby(log["sequence_id"]).cumsum() - is_end
        return log[(earlier_ends == 0) & (log["time"] <= OBSERVED_UNTIL)].reset_index(drop=True)

    def score_outcomes(self, history: Sequences, origins: np.ndarray, end_time: float | None) -> OutcomeScores:
        """Sequences end if `end_time` is given."""
        state = self._get_state(history, origins)
        distribution = self._compute_distribution(state)
        end_probability = END_PROBABILITY * (state.context[:, -1] == FINAL_TYPE) * (end_time is not None)

        def standardize(gaps: np.ndarray) -> np.ndarray:
            return (np.log(gaps) - distribution.log_gap_mean) / distribution.log_gap_std

        silences = ((np.nan if end_time is None else end_time) - history.numeric_times[origins]).clip(min=1e-300)
        silence_probability = end_probability + (1 - end_probability) * ndtr(-standardize(silences))
        is_last = history.remaining_counts[origins] == 0
        successors = origins + ~is_last
        gaps = np.where(is_last, 1, history.gaps[successors])
        gap_density = np.exp(-(standardize(gaps) ** 2) / 2) / (gaps * distribution.log_gap_std * np.sqrt(2 * np.pi))
        motif_share = MOTIF_CONTINUATION_PROBABILITY * (distribution.motif_type >= 0)
        is_motif_type = history.map_types(pd.Index(self.labels))[successors] == distribution.motif_type
        type_probability = motif_share * is_motif_type + (1 - motif_share) / len(self.labels)
        likelihood = np.where(is_last, silence_probability, (1 - end_probability) * type_probability * gap_density)
        return OutcomeScores(np.log(likelihood), silence_probability)

    def predict_next_events(self, history: Sequences, origins: np.ndarray) -> NextEvents:
        distribution = self._compute_distribution(self._get_state(history, origins))
        uniform_probability = 1 / len(self.labels)
        motif_probability = MOTIF_CONTINUATION_PROBABILITY + (1 - MOTIF_CONTINUATION_PROBABILITY) * uniform_probability
        return NextEvents(
            gaps=np.exp(distribution.log_gap_mean + distribution.log_gap_std**2 / 2),
            types=distribution.motif_type.clip(0),
            probability=np.where(distribution.motif_type >= 0, motif_probability, uniform_probability),
            median_gaps=np.exp(distribution.log_gap_mean),
        )

    def sample_trajectories(
        self, history: Sequences, origins: np.ndarray, horizon: int, sample_count: int, seed: int
    ) -> SampledTrajectories:
        state = self._get_state(history, origins)
        results = []
        for origin, context, gap in zip(origins, state.context, state.previous_gap, strict=True):
            repeated_state = SimulatorState(np.tile(context, (sample_count, 1)), np.full(sample_count, gap))
            results.append(self._sample_events(repeated_state, horizon, np.random.default_rng([seed, origin])))
        gaps = np.stack([result.gaps for result in results])
        return SampledTrajectories(gaps, np.stack([result.types for result in results]))

    def _get_state(self, history: Sequences, origins: np.ndarray) -> SimulatorState:
        lags = np.arange(CONTEXT_LENGTH - 1, -1, -1)
        types = history.map_types(pd.Index(self.labels))
        context = np.where(lags <= history.positions[origins, None], types[origins[:, None] - lags], -1)
        return SimulatorState(context, history.gaps[origins])

    def _compute_distribution(self, state: SimulatorState) -> NextEventDistribution:
        table_index = tuple(np.moveaxis(state.context, -1, 0))
        motif_type = np.where(state.context[..., 0] >= 0, self.motif_types[table_index], -1)
        background_mean = EXCITATION_EXPONENT * np.log(np.where(state.previous_gap > 0, state.previous_gap, 1))
        in_motif = motif_type >= 0
        return NextEventDistribution(
            motif_type=motif_type,
            log_gap_mean=np.where(in_motif, self.motif_log_gaps[table_index], background_mean),
            log_gap_std=np.where(in_motif, MOTIF_LOG_GAP_STD, BACKGROUND_LOG_GAP_STD),
        )

    def _sample_events(self, state: SimulatorState, horizon: int, rng: np.random.Generator) -> SampledTrajectories:
        gaps = []
        types = []
        for _ in range(horizon):
            distribution = self._compute_distribution(state)
            gap = np.exp(rng.normal(distribution.log_gap_mean, distribution.log_gap_std))
            continues_motif = (distribution.motif_type >= 0) & (rng.random(gap.shape) < MOTIF_CONTINUATION_PROBABILITY)
            random_type = rng.integers(len(self.labels), size=gap.shape)
            event_type = np.where(continues_motif, distribution.motif_type, random_type)
            state = SimulatorState(np.concatenate([state.context[..., 1:], event_type[..., None]], -1), gap)
            gaps.append(gap)
            types.append(event_type)
        return SampledTrajectories(np.stack(gaps, -1), np.stack(types, -1))


def generate_simulated_dataset(options: DataOptions) -> SplitSources:
    return {"train": Simulator().generate_ending_log(sequence_count=1400)}
