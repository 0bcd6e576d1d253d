"""Each head's accuracy on a relation, beside a fixed offset's and an untrained model's."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

_MARGIN = 0.1  # over the fixed offset, for a head to be called syntactic (Voita et al. 2019)
_Z = 1.96


def interval(hits: int, count: int) -> list[float]:
    """Wilson's 95% interval."""
    centre = hits + _Z**2 / 2
    radius = _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4)
    return [min(1, max(0, (centre + side * radius) / (count + _Z**2))) for side in (-1, 1)]


def looked_at(maps: Tensor) -> Tensor:
    """[heads, words]: the word with each word's largest weight, leaving out bos and eos."""
    return maps[:, 1:-1, 1:-1].argmax(-1)


@dataclass
class Tally:
    hits: Tensor  # [the trained model and the untrained one, heads]
    examples: int = 0
    offsets: Counter[int] = field(default_factory=Counter)  # hits of always looking that far

    def add(self, choices: Tensor, query: int, targets: set[int]) -> None:
        """`choices` is `looked_at` for both models."""
        self.hits += torch.isin(choices[..., query], torch.tensor(list(targets)))
        self.examples += 1
        self.offsets.update(target - query for target in targets)

    def __add__(self, other: "Tally") -> "Tally":
        examples = self.examples + other.examples
        return Tally(self.hits + other.hits, examples, self.offsets + other.offsets)

    @property
    def best_offset(self) -> int:
        return max(self.offsets, key=lambda offset: (self.offsets[offset], -abs(offset), offset))

    def score(self, hits: int | Tensor) -> dict[str, Any]:
        return {
            "accuracy": int(hits) / self.examples,
            "interval": interval(int(hits), self.examples),
        }


class Probe:
    """One relation. Half of the sentences choose the best head, and the other half score it."""

    def __init__(self, heads: int) -> None:
        self.halves = [Tally(torch.zeros(2, heads, dtype=torch.long)) for _ in range(2)]

    @property
    def whole(self) -> Tally:
        return self.halves[0] + self.halves[1]

    @property
    def baseline(self) -> float:
        whole = self.whole
        return whole.offsets[whole.best_offset] / whole.examples

    def by_head(self) -> list[dict[str, Any]]:
        whole, baseline = self.whole, self.baseline
        scores = [whole.score(hits) for hits in whole.hits[0]]
        for score, untrained in zip(scores, whole.hits[1].tolist(), strict=True):
            score["untrained"] = untrained / whole.examples
            score["syntactic"] = _beats(score, baseline)
        return scores

    def summary(self, heads: list[dict[str, int]]) -> dict[str, Any]:
        """`heads` names each head. The bins are the slides'."""
        whole, (choosing, scoring) = self.whole, self.halves
        bins, untrained_bins = map(_bins, whole.hits.double() / whole.examples)
        counts = {"examples": whole.examples, "bins": bins, "untrained_bins": untrained_bins}
        if not (choosing.examples and scoring.examples):
            return {**counts, "held_out": None}
        best, untrained = (
            {**heads[head], **scoring.score(hits[head])}
            for head, hits in zip(choosing.hits.argmax(1).tolist(), scoring.hits, strict=True)
        )
        offset = choosing.best_offset
        baseline = {"offset": offset, **scoring.score(scoring.offsets[offset])}
        held_out = {
            "examples": scoring.examples,
            "best": best,
            "baseline": baseline,
            "untrained": untrained,
            "syntactic": _beats(best, max(baseline["accuracy"], untrained["accuracy"])),
        }
        return {**counts, "held_out": held_out}


def _bins(accuracies: Tensor) -> dict[str, int]:
    never, often = int((accuracies == 0).sum()), int((accuracies >= 0.1).sum())
    return {"=0": never, "<0.1": len(accuracies) - never - often, ">=0.1": often}


def _beats(score: dict[str, Any], baseline: float) -> bool:
    return bool(score["accuracy"] >= baseline + _MARGIN and score["interval"][0] > baseline)


class RareWords:
    """How often words look at the one with the rarest piece, if that is not a common piece."""

    _COMMON = 500

    def __init__(self, heads: int, source_counts: list[int]) -> None:
        self._counts = source_counts
        self._limit = sorted(source_counts, reverse=True)[: self._COMMON][-1]
        self._hits = torch.zeros(heads, dtype=torch.long)
        self._rows, self._by_chance = 0, 0

    def add(self, choices: Tensor, ids: list[int], owners: list[int]) -> None:
        counts = [self._counts[token] for token in ids]
        if (least := min(counts)) < self._limit:
            rarest = {owner - 1 for owner, n in zip(owners[1:], counts, strict=False) if n == least}
            self._hits += torch.isin(choices, torch.tensor(list(rarest))).sum(1)
            self._rows += choices.size(1)
            self._by_chance += len(rarest)  # each of n rows hits with probability rarest / n

    @property
    def scores(self) -> list[float | None]:
        return [hits / self._rows if self._rows else None for hits in self._hits.tolist()]

    @property
    def baseline(self) -> float | None:
        return self._by_chance / self._rows if self._rows else None
