"""Stand-ins for a network's blocks that trace to ONNX Runtime's fused and int8 operators.

They have no meaning outside a trace.
"""

from typing import Any

import torch
from torch import Tensor, nn

from nat_lightning.layers.attention import Attention, KeysValues
from nat_lightning.layers.feedback import Fusion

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
