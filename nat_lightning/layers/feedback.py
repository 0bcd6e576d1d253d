"""Fusion of a layer's input with the tokens that the layer below predicted."""

import torch
from torch import Tensor, nn


class Fusion(nn.Module):
    """W·[states ; embedded tokens] (+ b)."""

    def __init__(self, width: int, bias: bool) -> None:
        super().__init__()
        self.linear = nn.Linear(2 * width, width, bias=bias)

    @torch.no_grad()
    def pass_states_through(self) -> None:
        """Make the states' half of W the identity, so that depth does not shrink the signal."""
        width = self.linear.out_features
        self.linear.weight[:, :width] = torch.eye(width)

    def forward(self, states: Tensor, embedded: Tensor) -> Tensor:
        fused: Tensor = self.linear(torch.cat([states, embedded.to(states.dtype)], -1))
        return fused
