"""A corpus and its splits, as streams of sentence pairs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from nat_lightning.data.formats.columns import Pair
from nat_lightning.data.pair_sources import PairSource
from nat_lightning.errors import UserError
from nat_lightning.progress import ProgressBar
from nat_lightning.storage import lines_hash
from nat_lightning.text.listed_pieces import piece_marker
from nat_lightning.text.words import looks_tokenized


@dataclass(frozen=True)
class Split:
    """The training, validation or test pairs: those of each part in turn."""

    parts: list[PairSource]
    form: str  # raw, tokenized or segmented
    # Release 0.1.0 counted the blank lines at the end of a file as pairs.
    keeps_blank_ends: bool = False

    def __iter__(self) -> Iterator[Pair]:
        for part in self.parts:
            yield from part.pairs() if self.keeps_blank_ends else _without_blank_end(part.pairs())

    @property
    def name(self) -> str:
        """The parts' names, for messages."""
        return " + ".join(part.name for part in self.parts)

    @property
    def skipped(self) -> Counter[str]:
        """How many rows gave no pair, by reason. It is complete once the split has been read."""
        return sum((part.skipped for part in self.parts), Counter())

    def fingerprint(self) -> list[object]:
        """Return plain values that change whenever the pairs do."""
        return [self.form, self.keeps_blank_ends, [part.fingerprint() for part in self.parts]]


def _without_blank_end(pairs: Iterator[Pair]) -> Iterator[Pair]:
    blanks: list[Pair] = []
    for pair in pairs:
        if not pair[0].strip() and not pair[1].strip():
            blanks.append(pair)
            continue
        if blanks:
            yield from blanks
            blanks = []
        yield pair


@dataclass(frozen=True)
class Corpus:
    """A corpus's splits by name, and the subword codes that come with it."""

    splits: dict[str, Split]  # without "valid" if `valid_every` is set
    valid_every: int | None  # every Nth training pair that passes cleaning is validation
    codes: Path | None

    @property
    def train(self) -> Split:
        """The training split."""
        return self.splits["train"]

    def fingerprint(self) -> list[object]:
        """Return plain values that change whenever any split does."""
        return [{name: each.fingerprint() for name, each in self.splits.items()}, self.valid_every]


def form_of(split: Split, may_differ: bool = False) -> str:
    """Return the split's expected form, unless its first lines plainly have another."""
    sample = [line for pair in islice(split, 500) for line in pair if line.strip()]
    if piece_marker(sample):
        return "segmented"
    if split.form != "raw" and may_differ:
        return "tokenized" if looks_tokenized(sample) else "raw"
    return split.form


def count_and_hash(lines: Iterable[str]) -> tuple[int, str]:
    """Read all the lines, showing progress, and return their number and their hash."""
    count = 0

    def counted(bar: ProgressBar) -> Iterator[str]:
        nonlocal count
        for count, line in enumerate(lines, 1):
            if count % 10_000 == 0:
                bar.update(count, "lines")
            yield line

    with ProgressBar("Reading", None) as bar:
        digest = lines_hash(counted(bar))
    return count, digest


def count_and_hash_sources(split: Split) -> tuple[int, str]:
    """Return the number of pairs and the hash of their sources. An empty split is refused."""
    count, source_hash = count_and_hash(source for source, _ in split)
    if count == 0:
        raise UserError(f"{split.name} is empty.")
    return count, source_hash
