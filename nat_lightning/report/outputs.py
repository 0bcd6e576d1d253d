"""Scores single sentences and subsets of a system's output."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from numpy.typing import NDArray
from sacrebleu.metrics.bleu import BLEU

from nat_lightning.evaluation.scores import Bleu, CorpusScore


class Output(Bleu):
    """One run's translation of a test set."""

    @cached_property
    def sentence_scores(self) -> list[float]:
        """Each sentence's BLEU, smoothed as by `sacrebleu.sentence_bleu`."""
        return [
            BLEU.compute_bleu(row[2:6], row[6:], row[0], row[1], "exp", effective_order=True).score
            for row in self._statistics.tolist()
        ]


@dataclass(frozen=True)
class Subset(CorpusScore):
    """The score of some of an output's sentences, with a bootstrap of its own."""

    whole: CorpusScore
    indices: NDArray[Any]

    def __len__(self) -> int:
        return len(self.indices)

    def of(self, sentences: NDArray[Any] | slice) -> float:
        """Returns the score of these sentences of the subset."""
        return self.whole.of(self.indices[sentences])
