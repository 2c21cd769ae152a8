"""The training texts, against which a new text is judged before its projection.

A few principal components place any text among the training texts, however unrelated it is.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

MAX_REFERENCE_TEXTS = 2048
FAMILIAR_SIMILARITY = 0.45  # unrelated sentences reach a cosine of about 0.3, and paraphrases start near 0.45
RAMP_WIDTH = 0.15  # below the threshold, over which familiarity falls to 0
FAMILIARITY_LEVELS = 64  # multiples of 1 / 64 add and subtract exactly, so no rounding marks a step without events
MIN_TEXTS_FOR_THRESHOLD = 20
NOVELTY_QUANTILE = 0.05
CLOSURE_SIMILARITY = 0.9


class TextMatch(NamedTuple):
    familiarity: np.ndarray
    is_closure: np.ndarray


@dataclass(frozen=True)
class TextReference:
    vectors: np.ndarray  # (texts, size), of unit length; without any, every text is familiar
    is_closure: np.ndarray  # (texts,)
    threshold: float = FAMILIAR_SIMILARITY

    @classmethod
    def create_empty(cls) -> Self:
        return cls(np.zeros((0, 0), np.float32), np.zeros(0, bool))

    @classmethod
    def fit(cls, vectors: np.ndarray, event_counts: np.ndarray, is_closure: np.ndarray) -> Self:
        """Keep the most frequent texts. Where training events are often unlike all others, lower the threshold."""
        kept = np.argsort(-event_counts, kind="stable")[:MAX_REFERENCE_TEXTS]
        threshold = FAMILIAR_SIMILARITY
        if len(kept) >= MIN_TEXTS_FOR_THRESHOLD:
            similarities = vectors[kept] @ vectors[kept].T
            np.fill_diagonal(similarities, np.where(event_counts[kept] > 1, 1, -1))
            nearest = similarities.max(1).repeat(event_counts[kept])
            threshold = min(threshold, float(np.quantile(nearest, NOVELTY_QUANTILE)))
        return cls(vectors[kept], is_closure[kept], threshold)

    def match_vectors(self, vectors: np.ndarray) -> TextMatch:
        """Compare (texts, size) unit `vectors` with their nearest training text."""
        if not len(self.vectors):
            return TextMatch(np.ones(len(vectors), np.float32), np.zeros(len(vectors), bool))
        similarities = vectors @ self.vectors.T
        nearest = similarities.max(1)
        familiarity = (1 + (nearest - self.threshold) / RAMP_WIDTH).clip(0, 1)
        return TextMatch(
            familiarity=np.round(familiarity * FAMILIARITY_LEVELS) / FAMILIARITY_LEVELS,
            is_closure=self.is_closure[similarities.argmax(1)] & (nearest >= CLOSURE_SIMILARITY),
        )
