"""Stand-ins for a network's blocks and readout that trace to ONNX Runtime's fast operators.

They have no meaning outside a trace.

ONNX Runtime's argmax is ten times slower than its maximum, so the vocabulary is split into blocks,
and only the best blocks are searched.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nat_lightning.inference.graphs import Readout
from nat_lightning.layers.attention import Attention, KeysValues
from nat_lightning.layers.feedback import Fusion
from nat_lightning.layers.network import Network
from nat_lightning.text.vocabulary import BLANK, FIRST_CONTENT_ID, MASK

# Without VNNI, x86 sums pairs of products in 16 bits, which larger weights would overflow.
_LARGEST_WEIGHT = 64


def _operator(name: str, inputs: list[Tensor | None], shape: Any, **attributes: Any) -> Tensor:
    version = 1 if "::" in name else None
    return torch.onnx.ops.symbolic(
        name, inputs, attributes, dtype=torch.float32, shape=shape, version=version
    )


def _quantised(rows: Tensor, largest: int) -> tuple[Tensor, Tensor]:
    """Quantise to int8 values, with one scale for each row."""
    rows = rows.detach()
    scales = rows.abs().amax(1).clamp(min=1e-12) / largest
    return (rows / scales[:, None]).round().to(torch.int8), scales


class Int8Linear(nn.Module):
    """A linear layer whose weights are int8, with a scale for each output."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        values, scales = _quantised(weight, _LARGEST_WEIGHT)
        self.values, self.scales = nn.Buffer(values.T.contiguous()), nn.Buffer(scales)
        self.bias = bias

    def forward(self, states: Tensor) -> Tensor:
        inputs = [states, self.values, self.scales, None, self.bias]
        return _operator(
            "com.microsoft::DynamicQuantizeMatMul", inputs, (*states.shape[:-1], len(self.scales))
        )


class Int8Embedding(nn.Module):
    """An embedding table in int8, with a scale for each row."""

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        values, scales = _quantised(table, 127)
        self.values, self.scales = nn.Buffer(values), nn.Buffer(scales[:, None])

    def forward(self, tokens: Tensor) -> Tensor:
        look_up = nn.functional.embedding
        return look_up(tokens, self.values).float() * look_up(tokens, self.scales)


class Int8Fusion(nn.Module):
    """Computes the fusion W·[h ; E[t]] + b as A·h + table[t], in int8.

    A carries the whole residual stream, so its diagonal, which dwarfs the rest, stays exact.
    """

    def __init__(self, fusion: Fusion, embeddings: Tensor) -> None:
        super().__init__()
        of_states, of_tokens = fusion.matrices()
        self.diagonal = nn.Buffer(of_states.diagonal().clone())
        self.rest = Int8Linear(of_states - self.diagonal.diag(), fusion.linear.bias)
        self.table = Int8Embedding(embeddings @ of_tokens.T)

    def forward(self, states: Tensor, tokens: Tensor, _: nn.Module) -> Tensor:
        fused: Tensor = self.rest(states) + states * self.diagonal + self.table(tokens)
        return fused


class FastGelu(nn.Module):
    """GELU by way of tanh, which is faster and errs by less than int8 rounds."""

    def forward(self, states: Tensor) -> Tensor:
        return _operator("com.microsoft::FastGelu", [states], states.shape)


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
        heads = {"q_num_heads": self.heads, "kv_num_heads": self.heads}
        mixed = _operator("Attention", [queries, *context, barrier], queries.shape, **heads)
        output: Tensor = self.output(mixed)
        return output.view(states.shape) if self.reads_source else output

    def _rotated(self, heads: Tensor) -> Tensor:
        if not self.is_rotary:
            return heads
        inputs: list[Tensor | None] = [heads, self.start, self.cos, self.sin]
        return _operator(
            "com.microsoft::RotaryEmbedding",
            inputs,
            heads.shape,
            interleaved=1,
            num_heads=self.heads,
        )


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
