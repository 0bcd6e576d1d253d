"""The LightningDataModule: a prepared corpus as updates, and held-out sets shared among devices."""

import os
import random
import time
from collections import UserList
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import pytorch_lightning as pl
import torch
import torch.distributed as dist
from pytorch_lightning.strategies import Strategy

from nat_lightning.base.settings import parse
from nat_lightning.data.augmentation import Augmenter
from nat_lightning.data.batch import batches_by_length
from nat_lightning.data.batching import CPU_GROWTH, GPU_GROWTH, Update, UpdatePlan
from nat_lightning.data.preparation import prepare
from nat_lightning.data.prepared import PreparedData
from nat_lightning.data.settings import SPLITS, DataSettings
from nat_lightning.evaluation.metrics import Metric
from nat_lightning.evaluation.scorer import BleuScorer
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.inference.engine import Engine
from nat_lightning.search.decoding import Decoding
from nat_lightning.text.tokenizer import Tokenizer

_PLAIN_FILES = {"name": "text", "layouts": [{split: f"{split}.{{lang}}" for split in SPLITS}]}
_PREDICTED_AT_ONCE = 1024  # sentences, which the model batches again by length


@dataclass(frozen=True)
class HeldOutBatch:
    """Some sentences of a validation or test set."""

    scorer: BleuScorer  # of the whole set
    indices: list[int]

    @property
    def sources(self) -> list[str]:
        """The sentences to translate."""
        return [self.scorer.held_out.sources[index] for index in self.indices]

    def to(self, device: object) -> "HeldOutBatch":
        """Lightning calls this to move a batch, and text has no device."""
        return self


class TranslationDataModule(pl.LightningDataModule):
    """A parallel corpus, cleaned, split into subwords and cached when it is first used.

    The keyword arguments are nat-train's `data.` keys: `TranslationDataModule(dir="corpus",
    src="de", tgt="en")` reads {train,valid,test}.{de,en}. `vocabulary` is a trained module's
    `tokenizer`, to use in place of learning one. `seed` decides the order of the sentences.

    One Lightning batch is one device's share of a whole update, so steps and batches agree.
    """

    renumbers = False  # whether `prepare` gives the vocabulary's pieces new ids

    def __init__(
        self,
        settings: DataSettings | None = None,
        *,
        vocabulary: Tokenizer | None = None,
        seed: int = 1,
        **keys: Any,
    ) -> None:
        super().__init__()
        if settings is None or keys:
            keys = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in keys.items()}
            settings = parse(DataSettings, (vars(settings) if settings else _PLAIN_FILES) | keys)
        self.settings, self._vocabulary, self._seed = settings, vocabulary, seed

    @cached_property
    def prepared(self) -> PreparedData:
        """The prepared corpus. Of several processes, one prepares it while the others wait."""
        return prepare(self.settings, self._vocabulary, self.renumbers)

    @cached_property
    def plan(self) -> UpdatePlan:
        """Which sentences make each update."""
        data, tokens = self.prepared, self.settings.tokens_per_update
        augmenter, buckets = Augmenter.of(data, self.settings), self.settings.length_buckets
        return UpdatePlan(data.sources, data.targets, tokens, self._seed, augmenter, buckets)

    @cached_property
    def scorers(self) -> dict[str, BleuScorer]:
        """The scorers of the `valid` and `test` sets."""
        rules = self.prepared.tokenizer.rules
        return {split: BleuScorer(each, rules) for split, each in self.prepared.held_out.items()}

    def setup(self, stage: str) -> None:
        trainer = self.trainer
        # A count of updates runs on across epochs, whose length the user does not choose.
        is_count = trainer and isinstance(getattr(trainer, "val_check_interval", None), int)
        if trainer and is_count and trainer.check_val_every_n_epoch == 1:
            trainer.check_val_every_n_epoch = None

    def train_dataloader(self) -> "UpdateLoader":
        return UpdateLoader(self.plan, self.settings.micro_batch_tokens, self.trainer)

    def val_dataloader(self) -> "HeldOutLoader":
        return self._loader("valid", self._grouped_by_length("valid"))

    def test_dataloader(self) -> "HeldOutLoader":
        return self._loader("test", self._grouped_by_length("test"))

    def predict_dataloader(self) -> "HeldOutLoader":
        indices = list(range(len(self.prepared.held_out["test"])))
        starts = indices[::_PREDICTED_AT_ONCE]
        return self._loader("test", [indices[at : at + _PREDICTED_AT_ONCE] for at in starts])

    def _grouped_by_length(self, split: str) -> list[list[int]]:
        held_out = self.prepared.held_out[split]
        encoded = self.prepared.tokenizer.encode(held_out.sources, "source", held_out.form)
        budget, limit = self.settings.micro_batch_tokens, self.settings.max_length
        if self.trainer is not None:  # some decoders have several positions for each token
            module: Any = self.trainer.lightning_module
            budget = int(budget / (module.network.architecture.upsample or 1))
            limit = module.engine.model.source_limit
        # A line that has to be split is a batch of its own, so that its warning gives its number.
        sizes = [budget if len(ids) > limit else len(ids) for ids in encoded]
        groups = list(batches_by_length(sizes, budget))
        random.Random(0).shuffle(groups)  # or limit_val_batches would keep only the longest
        return groups

    def _loader(self, split: str, groups: list[list[int]]) -> "HeldOutLoader":
        rank, ranks = _rank_and_count(self.trainer)
        groups += [[]] * (-len(groups) % ranks)  # every device must take equally many steps
        return HeldOutLoader([HeldOutBatch(self.scorers[split], g) for g in groups[rank::ranks]])


class UpdateLoader:
    """An epoch of updates, from the one that the Trainer has reached, so that resuming is exact.

    A thread builds each update while the one before it is trained on. An update depends only on
    its step, so one that is built and never used changes nothing.
    """

    def __init__(self, plan: UpdatePlan, micro_batch_tokens: int, trainer: pl.Trainer | None):
        self._plan, self._micro_batch_tokens, self._trainer = plan, micro_batch_tokens, trainer

    def __len__(self) -> int:
        return self._plan.updates_per_epoch

    def __iter__(self) -> Iterator[Update]:
        trainer: Any = self._trainer
        first = trainer.global_step if trainer and not trainer.overfit_batches else 0
        module: Any = trainer and trainer.lightning_module
        costs = module.network.token_costs if module else torch.maximum
        growth = GPU_GROWTH if module and module.device.type != "cpu" else CPU_GROWTH
        share = self._micro_batch_tokens, *_rank_and_count(trainer), costs, growth
        with ThreadPoolExecutor(1) as builder:
            coming = builder.submit(self._plan.update, first, *share)
            for step in range(first + 1, first + len(self) + 1):
                asked = time.perf_counter()
                update = replace(coming.result(), waited=time.perf_counter() - asked)
                if step < first + len(self):
                    coming = builder.submit(self._plan.update, step, *share)
                yield update


class HeldOutLoader(UserList[HeldOutBatch]):
    """One device's held-out batches. Lightning would take a plain list for a list of loaders."""


def _rank_and_count(trainer: pl.Trainer | None) -> tuple[int, int]:
    return (trainer.global_rank, trainer.world_size) if trainer else (0, 1)


Item = TypeVar("Item")
Result = TypeVar("Result")


class HeldOutPass:
    """Collects translations batch by batch, and gives corpus BLEU over each sentence once.

    Every device must use each member but `add`, since they exchange results.
    """

    def __init__(self, engine: Engine[Model], scorer: BleuScorer, strategy: Strategy) -> None:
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
