"""The baselines of `evaluate`. To add one, implement Predictor and list it in `build_baselines`."""

import numpy as np

from reditt.baselines.naive import MeanBaseline, RepeatBaseline
from reditt.baselines.true_process import TrueProcess
from reditt.data.sequences import Sequences
from reditt.inference.predictor import Predictor
from reditt.model.reditt import ReDiTT


def build_baselines(
    model: ReDiTT, sequences: Sequences, types: np.ndarray, otd_cost: float, is_simulated: bool
) -> dict[str, Predictor]:
    """`types` are the types of `sequences`, as indices into the model's labels followed by any new ones."""
    baselines: dict[str, Predictor] = {
        "repeat": RepeatBaseline(model.preprocessor, sequences, types),
        "mean": MeanBaseline(model.preprocessor, sequences, types),
    }
    if is_simulated:
        baselines["true_process"] = TrueProcess(model.preprocessor, sequences, otd_cost, model.options.samples)
    return baselines
