"""Text to token ids and back.

Text comes in three forms: `raw`; `tokenized`, after the word rules; and `segmented`, cut into
space-separated subwords.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from nat_lightning.text.codes import stored_codes
from nat_lightning.text.listed_pieces import LIST_FILE, ListedPieces
from nat_lightning.text.sentence_pieces import MODEL_FILE, SentencePieces
from nat_lightning.text.words import Side, WordRules

FORMS = ("raw", "tokenized", "segmented")
_RULES_FILE = "word_rules.json"


@dataclass(frozen=True)
class Tokenizer:
    rules: WordRules
    subwords: SentencePieces | ListedPieces

    def __len__(self) -> int:
        return len(self.subwords)

    def encode(
        self, lines: Sequence[str], side: Side = "source", form: str = "raw"
    ) -> list[list[int]]:
        if form == "segmented":
            return self.subwords.look_up(lines)
        return self.subwords.segment(self.rules.tokenize(lines, side) if form == "raw" else lines)

    def decode(self, ids: Sequence[int], form: str = "raw") -> str:
        if form == "segmented":
            return self.subwords.pieces(ids)
        words = self.subwords.words(ids)
        return self.rules.detokenize(words, "target") if form == "raw" else words

    def files(self) -> dict[str, bytes]:
        rules = json.dumps(asdict(self.rules), indent=2).encode()
        return {_RULES_FILE: rules, **self.subwords.files()}

    @classmethod
    def load(cls, folder: Path) -> Tokenizer:
        rules = WordRules(**json.loads((folder / _RULES_FILE).read_bytes()))
        if (folder / MODEL_FILE).exists():
            return cls(rules, SentencePieces((folder / MODEL_FILE).read_bytes()))
        listed = json.loads((folder / LIST_FILE).read_bytes())
        return cls(rules, ListedPieces(listed["marker"], stored_codes(folder), listed["pieces"]))
