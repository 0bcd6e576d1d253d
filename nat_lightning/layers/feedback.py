"""Fusion of a layer's input with the tokens that the layer below predicted."""

import torch
from torch import Tensor, nn


class Fusion(nn.Module):
    """W·[states ; embedded tokens] (+ b)."""

    def __init__(self, width: int, bias: bool) -> None:
        super().__init__()
        self.linear = nn.Linear(2 * width, width, bias=bias)

    @torch.no_grad()
    def start_as_sum(self) -> None:
        """Add the two inputs, so that both reach the top of the stack from the first update."""
        width = self.linear.out_features
        self.linear.weight[:, :width] = torch.eye(width)
        # Embeddings arrive here without the √d that they get at a stack's input.
        self.linear.weight[:, width:] += torch.eye(width) * width**0.5 / 2

    def forward(self, states: Tensor, tokens: Tensor, embedding: nn.Module) -> Tensor:
        fused: Tensor = self.linear(torch.cat([states, embedding(tokens).to(states.dtype)], -1))
        return fused
