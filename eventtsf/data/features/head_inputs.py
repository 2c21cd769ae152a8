"""Assembles the seasonal head's inputs from its sources."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from eventtsf.data.augmentation import Augmentation
from eventtsf.data.batch import MAX_SCALED_VALUE, HeadInputs
from eventtsf.data.features.analogues import PRIOR_WEIGHT, AnalogueEffects, AnalogueRetriever
from eventtsf.data.features.context import InputSource, StepInputs, WindowContext
from eventtsf.data.features.covariates import KnownCovariates, PastCovariates, StaticCovariates
from eventtsf.data.features.lags import RECENT_SEASON_COUNT, ZERO_DISCOUNT, LagFeatures
from eventtsf.data.features.last_year import LastYear
from eventtsf.data.features.recent_level import RecentLevel
from eventtsf.data.features.series_effects import SeriesEffects
from eventtsf.data.features.zeros import compute_zero_prior
from eventtsf.data.window_spec import SEASON_COUNT, WindowSpec
from eventtsf.options import ModelOptions

ANALOGUE_OFFSET_COUNT = 3
ANALOGUE_FEATURE_COUNT = 3
ZERO_FEATURE_COUNT = 2
ANALOGUE_PRIOR_WEIGHT = 0.4  # of the additive and of the relative estimate
ZERO_LOGIT_SCALE = 4
MAX_OFFSET = 20


class InputLayout(NamedTuple):
    feature_count: int
    offset_count: int
    optional_offset_count: int  # the last offsets, which only some ensemble members read


class HeadInputBuilder:
    def __init__(self, spec: WindowSpec, options: ModelOptions) -> None:
        self.lag_features = LagFeatures(spec.season_segments, SEASON_COUNT)
        self.uses_analogues = options.analogues and spec.has_events
        self.sources: list[InputSource] = [RecentLevel()]
        covariate_sources = [KnownCovariates(spec), PastCovariates(spec), StaticCovariates(spec)]
        self.sources += [source for source in covariate_sources if source.feature_count]
        if options.series_effects:
            self.sources.append(SeriesEffects())
        # With an annual season, last year is the seasonal mean itself. Otherwise it is optional, and comes last.
        self.optional_source = LastYear() if options.last_year and not spec.has_annual_season else None
        if options.last_year:
            self.sources.append(self.optional_source or LastYear())
        self.layout = InputLayout(
            feature_count=ANALOGUE_FEATURE_COUNT + ZERO_FEATURE_COUNT + sum(s.feature_count for s in self.sources),
            offset_count=ANALOGUE_OFFSET_COUNT + sum(source.offset_count for source in self.sources),
            optional_offset_count=0 if self.optional_source is None else self.optional_source.offset_count,
        )

    def build_inputs(
        self, context: WindowContext, retriever: AnalogueRetriever | None, augmentation: Augmentation
    ) -> HeadInputs:
        spec = context.spec
        shape = (context.batch_size, context.future_length)

        def split_segments(by_step: np.ndarray) -> Tensor:
            by_step = np.array(np.broadcast_to(by_step, shape), np.float32) if by_step.ndim < 3 else by_step
            return torch.from_numpy(by_step).unflatten(1, (-1, spec.segment_length))

        past = context.memory
        lag_weights = past.is_observed - np.float32(ZERO_DISCOUNT) * past.is_zero
        values, weights, event_mask = (
            torch.from_numpy(context.split_seasons(array, SEASON_COUNT).astype(np.float32)).view(
                context.batch_size, -1, spec.segment_length
            )
            for array in (past.values, lag_weights, context.memory_event_mask)
        )
        lags = self.lag_features.compute_from_origin(values, weights, event_mask, spec.count_segments(shape[1]))
        seasonal_mean = lags.seasonal_mean.flatten(1).numpy()

        events = context.events
        effects, unexplained = _retrieve_effects(context, retriever, augmentation)
        unfamiliarity = events.compute_max_by_step(1 - events.weights, *shape)
        zero_prior = compute_zero_prior(context, effects, unfamiliarity)
        parts = [
            StepInputs(features=[zero_prior.logit / ZERO_LOGIT_SCALE, zero_prior.overall_share]),
            _describe_analogues(context, effects, seasonal_mean),
            *(source.compute_inputs(context, seasonal_mean) for source in self.sources),
        ]
        if self.optional_source is not None:
            is_kept = augmentation.sample_kept_mask(context.batch_size)[:, None, None]
            parts[-1] = parts[-1]._replace(offsets=[offset * is_kept for offset in parts[-1].offsets])
        offsets = _concatenate([offset for part in parts for offset in part.offsets], shape)
        return HeadInputs(
            lag_features=lags.features,
            seasonal_mean=lags.seasonal_mean,
            features=split_segments(_concatenate([feature for part in parts for feature in part.features], shape)),
            offsets=split_segments(offsets).clamp_(-MAX_OFFSET, MAX_OFFSET),
            prior_offset=split_segments(np.asarray(sum(part.prior_offset for part in parts))),
            zero_level=split_segments(context.zero_level),
            zero_logit=split_segments(zero_prior.logit),
            min_zero_probability=split_segments(zero_prior.min_probability),
            max_zero_probability=split_segments(zero_prior.max_probability),
            unfamiliarity=split_segments(events.compute_max_by_step(unexplained, *shape)),
        )


def _retrieve_effects(
    context: WindowContext, retriever: AnalogueRetriever | None, augmentation: Augmentation
) -> tuple[AnalogueEffects, np.ndarray]:
    """Return the analogues' effects, and for each event how far it has neither a familiar text nor analogues."""
    unexplained = 1 - context.events.weights
    if retriever is None:
        zeros = np.zeros((context.batch_size, context.future_length), np.float32)
        return AnalogueEffects(*[zeros] * len(AnalogueEffects._fields)), unexplained
    analogues = retriever.find_analogues(context)
    total_weights = analogues.weights.sum(1)
    unexplained[analogues.event_rows] *= PRIOR_WEIGHT / (total_weights + PRIOR_WEIGHT)
    # Training hides some analogues, so that the text alone serves a series that has not had such an event.
    return retriever.compute_effects(context, analogues, augmentation.sample_kept_mask(len(total_weights))), unexplained


