"""Which sentences make each update, and how an update is cut into micro-batches.

An update's sentences depend only on the seed, the step and the update's tokens and buckets. So a
run can resume at any step, with any micro-batch size, on any number of devices.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nat_lightning.data.augmentation import Augmenter
from nat_lightning.data.batch import Batch, TokenIds, pad_joined
from nat_lightning.data.prepared import Sentences

Indices = NDArray[Any]
# The lengths of sources and targets, with bos and eos -> how many tokens each pair counts as.
TokenCosts = Callable[[Tensor, Tensor], Tensor]

_BUCKET_TOKENS = 4096  # the most; a larger update has more buckets than it was asked for
# How much joining two buckets may add to their padded size. A CPU pays for each padded token, and
# a GPU mostly for each micro-batch.
CPU_GROWTH, GPU_GROWTH = 1.02, 1.25


@dataclass(frozen=True)
class Update:
    """One device's share of an update."""

    batches: list[Batch]
    tokens: int  # target content tokens of the whole update, on all devices
    sentences: int
    weight: float = 1.0  # 0 for a device that has no sentence, but must still join the others
    waited: float = field(default=0.0, compare=False)  # seconds that training stood still for it

    def to(self, device: torch.device) -> "Update":
        """The update with its micro-batches on `device`. Lightning calls this before a step."""
        return replace(self, batches=[batch.to(device) for batch in self.batches])


