"""Forced scoring: the log-probability that a model gives to translations that it did not write."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from nat_lightning.base.errors import UserError, warn
from nat_lightning.inference.engine import RuntimeEngine
from nat_lightning.text.sentences import MAX_CHARACTERS

if TYPE_CHECKING:
    from nat_lightning.inference.backends.pytorch import Engine

END = "</s>"


@dataclass(frozen=True)
class PairScore:
    """The log-probability of a target given its source. It is NaN for a pair that is not scored."""

    score: float  # -inf if the model cannot write the target
    tokens: tuple[str, ...]  # the target's pieces, then END
    token_scores: tuple[float, ...]  # they add up to `score`

    @property
    def mean(self) -> float:
        """The log-probability per token, the end included."""
        return self.score / max(1, len(self.tokens))


def score_pairs(
    engine: RuntimeEngine, sources: Sequence[str], targets: Sequence[str], first_line: int = 1
) -> list[PairScore]:
    """Score each pair, but for those with a blank source or a side too long for the model."""
    if engine.model.origin is not None:
        raise UserError(
            "An export can only translate. To score, give the run or model folder it was made from."
        )
    if len(sources) != len(targets):
        raise UserError(f"There are {len(sources)} sources but {len(targets)} targets.")
    tokenizer, limit = engine.model.tokenizer, engine.model.card.max_length
    # A line past the hard limit is cut short, and is then still too long for any model.
    source_ids = engine.encode([line[:MAX_CHARACTERS] for line in sources])
    target_ids = tokenizer.encode(
        [line[:MAX_CHARACTERS] for line in targets], "target", engine.target_form
    )
    lengths = {}
    for index, pair in enumerate(zip(source_ids, target_ids, strict=True)):
        length = max(map(len, pair))
        if length > limit or max(len(sources[index]), len(targets[index])) > MAX_CHARACTERS:
            number = first_line + index
            warn(f"Line {number} is over this model's limit of {limit} tokens, and is not scored.")
        elif pair[0]:
            lengths[index] = length
    scores = [PairScore(math.nan, (), ())] * len(sources)
    for batch in engine.batches(lengths):
        rows = cast("Engine", engine).forced_scores(
            [source_ids[index] for index in batch], [target_ids[index] for index in batch]
        )
        for index, row in zip(batch, rows, strict=True):
            tokens = (*(tokenizer.pieces[token] for token in target_ids[index]), END)
            scores[index] = PairScore(math.fsum(row), tokens, tuple(row[: len(tokens)]))
    return scores
