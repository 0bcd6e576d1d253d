"""What every reader of sentence pairs is told, and what it gives."""

import heapq
import random
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Generic

from nat_lightning.base.errors import UserError
from nat_lightning.base.terminal import ProgressBar
from nat_lightning.store.files import file_hash
from nat_lightning.text.lines import UTF8, Encoding, Item, format_suffix

Pair = tuple[str, str]
_SAMPLE_PAIRS = 2000


@dataclass(frozen=True)
class Reading:
    """The settings that decide which sentences a file gives."""

    languages: Pair = ("source", "target")
    fields: Pair | None = None  # data.fields: the two columns, by name or by position from 1
    encoding: Encoding = UTF8
    iwslt_recipe: bool = False
    tmx_variables: bool = True


@dataclass(frozen=True)
class Survey:
    """What one pass over a source finds."""

    count: int
    sample: list[Pair]  # drawn evenly and in random order, so that its start is even too


class PairSource(ABC):
    """Sentence pairs that can be read any number of times."""

    form: str | None = None  # raw or segmented, where the format itself decides it
    from_ids = False  # the text is rebuilt from a data-bin
    is_trusted = False  # its sides are known to be right
    # The data.fields that name the columns that were read, and how many rows gave no pair, by
    # reason. Both are known once the pairs have been read.
    fields: Pair | None = None
    skipped: Counter[str]

    def __init__(self, path: Path, reading: Reading) -> None:
        self.path, self.reading = path, reading
        self.name, self.files, self.skipped = str(path), [path], Counter()

    @abstractmethod
    def pairs(self) -> Iterator[Pair]:
        """Yield every pair, from the start each time."""

    def __iter__(self) -> Iterator[Pair]:
        """Yield the pairs, without the blank ones at the end."""
        blanks: list[Pair] = []
        for pair in self.pairs():
            if not pair[0].strip() and not pair[1].strip():
                blanks.append(pair)
                continue
            if blanks:
                yield from blanks
                blanks = []
            yield pair

    def fingerprint(self) -> list[object]:
        """Return plain values that change whenever the pairs do, and are quicker to find."""
        for path in self.files:
            if not path.is_file():
                raise UserError(f"{path} is missing.")
        files = [[format_suffix(path), file_hash(path)] for path in self.files]
        return [type(self).__name__, files, repr(self.reading)]

    @cached_property
    def survey(self) -> Survey:
        """The number of pairs, and a sample of those that have both sides."""
        pairs, rng = Counted(self), random.Random(0)
        whole = (pair for pair in pairs if pair[0].strip() and pair[1].strip())
        sample = heapq.nsmallest(_SAMPLE_PAIRS, whole, key=lambda _: rng.random())
        return Survey(pairs.count, sample)


@dataclass
class Counted(Generic[Item]):
    """Counts lines as they are read, and shows that progress."""

    lines: Iterable[Item]
    count: int = 0

    def __iter__(self) -> Iterator[Item]:
        with ProgressBar("Reading", None) as bar:
            for line in self.lines:
                self.count += 1
                if self.count % 10_000 == 0:
                    bar.update(self.count, "lines")
                yield line
