"""Text to token ids and back.

Text comes in three forms: `raw`; `tokenized`, after the word rules; and `segmented`, cut into
space-separated subwords.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from nat_lightning.text.codes import stored_codes
from nat_lightning.text.listed_pieces import LIST_FILE, ListedPieces, split_at_spaces
from nat_lightning.text.sentence_pieces import MODEL_FILE, SentencePieces
from nat_lightning.text.words import Side, WordRules

FORMS = ("raw", "tokenized", "segmented")
_SETTINGS_FILE = "tokenizer.json"


@dataclass(frozen=True)
class Tokenizer:
    rules: WordRules
    subwords: SentencePieces | ListedPieces
    # The subword that each of the model's ids stands for, where they are not numbered alike.
    # Preparation puts the target side's first, so that the output layer can stop after them.
    order: tuple[int, ...] | None = None

    def __len__(self) -> int:
        return len(self.subwords)

    @cached_property
    def model_ids(self) -> list[int]:
        """The inverse of `order`."""
        order = self.order or range(len(self))
        return sorted(range(len(order)), key=order.__getitem__)

    def encode(
        self, lines: Sequence[str], side: Side = "source", form: str = "raw"
    ) -> list[list[int]]:
        if form == "raw":
            lines = self.rules.tokenize(lines, side)
        encoded = (self.subwords.look_up if form == "segmented" else self.subwords.segment)(lines)
        if self.order is None:
            return encoded
        return [list(map(self.model_ids.__getitem__, ids)) for ids in encoded]

    def source_pieces(self, line: str, form: str) -> list[str]:
        """One for each of `encode`'s ids. An unknown piece keeps its letters."""
        if form == "segmented":
            return split_at_spaces(line)
        return self.subwords.split(
            self.rules.tokenize([line], "source")[0] if form == "raw" else line
        )

    def decode(self, ids: Sequence[int], form: str = "raw") -> str:
        if self.order is not None:
            ids = [self.order[token] for token in ids]
        if form == "segmented":
            return self.subwords.pieces(ids)
        words = self.subwords.words(ids)
        return self.rules.detokenize(words, "target") if form == "raw" else words

    def files(self) -> dict[str, bytes]:
        settings = json.dumps({"rules": asdict(self.rules), "order": self.order})
        return {_SETTINGS_FILE: settings.encode(), **self.subwords.files()}

    @classmethod
    def load(cls, folder: Path) -> Tokenizer:
        settings = json.loads((folder / _SETTINGS_FILE).read_bytes())
        subwords: SentencePieces | ListedPieces
        if (folder / MODEL_FILE).exists():
            subwords = SentencePieces((folder / MODEL_FILE).read_bytes())
        else:
            listed = json.loads((folder / LIST_FILE).read_bytes())
            subwords = ListedPieces(listed["marker"], stored_codes(folder), listed["pieces"])
        return cls(WordRules(**settings["rules"]), subwords, tuple(settings["order"] or ()) or None)
