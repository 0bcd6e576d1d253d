"""Chooses the sentences that every system is timed on."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import islice

from nat_lightning.data.held_out import HeldOutSet
from nat_lightning.errors import UserError
from nat_lightning.evaluation.scorer import BleuScorer
from nat_lightning.evaluation.scores import Bleu
from nat_lightning.inference.model import Model
from nat_lightning.text.words import WordRules


@dataclass(frozen=True)
class Sample:
    """The lines of a test set that are timed, by their indices."""

    held_out: HeldOutSet
    indices: list[int]
    is_scored: bool  # false if there are no references

    @classmethod
    def of(cls, held_out: HeldOutSet, models: list[Model], count: int, is_scored: bool) -> Sample:
        """Take the first `count` lines that are neither blank nor too long for any model."""

        def fits(line: str, model: Model) -> bool:
            (ids,) = model.tokenizer.encode([line], "source", held_out.form)
            return 0 < len(ids) <= model.source_limit

        usable = (
            index
            for index, line in enumerate(held_out.sources)
            if line.strip() and all(fits(line, model) for model in models)
        )
        if not (indices := list(islice(usable, count))):
            raise UserError("No source line can be timed: each is blank or too long for a model.")
        return cls(held_out, indices, is_scored)

    @property
    def lines(self) -> list[str]:
        """The chosen source lines."""
        return [self.held_out.sources[index] for index in self.indices]

    @property
    def form(self) -> str:
        """How the lines are written: raw, tokenized or segmented."""
        return self.held_out.form

    def bleu(self, outputs: list[str], rules: WordRules) -> Bleu:
        """Score a system's translations of the chosen lines."""
        return BleuScorer(self.held_out, rules).bleu(outputs, only=self.indices)
