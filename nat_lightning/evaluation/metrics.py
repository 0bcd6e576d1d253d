"""Metrics that score each sentence, as COMET does. They are plug-ins, and are found by name."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import sacrebleu
from numpy.typing import NDArray
from sacrebleu.metrics.chrf import CHRF

from nat_lightning.base.errors import UserError
from nat_lightning.base.plugins import Registry
from nat_lightning.evaluation.scores import CorpusScore
from nat_lightning.store.run_folder import RunFolder, read_metrics

MetricFunction = Callable[[list[str], list[str], list[str]], Iterable[float]]
Function = TypeVar("Function", bound=MetricFunction)


@dataclass(frozen=True)
class SentenceScores(CorpusScore):
    """One metric's score for each sentence of an output. The corpus's score is their mean."""

    values: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.values)

    def of(self, sentences: NDArray[Any] | slice) -> float:
        return float(self.values[sentences].mean())


@dataclass(frozen=True)
class Metric:
    """A registered metric. `register_metric` explains the fields."""

    name: str
    function: MetricFunction
    signature: str
    higher_is_better: bool
    needs_sources: bool

    def __call__(
        self, sources: Sequence[str], hypotheses: Sequence[str], references: Sequence[str]
    ) -> SentenceScores:
        if self.needs_sources and not sources:
            raise UserError(f"The metric {self.name} reads the sources. Add --source FILE.")
        found = self.function(list(sources), list(hypotheses), list(references))
        try:
            values = np.array([float(each) for each in found])
        except (TypeError, ValueError) as fault:
            raise UserError(
                f"The metric {self.name} must return one number for each sentence: {fault}."
            ) from None
        if len(values) != len(references):
            raise UserError(
                f"The metric {self.name} gave {len(values)} scores for {len(references)} sentences."
            )
        for index in np.flatnonzero(~np.isfinite(values))[:1]:
            raise UserError(f"The metric {self.name} gave {values[index]} for line {index + 1}.")
        return SentenceScores(values)

    def merit(self, score: float) -> float:
        """Return the score as a number to maximise."""
        return score if self.higher_is_better else -score


METRICS: Registry[Metric] = Registry("metric", "nat_lightning.metrics")


def register_metric(
    name: str, *, signature: str = "", higher_is_better: bool = True, needs_sources: bool = True
) -> Callable[[Function], Function]:
    """Make a function `(sources, hypotheses, references) -> sentence scores` a metric.

    `signature` names what its scores depend on, such as a model's version. A report compares only
    scores with the same one. Without `needs_sources`, the list of sources may be empty.
    """
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name) or name in ("bleu", "chrf", "ter"):
        raise UserError(
            "A metric's name has small letters, digits and underscores, and is not bleu, chrf or "
            f"ter. {name!r} will not do."
        )

    def register(function: Function) -> Function:
        metric = Metric(name, function, signature, higher_is_better, needs_sources)
        METRICS.add(name, metric, function.__module__)
        return function

    return register


@register_metric(
    "sentence_chrf", signature=f"sacrebleu:{sacrebleu.__version__}", needs_sources=False
)
def sentence_chrf(sources: list[str], hypotheses: list[str], references: list[str]) -> list[float]:
    """Compute each sentence's chrF. Their mean is near the corpus's chrF, but not equal to it."""
    chrf, pairs = CHRF(), zip(hypotheses, references, strict=True)
    return [chrf.sentence_score(hypothesis, [reference]).score for hypothesis, reference in pairs]


def named_metrics(names: Iterable[str], best_by: str | None = None) -> list[Metric]:
    """Return the metrics of these names, and the one that chooses the best unless that is BLEU."""
    return [
        METRICS.get(name) for name in dict.fromkeys([*names, best_by or "bleu"]) if name != "bleu"
    ]


def row_merit(row: dict[str, Any], name: str | None) -> float:
    """Return a row's BLEU or other metric, as a number to maximise."""
    if name is None or name == "bleu":
        return float(row["bleu"])
    return METRICS.get(name).merit(row["metrics"][name]["score"])


def validation_merit(run: RunFolder, name: str | None) -> float:
    """Return a finished run's validation score, as a number to maximise.

    It is that of the first decoding from the highest exit layer. If that set was not evaluated it
    is the best score during training, and without results NaN.
    """
    if not run.results.exists():
        return math.nan
    if rows := [row for row in run.read_results()["results"] if row["split"] == "valid"]:
        return row_merit(max(rows, key=lambda row: row["layers"] or 0), name)
    merit: Callable[[float], float]
    merit = float if name is None or name == "bleu" else METRICS.get(name).merit
    curves = read_metrics(run.metrics).values() if run.metrics.exists() else []
    key = f"val/{name or 'bleu'}"
    return max((merit(row[key]) for row in curves if key in row), default=math.nan)
