"""What is known of the probability of 0 before the head corrects it."""

from typing import NamedTuple

import numpy as np

from eventtsf.data.features.analogues import AnalogueEffects
from eventtsf.data.features.context import WindowContext, compute_weighted_mean
from eventtsf.data.window_spec import SEASON_COUNT

PROBABILITY_RANGE = (1e-4, 0.99)
OVERALL_SHARE_WEIGHT = 2  # in observations of the same step of the season
MAX_ANALOGUE_SHARE = 0.9
CLOSURE_PRIOR = 0.05  # the probability that an unfamiliar event forces zeros


class ZeroPrior(NamedTuple):
    """(batch, future_length) each, or broadcasting to it."""

    logit: np.ndarray
    overall_share: np.ndarray
    min_probability: np.ndarray
    max_probability: np.ndarray


def compute_zero_prior(context: WindowContext, effects: AnalogueEffects, unfamiliarity: np.ndarray) -> ZeroPrior:
    is_zero = context.split_seasons(context.memory.is_zero, SEASON_COUNT)
    is_observed = context.split_seasons(context.memory.is_observed, SEASON_COUNT)
    flat_shape = (context.batch_size, -1)
    overall_share = compute_weighted_mean(is_zero.reshape(flat_shape), is_observed.reshape(flat_shape), 1)[:, None]
    seasonal = (is_zero.sum(1) + OVERALL_SHARE_WEIGHT * overall_share) / (is_observed.sum(1) + OVERALL_SHARE_WEIGHT)
    seasonal = context.repeat_season(seasonal).clip(*PROBABILITY_RANGE)
    probability = np.maximum(seasonal, np.where(effects.zero_share > seasonal, effects.zero_share, 0) ** 2)
    probability = probability.clip(max=np.maximum(seasonal, MAX_ANALOGUE_SHARE))

    # The head may have seen too few closures to learn them, or none under this text.
    events = context.events
    is_closure = context.texts.is_closure[events.text_indices] * events.weights
    closure = events.compute_max_by_step(is_closure, context.batch_size, context.future_length)
    posterior = CLOSURE_PRIOR / (CLOSURE_PRIOR + (1 - CLOSURE_PRIOR) * seasonal**effects.zero_weight)
    new_closure = posterior * (effects.zero_weight > 0) * unfamiliarity
    # A series that has been 0 throughout its context may still resume.
    is_dormant = (is_zero == is_observed).all((1, 2))
    max_probability = np.where(is_dormant, PROBABILITY_RANGE[1], 1) * context.has_zero_mass
    return ZeroPrior(
        logit=np.log(probability / (1 - probability)),
        overall_share=overall_share,
        min_probability=np.maximum(closure, new_closure) * context.has_zero_mass[:, None],
        max_probability=max_probability[:, None],
    )
