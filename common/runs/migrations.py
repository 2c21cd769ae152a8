"""Converts the files of an earlier format as they are read. The files themselves are never rewritten."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

FORMAT_VERSION = 2
FORMAT_1_STORES = ("vae", "transforms", "bank", "texts", "held_out")  # its manifest does not list them


class Store(NamedTuple):
    """The content of one safetensors file."""

    arrays: dict[str, np.ndarray]
    metadata: dict[str, Any]


class Migration:
    """From format 1 to the current format. Each model subclasses it.

    Attributes:
        renamed_weights: Regular expressions that match format-1 keys of a state dict, and their replacements.
        new_weights: Regular expressions that match the start of the keys that format 1 lacks. They are set to zero.
        changed_defaults: Options, such as "model.width", whose default was another in format 1. `--resume` does not
            compare them, so that the command that made such a run still finds it.
    """

    renamed_weights: ClassVar[Mapping[str, str]] = {}
    new_weights: ClassVar[tuple[str, ...]] = ()
    changed_defaults: ClassVar[tuple[str, ...]] = ()

    def convert_settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Return the settings of config.yaml, with each new option set so that the run behaves as it did."""
        return settings

    def convert_store(self, name: str, store: Store) -> Store:
        """Return the store `name` with the current keys."""
        return store

    def convert_weights(self, stored: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return a state dict with the keys of `expected`."""
        weights = {
            key: torch.zeros_like(value)
            for key, value in expected.items()
            if any(re.match(pattern, key) for pattern in self.new_weights)
        }
        for key, value in stored.items():
            for pattern, replacement in self.renamed_weights.items():
                key = re.sub(pattern, replacement, key)
            weights[key] = value
        return weights
