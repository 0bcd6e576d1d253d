"""What all families share: the embeddings, the encoder and a stack of decoder layers."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import torch
from torch import Tensor, nn

from nat_lightning.base.errors import UserError
from nat_lightning.base.settings import parse, settings
from nat_lightning.layers.architecture import Architecture
from nat_lightning.layers.attention import KeysValues
from nat_lightning.layers.blocks import DecoderLayer, Encoder, final_norm
from nat_lightning.layers.feedback import Fusion
from nat_lightning.layers.length import LengthHead, upsampled_lengths
from nat_lightning.layers.positions import Positions, soft_copy
from nat_lightning.text.vocabulary import BOS, FIRST_CONTENT_ID, MASK, PAD, UNK


@dataclass(frozen=True)
class Memory:
    """An encoded source. Any number of consecutive decoder rows can share each of its rows."""

    states: Tensor  # [sentences, source length, width]
    present: Tensor  # [sentences, source length], false at padding
    projected: list[KeysValues]  # for each decoder layer; reused by every pass and candidate
    length_logits: Tensor | None = None  # a compiled or exported encoder finds them at once

    @property
    def visible(self) -> Tensor:
        """`present`, shaped as an attention mask."""
        return self.present[:, None, None]

    def select(self, rows: Tensor) -> Memory:
        """Return the memory of these sentences alone."""
        projected = [layer.select(rows) for layer in self.projected]
        return Memory(self.states[rows], self.present[rows], projected)


@dataclass(frozen=True)
class LayerOutput:
    """What one decoder layer writes for one sentence in one pass. Tensors are [length]."""

    iteration: int  # from 1
    layer: int  # from 1
    masked: Tensor  # where the pass's input held no token
    tokens: Tensor  # the blank at a frame or vertex that writes nothing
    scores: Tensor  # log-probabilities
    ids: list[int]  # a row whose content is the translation


@dataclass(frozen=True)
class PositionOutputs:
    """What each decoder position wrote in a translation, for attention maps."""

    tokens: list[int]  # padding at a repeat that was merged
    unused: tuple[int, ...] = ()  # the positions that play no part, as vertices off the path
    writers: Tensor | None = None  # the position that wrote each token, if not its own


@settings("model.network")
class NoSettings:
    """The settings of a family that adds none."""


class Network(nn.Module):
    """An encoder and a decoder. A subclass is a family, and says below how it is to be used."""

    # Its own keys under model.network, as a `settings` class. A network has them as `options`.
    Settings: ClassVar[type] = NoSettings
    # Which of the keys feedback, causal_attention and upsample it takes.
    switches: ClassVar[tuple[str, ...]] = ()
    # The protocol that it answers, from search/protocols.py. Any search for that one suits it.
    decoder: ClassVar[type]
    searches: ClassVar[tuple[str, ...]]  # by name; the first is the default
    # Whether one pass predicts every position, so that any layer can be the exit.
    is_parallel: ClassVar[bool] = False
    predicts_length: ClassVar[bool] = False
    # Whether it can be shown part of a target, as the λ1 probe does.
    can_glance: ClassVar[bool] = False
    # Whether equal neighbours in a target need a position between them, as CTC's do.
    repeats_need_room: ClassVar[bool] = False
    # What runs it outside PyTorch: "onnx", "ctranslate2", or None if nothing does.
    runtime: ClassVar[str | None] = None
    first_output: ClassVar[int] = FIRST_CONTENT_ID  # the lowest id that a position can predict

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = config = architecture
        self.options: Any = parse(self.Settings, config.options)
        # The tokens whose repeats are never merged. A model sets them from its tokenizer.
        self.repeatable_ids = torch.empty(0, dtype=torch.long)
        self.embedding = nn.Embedding(config.vocab_size, config.width)
        self.source_embedding, self.output_embedding = (
            nn.Embedding(config.vocab_size, config.width) if is_own else None
            for is_own in (config.separate_source, config.untied_output)
        )
        self.encoder = Encoder(config.of_encoder)
        self.positions = Positions(config)
        self.layers = nn.ModuleList(map(self.decoder_layer, range(config.decoder_layers)))
        self.norm = final_norm(config)
        if self.predicts_length:
            self.length_head = LengthHead(config.width, config.absolute_length)

    def decoder_layer(self, index: int) -> DecoderLayer:
        """Make the decoder's layer `index`, counted from 0. Override it to use your own block."""
        return DecoderLayer(self.architecture, index)

    @property
    def output_table(self) -> nn.Embedding:
        """The table whose rows give the logits: `embedding`, unless the output is untied."""
        return self.output_embedding or self.embedding

    @property
    def output_weight(self) -> Tensor:
        """The output projection: the embeddings of the tokens that the decoder can write."""
        return self.output_table.weight[: self.architecture.output_size]

    @property
    def depth(self) -> int:
        """The number of decoder layers."""
        return len(self.layers)

    @property
    def device(self) -> torch.device:
        return self.embedding.weight.device

    def parameter_count(self, depth: int) -> int:
        """Count the parameters used when the decoder exits at layer `depth`."""
        unused = tuple(
            f"{stack}.{k}." for stack in ("layers", "fusions") for k in range(depth, self.depth)
        )
        return sum(p.numel() for name, p in self.named_parameters() if not name.startswith(unused))

    @property
    def floats_per_position_pair(self) -> int:
        """How many numbers a training step keeps for each pair of decoder positions."""
        return 0

    def token_costs(self, source_lengths: Tensor, target_lengths: Tensor) -> Tensor:
        """Estimate the memory that training on each pair takes, in tokens of a plain Transformer.

        The lengths count bos and eos. `data.micro_batch_tokens` limits these costs.
        """
        config, positions = self.architecture, torch.maximum(source_lengths, target_lengths)
        if config.upsample is not None:
            positions = torch.maximum(positions, upsampled_lengths(config, source_lengths))
        # A layer keeps about sixteen states and two feed-forward activations for each position.
        floats_per_position = self.depth * (16 * config.width + 2 * config.ffn_width)
        return positions + positions**2 * self.floats_per_position_pair // floats_per_position

    def embed(self, tokens: Tensor, table: nn.Embedding | None = None) -> Tensor:
        """Look the tokens up in `table` or else `embedding`, scaled by √d for a stack's input."""
        embedded: Tensor = (table or self.embedding)(tokens)
        config = self.architecture
        # With fused positions, the √d is needed only to match the scale of soft-copied states.
        is_scaled = config.scaled_embeddings and (config.soft_copy or not config.fused_positions)
        return embedded * math.sqrt(config.width) if is_scaled else embedded

    def embed_with_copy(self, memory: Memory, tokens: Tensor) -> Tensor:
        """Embed the tokens, with soft-copied source states at masks if the recipe has them."""
        embedded = self.embed(tokens)
        if not self.architecture.soft_copy:
            return embedded
        copied = soft_copy(memory.states, memory.present, tokens != PAD)
        return torch.where((tokens == MASK)[..., None], copied, embedded)

    def encode(self, source: Tensor, depth: int | None = None) -> Memory:
        """Encode a padded batch, with keys and values for the first `depth` decoder layers."""
        present = source != PAD
        if not self.architecture.source_bos:
            present = present & (source != BOS)
        states = self.encoder(self.embed(source, self.source_embedding), present)
        layers = cast(list[DecoderLayer], list(self.layers)[:depth])
        states = self.encoder_output(states, present)
        return Memory(states, present, [layer.cross_attention.project(states) for layer in layers])

    def encoder_output(self, states: Tensor, present: Tensor) -> Tensor:
        """Return the source states that the decoder reads. Override it to change them."""
        return states

    def length_logits(self, memory: Memory) -> Tensor:
        """Score the target's length as an offset from the source's, [sentences, classes]."""
        logits: Tensor = self.length_head(memory.states, memory.present)
        return logits

    def forced_scores(self, source: Tensor, targets: Tensor) -> Tensor:
        """Return a log-probability for each target token after bos, and 0 at padding.

        A row's sum, eos included, is the family's log p(target | source).
        """
        raise UserError(
            f"The {self.architecture.family} family gives no probability to a given translation: "
            "it does not define forced_scores."
        )

    def following_tokens(self, targets: Tensor) -> Tensor:
        """Return the tokens after bos, with unk for any that the decoder cannot write."""
        return targets[:, 1:].masked_fill(targets[:, 1:] >= len(self.output_weight), UNK)

    def trace(self, search: Any, source: Tensor, decoding: Any) -> list[LayerOutput]:
        """Record what each layer writes in each pass, as `search` translates one sentence."""
        raise NotImplementedError

    def replay(self, search: Any, source: Tensor, decoding: Any) -> Callable[[], PositionOutputs]:
        """Make a function that translates one sentence in whole passes, to read its attention."""
        raise NotImplementedError

    @torch.no_grad()
    def initialise(self) -> None:
        """Draw new weights as BERT does. With pre-norm, embeddings are larger and fusions add."""
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=0.02)
            if isinstance(module, nn.Linear) and module.bias is not None:
                nn.init.zeros_(module.bias)
        if self.architecture.pre_norm:
            nn.init.normal_(self.embedding.weight, std=0.6 / math.sqrt(self.architecture.width))
            for module in self.modules():
                if isinstance(module, Fusion):
                    module.start_as_sum()
                elif isinstance(module, Positions):
                    if isinstance(module.table, nn.Embedding):
                        nn.init.normal_(module.table.weight, std=0.1)
                    module.start_as_sum()
        self.embedding.weight[PAD] = 0

    @torch.no_grad()
    def keep_source_length(self) -> None:
        """Make an untrained network write as many tokens as it reads, so that it can be timed."""
        if self.predicts_length:
            # The change is in the weights, so that an export keeps it.
            *_, last_norm = (m for m in self.encoder.modules() if isinstance(m, nn.LayerNorm))
            last_norm.weight[0], last_norm.bias[0] = 0, 1
            self.length_head.keep_source_length(constant_channel=0)
