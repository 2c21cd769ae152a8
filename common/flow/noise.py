"""Sampling noise that is seeded per case, so that no forecast depends on its batch or its rank."""

import zlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def sample_stratified_uniform(
    case_names: Sequence[str], seed: int, step_count: int, sample_count: int, device: torch.device
) -> Tensor:
    """Return uniform noise (cases, samples, steps), seeded by each case's name.

    Each sample alone is an independent draw at every step. Together, the samples fill `sample_count` equal strata of
    (0, 1) once each, which lowers the variance of quantiles and of the consensus. A larger `step_count` extends the
    noise and changes none of it.
    """
    draws = np.empty((len(case_names), step_count, 2, sample_count), np.float32)
    for name, case_draws in zip(case_names, draws, strict=True):
        np.random.default_rng([seed, zlib.crc32(name.encode())]).random(dtype=np.float32, out=case_draws)
    strata = draws[:, :, 0].argsort().astype(np.float32)
    levels = (strata + draws[:, :, 1]) / sample_count
    return torch.from_numpy(levels).to(device).clamp(1e-6, 1 - 1e-6).mT
