"""The simulator's own distribution, which bounds the score of any model on its data."""

import numpy as np
import pandas as pd

from reditt.data.preprocessor import Preprocessor
from reditt.data.sequences import NextEvents, OutcomeScores, Sequences
from reditt.datasets.simulator import Simulator
from reditt.inference.predictor import Continuations


class TrueProcess:
    def __init__(self, preprocessor: Preprocessor, sequences: Sequences, otd_cost: float, sample_count: int) -> None:
        self.simulator = Simulator()
        self.sequences = sequences
        self.otd_cost = otd_cost
        self.sample_count = sample_count
        self.model_type_indices = pd.Index(preprocessor.labels).get_indexer(self.simulator.labels)

    def predict_next_events(self, origins: np.ndarray) -> NextEvents:
        events = self.simulator.predict_next_events(self.sequences, origins)
        return events._replace(types=self.model_type_indices[events.types])

    def score_outcomes(self, origins: np.ndarray, end_time: float | None) -> OutcomeScores:
        return self.simulator.score_outcomes(self.sequences, origins, end_time)

    def predict_continuations(self, origins: np.ndarray, horizon: int) -> Continuations:
        trajectories = self.simulator.sample_trajectories(self.sequences, origins, horizon, self.sample_count, seed=0)
        trajectories = trajectories._replace(types=self.model_type_indices[trajectories.types])
        return Continuations.from_trajectories(trajectories, self.otd_cost)
