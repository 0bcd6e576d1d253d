"""What is done to raw text before it is cut into subwords, and undone after."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from nat_lightning.errors import require_choice
from nat_lightning.text.moses import Moses, moses

Side = Literal["source", "target"]

_ROMANIAN = {
    "keep": {},
    "comma": str.maketrans("şţŞŢ", "șțȘȚ"),
    "cedilla": str.maketrans("șțȘȚ", "şţŞŢ"),
    "strip": str.maketrans("şţŞŢșțȘȚăĂâÂîÎ", "stSTstSTaAaAiI"),
}


def looks_tokenized(lines: Sequence[str]) -> bool:
    """Whether most final punctuation stands apart from its word."""
    ends = [line.rstrip()[-2:] for line in lines if line.rstrip().endswith((".", "?", "!"))]
    return sum(end.startswith(" ") for end in ends) > len(ends) / 2


def romanian_spelling(text: str) -> str:
    cedillas, commas = (len(re.findall(letters, text)) for letters in ("[şţ]", "[șț]"))
    return "cedilla" if cedillas > commas else "comma" if commas else "strip"


@dataclass(frozen=True)
class WordRules:
    source_language: str
    target_language: str
    moses: bool = False
    lowercase: bool = False
    split_hyphens: bool = False  # Moses's "-a"
    escape: bool = True  # Moses writes &apos; for an apostrophe
    romanian: str = "comma"
    writes_commas: bool = False  # where only the corpus, not the user, chose cedillas

    def __post_init__(self) -> None:
        require_choice("data.romanian", self.romanian, tuple(_ROMANIAN))

    def language(self, side: Side) -> str:
        return self.source_language if side == "source" else self.target_language

    def tokenize(self, lines: Sequence[str], side: Side) -> Sequence[str]:
        lines = [unicodedata.normalize("NFC", line) for line in lines]
        if self.language(side) == "ro":
            lines = [line.translate(_ROMANIAN[self.romanian]) for line in lines]
        if self.moses:
            lines = list(map(self._moses(side).tokenize, lines))
        return [line.lower() for line in lines] if self.lowercase else lines

    def detokenize(self, line: str, side: Side) -> str:
        if self.language(side) == "ro" and self.writes_commas:
            line = line.translate(_ROMANIAN["comma"])
        return self._moses(side).detokenize(line) if self.moses else line

    def _moses(self, side: Side) -> Moses:
        return moses(self.language(side), self.split_hyphens, self.escape)

    def as_seen_in(self, sources: Sequence[str], targets: Sequence[str]) -> WordRules:
        """The rules that made these already tokenised lines, so that new text can match them."""
        source, target = " ".join(sources), " ".join(targets)
        text = f"{source} {target}"
        romanian = source if self.source_language == "ro" else target
        return replace(
            self,
            lowercase=text.islower(),
            split_hyphens=" @-@ " in text,
            escape="&apos;" in text or "&quot;" in text or not re.search("['\"]", text),
            romanian=romanian_spelling(romanian),
            writes_commas=True,
        )
