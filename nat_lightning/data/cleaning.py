"""Training pairs after the word rules and filters, with validation held out if it has to be."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeVar

from nat_lightning.data.formats.columns import Pair
from nat_lightning.data.settings import DataSettings
from nat_lightning.text.languages import count_words
from nat_lightning.text.normalization import remove_invisible
from nat_lightning.text.sentences import MAX_CHARACTERS
from nat_lightning.text.words import JOINT, Side, WordRules

Item = TypeVar("Item")


def in_blocks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Group items into lists of `size`. The last may be shorter."""
    iterator = iter(items)
    while block := list(islice(iterator, size)):
        yield block


@dataclass
class Cleaner:
    """Tokenises and filters blocks of pairs, and counts what it drops, by reason."""

    settings: DataSettings
    rules: WordRules
    form: str
    valid_every: int | None
    dropped: Counter[str] = field(default_factory=Counter)
    held_out: list[Pair] = field(default_factory=list)  # as they were read
    passed: int = 0

    def __call__(self, pairs: list[Pair], distilled: list[str] | None = None) -> list[Pair]:
        """Return the pairs to train on, tokenised. Filters see only the human targets."""
        sources, targets = (
            self._words([p[0] for p in pairs], "source"),
            self._words([p[1] for p in pairs], "target"),
        )
        outputs = targets if distilled is None else distilled
        kept = []
        for pair, source, target, output in zip(pairs, sources, targets, outputs, strict=True):
            if reason := self._reason_to_drop(source, target):
                self.dropped[reason] += 1
                continue
            self.passed += 1
            if self.valid_every and self.passed % self.valid_every == 0:
                self.held_out.append(pair)
            else:
                kept.append((source, output))
        return kept

    def describe_dropped(self) -> str:
        """Say how many pairs were dropped for each reason."""
        return ", ".join(f"{count:,} {reason}" for reason, count in self.dropped.items())

    def _words(self, lines: list[str], side: Side) -> Sequence[str]:
        if self.form != "raw":
            return lines
        # A line over the limit is dropped anyway, so the slow steps see only its start.
        lines = [line[: MAX_CHARACTERS + 1] for line in lines]
        if self.settings.robust:
            lines = list(map(remove_invisible, lines))
        return self.rules.tokenize(lines, side)

    def _count_words(self, line: str) -> float:
        if self.settings.robust or self.rules.knows_languages:
            return max(1, count_words(line.replace(JOINT, "")))
        return len(line.split())  # as a run of release 0.1.0 must, to resume

    def _reason_to_drop(self, source: str, target: str) -> str | None:
        if not source.strip() or not target.strip():
            return "blank"
        if max(len(source), len(target)) > MAX_CHARACTERS:
            return "too long"
        max_words, max_ratio = self.settings.max_words, self.settings.max_ratio
        # Text that arrives tokenised has been through its own recipe's cleaning.
        if self.form == "raw" and (max_words or max_ratio):
            fewer, more = sorted(map(self._count_words, (source, target)))
            if max_words and more > max_words:
                return "too many words"
            if max_ratio and more / fewer > max_ratio:
                return "length ratio"
        return None
