"""One linear layer for each member of an ensemble, applied in one call."""

import torch
from torch import Tensor, nn


class EnsembleLinear(nn.Linear):
    """The members' weights are consecutive rows, so with one member this has the parameters of nn.Linear."""

    def __init__(self, member_count: int, in_features: int, out_features: int, *, starts_at_zero: bool = False) -> None:
        super().__init__(in_features, member_count * out_features)
        self.member_count = member_count
        if starts_at_zero:
            nn.init.zeros_(self.weight)
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        """(members or 1, ..., in_features) -> (members, ..., out_features)."""
        rows = x.reshape(len(x), -1, self.in_features).expand(self.member_count, -1, -1)
        weight = self.weight.view(self.member_count, -1, self.in_features)
        output = torch.baddbmm(self.bias.view(self.member_count, 1, -1), rows, weight.mT)
        return output.view(self.member_count, *x.shape[1:-1], -1)
