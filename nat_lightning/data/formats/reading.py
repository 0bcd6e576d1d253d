"""What a reader is told about a corpus's files."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from nat_lightning.data.formats.columns import Pair
from nat_lightning.text.lines import UTF8, Encoding


@dataclass(frozen=True)
class Reading:
    """The settings that decide which sentences a file gives."""

    languages: Pair = ("source", "target")
    fields: Pair | None = None  # data.fields: the two columns, by name or by position from 1
    encoding: Encoding = UTF8
    iwslt_recipe: bool = False
    # Read as release 0.1.0 did, mistakes included. Only a run that it started needs this.
    first_release: bool = False

    def fingerprint(self) -> list[object]:
        """Return the settings as plain values, for the key of the cache."""
        encoding = self.encoding.name and self.encoding.codec
        return [self.languages, self.fields, encoding, self.iwslt_recipe, self.first_release]


@dataclass
class PairReader(ABC):
    """Reads a file that holds both languages, and counts the rows that give no pair."""

    path: Path
    reading: Reading
    skipped: Counter[str] = field(default_factory=Counter)  # by reason

    @abstractmethod
    def __iter__(self) -> Iterator[Pair]:
        """Yield the pairs, from the start of the file each time."""
