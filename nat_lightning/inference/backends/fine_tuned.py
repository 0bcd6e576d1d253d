"""A Hugging Face model that nat-train fine-tunes. Its folder is both ours and that library's."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import asdict, dataclass, field, replace
from math import exp
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from nat_lightning.base.errors import UserError
from nat_lightning.inference.backend import Backend, Found, Stage, Tokens
from nat_lightning.inference.backends.hub import HubModel
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.inference.checkpoint import as_model_folder
from nat_lightning.inference.external import ExternalName, ExternalSettings
from nat_lightning.inference.external_tokenizers import HubTokenizer
from nat_lightning.inference.folder import (
    DIRECTION,
    WEIGHTS,
    ModelCard,
    is_fine_tuned,
    model_folder,
    reading_folder,
)
from nat_lightning.models.pretrained import FIRST_ID, PretrainedNetwork
from nat_lightning.search.decoding import Decoding
from nat_lightning.store.files import file_hash
from nat_lightning.text.tokenizer import Tokenizer
from nat_lightning.text.vocabulary import UNK
from nat_lightning.text.words import Side, WordRules


@dataclass(frozen=True)
class PretrainedTokenizer(Tokenizer):
    """A Hugging Face tokenizer, with its ids after our reserved ones."""

    subwords: HubTokenizer  # type: ignore[assignment]
    stored: dict[str, bytes] = field(default_factory=dict)  # all the model's files but its weights

    def __len__(self) -> int:
        return len(self.subwords.loaded)

    @property
    def id_count(self) -> int:
        return FIRST_ID + len(self)

    @property
    def pieces(self) -> list[str]:
        return [""] * FIRST_ID + sorted(self.subwords.vocabulary)

    def ours(self, ids: Tokens) -> Tokens:
        """Turn the Hugging Face model's ids into ours."""
        unknown = self.subwords.loaded.unk_token_id
        return [UNK if token == unknown else token + FIRST_ID for token in ids]

    def theirs(self, ids: Sequence[int]) -> Tokens:
        """Undo `ours`."""
        unknown = self.subwords.loaded.unk_token_id
        return [unknown if token == UNK else token - FIRST_ID for token in ids]

    def encode(
        self, lines: Sequence[str], side: Side = "source", form: str = "raw"
    ) -> list[Tokens]:
        return list(map(self.ours, self.subwords.encode(lines, side)))

    def decode(self, ids: Sequence[int], form: str = "raw") -> str:
        return self.subwords.decode(self.theirs(ids))

    def ordinary_case(self, line: str) -> str:
        return line

    def files(self) -> dict[str, bytes]:
        return self.stored


@dataclass(eq=False)
class FineTuned(Model):
    """A `Model` whose network is a Hugging Face model's, and which translates as that does."""

    library, runtime, is_raw_only = HubModel.library, HubModel.runtime, True

    tokenizer: PretrainedTokenizer
    hub: HubModel = field(kw_only=True)

    def __post_init__(self) -> None:
        self.searches, self.source_limit = self.hub.searches, self.card.max_length
        self.depth = self.network.depth
        self.exits = range(1, self.depth + 1)

    @classmethod
    def of(cls, hub: HubModel, tokenizer: PretrainedTokenizer, card: ModelCard) -> Self:
        """Make one that shares the weights of `hub`."""
        network = PretrainedNetwork(hub.module, hub.tokenizer.loaded, hub.tokenizer.target_start)
        return cls(network.eval(), tokenizer, card, hub=hub)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Load a model folder onto the CPU."""
        with reading_folder(path, "model") as (description, hashes):
            hub = HubModel(stored_name(path), "cpu", "fp32")
            files = {name: (path / name).read_bytes() for name in hashes if name != WEIGHTS}
            tokenizer = PretrainedTokenizer(hub.tokenizer.rules, hub.tokenizer, stored=files)
            model = cls.of(hub, tokenizer, ModelCard.of(description))
            return replace(model, checksum=hashes[WEIGHTS])

    def on(self, device: str, precision: str) -> Self:
        self.hub.place(device, precision)
        return replace(self, precision=self.hub.precision)

    @property
    def description(self) -> dict[str, Any]:
        return asdict(self.card)

    @property
    def batch_tokens(self) -> int:
        return self.hub.batch_tokens

    def compiled(self) -> Self:
        raise UserError("A fine-tuned Hugging Face model cannot be compiled.")

    def in_int8(self) -> Backend:
        return self.hub.in_int8()

    @property
    def _running(self) -> HubModel:
        hub = copy(self.hub)
        hub.precision = self.precision  # which training chooses
        return hub

    def generate(self, sources: list[Tokens], decoding: Decoding) -> Found:
        found = self._running.generate(list(map(self.tokenizer.theirs, sources)), decoding)
        eos, rows = self.hub.tokenizer.loaded.eos_token_id, [row for (row,) in found.tokens]
        passes = [[*row[:-1], eos].index(eos, 1) for row in rows]  # one for each token written
        return Found([[self.tokenizer.ours(row)] for row in rows], found.scores, passes)

    def forced_scores(self, sources: list[Tokens], targets: list[Tokens]) -> list[list[float]]:
        sides = (list(map(self.tokenizer.theirs, side)) for side in (sources, targets))
        return self._running.forced_scores(*sides)

    def trace(
        self, source: Tokens, decoding: Decoding, form: str, translation: Callable[[], str]
    ) -> list[Stage]:
        """Trace the search's result as one pass of the last layer."""
        text = translation()
        (target,) = self.tokenizer.encode([text], "target")
        *scores, _ = self.forced_scores([source], [target])[0]
        pieces = self.hub.tokenizer.loaded.convert_ids_to_tokens(self.tokenizer.theirs(target))
        probabilities = [round(exp(score), 4) for score in scores]
        return [Stage(1, self.depth, text, pieces, probabilities, [True] * len(pieces))]


def tokenizer_of(hub: HubModel) -> PretrainedTokenizer:
    """Make the tokenizer of a model that is to be fine-tuned, with the files to store it by."""
    with TemporaryDirectory() as folder:
        for part in (hub.tokenizer.loaded, hub.module.config, hub.module.generation_config):
            part.save_pretrained(folder)
        files = {path.name: path.read_bytes() for path in sorted(Path(folder).glob("*.*"))}
    direction = {"languages": hub.languages, **asdict(hub.named.settings)}
    files[DIRECTION] = json.dumps(direction).encode()
    return PretrainedTokenizer(hub.tokenizer.rules, hub.tokenizer, stored=files)


def stored_name(folder: Path) -> ExternalName:
    """Name a fine-tuned model's folder as a Hugging Face model, for the direction it learned."""
    direction = json.loads((folder / DIRECTION).read_bytes())
    rules = WordRules(*direction.pop("languages"))
    return ExternalName(str(folder), rules, ExternalSettings(**direction))


def load_model(path: Path) -> Model:
    """Load whatever nat-train made, from a model folder, a run folder or a checkpoint."""
    if (folder := model_folder(path)).is_file():
        with as_model_folder(folder) as unpacked:
            return replace(load_model(unpacked), checksum=file_hash(folder))
    return (FineTuned if is_fine_tuned(folder) else Model).load(folder)
