"""Quantiles of samples, defined once for forecasts and metrics."""

from collections.abc import Sequence

import numpy as np

LEVELS = tuple(tenth / 10 for tenth in range(1, 10))


def compute_quantiles(samples: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """(..., n) -> (..., levels). Sample i of n has the level (i - 1/2) / n, the middle of its stratum."""
    sample_count = samples.shape[-1]
    ordered = np.sort(samples)
    rank = np.clip(np.asarray(levels) * sample_count - 0.5, 0, sample_count - 1)
    lower = ordered[..., np.floor(rank).astype(int)]
    upper = ordered[..., np.ceil(rank).astype(int)]
    return lower + (upper - lower) * (rank % 1)
