"""Finds the best tokens in an export.

ONNX Runtime's argmax is ten times slower than its maximum, so the vocabulary is split into blocks,
and only the best blocks are searched.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nat_lightning.inference.graphs import Readout
from nat_lightning.layers.network import Network
from nat_lightning.text.vocabulary import BLANK, FIRST_CONTENT_ID, MASK

_NEVER = -1e4  # the logit of a slot that only fills its block


class BlockReadout(Readout):
    """Finds the best token of the whole vocabulary, and its log-probability.

    With `pooled` above 0, the layers between the first and the last choose what they feed upward
    from the first layer's best few tokens at every position of the sentence.
    """

    def __init__(self, network: Network, pooled: int) -> None:
        super().__init__(network)
        self.network, table = network, network.output_weight.detach()
        content = len(table) - FIRST_CONTENT_ID
        self.blocks = math.isqrt(content)
        size = max(FIRST_CONTENT_ID, -(-content // self.blocks))
        self.pooled = min(pooled, self.blocks) if network.depth > 2 else 0
        # Ids go to the blocks in turn, so the commonest are apart. Reserved ids fill the last.
        dealt = torch.arange(size * self.blocks).view(size, -1).T + FIRST_CONTENT_ID
        reserved = F.pad(
            torch.arange(FIRST_CONTENT_ID), (0, size - FIRST_CONTENT_ID), value=len(table)
        )
        ids = torch.cat([dealt, reserved[None]])
        is_filler = ((ids >= len(table)) | ((ids == MASK) & (not self.with_mask))).flatten()
        self.ids = nn.Buffer(ids.clamp(max=len(table) - 1))
        self.projection = nn.Linear(table.size(1), len(is_filler), device="meta")
        self.projection.weight = nn.Parameter(table[self.ids.flatten()] * ~is_filler[:, None])
        self.projection.bias = nn.Parameter(is_filler * _NEVER)

    def forward(self, states: Tensor) -> list[Tensor]:
        log_probs = self.projection(states).log_softmax(-1).unflatten(-1, self.ids.shape)
        best, scores = self._best(log_probs, 1)
        return [best[..., 0], scores[..., 0], *(log_probs[..., -1, each] for each in self.reserved)]

    def _best(self, by_block: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Find the best content token in the `count` best blocks, [batch, length, count]."""
        scores, blocks = by_block.amax(-1)[..., :-1].topk(count)
        shape = (*blocks.shape, self.ids.size(1))
        chosen = torch.onnx.ops.symbolic(
            "GatherND",
            [by_block, blocks[..., None]],
            {"batch_dims": 2},
            dtype=scores.dtype,
            shape=shape,
        )
        return chosen.argmax(-1) * self.blocks + blocks + FIRST_CONTENT_ID, scores

    def guesser(self) -> Callable[[Tensor], Tensor]:
        listed: list[Tensor] = []  # ids [batch, candidates] and their embeddings

        def guess(states: Tensor) -> Tensor:
            if listed:
                ids, embedded = listed
                return ids.gather(1, (states @ embedded.mT).argmax(-1))
            logits = self.projection(states).unflatten(-1, self.ids.shape)
            best, scores = self._best(logits, self.pooled or 1)
            if self.pooled:
                ids = F.pad(best.flatten(1), (int(self.first == BLANK), 0), value=BLANK)
                listed.extend([ids, self.network.output_table(ids)])
            if self.first == BLANK:
                return torch.where(logits[..., -1, BLANK] >= scores[..., 0], BLANK, best[..., 0])
            return best[..., 0]

        return guess
