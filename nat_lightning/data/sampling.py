"""Draws `sample:N` validation and test sets that share no sentence with the training pairs."""

import hashlib
import heapq
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress

from nat_lightning.base.errors import UserError
from nat_lightning.data.formats.columns import Pair
from nat_lightning.data.splits import PairSource, Split
from nat_lightning.text.normalization import comparison_key
from nat_lightning.text.sentences import MAX_CHARACTERS

# The seed is not the run's, so that a teacher, its students and all seeds share their test set.
_SEED = b"nat-lightning"


def with_samples(splits: dict[str, Split], sizes: dict[str, int]) -> dict[str, Split]:
    """Add a held-out split of each size, and take what they share out of the training split."""
    train = splits["train"]
    given = [split for name, split in splits.items() if name != "train"]
    sampler = _Sampler(train, sizes, given)

    def fingerprint() -> str:
        return json.dumps([train.fingerprint(), sizes])

    part = PairSource(
        train.name, sampler.training_pairs, fingerprint, None, train.parts[0].from_ids
    )
    parts = {"train": replace(part, skipped=sampler.skipped)}
    for name, size in sizes.items():
        pairs = partial(sampler.held_out_pairs, name)
        parts[name] = replace(part, name=f"sample:{size}", pairs=pairs, fingerprint=str)
    return splits | {name: Split([each], train.form) for name, each in parts.items()}


@dataclass
class _Sampler:
    """Takes the sources with the lowest hashes, so a sample is uniform over distinct sources.

    It reads the corpus only when pairs are first asked for. It keeps the candidates and one byte
    for each pair in memory.
    """

    corpus: Split
    sizes: dict[str, int]
    given: list[Split]  # a held-out set from a file, which a sample must not overlap either
    skipped: Counter[str] = field(default_factory=Counter)

    def held_out_pairs(self, name: str) -> Iterator[Pair]:
        return (pair for _, pair in sorted(self._samples[name]))

    def training_pairs(self) -> Iterator[Pair]:
        return compress(self.corpus, self._is_training)

    @cached_property
    def _is_training(self) -> bytes:
        drawn = [pair for sample in self._samples.values() for _, pair in sample]
        keys = {comparison_key(line) for pair in drawn for line in pair}
        flags = bytes(keys.isdisjoint(map(comparison_key, pair)) for pair in self.corpus)
        if not any(flags):
            raise self._too_small()
        shared = {"sharing a sentence with a sample": flags.count(0) - len(drawn)}
        self.skipped += self.corpus.skipped + Counter(shared)
        return flags

    @cached_property
    def _samples(self) -> dict[str, list[tuple[int, Pair]]]:
        """Each sample's pairs, with their positions in the corpus."""
        given = {comparison_key(line) for split in self.given for pair in split for line in pair}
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
            digest = hashlib.blake2b(key.encode(), digest_size=8, key=_SEED).digest()
            rank = -int.from_bytes(digest)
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
