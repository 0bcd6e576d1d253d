"""Draws the `sample:N` sets from the training pairs."""

import hashlib
import heapq
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import compress

from nat_lightning.base.errors import UserError
from nat_lightning.data.formats.source import Pair, PairSource
from nat_lightning.data.splits import Split
from nat_lightning.text.normalization import comparison_key
from nat_lightning.text.sentences import MAX_CHARACTERS

SHARING = "sharing a sentence with a sample"  # a reason to drop a pair
# The seed is not the run's, so that a teacher, its students and all seeds share their test set.
_SEED = b"nat-lightning"


def sample_rank(key: str) -> int:
    """Hash a source's `comparison_key`. A sample takes the lowest."""
    return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=8, key=_SEED).digest())


def with_samples(splits: dict[str, Split], sizes: dict[str, int]) -> dict[str, Split]:
    """Return a held-out split of each size, and the training split without what they share."""
    train = splits["train"]
    rest = Unsampled(train, sizes, [split for name, split in splits.items() if name != "train"])
    parts = {"train": rest, **{name: _Sample(rest, name) for name in sizes}}
    return {name: Split([part], train.form) for name, part in parts.items()}


class Unsampled(PairSource):
    """Draws the samples, and is itself the training pairs that they leave.

    It takes the sources with the lowest hashes, so a sample is uniform over distinct sources. It
    reads the corpus only when pairs are first asked for, and keeps one byte for each in memory.
    """

    def __init__(self, corpus: Split, sizes: dict[str, int], given: list[Split]) -> None:
        super().__init__(corpus.parts[0].path, corpus.parts[0].reading)
        self.name, self.from_ids = corpus.name, corpus.parts[0].from_ids
        self.corpus, self.sizes = corpus, sizes
        self._given = given  # a held-out set from a file, which a sample must not overlap either

    def pairs(self) -> Iterator[Pair]:
        return compress(self.corpus, self.is_training)

    def fingerprint(self) -> list[object]:
        return [self.corpus.fingerprint(), self.sizes]

    @cached_property
    def is_training(self) -> bytes:
        """For each pair of the corpus, whether it is left to train on."""
        drawn = [pair for sample in self.samples.values() for _, pair in sample]
        keys = {comparison_key(line) for pair in drawn for line in pair}
        flags = bytes(keys.isdisjoint(map(comparison_key, pair)) for pair in self.corpus)
        if not any(flags):
            raise self._too_small()
        shared = {SHARING: flags.count(0) - len(drawn)}
        self.skipped = self.corpus.skipped + Counter(shared)
        return flags

    @cached_property
    def samples(self) -> dict[str, list[tuple[int, Pair]]]:
        """Each sample's pairs, with their positions in the corpus."""
        given = {comparison_key(line) for split in self._given for pair in split for line in pair}
        wanted = sum(self.sizes.values())
        count = 4 * wanted
        while True:
            candidates, taken, drawn = self._candidates(count), set(given), []
            for position, pair in candidates:
                if taken.isdisjoint(keys := [comparison_key(line) for line in pair]):
                    taken.update(keys)
                    drawn.append((position, pair))
            if len(drawn) >= wanted:
                break
            if len(candidates) < count:
                raise self._too_small()
            count *= 8  # most candidates had the same target, so more are needed
        # The test set is drawn first, so that it does not depend on the validation set's size.
        tests = self.sizes.get("test", 0)
        return {"test": drawn[:tests], "valid": drawn[tests:wanted]}

    def _candidates(self, count: int) -> list[tuple[int, Pair]]:
        """Return the first pair of each of the `count` sources with the lowest hashes, in order."""
        heap: list[int] = []  # of negated hashes, so that the highest is the one to leave
        members: dict[int, tuple[int, Pair]] = {}
        for position, pair in enumerate(self.corpus):
            key = comparison_key(pair[0])
            rank = -sample_rank(key)
            if rank in members or (len(heap) == count and rank < heap[0]):
                continue
            if key and comparison_key(pair[1]) and max(map(len, pair)) <= MAX_CHARACTERS:
                members[rank] = position, pair
                heapq.heappush(heap, rank)
                if len(heap) > count:
                    del members[heapq.heappop(heap)]
        return [members[rank] for rank in sorted(heap, reverse=True)]

    def _too_small(self) -> UserError:
        asked = " and ".join(f"data.{name}=sample:{size}" for name, size in self.sizes.items())
        return UserError(
            f"{self.corpus.name} has too few different sentences for {asked}, with some left to "
            "train on. Ask for fewer."
        )


class _Sample(PairSource):
    def __init__(self, rest: Unsampled, split: str) -> None:
        super().__init__(rest.path, rest.reading)
        self.name, self.from_ids = f"sample:{rest.sizes[split]}", rest.from_ids
        self._rest, self._split = rest, split

    def pairs(self) -> Iterator[Pair]:
        return (pair for _, pair in sorted(self._rest.samples[self._split]))

    def fingerprint(self) -> list[object]:
        return []  # the training split's covers it
