"""The event condition c of a segment."""

import torch
from torch import Tensor, nn


class EventEmbedding(nn.Module):
    """Embeds a segment's pooled text, or returns the learned NULL for a segment without events."""

    def __init__(self, event_feature_count: int, width: int) -> None:
        super().__init__()
        self.projection = nn.Linear(event_feature_count, width)
        self.null = nn.Parameter(torch.zeros(width))

    def forward(self, segment_events: Tensor) -> Tensor:
        """(..., event features) -> (..., width)."""
        has_event = segment_events[..., :1] > 0
        return torch.where(has_event, self.projection(segment_events), self.null)
