"""Fusion of a layer's input with the tokens that the layer below predicted."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from nat_lightning.layers.architecture import Architecture

# A lower layer's output states -> the tokens to feed to the next layer, [batch, length].
Feed = Callable[[Tensor], Tensor]


class Fusion(nn.Module):
    """Mixes hidden states h with the embeddings e of tokens: W·[h ; e] (+ b).

    A residual fusion adds h + e·√d/2 to that. Both forms can compute the same functions, but
    weight decay pulls the residual one towards the sum, and the plain one towards zero.
    """

    def __init__(self, config: Architecture, bias: bool) -> None:
        super().__init__()
        self.linear = nn.Linear(2 * config.width, config.width, bias=bias)
        self.is_residual = config.residual_fusion
        # Embeddings arrive here without the √d that they get at a stack's input.
        self.token_scale = config.width**0.5 / 2

    def matrices(self) -> tuple[Tensor, Tensor]:
        """Return the A and B with which the fusion is A·h + B·e (+ b)."""
        of_states, of_tokens = self.linear.weight.detach().chunk(2, 1)
        identity = torch.eye(len(of_states), device=of_states.device) * self.is_residual
        return of_states + identity, of_tokens + identity * self.token_scale

    @torch.no_grad()
    def start_as_sum(self) -> None:
        """Set the weights to add the two inputs, so that both reach the top layer at once."""
        width = self.linear.out_features
        if self.is_residual:
            self.linear.weight[:, :width] = 0
        else:
            self.linear.weight[:, :width] = torch.eye(width)
            self.linear.weight[:, width:] += torch.eye(width) * self.token_scale

    def forward(self, states: Tensor, tokens: Tensor, embedding: nn.Module) -> Tensor:
        embedded = embedding(tokens).to(states.dtype)
        fused: Tensor = self.linear(torch.cat([states, embedded], -1))
        return states.add(embedded, alpha=self.token_scale) + fused if self.is_residual else fused
