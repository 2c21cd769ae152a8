"""Features of each step from the same step of earlier segments."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

RECENT_SEASON_COUNT = 4
EVENT_DISCOUNT = 0.8  # a value during an event says less about the usual level, so it has less weight in a mean
ZERO_DISCOUNT = 0.98  # the means are of nonzero values, unless there are none
MIN_WEIGHT = 1e-3
MIN_SPREAD = 0.02
LATEST_STEP_COUNT = 3
DECAYING_FEATURE_COUNT = 3
DECAY_RATE = 6  # per segment, of the features of the latest steps


class LagGroups[T](NamedTuple):
    """One entry for each group of lags that is averaged. For hourly data a segment is a day and a season a week."""

    recent_seasons: T  # the same weekday of the last RECENT_SEASON_COUNT weeks
    all_seasons: T
    one_season_ago: T
    two_seasons_ago: T
    one_segment_ago: T
    two_segments_ago: T
    recent_seasons_shifted: T  # `recent_seasons` of the previous segment
    last_full_season: T  # every day of the last week
    previous_full_season: T


class LagOutput(NamedTuple):
    features: Tensor  # (..., segment_length, feature_count)
    seasonal_mean: Tensor  # (..., segment_length)


class LagFeatures(nn.Module):
    lags: Tensor  # in segments
    membership: Tensor  # (groups, lags)

    def __init__(self, season_segments: int, season_count: int) -> None:
        super().__init__()
        seasons = [season_segments * count for count in range(1, season_count + 1)]
        groups = LagGroups(
            recent_seasons=seasons[:RECENT_SEASON_COUNT],
            all_seasons=seasons,
            one_season_ago=[season_segments],
            two_seasons_ago=[2 * season_segments],
            one_segment_ago=[1],
            two_segments_ago=[2],
            recent_seasons_shifted=[lag + 1 for lag in seasons[:RECENT_SEASON_COUNT]],
            last_full_season=list(range(1, season_segments + 1)),
            previous_full_season=list(range(season_segments + 1, 2 * season_segments + 1)),
        )
        lags = sorted({lag for group in groups for lag in group})
        membership = [[float(lag in group) for lag in lags] for group in groups]
        self.season_segments = season_segments
        self.register_buffer("lags", torch.tensor(lags), persistent=False)
        self.register_buffer("membership", torch.tensor(membership), persistent=False)
        example = torch.zeros(len(lags), 1)
        self.feature_count: int = self(example, example, example).features.shape[-1]

    def get_lagged_indices(self, segment_indices: Tensor | int) -> Tensor:
        """Return the indices of the segments that `forward` takes: (..., 1) -> (..., lags)."""
        return (segment_indices - self.lags).clamp(min=0)

    def compute_from_origin(
        self, values: Tensor, observed_mask: Tensor, event_mask: Tensor, future_segments: int
    ) -> LagOutput:
        """Compute the features of all future segments from the (batch, context, segment_length) context alone.

        The seasonal groups follow each segment's phase. The other groups remain those of the first segment.
        """
        phases = torch.arange(min(future_segments, self.season_segments))
        is_seasonal = torch.tensor(LagGroups(*[True] * 4, *[False] * 5))
        indices = self.get_lagged_indices(values.shape[1] + (phases[:, None] * is_seasonal)[..., None])
        membership = torch.zeros(*indices.shape[:2], values.shape[1])
        membership.scatter_add_(2, indices.clamp(max=values.shape[1] - 1), self.membership.expand_as(indices))
        by_phase = self(values[:, None], observed_mask[:, None], event_mask[:, None], membership)
        segment_phases = torch.arange(future_segments) % self.season_segments
        features = by_phase.features[:, segment_phases]
        features[:, 1:, :, -DECAYING_FEATURE_COUNT:] = 0
        return LagOutput(features, by_phase.seasonal_mean[:, segment_phases])

    def forward(
        self, values: Tensor, observed_mask: Tensor, event_mask: Tensor, membership: Tensor | None = None
    ) -> LagOutput:
        """Compute the features from the lagged segments (..., lags, segment_length). The masks may broadcast."""
        membership = self.membership if membership is None else membership
        weight = observed_mask * (1 - EVENT_DISCOUNT * event_mask)
        group_weights = membership @ weight
        group_means = membership @ (values * weight) / group_weights.clamp(min=MIN_WEIGHT)
        # In a short history some groups are empty.
        fallback = LagGroups(*group_means.unbind(-2)).last_full_season
        group_means = group_means.where(group_weights > 0, fallback[..., None, :])
        means = LagGroups(*group_means.unbind(-2))
        weights = LagGroups(*group_weights.unbind(-2))

        deviations = (values - means.all_seasons[..., None, :]).abs() * weight
        all_seasons = LagGroups(*membership.split(1, -2)).all_seasons
        spread = (all_seasons @ deviations)[..., 0, :] / weights.all_seasons.clamp(min=MIN_WEIGHT)
        coverage = group_weights / membership.sum(-1, keepdim=True) - 1
        features = [
            group_means.mT,
            coverage.expand_as(group_means).mT,
            (spread[..., None] + MIN_SPREAD).log() / 2 + 1,
            *self._compute_level_features(means, weights),
        ]
        return LagOutput(torch.cat(features, -1), means.recent_seasons)

    @staticmethod
    def _compute_level_features(means: LagGroups[Tensor], weights: LagGroups[Tensor]) -> list[Tensor]:
        """Return features that summarize whole segments, and those of the latest steps, which decay along a segment."""
        previous = means.one_segment_ago
        residual = (previous - means.recent_seasons_shifted) * (weights.one_segment_ago > 0)
        trend = means.last_full_season - means.previous_full_season
        by_step = [residual, residual.abs(), previous, trend, means.last_full_season, means.recent_seasons]
        levels = torch.stack(by_step, -1).mean(-2, keepdim=True)
        latest_residual = residual[..., -LATEST_STEP_COUNT:].mean(-1, keepdim=True)
        latest = torch.stack([previous[..., -1:], latest_residual], -1)
        phase = torch.linspace(0, 1, previous.shape[-1], device=previous.device)
        decay = (-DECAY_RATE * phase[:, None]).exp()
        return [levels.expand(*previous.shape, -1), latest * decay, decay.expand(*previous.shape, 1)]
