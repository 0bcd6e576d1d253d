"""Multi-head attention. `visible` masks are true where a query may look."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from nat_lightning.layers.positions import Start, rows_from

_GPU_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
# Below this many keys, two batched products are faster than the CPU's fused kernel. From there on,
# that kernel also saves the backward pass from keeping length² weights for each head.
_FUSED_LENGTH = 80


class KeysValues(NamedTuple):
    """The keys and values that one attention block reads."""

    keys: Tensor  # [batch, heads, length, head width]
    values: Tensor

    def select(self, rows: Tensor) -> KeysValues:
        return KeysValues(self.keys.index_select(0, rows), self.values.index_select(0, rows))

    def followed_by(self, later: KeysValues) -> KeysValues:
        return KeysValues(
            torch.cat([self.keys, later.keys], 2), torch.cat([self.values, later.values], 2)
        )


class Rotary(nn.Module):
    """Rotary positions (Su et al. 2021), as one complex product."""

    turns: Tensor

    def __init__(self, head_width: int, max_positions: int) -> None:
        super().__init__()
        frequencies = 10_000 ** (-torch.arange(0, head_width, 2) / head_width)
        angles = torch.outer(torch.arange(max_positions), frequencies)
        turns = torch.stack([angles.cos(), angles.sin()], -1)
        self.register_buffer("turns", turns, persistent=False)

    def forward(self, heads: Tensor, start: Start) -> Tensor:
        """Rotate `heads`, [batch, heads, length, head width], whose first position is `start`."""
        turns = rows_from(self.turns, start, heads.size(2))
        pairs = heads.to(turns.dtype).unflatten(-1, (-1, 2))
        if torch.compiler.is_compiling():  # the compiler fuses real products, but not complex ones
            (x, y), (cos, sin) = pairs.unbind(-1), turns.unbind(-1)
            return torch.stack([x * cos - y * sin, x * sin + y * cos], -1).flatten(-2)
        turned = torch.view_as_complex(pairs) * torch.view_as_complex(turns)
        return torch.view_as_real(turned).flatten(-2)


class Attention(nn.Module):
    """Multi-head attention in two steps, so that callers can keep what `project` gives."""

    def __init__(self, width: int, heads: int, head_width: int, rotary: Rotary | None) -> None:
        super().__init__()
        self.heads, self.head_width, self.rotary = heads, head_width, rotary
        self.query, self.key, self.value = (nn.Linear(width, heads * head_width) for _ in range(3))
        self.output = nn.Linear(heads * head_width, width)
        # An observer is given the attention weights, [batch, heads, queries, keys].
        self.observer: Callable[[Tensor], None] | None = None
        # A gate scales the heads' outputs, [batch, queries, heads, head width].
        self.gate: Callable[[Tensor], Tensor] | None = None

    def project(self, context: Tensor, start: Start = 0) -> KeysValues:
        """Compute the keys and values of `context`, whose first position is `start`."""
        return KeysValues(self._split(self.key(context), start), self._split(self.value(context)))

    def forward(
        self, states: Tensor, context: KeysValues, visible: Tensor | None, start: Start = 0
    ) -> Tensor:
        # Consecutive rows may share a context (beams, length candidates): they attend as one row.
        grouped = states.reshape(context.keys.size(0), -1, states.size(-1))
        projected = self.query(grouped)
        queries = self._split(projected, start)
        if self.observer is not None:
            self.observer(_weights(queries, context.keys, visible))
        mixed = _attend(queries, context, visible).transpose(1, 2)
        if self.gate is not None:
            mixed = self.gate(mixed)
        merged = mixed.to(projected.dtype, memory_format=torch.contiguous_format).flatten(2)
        output: Tensor = self.output(merged)
        return output.view(states.shape)

    def _split(self, projected: Tensor, rotate_from: Start | None = None) -> Tensor:
        heads: Tensor = projected.unflatten(-1, (self.heads, self.head_width)).transpose(1, 2)
        dtype = projected.dtype
        if heads.is_cpu:
            # At sentence lengths, the CPU attends faster in fp32 than in half precision.
            exact = self.query.weight.dtype
            heads = heads.to(exact, memory_format=torch.contiguous_format).contiguous()
            dtype = exact
        if self.rotary is not None and rotate_from is not None:
            heads = self.rotary(heads, rotate_from).to(dtype)
        return heads


def _attend(queries: Tensor, context: KeysValues, visible: Tensor | None) -> Tensor:
    if not queries.is_cpu:
        # Not cuDNN's kernel, which plans anew for each shape: nearly every batch has its own.
        with sdpa_kernel(_GPU_KERNELS):
            return F.scaled_dot_product_attention(queries, context.keys, context.values, visible)
    with torch.autocast("cpu", enabled=False):
        # A traced graph serves every length, so it cannot choose by length.
        if not torch.compiler.is_compiling() and context.keys.size(2) >= _FUSED_LENGTH:
            return F.scaled_dot_product_attention(queries, context.keys, context.values, visible)
        return _weights(queries, context.keys, visible) @ context.values


def _weights(queries: Tensor, keys: Tensor, visible: Tensor | None) -> Tensor:
    scores = queries @ keys.mT
    scale: float = queries.size(-1) ** -0.5
    if visible is None:
        return (scores * scale).softmax(-1)
    return torch.add(torch.where(visible, 0.0, -torch.inf), scores, alpha=scale).softmax(-1)
