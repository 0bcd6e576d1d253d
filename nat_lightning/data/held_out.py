"""The text of a validation or test set."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from nat_lightning.base.errors import UserError
from nat_lightning.data.formats.source import Pair, Reading
from nat_lightning.data.splits import Split, TwoFiles, form_of
from nat_lightning.store.files import lines_hash, read_versioned, write_versioned
from nat_lightning.text.lines import Encoding
from nat_lightning.text.listed_pieces import (
    CONTINUES,
    UNKNOWN,
    WORD_START,
    join_pieces,
    piece_marker,
)
from nat_lightning.text.normalization import comparison_key
from nat_lightning.text.sentences import require_translatable

# Stands for a word that a data-bin has lost. No model writes it, and no tokeniser splits it.
_LOST_WORD = "UNKNOWNTOKENINREF"


@dataclass(frozen=True)
class HeldOutSet:
    """The aligned sources and targets of a validation or test set."""

    sources: list[str]
    targets: list[str]
    form: str = "raw"
    origin: str = "text"  # or data-bin
    convention: str | None = None  # of the corpus's published BLEU

    @classmethod
    def of(
        cls, split: Split, convention: str | None, pairs: list[Pair] | None = None
    ) -> HeldOutSet:
        """Read the whole split, or take just these `pairs` of it."""
        pairs = list(split) if pairs is None else pairs
        if not any(source.strip() and target.strip() for source, target in pairs):
            raise UserError(f"{split.name} has no sentence pair to evaluate on.")
        sources, targets = ([pair[side] for pair in pairs] for side in (0, 1))
        for number, source in enumerate(sources, 1):
            require_translatable(source, f"{split.name}, line {number},")
        origin = "data-bin" if split.parts[0].from_ids else "text"
        return cls(sources, targets, split.form, origin, convention)

    @classmethod
    def of_files(
        cls, source: str, reference: str, form: str | None, encoding: str | None = None
    ) -> HeldOutSet:
        """Read a set from two files. Without a `form`, subwords are recognised."""
        reading = Reading(encoding=Encoding(encoding, "encoding="))
        part = TwoFiles(Path(source).expanduser(), Path(reference).expanduser(), reading)
        return cls.of(Split([part], part.form or form or form_of(Split([part], "raw"))), None)

    @cached_property
    def _marker(self) -> str:
        return piece_marker(self.targets) or CONTINUES

    @property
    def has_raw_references(self) -> bool:
        """Whether the references are untokenised, as sacreBLEU needs."""
        return self.form == "raw" or (self.form == "segmented" and self._marker == WORD_START)

    @cached_property
    def references(self) -> list[str]:
        """The targets untouched, but for joining subwords."""
        if self.form != "segmented":
            return self.targets
        return [join_pieces(t.replace(UNKNOWN, _LOST_WORD), self._marker) for t in self.targets]

    @property
    def joined_sources(self) -> list[str]:
        """The sources with any subwords joined. They are raw if the references are."""
        if self.form != "segmented":
            return self.sources
        return [join_pieces(line, self._marker) for line in self.sources]

    def __len__(self) -> int:
        return len(self.sources)

    @property
    def fingerprint(self) -> str:
        """A hash of the references. Scores are comparable only where it is the same."""
        return lines_hash(self.references)[:16]

    def save(self, path: Path) -> None:
        """Write the set as a JSON file."""
        write_versioned(path, "held-out-set", asdict(self))

    @classmethod
    def load(cls, path: Path) -> HeldOutSet:
        """Read a set that `save` wrote."""
        return cls(**read_versioned(path, "held-out-set"))


class HeldOutSentences:
    """Tells whether a line is one of these, whatever its case, spacing or subword cuts."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._keys = set(map(self._key, lines))

    def __contains__(self, line: str) -> bool:
        return self._key(line) in self._keys

    @staticmethod
    def _key(line: str) -> str:
        return comparison_key(line).replace(CONTINUES, "").replace(WORD_START, "")
