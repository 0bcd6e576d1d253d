"""Intervals and tests that cover both the choice of seeds and the choice of test sentences.

As in the Multi-Bootstrap (Sellam et al. 2022), a system's score is the mean of its seeds, and all
seeds of both systems share each resample of the sentences. Resampling two or three seeds would
understate their variance, so their part of the margin comes from the t distribution.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import stdtrit

from nat_lightning.evaluation.scores import RESAMPLES

LEVEL = 0.05
_SMALLEST_P = 1e-12


@dataclass(frozen=True)
class Resampled:
    """One seed's score, and its scores on the bootstrap samples of its sentences."""

    score: float
    samples: NDArray[Any]
    sentences: int

    @classmethod
    def of(cls, statistics: NDArray[Any], score: Callable[[list[Any]], float]) -> Resampled:
        """Resamples a `score` of the sums of `statistics`, which is [sentences, statistics]."""
        sums = _sample_counts(len(statistics)) @ statistics
        samples = np.array([score(each) for each in sums.tolist()])
        return cls(score(statistics.sum(0).tolist()), samples, len(statistics))


@lru_cache(maxsize=6)
def _sample_counts(sentences: int) -> NDArray[Any]:
    """Returns how often each sample draws each sentence. All outputs for a test set share it."""
    chances = np.full(sentences, 1 / sentences)
    return np.random.default_rng(0).multinomial(sentences, chances, RESAMPLES).astype(float)


class Estimate:
    """The mean score of a system's seeds or, with a `baseline`, its lead over that one's.

    The interval and p are corrected for `comparisons` tests, by Bonferroni's method. So the
    interval leaves out zero exactly if p is below 0.05.
    """

    def __init__(
        self, system: Sequence[Resampled], baseline: Sequence[Resampled] = (), comparisons: int = 1
    ) -> None:
        sides = [side for side in (system, baseline) if side]
        scores = [np.array([seed.score for seed in side]) for side in sides]
        samples = [np.array([seed.samples for seed in side]) for side in sides]
        signs, seeds = np.array([1, -1][: len(sides)]), np.array([*map(len, sides)])
        self.value, self.comparisons = float(signs @ [each.mean() for each in scores]), comparisons
        self.samples_seeds = bool(seeds.max() > 1)

        self._freedom = max(1, system[0].sentences - 1)
        unbiased = 1 + 1 / self._freedom
        self._sentences = unbiased * (signs @ np.array([each.mean(0) for each in samples])).var()
        # Seeds also differ by their luck with each sentence. That is in both variances.
        luck = _variances([each - each.mean(1, keepdims=True) for each in samples]) / seeds
        self._shared = max(0.0, self._sentences - unbiased * luck.sum())
        self._seed_terms = _seed_terms(_variances(scores), seeds) if self.samples_seeds else []

    def margin(self, level: float) -> float:
        """Returns the distance that chance exceeds with the probability `level`, uncorrected."""

        def squared(variance: float, freedom: float) -> float:
            return float(variance * stdtrit(freedom, level / 2) ** 2)

        seeds = max((squared(*term) for term in self._seed_terms), default=0.0)
        both = squared(self._shared, self._freedom) + seeds
        return math.sqrt(max(both, squared(self._sentences, self._freedom)))

    @cached_property
    def interval(self) -> tuple[float, float]:
        """The 95% interval."""
        margin = self.margin(LEVEL / self.comparisons)
        return self.value - margin, self.value + margin

    @cached_property
    def p(self) -> float:
        """The two-sided p-value: the level at which the interval just reaches zero."""

        def excess(exponent: float) -> float:
            return self.margin(10**exponent / self.comparisons) - abs(self.value)

        lowest = math.log10(_SMALLEST_P)
        if excess(0) >= -1e-9:  # equal means may differ in their last bits
            return 1.0
        return _SMALLEST_P if excess(lowest) <= 0 else float(10 ** brentq(excess, lowest, 0))


def _variances(sides: list[NDArray[Any]]) -> NDArray[Any]:
    """Returns each side's variance over seeds. A side with one seed takes the other's."""
    known = [side.var(0, ddof=1).mean() for side in sides if len(side) > 1]
    return np.resize(known or [0.0], len(sides))


def _seed_terms(variances: NDArray[Any], seeds: NDArray[Any]) -> list[tuple[float, float]]:
    """Returns the seeds' variance and degrees of freedom by each test. The widest margin counts.

    Student's is too narrow if one system is less steady than the other. Welch's is too narrow if
    the system with fewer seeds looks steady by chance, so that system's own margin is a floor.
    """
    freedom, parts = seeds - 1, variances / seeds
    terms = [(freedom @ variances / freedom.sum() * (1 / seeds).sum(), freedom.sum())]
    if freedom.all() and parts.any():
        terms.append((parts.sum(), parts.sum() ** 2 / (parts**2 / freedom).sum()))
        if seeds.min() < seeds.max():
            terms.append((parts[seeds.argmin()], freedom.min()))
    return terms
