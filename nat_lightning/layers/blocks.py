"""Transformer layers, with the norm before or after each sublayer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from nat_lightning.layers.architecture import Architecture
from nat_lightning.layers.attention import Attention, KeysValues, Rotary
from nat_lightning.layers.dropout import Dropout
from nat_lightning.layers.positions import Start


class Residual(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.pre_norm = shape.pre_norm
        self.norm = nn.LayerNorm(shape.width)
        self.dropout = Dropout(shape.dropout)

    def forward(self, states: Tensor, sublayer: Callable[[Tensor], Tensor]) -> Tensor:
        update: Tensor = self.dropout(sublayer(self.norm(states) if self.pre_norm else states))
        return states + update if self.pre_norm else self.norm(states + update)


def final_norm(shape: Architecture) -> nn.Module:
    return nn.LayerNorm(shape.width) if shape.pre_norm else nn.Identity()


def _self_attention(shape: Architecture, heads: int) -> Attention:
    rotary = Rotary(shape.head_width, shape.max_positions) if shape.rotary else None
    return Attention(shape.width, heads, shape.head_width, rotary)


def _feed_forward(shape: Architecture) -> nn.Module:
    return nn.Sequential(
        nn.Linear(shape.width, shape.ffn_width), nn.GELU(), nn.Linear(shape.ffn_width, shape.width)
    )


class EncoderLayer(nn.Module):
    def __init__(self, shape: Architecture, heads: int) -> None:
        super().__init__()
        self.self_attention = _self_attention(shape, heads)
        self.feed_forward = _feed_forward(shape)
        self.around_self, self.around_feed_forward = Residual(shape), Residual(shape)

    def forward(self, states: Tensor, visible: Tensor) -> Tensor:
        attention = self.self_attention
        states = self.around_self(states, lambda x: attention(x, attention.project(x), visible))
        output: Tensor = self.around_feed_forward(states, self.feed_forward)
        return output


@dataclass
class History:
    """One decoder layer's self-attention keys and values so far, for step-by-step decoding."""

    past: KeysValues | None = None
    padded_start: Tensor | None = None  # the next position, if `past` is padded at its front

    @property
    def start(self) -> Start:
        if self.padded_start is not None:
            return self.padded_start
        return 0 if self.past is None else self.past.keys.size(2)

    def extend(self, latest: KeysValues) -> KeysValues:
        self.past = latest if self.past is None else self.past.followed_by(latest)
        return self.past

    def keep(self, rows: Tensor) -> None:
        if self.past is not None:
            self.past = self.past.select(rows)


class DecoderLayer(nn.Module):
    def __init__(
        self, shape: Architecture, heads: int, cross_heads: int, causal_heads: int | None
    ) -> None:
        super().__init__()
        self.self_attention = _self_attention(shape, heads)
        self.cross_attention = Attention(shape.width, cross_heads, shape.head_width, None)
        self.feed_forward = _feed_forward(shape)
        self.around_self, self.around_cross = Residual(shape), Residual(shape)
        self.around_feed_forward = Residual(shape)
        self.causal_attention = None
        if causal_heads is not None:
            self.causal_attention = _self_attention(shape, causal_heads)
            self.around_causal = Residual(shape)

    def forward(
        self,
        states: Tensor,
        visible: Tensor | None,
        source: KeysValues,
        source_visible: Tensor,
        *,
        context: Tensor | None = None,
        history: History | None = None,
    ) -> Tensor:
        """Self-attention reads `context` if given, otherwise the states and their `history`."""

        def attend_to_target(queries: Tensor) -> Tensor:
            start = 0 if history is None else history.start
            target = self.self_attention.project(queries if context is None else context, start)
            if history is not None:
                target = history.extend(target)
            attended: Tensor = self.self_attention(queries, target, visible, start)
            return attended

        states = self.around_self(states, attend_to_target)
        if (causal := self.causal_attention) is not None and visible is not None:
            order = torch.arange(states.size(1), device=states.device)
            earlier = visible & (order <= order[:, None])
            states = self.around_causal(states, lambda x: causal(x, causal.project(x), earlier))
        states = self.around_cross(
            states, lambda queries: self.cross_attention(queries, source, source_visible)
        )
        output: Tensor = self.around_feed_forward(states, self.feed_forward)
        return output
