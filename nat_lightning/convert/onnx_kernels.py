"""Stand-ins for a network's blocks and readout that trace to ONNX Runtime's fast operators.

They have no meaning outside a trace.

ONNX Runtime's argmax is ten times slower than its maximum, so the vocabulary is split into blocks,
and only the best blocks are searched.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nat_lightning.inference.graphs import Readout
from nat_lightning.layers.attention import Attention, KeysValues
from nat_lightning.layers.network import Network
from nat_lightning.text.vocabulary import BLANK, FIRST_CONTENT_ID, MASK


def operator(
    name: str,
    inputs: Sequence[Tensor | None],
    shape: Any,
    dtype: torch.dtype = torch.float32,
    **attributes: Any,
) -> Tensor:
    """Trace one node of that name, whose output has this shape and type."""
    version = 1 if "::" in name else None
    return torch.onnx.ops.symbolic(
        name, inputs, attributes, dtype=dtype, shape=shape, version=version
    )


class FusedAttention(nn.Module):
    """`Attention`, with keys and values left as [batch, length, heads * head width]."""

    def __init__(self, attention: Attention, reads_source: bool) -> None:
        super().__init__()
        self.query, self.key, self.value = attention.query, attention.key, attention.value
        self.output, self.heads, self.reads_source = attention.output, attention.heads, reads_source
        self.is_rotary = attention.rotary is not None
        if attention.rotary is not None:
            self.cos, self.sin = (nn.Buffer(x.clone()) for x in attention.rotary.turns.unbind(-1))
            self.start = nn.Buffer(torch.zeros(1, dtype=torch.long))

    def project(self, context: Tensor, start: int = 0) -> KeysValues:
        return KeysValues(self._rotated(self.key(context)), self.value(context))

    def forward(
        self, states: Tensor, context: KeysValues, visible: Tensor, start: int = 0
    ) -> Tensor:
        grouped = states
        if self.reads_source:  # the length candidates share the source's rows
            grouped = states.reshape(context.keys.size(0), -1, states.size(-1))
        queries = self._rotated(self.query(grouped))
        barrier = torch.where(visible, 0.0, -1e9).expand(-1, -1, queries.size(1), -1)
        heads: dict[str, Any] = {"q_num_heads": self.heads, "kv_num_heads": self.heads}
        mixed = operator("Attention", [queries, *context, barrier], queries.shape, **heads)
        output: Tensor = self.output(mixed)
        return output.view(states.shape) if self.reads_source else output

    def _rotated(self, heads: Tensor) -> Tensor:
        if not self.is_rotary:
            return heads
        inputs: list[Tensor | None] = [heads, self.start, self.cos, self.sin]
        return operator(
            "com.microsoft::RotaryEmbedding",
            inputs,
            heads.shape,
            interleaved=1,
            num_heads=self.heads,
        )


_NEVER = -1e4  # the logit of a slot that only fills its block


class BlockReadout(Readout):
    """Finds the best token of the whole vocabulary, and its log-probability."""

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        table = network.output_weight.detach()
        content = len(table) - FIRST_CONTENT_ID
        self.blocks = math.isqrt(content)
        size = max(FIRST_CONTENT_ID, -(-content // self.blocks))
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
        return [*self._best(log_probs), *(log_probs[..., -1, each] for each in self.reserved)]

    def _best(self, by_block: Tensor) -> tuple[Tensor, Tensor]:
        """Find the best content token and its score, both [batch, length]."""
        scores, block = by_block.amax(-1)[..., :-1].max(-1)
        shape = (*block.shape, self.ids.size(1))
        chosen = operator("GatherND", [by_block, block[..., None]], shape, batch_dims=2)
        return chosen.argmax(-1) * self.blocks + block + FIRST_CONTENT_ID, scores

    def guesser(self) -> Callable[[Tensor], Tensor]:
        def guess(states: Tensor) -> Tensor:
            logits = self.projection(states).unflatten(-1, self.ids.shape)
            best, scores = self._best(logits)
            if self.first == BLANK:
                return torch.where(logits[..., -1, BLANK] >= scores, BLANK, best)
            return best

        return guess
