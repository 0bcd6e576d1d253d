"""A model as every back end sees it, and an export loaded as one."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nat_lightning.inference.backends.onnx import OnnxNetwork, Sessions, default_threads
from nat_lightning.inference.folder import ModelCard, Origin, reading_folder
from nat_lightning.layers.architecture import Architecture
from nat_lightning.search.declarations import Declaration
from nat_lightning.search.decoding import Decoding
from nat_lightning.search.registry import FamilySearches
from nat_lightning.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class RuntimeModel:
    """A network with its tokenizer and its card: all that it takes to translate."""

    network: Any  # an OnnxNetwork, or in `inference.model.Model` also a PyTorch one
    tokenizer: Tokenizer
    card: ModelCard
    origin: Origin | None = None  # only an export has one

    @property
    def languages(self) -> tuple[str, str]:
        """The source language and the target language."""
        return self.tokenizer.rules.source_language, self.tokenizer.rules.target_language

    @property
    def direction(self) -> str:
        """The two languages, as in "de-en"."""
        return "-".join(self.languages)

    @cached_property
    def resolved(self) -> dict[str, Decoding]:
        """The settings that `checked_decoding` has found for recent requests."""
        return {}

    @property
    def source_limit(self) -> int:
        """The most tokens translated at once: what it was trained on, and what its decoder fits."""
        architecture: Architecture = self.network.architecture
        return min(self.card.max_length, architecture.longest_source)

    @property
    def searches(self) -> FamilySearches:
        """The searches of the network's family."""
        family: FamilySearches = self.network.family
        return family

    def declared_search(self, decoding: Decoding) -> Declaration:
        """Return the search that `decoding` names, or else the family's own for those settings."""
        is_default = decoding.search == self.card.decoding.search
        return self.searches.chosen(decoding, self.card.search_provider if is_default else None)


def load_export(folder: Path, threads: int | None = None) -> RuntimeModel:
    """Load an export. Nothing in it is executed, and its family's code is not needed."""
    with reading_folder(folder, "export") as (description, files):
        tokenizer, config = Tokenizer.load(folder), Architecture(**description.pop("architecture"))
        family = FamilySearches(**description.pop("family"))
        is_repeatable = np.zeros(config.vocab_size, bool)
        is_repeatable[tokenizer.repeatable_ids] = True
        network = OnnxNetwork(
            config,
            family,
            description.pop("parameters"),
            is_repeatable,
            Sessions(folder, files),
            threads or default_threads(),
        )
        origin = Origin(**description.pop("origin"))
        return RuntimeModel(network, tokenizer, ModelCard.of(description), origin)
