"""An export, which ONNX Runtime runs on the CPU. It needs no torch, and no code of its family."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from nat_lightning.base.cores import usable_cores
from nat_lightning.inference.array_searches import (
    ARRAY_SEARCHES,
    GROUP_POSITIONS,
    candidate_lengths,
)
from nat_lightning.inference.backend import Backend, Found, Library, Tokens
from nat_lightning.inference.folder import ModelCard, Origin, reading_folder
from nat_lightning.inference.sessions import OnnxNetwork, Sessions
from nat_lightning.layers.architecture import Architecture
from nat_lightning.search.decoding import Decoding
from nat_lightning.search.registry import FamilySearches
from nat_lightning.store.files import file_hash
from nat_lightning.text.tokenizer import Tokenizer
from nat_lightning.text.vocabulary import padded_rows

_CACHED_STATES = 1 << 18  # numbers in one layer's states, which then stay in a core's cache


@dataclass(eq=False)
class Export(Backend):
    """An export's graphs, with what nat-export stored beside them."""

    library = Library("onnxruntime", takes_precision=False, is_cpu_only=True)
    is_parallel = True

    network: OnnxNetwork
    tokenizer: Tokenizer
    card: ModelCard
    searches: FamilySearches
    parameters_by_layer: list[int]
    precision: str
    runtime: str
    checksum: str

    def __post_init__(self) -> None:
        config = self.network.architecture
        self.threads: int = self.network.threads
        self.source_limit = min(self.card.max_length, config.longest_source)
        self.can_segment = self.tokenizer.subwords.can_segment
        self.depth: int = config.decoder_layers
        self.exits = [self.depth]
        self.predicts_length, self.upsample = config.upsample is None, config.upsample or 1

    @classmethod
    def load(cls, folder: Path, threads: int | None = None) -> Export:
        """Load an export's folder. Nothing in it is executed."""
        with reading_folder(folder, "export") as (description, hashes):
            tokenizer = Tokenizer.load(folder)
            config = Architecture(**description.pop("architecture"))
            family = FamilySearches(**description.pop("family"))
            parameters, origin = description.pop("parameters"), Origin(**description.pop("origin"))
            is_repeatable = np.zeros(config.vocab_size, bool)
            is_repeatable[tokenizer.repeatable_ids] = True
            sessions = Sessions(folder, hashes)
            return cls(
                OnnxNetwork(config, is_repeatable, sessions, threads or usable_cores()),
                tokenizer,
                ModelCard.of(description),
                family,
                parameters,
                origin.precision,
                f"ONNX {origin.precision}{', shortlist' * origin.has_shortlist}",
                file_hash(folder / "export.json"),
            )

    @property
    def batch_tokens(self) -> int:
        config = self.network.architecture
        # Only targets of a predicted length gain from a larger batch, by being regrouped.
        return GROUP_POSITIONS if config.upsample else _CACHED_STATES // config.width

    def with_threads(self, threads: int, streams: int = 1) -> Self:
        return replace(self, network=replace(self.network, threads=threads))

    def side_by_side(self, batches: int, decoding: Decoding) -> tuple[int, Self]:
        # Many batches go faster side by side. A plug-in's search may draw numbers, in order.
        are_many = 1 < self.threads <= batches // 2
        if are_many and self.declared_search(decoding).name in ARRAY_SEARCHES:
            return self.threads, self.with_threads(1)
        return 1, self

    @property
    def described(self) -> dict[str, Any]:
        return super().described | {"exported": True}

    def parameter_count(self, depth: int | None) -> int:
        return self.parameters_by_layer[(depth or self.depth) - 1]

    def likeliest_lengths(self, sources: list[Tokens]) -> list[int]:
        _, logits = self.network.encode(source := padded_rows(sources))
        lengths = candidate_lengths(self.network, source, logits, Decoding())
        return [int(length) - 2 for (length,) in lengths]

    def given_lengths(self, lengths: list[int]) -> Self:
        return replace(self, network=replace(self.network, lengths=np.array(lengths) + 2))

    def generate(self, sources: list[Tokens], decoding: Decoding) -> Found:
        name, source = self.declared_search(decoding).name, padded_rows(sources)
        if name in ARRAY_SEARCHES:
            return ARRAY_SEARCHES[name](self.network, source, decoding)
        from nat_lightning.inference.graphs import search_export  # a plug-in's search needs torch

        return search_export(name, self.network, source, decoding)
