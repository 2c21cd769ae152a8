"""What a model knows of each event's text."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np


@dataclass(frozen=True)
class EventTexts:
    """The features of a calendar's distinct texts, and each event's index into them."""

    text_indices: np.ndarray  # (events,)
    vectors: np.ndarray  # (texts, size), of unit length
    components: np.ndarray  # (texts, components)
    familiarity: np.ndarray  # (texts,): 1 near a training text, 0 far from all
    is_closure: np.ndarray  # (texts,): whether every training value under this text was 0

    @classmethod
    def from_components(cls, components: np.ndarray) -> Self:
        """Return familiar events that differ only in their (events, components)."""
        count = len(components)
        ones = np.ones(count, np.float32)
        return cls(np.arange(count), ones[:, None], components, ones, np.zeros(count, bool))

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        return cls(**{field.name: arrays[f"texts/{field.name}"] for field in fields(cls)})

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {f"texts/{name}": array for name, array in vars(self).items()}

    def select(self, index: np.ndarray) -> Self:
        return replace(self, text_indices=self.text_indices[index])
