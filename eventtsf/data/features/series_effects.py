"""Each series' own response to events and known covariates, estimated from its past in every window."""

import numpy as np

from eventtsf.data.features.context import EPSILON, InputSource, StepInputs, WindowContext, compute_decaying_means

TEXT_WEIGHT = 0.5  # of a text component, beside an event's indicator and a standardized covariate
MATCH_SHARPNESS = 3
MIN_MATCH_WEIGHT = 1e-3
MATCH_TIME_CONSTANT = 8  # in seasons
RIDGE_TIME_CONSTANT = 16
RIDGE_PENALTY = 2


class SeriesEffects(InputSource):
    """Two estimators: a mean of the earlier seasons that had similar regressors, and a ridge regression on them."""

    offset_count = 4
    feature_count = 1

    def compute_inputs(self, context: WindowContext, seasonal_mean: np.ndarray) -> StepInputs:
        season_count = context.spec.memory_seasons
        past, future = np.split(_build_regressors(context), [context.memory_length], 1)
        past = context.split_seasons(past, season_count)
        values = context.split_seasons(context.memory.values, season_count)
        is_regular = context.memory.is_regular
        if len((unfamiliar := context.events.select(context.events.weights < 0.5)).weights):
            # No regressor describes these events, so their steps would pass for ordinary ones.
            is_regular = is_regular & ~unfamiliar.compute_mask(context.batch_size, range(-context.memory_length, 0))
        is_regular = context.split_seasons(is_regular, season_count)
        ages = np.arange(season_count, dtype=np.float32)[::-1, None]

        differences = context.repeat_season(past, 2) - future[:, None]
        distances = np.einsum("bstc,bstc->bst", differences, differences)
        weights = context.repeat_season(is_regular * np.exp(-ages / MATCH_TIME_CONSTANT), 2)
        weights *= np.exp(-MATCH_SHARPNESS * distances.clip(max=10)) + MIN_MATCH_WEIGHT
        total_weight = weights.sum(1)
        matched = (weights * context.repeat_season(values, 2)).sum(1) / total_weight.clip(EPSILON**2)

        regressed, shifts = _fit_ridge(context, past, values, is_regular * np.exp(-ages / RIDGE_TIME_CONSTANT), future)
        is_available = total_weight > 0
        return StepInputs(
            offsets=[(matched - seasonal_mean) * is_available, (regressed - seasonal_mean) * is_available, shifts],
            features=[np.log(total_weight + 0.05) / 2],
        )


def _build_regressors(context: WindowContext) -> np.ndarray:
    """Return (batch, memory_length + future_length, regressors)."""
    regressors = [context.known_covariates / context.spec.covariates.known.channel_stds]
    if context.spec.has_events:
        events = context.events
        texts = events.weight_components(TEXT_WEIGHT * context.texts.components[events.text_indices])
        sums = events.sum_by_step(texts, context.batch_size, range(-context.memory_length, context.future_length))
        sums[..., 0].clamp_(max=1)
        regressors.append(sums.numpy())
    return np.concatenate(regressors, -1)


def _fit_ridge(
    context: WindowContext, past: np.ndarray, values: np.ndarray, weights: np.ndarray, future: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Regress (batch, seasons, season_length) `values` on `past`, with an intercept for each step of the season.

    Returns the predictions at the regressors `future`, and the recent means of the residuals (batch, 1, 2).
    """
    batch_size = context.batch_size
    table = np.concatenate([past, values[..., None]], -1)
    means = np.einsum("bsp,bspc->bpc", weights / (weights.sum(1, keepdims=True) + EPSILON), table)
    table -= means[:, None]
    table = table.reshape(batch_size, context.memory_length, -1)
    weights = weights.reshape(batch_size, -1)
    gram = ((table * weights[..., None]).mT @ table).astype(np.float64)
    penalized = gram[:, :-1, :-1] + RIDGE_PENALTY * np.eye(past.shape[-1])
    coefficients = np.linalg.solve(penalized, gram[:, :-1, -1:]).astype(np.float32)
    means = context.repeat_season(means)
    predictions = means[..., -1] + ((future - means[..., :-1]) @ coefficients)[..., 0]
    residuals = table[..., -1] - (table[..., :-1] @ coefficients)[..., 0]
    segment_length = context.spec.segment_length
    return predictions, compute_decaying_means(residuals, weights, (segment_length, 4 * segment_length))[:, None]
