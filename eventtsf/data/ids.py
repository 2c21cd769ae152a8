"""Matching the ids of a second table to the series."""

from collections.abc import Collection, Sequence

import numpy as np

from common.tables import normalize_label


def find_series_indices(ids: Sequence[str], series_names: Collection[str]) -> np.ndarray:
    """Return the index of each id in `series_names`, or -1."""
    indices = {normalize_label(name): index for index, name in enumerate(series_names)}
    matches = {}
    for name in set(ids):
        key = normalize_label(name)
        # Integer ids become 1.0, 2.0 in a DataFrame as soon as one of them is missing.
        matches[name] = indices.get(key, indices.get(key.removesuffix(".0"), -1))
    return np.array([matches[name] for name in ids], np.int64)


def simplify_id(name: str) -> str:
    """Return `name` without case, spaces and leading zeros."""
    return "".join(normalize_label(name).split()).casefold().removesuffix(".0").lstrip("0")


def find_misspelled_id(ids: Collection[str], series_names: Collection[str]) -> tuple[str, str] | None:
    """Return an id and a series name that differ only in what `simplify_id` removes."""
    names = {simplify_id(name): name for name in series_names}
    return next(((name, names[simplify_id(name)]) for name in ids if simplify_id(name) in names), None)
