"""The asynchronous noise schedule."""

import torch
from torch import Tensor


def compute_signal_level(flow_time: Tensor, length: int, window: int) -> Tensor:
    """Return each position's signal level at `flow_time`, where 0 is clean: (...) -> (..., length).

    At most `window` positions are partly noised at once, and later ones are noisier. With window == length this is
    the diagonal of ReDiTT's A(s).
    """
    remaining_count = torch.arange(length - 1, -1, -1, device=flow_time.device)
    offset = flow_time[..., None] * (length + window - 1)
    return (1 + (remaining_count - offset) / window).clamp(0, 1)
