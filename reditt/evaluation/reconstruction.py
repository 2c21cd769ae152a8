"""Scores the VAE's reconstruction of held-out events."""

from typing import Any, NoReturn

import numpy as np

from common.metrics import CaseMetric
from common.metrics.accumulator import MetricAccumulator
from reditt.bank import EncodedSequences
from reditt.data.cases import EvaluationCases
from reditt.data.gap_transform import decode_gaps
from reditt.data.preprocessor import Preprocessor
from reditt.data.sequences import NextEvents
from reditt.metrics.next_event import GapRMSE, TypeAccuracy
from reditt.nn.vae import VAE


class ReconstructionEvaluator:
    forecaster_names = ("vae",)

    def __init__(self, vae: VAE, preprocessor: Preprocessor, cases: EvaluationCases) -> None:
        self.vae = vae
        self.cases = cases
        self.case_count = len(cases)
        self.mean_gap = preprocessor.mean_gap
        self.encoded = EncodedSequences(cases.sequences, preprocessor, vae)
        self.inverse_gap_table = preprocessor.gap_transform.build_inverse_table().to(self.encoded.device)

    def build_metrics(self) -> dict[str, CaseMetric]:
        return {"rmse": GapRMSE(self.case_count), "accuracy": TypeAccuracy(self.case_count)}

    def update_metrics(self, accumulator: MetricAccumulator, case_indices: np.ndarray) -> None:
        rows = self.cases.get_all_origins(case_indices)
        targets = rows.origins + 1
        decoded = self.vae.decode(self.encoded.latents[targets])
        gaps = decode_gaps(self.inverse_gap_table, decoded.z_values).gaps.numpy(force=True) * self.mean_gap
        ones = np.ones(len(targets))
        reconstruction = NextEvents(gaps, decoded.type_logits.argmax(-1).numpy(force=True), ones)
        original = NextEvents(
            self.cases.sequences.gaps[targets], self.encoded.events.types[targets].numpy(force=True), ones
        )
        accumulator.update("vae", accumulator.metric_names, reconstruction, original, rows.case_indices)

    def describe_protocol(self) -> dict[str, Any]:
        return self.cases.describe_protocol()

    def plot_evaluation(self) -> NoReturn:
        raise NotImplementedError("The VAE's evaluation has no figure.")
