"""Event embeddings, reduced to the principal components of the training events."""

import zlib
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch

from common.errors import InputError
from eventtsf.data.event_texts import EventTexts
from eventtsf.data.events import EventCalendar
from eventtsf.text.embedding_cache import embed_texts
from eventtsf.text.encoders import resolve_encoder
from eventtsf.text.reference import TextReference

# Values of `TextPCA.encoder` that name no encoder.
USER_VECTORS = "own vectors"
NO_TEXT = "none"
EXACT_TEXT = "exact text"  # for one training text: two texts are the same or unrelated, which needs no download
EXACT_TEXT_SIZE = 512
MIN_RELATIVE_VARIANCE = 1e-9
MAX_COMPONENT = 5


class _DistinctVectors(NamedTuple):
    text_indices: np.ndarray  # (events,)
    vectors: np.ndarray  # (texts, size), NaN for the events without a text


def _hash_text(text: str, size: int) -> np.ndarray:
    """Return a random vector, which is nearly orthogonal to that of any other text."""
    seed = zlib.crc32(" ".join(text.casefold().split()).encode(errors="ignore"))
    return np.random.default_rng(seed).standard_normal(size, np.float32)


@dataclass
class TextPCA:
    """A few hundred texts are too few for whole embeddings: the network would memorize them."""

    encoder: str
    revision: str | None
    center: np.ndarray  # (size,)
    axes: np.ndarray  # (size, components), scaled so that the kept components have a mean variance of 1
    reference: TextReference = field(default_factory=TextReference.create_empty)
    vectors_by_text: dict[str, np.ndarray] = field(default_factory=dict)  # spares loading the encoder

    @classmethod
    def create_empty(cls, component_count: int) -> Self:
        """Return the projection that treats all events alike."""
        return cls(NO_TEXT, None, np.zeros(0), np.zeros((0, component_count)))

    @classmethod
    def fit(cls, events: EventCalendar, encoder_name: str, component_count: int, device: torch.device) -> Self:
        """Fit on the distinct vectors of `events` if they have any, and else on their distinct texts."""
        empty = cls.create_empty(component_count)
        text_count = len({text for text in events.texts if text.strip()})
        if events.vectors is not None:
            encoder = replace(empty, encoder=USER_VECTORS, center=np.zeros(events.vectors.shape[1]))
        elif encoder_name == NO_TEXT or text_count == 0:
            return empty
        elif text_count == 1:
            encoder = replace(empty, encoder=EXACT_TEXT, center=np.zeros(EXACT_TEXT_SIZE))
        else:
            encoder = replace(empty, encoder=encoder_name, revision=resolve_encoder(encoder_name).revision)
        vectors = encoder._embed_events(events, device).vectors
        vectors = vectors[~np.isnan(vectors).any(1)]
        if not len(vectors):
            return empty
        center = vectors.mean(0, dtype=np.float64)
        axes = np.zeros((len(center), component_count))
        if len(vectors) > 1:
            variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(vectors, rowvar=False)))
            kept = np.flatnonzero(variances > MIN_RELATIVE_VARIANCE * variances[-1])[::-1][:component_count]
            axes[:, : len(kept)] = directions[:, kept] / np.sqrt(variances[kept].sum() / max(1, len(kept)))
        return replace(encoder, center=center, axes=axes)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        arrays = {name: np.asarray(value) for name, value in fields["arrays"].items()}
        reference = TextReference(arrays["reference"], arrays["is_closure"], fields["threshold"])
        return cls(fields["encoder"], fields["revision"], arrays["center"], arrays["axes"], reference)

    def to_dict(self) -> dict[str, Any]:
        """Return plain containers and tensors, without any text."""
        reference = self.reference
        arrays = {"center": self.center, "axes": self.axes}
        arrays |= {"reference": reference.vectors, "is_closure": reference.is_closure}
        return {
            "encoder": self.encoder,
            "revision": self.revision,
            "threshold": reference.threshold,
            "arrays": {name: torch.tensor(array) for name, array in arrays.items()},
        }

    @property
    def component_count(self) -> int:
        return self.axes.shape[1]

    def transform(self, events: EventCalendar, device: torch.device) -> EventTexts:
        """Encode the texts on `device`. An event without a text is a familiar one with all components 0."""
        if self.encoder == NO_TEXT or not len(events):
            texts = EventTexts.from_components(np.zeros((1, self.component_count), np.float32))
            return replace(texts, text_indices=np.zeros(len(events), int))
        text_indices, vectors = self._embed_events(events, device)
        components = self.project_vectors(vectors)
        is_missing = np.isnan(vectors).any(1)
        vectors[is_missing] = _hash_text("", vectors.shape[1])
        vectors[~vectors.any(1)] = _hash_text("0", vectors.shape[1])
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        match = self.reference.match_vectors(vectors)
        return EventTexts(
            text_indices, vectors, components, np.maximum(match.familiarity, is_missing), match.is_closure
        )

    def project_vectors(self, vectors: np.ndarray) -> np.ndarray:
        if vectors.shape[1] != len(self.center):
            raise InputError(
                f"The embeddings have {vectors.shape[1]} numbers, and those of the fit had {len(self.center)}."
            )
        components = np.nan_to_num((vectors - self.center) @ self.axes)
        return components.clip(-MAX_COMPONENT, MAX_COMPONENT).astype(np.float32)

    def _embed_events(self, events: EventCalendar, device: torch.device) -> _DistinctVectors:
        if self.encoder == USER_VECTORS:
            if events.vectors is None:
                raise InputError("The model was fitted on your own vectors, so the events need their embedding column.")
            # np.unique keeps rows of NaN apart.
            marked = np.where(np.isnan(events.vectors), np.inf, events.vectors).astype(np.float32)
            vectors, text_indices = np.unique(marked, axis=0, return_inverse=True)
            return _DistinctVectors(text_indices, np.where(np.isinf(vectors), np.nan, vectors))
        text_indices, texts = pd.factorize(events.texts, sort=True)
        known = self.vectors_by_text
        if new_texts := [text for text in texts if text not in known and text.strip()]:
            if self.encoder == EXACT_TEXT:
                known.update({text: _hash_text(text, EXACT_TEXT_SIZE) for text in new_texts})
            else:
                encoder = resolve_encoder(self.encoder, self.revision)
                known.update(zip(new_texts, embed_texts(new_texts, encoder, device), strict=True))
        missing = np.full(len(self.center) or len(next(iter(known.values()))), np.nan, np.float32)
        return _DistinctVectors(text_indices, np.stack([known.get(text, missing) for text in texts]))
