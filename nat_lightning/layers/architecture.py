"""The plain description from which a network is built, and which a model folder stores."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from nat_lightning.errors import (
    UserError,
    checked_flag,
    require_choice,
    require_number,
    require_whole_number,
)


@dataclass(frozen=True)
class Architecture:
    family: str
    vocab_size: int
    width: int
    ffn_width: int
    head_width: int
    # One head count for each layer, since pruning leaves layers unequal.
    encoder_heads: tuple[int, ...]
    decoder_heads: tuple[int, ...]
    cross_heads: tuple[int, ...]
    dropout: float
    pre_norm: bool
    rotary: bool
    soft_copy: bool
    feedback: str = "none"
    output_size: int | None = None  # only ids below it are predicted; None is all
    max_positions: int = 512
    upsample: float | None = None  # decoder positions for each of the source's; None predicts them
    fused_positions: bool = False  # CMLMC's linear map of [token ; position], in place of their sum
    causal_heads: tuple[int, ...] = ()  # of CMLMC's second, left-to-right self-attention

    def __post_init__(self) -> None:
        for name in ("encoder_heads", "decoder_heads", "cross_heads", "causal_heads"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        for name in ("pre_norm", "rotary", "soft_copy", "fused_positions"):
            checked_flag(f"model.network.{name}", getattr(self, name))
        require_number("model.dropout", self.dropout, 0, 0.99)
        require_choice("model.network.feedback", self.feedback, ("none", "predictions", "held"))
        require_whole_number("model.network.max_positions", self.max_positions, least=512)
        if self.upsample is not None:
            require_number("model.upsample", self.upsample, 1, 16)

    @classmethod
    def uniform(
        cls,
        *,
        width: int,
        ffn_width: int,
        heads: int,
        encoder_layers: int,
        decoder_layers: int,
        causal_attention: bool = False,
        **rest: Any,
    ) -> Architecture:
        """An architecture with `heads` heads in every attention block."""
        require_whole_number("size.width", width)
        require_whole_number("size.ffn_width", ffn_width)
        require_whole_number("size.heads", heads)
        require_whole_number("size.encoder_layers", encoder_layers)
        require_whole_number("size.decoder_layers", decoder_layers)
        checked_flag("model.network.causal_attention", causal_attention)
        if width % (2 * heads):
            raise UserError(f"size.width={width} must be a multiple of twice size.heads={heads}.")
        return cls(
            width=width,
            ffn_width=ffn_width,
            head_width=width // heads,
            encoder_heads=(heads,) * encoder_layers,
            decoder_heads=(heads,) * decoder_layers,
            cross_heads=(heads,) * decoder_layers,
            causal_heads=(heads,) * decoder_layers if causal_attention else (),
            **rest,
        )

    @property
    def decoder_layers(self) -> int:
        return len(self.decoder_heads)
