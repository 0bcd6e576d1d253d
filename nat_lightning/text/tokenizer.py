"""Text to token ids and back.

Text comes in three forms: `raw`; `tokenized`, after the word rules; and `segmented`, cut into
space-separated subwords.
"""

from __future__ import annotations

import json
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from nat_lightning.text.casing import Truecaser, is_in_capitals, restore_capitals
from nat_lightning.text.listed_pieces import CONTINUES, WORD_START, ListedPieces, split_at_spaces
from nat_lightning.text.normalization import remove_invisible
from nat_lightning.text.sentence_pieces import MODEL_FILE, SentencePieces
from nat_lightning.text.vocabulary import is_byte_piece
from nat_lightning.text.words import Side, WordRules

FORMS = ("raw", "tokenized", "segmented")
_SETTINGS_FILE = "tokenizer.json"


@dataclass(frozen=True)
class Tokenizer:
    """The word rules and the subword vocabulary that a model shares between its two languages."""

    rules: WordRules
    subwords: SentencePieces | ListedPieces
    # The subword that each of the model's ids stands for, where they are not numbered alike.
    # Preparation puts the target side's first, so that the output layer can stop after them.
    order: tuple[int, ...] | None = None
    # Source words whose usual case the truecaser cannot tell from the vocabulary.
    cased_words: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.subwords)

    @property
    def id_count(self) -> int:
        """The number of ids, with the reserved ones."""
        return len(self)

    @cached_property
    def model_ids(self) -> list[int]:
        """The model's id for each subword: the inverse of `order`."""
        order = self.order or range(len(self))
        return sorted(range(len(order)), key=order.__getitem__)

    @cached_property
    def pieces(self) -> list[str]:
        """The piece that each of the model's ids stands for."""
        pieces = self.subwords.vocabulary()
        return [pieces[subword] for subword in self.order] if self.order else pieces

    @cached_property
    def repeatable_ids(self) -> list[int]:
        """The model's ids of digits and bytes. Two in a row are meant, and must not be merged."""
        return [
            token
            for token, piece in enumerate(self.pieces)
            if piece.removesuffix(CONTINUES).isdecimal() or is_byte_piece(piece)
        ]

    @property
    def fallback_ids(self) -> list[int]:
        """The model's ids that spell any text, which the output layer must therefore keep."""
        if not self.rules.robust:
            return []
        spaces = [token for token, piece in enumerate(self.pieces) if piece == WORD_START]
        return spaces + self.repeatable_ids

    def encode(
        self, lines: Sequence[str], side: Side = "source", form: str = "raw"
    ) -> list[list[int]]:
        """Turn each line into the model's ids, without bos and eos."""
        if form == "raw":
            lines = self._tokenize(lines, side)
        encoded = (self.subwords.look_up if form == "segmented" else self.subwords.segment)(lines)
        if self.order is None:
            return encoded
        return [list(map(self.model_ids.__getitem__, ids)) for ids in encoded]

    def _tokenize(self, lines: Sequence[str], side: Side) -> Sequence[str]:
        return self.rules.tokenize(list(map(remove_invisible, lines)), side)

    def source_pieces(self, line: str, form: str) -> list[str]:
        """Return the piece for each of `encode`'s ids. An unknown piece keeps its letters."""
        if form == "segmented":
            return split_at_spaces(line)
        return self.subwords.split(self._tokenize([line], "source")[0] if form == "raw" else line)

    def decode(self, ids: Sequence[int], form: str = "raw") -> str:
        """Turn the model's ids into one line of target text."""
        if self.order is not None:
            ids = [self.order[token] for token in ids]
        if form == "segmented":
            return self.subwords.pieces(ids)
        words = self.subwords.words(ids)
        return self.rules.detokenize(words, "target") if form == "raw" else words

    def ordinary_case(self, line: str) -> str:
        """Rewrite a raw source in capitals or Title Case as the model has seen its words."""
        return self._truecaser(line) if self.subwords.can_segment else line

    def restore_case(self, translation: str, source: str) -> str:
        """Put the translation of `ordinary_case(source)` in capitals, if `source` lost them."""
        if is_in_capitals(source) and self.ordinary_case(source) != source:
            return restore_capitals(translation, source, self.rules.target_language)
        return translation

    def with_cases_of(self, sources: Iterable[str]) -> Tokenizer:
        """Return a tokenizer that has learned the usual case of the words in `sources`."""
        clean = (unicodedata.normalize("NFC", remove_invisible(line)) for line in sources)
        return replace(self, cased_words=self.cased_words + self._truecaser.exceptions(clean))

    @cached_property
    def _truecaser(self) -> Truecaser:
        def segment(text: str) -> list[int]:
            return self.subwords.segment(self._tokenize([text], "source"))[0]

        return Truecaser(segment, self.rules.source_language, self.cased_words)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_truecaser"}

    def files(self) -> dict[str, bytes]:
        """Return the files from which `load` makes this tokenizer, by name."""
        settings: dict[str, Any] = {"rules": self.rules.stored(), "order": self.order}
        if self.cased_words:
            settings["cased_words"] = self.cased_words
        return {_SETTINGS_FILE: json.dumps(settings).encode(), **self.subwords.files()}

    @classmethod
    def load(cls, folder: Path) -> Tokenizer:
        """Read the tokenizer of a model, an export or prepared data."""
        settings = json.loads((folder / _SETTINGS_FILE).read_bytes())
        rules = WordRules(**settings["rules"])
        subwords: SentencePieces | ListedPieces
        if (folder / MODEL_FILE).exists():
            subwords = SentencePieces((folder / MODEL_FILE).read_bytes())
        else:
            subwords = ListedPieces.load(folder, rules.robust)
        order, cased_words = tuple(settings["order"] or ()), tuple(settings.get("cased_words", ()))
        return cls(rules, subwords, order or None, cased_words)