def _describe_analogues(context: WindowContext, effects: AnalogueEffects, seasonal_mean: np.ndarray) -> StepInputs:
    share: np.ndarray | float = 1
    if context.spec.has_annual_season:
        # The seasonal mean already holds the effect of an event that falls on the same step every year.
        is_regular = context.memory.is_regular
        share = 1 - context.compute_seasonal_mean(context.memory_event_mask, is_regular, RECENT_SEASON_COUNT)
    magnitude = context.compute_magnitude(seasonal_mean)
    has_magnitude = (magnitude > 0) & (context.zero_level > -MAX_SCALED_VALUE)
    relative = np.where(has_magnitude, effects.relative * magnitude, effects.additive)
    unfamiliar = np.where(has_magnitude, effects.unfamiliar_relative * magnitude, effects.unfamiliar_additive)
    # The network has learned nothing of an unfamiliar event, so its analogues' effect applies as it is.
    prior_offset = (
        ANALOGUE_PRIOR_WEIGHT * (effects.additive + relative) + (unfamiliar + effects.unfamiliar_additive) / 2
    )
    return StepInputs(
        offsets=[share * offset for offset in (effects.additive, relative, effects.adjacent)],
        features=[effects.confidence, effects.spread, effects.zero_share],
        prior_offset=share * prior_offset,
    )


def _concatenate(arrays: Sequence[np.ndarray], shape: tuple[int, int]) -> np.ndarray:
    """Return (batch, future_length, channels)."""
    channels = [array if array.ndim == 3 else array[..., None] for array in arrays]
    broadcast = [np.broadcast_to(array, (*shape, array.shape[-1])) for array in channels]
    return np.concatenate(broadcast, -1, dtype=np.float32)
