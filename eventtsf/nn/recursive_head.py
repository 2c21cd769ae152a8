"""The seasonal head of `--model.recursive true`."""

import torch
from torch import Tensor

from common.nn.embeddings import build_zero_linear
from eventtsf.data.batch import HeadInputs, WindowBatch
from eventtsf.data.features.lags import ZERO_DISCOUNT, LagFeatures, LagOutput
from eventtsf.nn.location_scale_head import (
    SeasonalHead,
    SegmentPredictor,
    StateFunction,
    get_inputs,
    get_leads,
    get_points,
)
from eventtsf.nn.step_distribution import StepDistribution
from eventtsf.nn.step_mlp import EncodedPoints, InputSizes, StepPoints
from eventtsf.options import ModelOptions


class RecursiveHead(SeasonalHead):
    """Reads each path's own earlier segments as lags, and its state."""

    shrinkage_factor: Tensor  # the share that is kept of the event-free departure from the seasonal mean

    def __init__(
        self, sizes: InputSizes, options: ModelOptions, horizon: int, has_zeros: bool, lag_features: LagFeatures
    ) -> None:
        super().__init__(sizes, options, horizon, has_zeros)
        self.lag_features = lag_features
        self.state_projection = build_zero_linear(options.width, options.head_width)
        self.register_buffer("shrinkage_factor", torch.tensor(1.0))

    def create_predictor(self, batch: WindowBatch, sample_count: int) -> SegmentPredictor:
        context = batch.context_segments
        values = batch.values[:, None].repeat(1, sample_count, 1, 1)
        # These tensors get a dimension of size 1, which broadcasts over a window's samples.
        weights = _get_lag_weights(batch)[:, None]
        weights[:, :, context:] = 1
        event_mask = batch.event_mask[:, None]
        points, event_free_points = (
            self.mlp.encode_points(StepPoints(*(x[None] for x in get_points(batch, timing))))
            for timing in (batch.event_timing, torch.zeros_like(batch.event_timing))
        )
        removed_share = 1 - float(self.shrinkage_factor)
        leads = get_leads(batch)

        def predict_segment(index: int, previous_segment: Tensor | None, state: Tensor) -> StepDistribution:
            if previous_segment is not None:
                values[:, :, context + index - 1] = previous_segment
            lagged = self.lag_features.get_lagged_indices(context + index)
            lags = self.lag_features(values.index_select(2, lagged), weights[:, :, lagged], event_mask[:, :, lagged])
            lags = LagOutput(*(x[None] for x in lags))
            state_term = self.state_projection(state)[:, :, None]
            members, hidden = self.mlp(EncodedPoints(*(x[:, :, index, None] for x in points)), lags, state_term)
            if removed_share:
                segment_points = EncodedPoints(*(x[:, :, index, None] for x in event_free_points))
                departure = self.mlp(segment_points, lags, state_term)[0].location - lags.seasonal_mean
                members = members._replace(location=members.location - removed_share * departure)
            inputs = HeadInputs(*(x[:, index, None] for x in get_inputs(batch)))
            return self._build_distribution(members, hidden, inputs, leads[index])

        return predict_segment

    def _get_training_inputs(self, batch: WindowBatch, compute_states: StateFunction) -> tuple[LagOutput, Tensor]:
        future_indices = batch.context_segments + torch.arange(batch.future_segments, device=batch.values.device)
        lagged = self.lag_features.get_lagged_indices(future_indices[:, None])
        lags = self.lag_features(*(x[:, lagged] for x in (batch.values, _get_lag_weights(batch), batch.event_mask)))
        state_term = self.state_projection(self.mlp.dropout(compute_states(None)))
        return lags, state_term[:, :, None].expand(*lags.seasonal_mean.shape, -1)


def _get_lag_weights(batch: WindowBatch) -> Tensor:
    return batch.observed_mask - ZERO_DISCOUNT * batch.zero_mask
