"""Scores a model's output on a held-out set, in every convention that the two allow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

from nat_lightning.base.errors import UserError, warn
from nat_lightning.data.held_out import HeldOutSet
from nat_lightning.evaluation.metrics import Metric, SentenceScores
from nat_lightning.evaluation.scores import Bleu, full_scores
from nat_lightning.inference.engine import Engine, Kind
from nat_lightning.store.files import write_lines
from nat_lightning.text.languages import base_language
from nat_lightning.text.words import WordRules, looks_tokenized, romanian_spelling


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


class BleuScorer:
    """Computes BLEU against one held-out set.

    It takes outputs in the `tokenized` form, which for a model without Moses is raw text.
    """

    def __init__(
        self, held_out: HeldOutSet, rules: WordRules, convention: str | None = None
    ) -> None:
        self.held_out, self._rules = held_out, rules
        self._has_raw_references = held_out.has_raw_references
        fallback = "sacrebleu" if self._has_raw_references else "tokenized"
        self.convention = convention or held_out.convention or fallback
        if self.convention == "sacrebleu" and not self._has_raw_references:
            raise UserError(
                "sacreBLEU needs the original references, and these are tokenised. "
                "Give the raw text with source= and reference=, or data.test."
            )

    def warn_of_doubtful_references(self) -> None:
        """Warn if the references are written in a way that would lower every score."""
        references, rules = self.held_out.references, self._rules
        if self.held_out.form == "raw" and looks_tokenized(references):
            warn("The references look tokenised. If they are, set data.text or text to tokenized.")
        writes_commas = rules.romanian == "comma" or rules.writes_commas
        is_raw_romanian = base_language(rules.target_language) == "ro" and self._has_raw_references
        if (
            is_raw_romanian
            and writes_commas
            and romanian_spelling(" ".join(references)) == "cedilla"
        ):
            warn("The references write ş and ţ, and the model ș and ț: see data.romanian=cedilla.")

    @property
    def conventions(self) -> list[str]:
        """The headline convention, then the others that come without further tools."""
        others = ["sacrebleu"] * self._has_raw_references
        others += ["tokenized", "compound"] * (self._rules.moses or self.convention != "sacrebleu")
        return list(dict.fromkeys([self.convention, *others]))

    def reading(self, engine: Engine[Kind]) -> Engine[Kind]:
        """Return `engine`, set to read `sources_for` it and to write what `bleu` takes."""
        form = "raw" if self._joins_sources(engine) else self.held_out.form
        return replace(engine, source_form=form, target_form="tokenized")

    def sources_for(self, engine: Engine) -> list[str]:
        """Return the set's sources, with their subwords joined if the model has its own."""
        held_out = self.held_out
        return held_out.joined_sources if self._joins_sources(engine) else held_out.sources

    def _joins_sources(self, engine: Engine) -> bool:
        return engine.model.is_raw_only and self._has_raw_references

    def scored(
        self, outputs: Sequence[str], metrics: Sequence[Metric] = (), ter: bool = False
    ) -> ScoredOutput:
        """Score the outputs for every sentence in each convention, and with these metrics."""
        by_convention = {name: self.bleu(outputs, name) for name in self.conventions}
        return ScoredOutput(self.held_out, by_convention, metrics, ter)

    def bleu(
        self, outputs: Sequence[str], convention: str | None = None, only: list[int] | None = None
    ) -> Bleu:
        """Score outputs for every sentence, or `only` for those with these indices."""
        convention, rules = convention or self.convention, self._rules
        hypotheses: Sequence[str] = outputs
        references: Sequence[str] = self.held_out.references
        if convention == "sacrebleu":
            hypotheses = list(map(self._detokenized, outputs))
        elif self._has_raw_references:
            references = self._tokenized_references
            if rules.robust or not rules.moses:  # a robust tokenizer's words are not Moses's
                raw = list(map(self._detokenized, outputs)) if rules.moses else outputs
                hypotheses = replace(rules, moses=True, robust=False).tokenize(raw, "target")
        if convention == "compound":
            # Moses may have split the hyphens already, and splitting twice adds about 1 BLEU.
            hypotheses, references = (
                [line.replace(" @-@ ", "-") for line in side] for side in (hypotheses, references)
            )
        if only is not None:
            references = [references[index] for index in only]
        return Bleu(hypotheses, references, convention, rules.target_language, rules.lowercase)

    @cached_property
    def _detokenized(self) -> Callable[[str], str]:
        # Moses is slow, and outputs from neighbouring layers and passes are often the same.
        return lru_cache(maxsize=1 << 16)(partial(self._rules.detokenize, side="target"))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_detokenized"}

    @cached_property
    def _tokenized_references(self) -> Sequence[str]:
        # References never lose their diacritics, which would flatter a model that has none.
        romanian = "comma" if self._rules.romanian == "strip" else self._rules.romanian
        rules = replace(self._rules, moses=True, robust=False, romanian=romanian)
        return rules.tokenize(self.held_out.references, "target")
