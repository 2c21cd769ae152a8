"""The bins of the gap's hazard and their marginal rates, which initialize the hazard head. Times are in ticks."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

QUANTILE_BIN_COUNT = 32
MAX_BIN_RATIO = 2.0  # of a bin's upper edge to its lower edge
MAX_TAIL_BIN_RATIO = 1.3
MIN_TAIL_GAPS = 20
PSEUDO_COUNT = 0.01  # the events of an empty bin
# The next three are in multiples of the longest gap.
TAIL_FIT_START = 0.25
TAIL_REACH = 2.0  # the hazard is extrapolated this far, and then decays quickly
MAX_GAP = 64.0
# The hazard falls as time to this power: 0 is an exponential tail, and 1 a Pareto tail.
TAIL_EXPONENTS = np.r_[-4, -2, -1, 0, np.linspace(1, 8, 71)]


class LifeTable(NamedTuple):
    edges: np.ndarray  # (bins + 1,)
    hazards: np.ndarray  # (bins,): the integral of the hazard over each bin
    tail_index: int  # the first bin of the tail, whose hazards a network scales by a common factor


def estimate_life_table(gaps: np.ndarray, silences: np.ndarray) -> LifeTable:
    """Estimate the hazard from completed `gaps`, and from censored gaps that are known only to reach `silences`."""
    body_edges = _choose_body_edges(gaps)
    tail_index = len(body_edges) - 1
    longest_gap = gaps.max() + 1
    near_tail = _subdivide(body_edges[-1], TAIL_REACH * longest_gap, MAX_TAIL_BIN_RATIO)
    far_tail = _subdivide(near_tail[-1], MAX_GAP * longest_gap, MAX_BIN_RATIO)
    edges = np.unique(np.r_[body_edges, near_tail, far_tail])
    event_counts = np.histogram(gaps, edges)[0]
    censored_at_risk = _count_at_risk(silences, edges)

    # The actuarial estimate, which stays finite for a bin that holds every remaining gap.
    entry_counts = event_counts[::-1].cumsum()[::-1] + censored_at_risk
    hazards = -np.log1p(-(event_counts + PSEUDO_COUNT) / (entry_counts + 2 * PSEUDO_COUNT))

    at_risk = _count_at_risk(gaps + 0.5, edges) + censored_at_risk
    shape = _fit_tail_shape(edges / longest_gap, event_counts, at_risk, tail_index)[tail_index:]
    tail_event_count = event_counts[tail_index:].sum() + PSEUDO_COUNT
    hazards[tail_index:] = shape * tail_event_count / (shape @ at_risk[tail_index:] + PSEUDO_COUNT * shape[0])
    return LifeTable(edges, hazards, tail_index)


def _choose_body_edges(gaps: np.ndarray) -> np.ndarray:
    """Return the edges below the tail. A tie and each frequent gap get a bin of one tick, so they recur exactly."""
    gaps = np.sort(gaps)
    # The tail holds observed gaps, so that its level is estimated and not merely extrapolated.
    tail_start = min(gaps[-1] // 2, gaps[-min(MIN_TAIL_GAPS, len(gaps))])
    tail_start = max(tail_start, np.quantile(gaps, 0.95, method="lower"), 1)
    quantiles = np.quantile(gaps, np.arange(QUANTILE_BIN_COUNT) / QUANTILE_BIN_COUNT, method="lower")
    values, counts = np.unique(gaps, return_counts=True)
    frequent = values[counts >= max(3, len(gaps) / QUANTILE_BIN_COUNT)]
    shortest = values[values > 0][:1]
    edges = np.unique(np.r_[shortest, quantiles[quantiles < tail_start], tail_start, frequent, frequent + 1])
    subdivisions = [_subdivide(lower, upper, MAX_BIN_RATIO) for lower, upper in pairwise(edges[edges > 0])]
    return np.unique(np.concatenate([[0.0, 1.0], edges, *subdivisions]))


def _subdivide(lower: float, upper: float, max_ratio: float) -> np.ndarray:
    bin_count = int(np.ceil(np.log(upper / lower) / np.log(max_ratio)))
    return np.geomspace(lower, upper, bin_count + 1).round()


def _count_at_risk(durations: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return, for each bin, the sum of the fractions of it that `durations` cover."""
    return np.array([((durations - lower) / (upper - lower)).clip(0, 1).sum() for lower, upper in pairwise(edges)])


def _fit_tail_shape(edges: np.ndarray, event_counts: np.ndarray, at_risk: np.ndarray, tail_index: int) -> np.ndarray:
    """Return each bin's relative hazard under the power law that maximizes the likelihood of the longer gaps.

    `edges` are in multiples of the longest gap.
    """
    centers = (edges[:-1] + edges[1:]) / 2
    shapes = np.diff(edges) * centers ** -TAIL_EXPONENTS[:, None] / (1 + (centers / TAIL_REACH) ** 4)
    fitted = slice(min(tail_index, centers.searchsorted(TAIL_FIT_START)), None)
    expected_counts = shapes[:, fitted] @ (at_risk[fitted] + PSEUDO_COUNT)
    log_likelihoods = np.log(shapes[:, fitted] / expected_counts[:, None]) @ event_counts[fitted]
    return shapes[log_likelihoods.argmax()]
