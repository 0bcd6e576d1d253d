"""Transformer layers, with the norm before or after each sublayer, and the encoder."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nat_lightning.layers.architecture import Architecture
from nat_lightning.layers.attention import Attention, KeysValues, Rotary
from nat_lightning.layers.dropout import Dropout
from nat_lightning.layers.positions import Positions, Start

_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "gelu": nn.GELU,
    "gelu_tanh": partial(nn.GELU, "tanh"),
    "relu": nn.ReLU,
}


class Residual(nn.Module):
    """Wraps a sublayer in its norm, its dropout and the residual connection."""

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.pre_norm = config.pre_norm
        self.norm = nn.LayerNorm(config.width)
        self.dropout = Dropout(config.dropout)

    def forward(self, states: Tensor, sublayer: Callable[[Tensor], Tensor]) -> Tensor:
        update: Tensor = self.dropout(sublayer(self.norm(states) if self.pre_norm else states))
        return states + update if self.pre_norm else self.norm(states + update)


def final_norm(config: Architecture) -> nn.Module:
    """Make the norm at the top of a stack, which only pre-norm layers need."""
    return nn.LayerNorm(config.width) if config.pre_norm and config.final_norm else nn.Identity()


def _self_attention(config: Architecture, heads: int) -> Attention:
    rotary = Rotary(config.head_width, config.max_positions) if config.rotary else None
    return Attention(config.width, heads, config.head_width, rotary)


def _feed_forward(config: Architecture) -> nn.Module:
    return nn.Sequential(
        nn.Linear(config.width, config.ffn_width),
        _ACTIVATIONS[config.activation](),
        nn.Linear(config.ffn_width, config.width),
    )


class EncoderLayer(nn.Module):
    """Self-attention and a feed-forward block."""

    def __init__(self, config: Architecture, heads: int) -> None:
        super().__init__()
        self.self_attention = _self_attention(config, heads)
        self.feed_forward = _feed_forward(config)
        self.around_self, self.around_feed_forward = Residual(config), Residual(config)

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
    """Self-attention, attention to the source, and a feed-forward block. `index` counts from 0."""

    def __init__(self, config: Architecture, index: int) -> None:
        super().__init__()
        self.self_attention = _self_attention(config, config.decoder_heads[index])
        cross_heads = config.cross_heads[index]
        self.cross_attention = Attention(config.width, cross_heads, config.head_width, None)
        self.feed_forward = _feed_forward(config)
        self.around_self, self.around_cross = Residual(config), Residual(config)
        self.around_feed_forward = Residual(config)
        self.causal_attention = None
        if config.causal_heads:
            self.causal_attention = _self_attention(config, config.causal_heads[index])
            self.around_causal = Residual(config)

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
        """Compute the layer's output for `states`, [batch, length, width].

        `visible` is true at the target positions that may be attended to. Self-attention reads
        `context` if it is given, and otherwise the states and their `history`.
        """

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


class Encoder(nn.Module):
    """Turns a source's embeddings into states. `present` is false at padding."""

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.reads_bos = config.source_bos
        self.positions = Positions(config)
        self.layers = nn.ModuleList(EncoderLayer(config, heads) for heads in config.encoder_heads)
        self.norm = final_norm(config)

    def forward(self, embedded: Tensor, present: Tensor) -> Tensor:
        if self.reads_bos:
            states = self.positions(embedded)
        else:  # bos keeps its column, which nothing attends to, so that every shape is as usual
            states = F.pad(self.positions(embedded[:, 1:]), (0, 0, 1, 0))
        for layer in self.layers:
            states = layer(states, present[:, None, None])
        output: Tensor = self.norm(states)
        return output
