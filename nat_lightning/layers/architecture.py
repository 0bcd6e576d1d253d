"""The plain description from which a network is built, and which a model folder stores."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, TypeVar, cast

from nat_lightning.base.errors import UserError
from nat_lightning.base.settings import parse, setting, settings, settings_of

MIN_LENGTH = 3  # of a target: bos, one token and eos
Lengths = TypeVar("Lengths", bound=Any)  # a tensor or an array


@settings("size")
class SizeSettings:
    """The widths and depths of a network."""

    width: int = setting(128, "Width of the hidden states.", ge=1)
    ffn_width: int = setting(512, "Width inside each feed-forward block.", ge=1)
    heads: int = setting(4, "Heads in each attention block. Twice this must divide width.", ge=1)
    encoder_layers: int = setting(3, "Layers of the encoder.", ge=1)
    decoder_layers: int = setting(3, "Layers of the decoder.", ge=1)

    def __post_init__(self) -> None:
        if self.width % (2 * self.heads):
            raise UserError(
                f"size.width={self.width} must be a multiple of twice size.heads={self.heads}."
            )


@settings("model.network")
class NetworkSettings:
    """The switches of our blocks. A family can add settings of its own."""

    family: str = setting("parallel", "parallel, ctc, dag, disco, autoregressive, or a plug-in's.")
    feedback: Literal["none", "predictions", "held"] = setting(
        "none", "What a layer is fed: the predictions below (DSLP), with revealed tokens held."
    )
    pre_norm: bool = setting(True, "Put the norm before each sublayer, not after it.")
    rotary: bool = setting(True, "Add rotary positions to self-attention.")
    soft_copy: bool = setting(True, "Start each masked position from nearby source states.")
    fused_positions: bool = setting(False, "Fuse token and position by a linear map, as CMLMC.")
    residual_fusion: bool = setting(
        True, "Make each fusion a sum plus a linear map, so that weight decay keeps the sum."
    )
    causal_attention: bool = setting(False, "Add a left-to-right self-attention, as CMLMC.")
    upsample: int | float | None = setting(
        None, "Decoder positions for each source token, in place of a length.", ge=1, le=16
    )
    max_positions: int = setting(512, "The most positions that a stack can hold.", ge=512)


@dataclass(frozen=True)
class Architecture:
    """Everything that decides a network's shape. `NetworkSettings` explains the switches."""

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
    upsample: float | None = None
    fused_positions: bool = False
    causal_heads: tuple[int, ...] = ()  # of CMLMC's second, left-to-right self-attention
    residual_fusion: bool = False
    options: dict[str, Any] = field(default_factory=dict, hash=False)  # the family's own settings
    provider: str | None = None  # the package or file of a plug-in's family, for a message
    # The fields below have no config key. nat-import sets them, and init_from passes them on.
    activation: str = "gelu"  # or relu, or gelu_tanh
    positions: str = "learned"  # or sinusoidal, or none
    scaled_embeddings: bool = True  # by √d
    embedding_norm: bool = False  # a norm on the sum of embeddings and positions
    final_norm: bool = True  # whether a pre-norm stack ends in a norm
    encoder: dict[str, Any] = field(default_factory=dict, hash=False)  # its fields that differ
    separate_source: bool = False  # the encoder has an embedding table of its own
    untied_output: bool = False  # so has the output layer
    absolute_length: bool = False  # the length's classes are lengths, and not offsets
    source_bos: bool = True  # whether the encoder reads the source's bos
    starts_from_eos: bool = False  # an autoregressive decoder's first input is eos, not bos
    least_length_cap: int = 0  # a beam may write this many tokens, however short its source
    mask_in_softmax: bool = True  # false if the mask's row is only a copy of unk's
    scored_ends: bool = False  # a parallel candidate's score includes its bos and eos

    def __post_init__(self) -> None:
        for name in ("encoder_heads", "decoder_heads", "cross_heads", "causal_heads"):
            object.__setattr__(self, name, tuple(getattr(self, name)))

    @classmethod
    def uniform(cls, *, vocab_size: int = 0, dropout: float = 0.1, **values: Any) -> Architecture:
        """Describe a network with equal layers, from the keys of `size` and `model.network`.

        Other keys are kept as the family's `options`.
        """
        size, switches = (_taken(kind, values) for kind in (SizeSettings, NetworkSettings))
        heads, shared = (size.heads,) * size.decoder_layers, asdict(switches)
        return cls(
            vocab_size=vocab_size,
            output_size=values.pop("output_size", None),
            dropout=dropout,
            width=size.width,
            ffn_width=size.ffn_width,
            head_width=size.width // size.heads,
            encoder_heads=(size.heads,) * size.encoder_layers,
            decoder_heads=heads,
            cross_heads=heads,
            causal_heads=heads if shared.pop("causal_attention") else (),
            options=values,
            **shared,
        )

    @property
    def decoder_layers(self) -> int:
        return len(self.decoder_heads)

    @property
    def longest_source(self) -> int:
        """The most source tokens, without bos and eos, that get all of their decoder positions."""
        return 100 * self.max_positions // round(100 * (self.upsample or 1)) - 2

    @property
    def of_encoder(self) -> Architecture:
        """The description that the encoder's blocks are built from."""
        return replace(self, encoder={}, **self.encoder)

    def upsampled(self, source_lengths: Lengths) -> Lengths:
        """The lengths times `upsample`, rounded up in whole numbers so that every device agrees."""
        assert self.upsample is not None
        percent = round(100 * self.upsample)
        if percent % 100 == 0:  # a traced division takes ten operators
            return cast(Lengths, source_lengths * (percent // 100))
        return cast(Lengths, (source_lengths * percent + 99) // 100)


def _taken(kind: type, values: dict[str, Any]) -> Any:
    """Make `kind` from its keys in `values`, which loses them."""
    return parse(kind, {name: values.pop(name) for name in settings_of(kind) if name in values})
