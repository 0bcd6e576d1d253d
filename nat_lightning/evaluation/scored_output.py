"""Every score of one output on one test set, and the files that a row of results points to."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from nat_lightning.data.held_out import HeldOutSet
from nat_lightning.evaluation.metrics import Metric, SentenceScores
from nat_lightning.evaluation.scores import Bleu, full_scores
from nat_lightning.storage import write_lines


@dataclass(frozen=True)
class ScoredOutput:
    """A system's output, with the scores that are wanted for it."""

    held_out: HeldOutSet
    by_convention: dict[str, Bleu]  # the headline convention first
    metrics: Sequence[Metric] = ()
    ter: bool = False

    @property
    def headline(self) -> Bleu:
        """The BLEU that results lead with."""
        return next(iter(self.by_convention.values()))

    @property
    def plainest(self) -> Bleu:
        """The BLEU of raw text if there is any. The other scores are computed on its text."""
        return self.by_convention.get("sacrebleu", self.headline)

    @cached_property
    def by_metric(self) -> dict[str, SentenceScores]:
        """Each metric's sentence scores."""
        texts = self.held_out.joined_sources, self.plainest.hypotheses, self.plainest.references
        return {metric.name: metric(*texts) for metric in self.metrics}

    def scores(self) -> dict[str, Any]:
        """Return the scores with their signatures, under the keys of a row of results."""
        form = "text:raw" if "sacrebleu" in self.by_convention else "text:tokenized"
        return {
            **full_scores(self.headline, self.ter, self.plainest),
            "conventions": {
                name: {"bleu": bleu.score, "signature": bleu.signature}
                for name, bleu in self.by_convention.items()
            },
            "metrics": {
                metric.name: {
                    "score": self.by_metric[metric.name].score,
                    "interval": self.by_metric[metric.name].interval,
                    "signature": "|".join(filter(None, (metric.signature, form))),
                    "higher_is_better": metric.higher_is_better,
                }
                for metric in self.metrics
            },
            "sentences": len(self.headline),
        }

    def written(self, folder: Path, split: str, tag: str) -> dict[str, Any]:
        """Write the text and the sentence scores under `folder`. Returns their part of a row."""
        row: dict[str, Any] = self.scores() | {
            "hypotheses": f"hypotheses/{split}.{tag}.txt",
            "references": f"references/{split}.txt",
            "reference_origin": self.held_out.origin,
            "test_set": self.held_out.fingerprint,
        }
        write_lines(folder / row["hypotheses"], self.headline.hypotheses)
        write_lines(folder / row["references"], self.headline.references)
        for name, found in self.by_metric.items():
            path = row["metrics"][name]["sentence_scores"] = f"scores/{split}.{tag}.{name}.txt"
            write_lines(folder / path, map(repr, found.values.tolist()))
        return row
