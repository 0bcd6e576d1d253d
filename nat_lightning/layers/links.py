"""The links of a DA-Transformer's graph."""

import torch
from torch import Tensor, nn

from nat_lightning.layers.architecture import Architecture

_MIN_PROBABILITY = 1e-30  # so that a path that exists never has probability zero


class Links(nn.Module):
    """A gated mixture of attention heads, each over a vertex's successors."""

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.head_width = config.head_width
        self.positions = nn.Embedding(config.max_positions, config.width)
        self.query, self.key = (nn.Linear(2 * config.width, config.width) for _ in range(2))
        self.gates = nn.Linear(2 * config.width, config.width // config.head_width)

    def forward(self, states: Tensor, present: Tensor) -> Tensor:
        """Return log-probabilities [batch, from, to], never in half precision. -inf is no link."""
        order, exact = torch.arange(states.size(1), device=states.device), self.positions.weight
        joined = torch.cat([states, exact[order].to(states.dtype).expand_as(states)], -1)
        queries, keys = (
            each(joined).to(exact.dtype).unflatten(-1, (-1, self.head_width)).transpose(1, 2)
            for each in (self.query, self.key)
        )
        gates = self.gates(joined).to(exact.dtype).softmax(-1).mT[..., None]
        allowed = (order > order[:, None]) & present[:, None]
        with torch.autocast(states.device.type, enabled=False):
            # Finite, since the last vertex and the padding have no successor.
            barrier = torch.where(allowed, 0.0, -1e9)[:, None]
            by_head = (queries * self.head_width**-0.5 @ keys.mT).add_(barrier).softmax(-1)
            mixed: Tensor = (gates * by_head).sum(1).clamp(min=_MIN_PROBABILITY)
            return mixed.log().masked_fill(~allowed, -torch.inf)
