"""One pass over a validation or test set, whose sentences are shared among the devices."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import torch.distributed as dist
from pytorch_lightning.strategies import Strategy

from nat_lightning.evaluation.metrics import Metric
from nat_lightning.evaluation.scorer import BleuScorer
from nat_lightning.inference.backends.pytorch import Engine
from nat_lightning.search.decoding import Decoding
from nat_lightning.training.datamodule import HeldOutBatch

Item = TypeVar("Item")
Result = TypeVar("Result")


class HeldOutPass:
    """Collects translations batch by batch, and gives corpus BLEU over each sentence once.

    Every device must use each member but `add`, since they exchange results.
    """

    def __init__(self, engine: Engine, scorer: BleuScorer, strategy: Strategy) -> None:
        self.engine = scorer.reading(engine)
        self._whole_set, self._strategy = scorer, strategy
        self._ranks: int = getattr(strategy, "world_size", 1)
        self._own_outputs: dict[int, str] = {}

    def add(self, batch: HeldOutBatch, decoding: Decoding) -> list[str]:
        """Translate a batch, and keep its translations."""
        first_line = min(batch.indices, default=0) + 1
        texts = [each.text for each in self.engine.translate(batch.sources, decoding, first_line)]
        self._own_outputs.update(zip(batch.indices, texts, strict=True))
        return texts

    @cached_property
    def outputs(self) -> dict[int, str]:
        """Every device's translations by the sentence's index, in the set's order."""
        shares = self._from_all_ranks(self._own_outputs)
        return dict(sorted(pair for share in shares for pair in share.items()))

    @cached_property
    def scorer(self) -> BleuScorer:
        """The scorer of the sentences that were translated, which `limit_val_batches` can cut."""
        held_out = self._whole_set.held_out
        if len(self.outputs) == len(held_out):
            return self._whole_set
        sources = [held_out.sources[index] for index in self.outputs]
        targets = [held_out.targets[index] for index in self.outputs]
        part = replace(held_out, sources=sources, targets=targets)
        return BleuScorer(part, self.engine.model.tokenizer.rules)

    @cached_property
    def score(self) -> float:
        """The corpus BLEU of `outputs`."""
        return self.bleu(list(self.outputs.values()))

    def bleu(self, outputs: Sequence[str], only: list[int] | None = None) -> float:
        """Score translations of `scorer`'s sentences on the first device, and tell the others."""
        scorer = self.scorer
        score = scorer.bleu(outputs, only=only).score if self._strategy.is_global_zero else 0.0
        return self._strategy.broadcast(score)

    def score_by(self, metric: Metric) -> float:
        """Score `outputs` with a metric on the first device, and tell the others."""
        scorer, outputs, score = self.scorer, list(self.outputs.values()), 0.0
        if self._strategy.is_global_zero:
            score = scorer.scored(outputs, [metric]).by_metric[metric.name].score
        return self._strategy.broadcast(score)

    def bleu_with(self, decoding: Decoding) -> float:
        """Translate the same sentences with other settings, and score them."""
        outputs = self.map_across_ranks(
            lambda lines: [each.text for each in self.engine.translate(lines, decoding)],
            self.scorer.held_out.sources,
        )
        return self.bleu(outputs)

    def map_across_ranks(
        self, work: Callable[[Sequence[Item]], Sequence[Result]], items: Sequence[Item]
    ) -> list[Result]:
        """Share the items among the devices, and give each device all the results, in order."""
        rank, ranks = getattr(self._strategy, "global_rank", 0), self._ranks
        shares = self._from_all_ranks(list(work(items[rank::ranks])) if rank < len(items) else [])
        return [shares[index % ranks][index // ranks] for index in range(len(items))]

    def _from_all_ranks(self, own: Result) -> list[Result]:
        shares: list[Any] = [own] * self._ranks
        if self._ranks > 1:
            dist.all_gather_object(shares, own)
        return shares