class UpdatePlan:
    """Makes the update of any step from buckets of pairs of similar length, drawn in each epoch."""

    def __init__(
        self,
        sources: Sentences,
        targets: Sentences,
        tokens_per_update: int,
        seed: int,
        augmenter: Augmenter | None = None,
        buckets: int = 1,
    ) -> None:
        self._augmenter = augmenter
        self._span_sizes = np.zeros(len(targets.lengths), np.int8)  # in the current epoch
        self._sources, self._targets, self._seed = sources, targets, seed
        self._widths = np.maximum(sources.lengths, targets.lengths) + 2
        pairs, tokens = len(targets.lengths), int(targets.lengths.sum(dtype=np.int64))
        self.updates_per_epoch = min(pairs, -(-tokens // tokens_per_update))
        wanted = max(buckets, -(-tokens_per_update // _BUCKET_TOKENS))
        self._buckets_per_update = max(1, min(wanted, pairs // self.updates_per_epoch))
        self._epoch: tuple[int, list[Indices]] | None = None

    def sentences(self, step: int) -> list[Indices]:
        """Return the indices of the pairs in each of the update's buckets, longest first."""
        epoch, position = divmod(step, self.updates_per_epoch)
        if self._epoch is None or self._epoch[0] != epoch:
            self._epoch = epoch, self._shuffled_buckets(epoch)
        count = self._buckets_per_update
        buckets = self._epoch[1][position * count : (position + 1) * count]
        return sorted(buckets, key=lambda bucket: -self._widths[bucket].max())

    def _shuffled_buckets(self, epoch: int) -> list[Indices]:
        rng = np.random.default_rng([self._seed, epoch])
        order = rng.permutation(len(self._widths))
        if self._augmenter is not None:
            self._span_sizes = self._augmenter.span_sizes(len(order), rng)
        growth = self._span_sizes + (self._span_sizes > 0)  # a span brings a space
        sources, targets = self._sources.lengths + growth, self._targets.lengths + growth
        order = order[np.argsort(targets[order] * 1024 + sources[order], kind="stable")]
        count = self.updates_per_epoch * self._buckets_per_update
        buckets = np.split(order, _even_cuts(targets[order], count))
        return [buckets[index] for index in rng.permutation(count)]

    def update(
        self,
        step: int,
        micro_batch_tokens: int,
        rank: int = 0,
        ranks: int = 1,
        costs: TokenCosts = torch.maximum,
        growth: float = GPU_GROWTH,
    ) -> Update:
        """Return the share of update `step` that falls to device `rank` of `ranks`.

        A micro-batch's rows, times the greatest of their `costs`, are at most `micro_batch_tokens`.
        """
        buckets = self.sentences(step)
        indices = np.concatenate(buckets)
        changed = self._augmented(step, indices)
        sides = np.stack([self._sources.lengths[indices], self._targets.lengths[indices]])
        for row, (source, target) in changed.items():
            sides[:, row] = len(source), len(target)
        widths, lengths = costs(*torch.from_numpy(sides).long() + 2).numpy(), sides[1]

        def batch(rows: Indices) -> Batch:
            if not changed:  # all rows at once, since a loop would hold up the training thread
                source, target = (
                    pad_joined(side.joined(indices[rows]), side.lengths[indices[rows]])
                    for side in (self._sources, self._targets)
                )
                return Batch(source, target, int(lengths[rows].sum()))
            pairs = [
                changed.get(row) or (self._sources[index], self._targets[index])
                for row, index in zip(rows.tolist(), indices[rows].tolist(), strict=True)
            ]
            return Batch.of(*zip(*pairs, strict=True))

        rows, totals = np.arange(len(indices)), (int(lengths.sum()), len(indices))
        if rank >= len(rows):
            return Update([batch(rows[:1])], *totals, weight=0.0)
        cuts = _even_cuts(widths, min(ranks, len(rows)))
        start, end = [0, *cuts, len(rows)][rank : rank + 2]
        bucket_ends = np.cumsum([len(bucket) for bucket in buckets])
        inner_ends = bucket_ends[(start < bucket_ends) & (bucket_ends < end)]
        groups = np.split(rows[start:end], inner_ends - start)
        groups = _merge_alike(groups, widths, micro_batch_tokens, growth)
        longer_side = sides.max(0)
        groups = [group[np.argsort(longer_side[group], kind="stable")] for group in groups]
        parts = [part for group in groups for part in _fit(group, widths, micro_batch_tokens)]
        return Update(list(map(batch, parts)), *totals)

    def _augmented(self, step: int, indices: Indices) -> dict[int, tuple[TokenIds, TokenIds]]:
        """Return the changed pairs by their row. Every device changes the whole update alike."""
        if self._augmenter is None:
            return {}
        rng = random.Random(f"{self._seed} {step}")
        drawn = zip(indices.tolist(), self._span_sizes[indices].tolist(), strict=True)
        pairs = [self._augmenter(index, span_size, rng) for index, span_size in drawn]
        return {row: pair for row, pair in enumerate(pairs) if pair}


def _merge_alike(
    groups: list[Indices], widths: Indices, limit: int, growth: float
) -> list[Indices]:
    """Join neighbouring buckets while they fit, and their padded size grows by at most `growth`."""

    def padded(group: Indices) -> int:
        return len(group) * int(widths[group].max())

    merged = groups[:1]
    for group in groups[1:]:
        joined = np.concatenate([merged[-1], group])
        if padded(joined) <= min(limit, growth * (padded(merged[-1]) + padded(group))):
            merged[-1] = joined
        else:
            merged.append(group)
    return merged


def _fit(group: Indices, widths: Indices, limit: int) -> list[Indices]:
    """Cut a group of rows into equal micro-batches of at most `limit` padded tokens."""
    rows = max(1, limit // int(widths[group].max()))
    return np.array_split(group, -(-len(group) // rows))


def _even_cuts(sizes: Indices, pieces: int) -> Indices:
    """Find where to cut `sizes` into non-empty pieces with nearly equal sums."""
    ends = sizes.cumsum(dtype=np.int64)
    steps = np.arange(1, pieces)
    cuts = np.searchsorted(ends, ends[-1] * steps / pieces, side="right")
    # Strictly increasing, and leaving at least one item for each later piece.
    slack = np.maximum.accumulate((cuts - steps).clip(0, len(sizes) - pieces))
    return np.asarray(slack + steps)
