"""The left-to-right Transformer."""

import torch
from torch import Tensor

from nat_lightning.layers.blocks import History
from nat_lightning.networks.base import Memory, Network


class AutoregressiveNetwork(Network):
    def decode(self, memory: Memory, tokens: Tensor) -> Tensor:
        """States [batch, length, width], each of which predicts the following token."""
        length = tokens.size(1)
        causal = torch.ones(length, length, dtype=torch.bool, device=tokens.device).tril()
        return self._run(memory, tokens, causal, [History() for _ in self.layers])

    def step(self, memory: Memory, latest: Tensor, histories: list[History]) -> Tensor:
        """States [batch, width] after one more token. Extends each layer's history."""
        return self._run(memory, latest[:, None], None, histories)[:, 0]

    def _run(
        self, memory: Memory, tokens: Tensor, visible: Tensor | None, histories: list[History]
    ) -> Tensor:
        states = self.positions(self.embed(tokens), len(histories[0]))
        for layer, source, history in zip(self.layers, memory.projected, histories, strict=True):
            states = layer(states, visible, source, memory.visible, history=history)
        output: Tensor = self.norm(states)
        return output
