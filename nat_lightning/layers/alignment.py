"""What the families with a latent alignment share: their input, and what a glance finds."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from nat_lightning.data.batch import Batch, is_content, masked_targets
from nat_lightning.layers.cross_entropy import Candidates, log_normalisers
from nat_lightning.layers.length import upsampled_lengths
from nat_lightning.layers.network import Network
from nat_lightning.layers.readout import flat_positions
from nat_lightning.text.vocabulary import FIRST_CONTENT_ID, MASK, PAD


@dataclass(frozen=True)
class AlignmentBatch:
    """The frames or vertices between bos and eos, and the target tokens that they must write."""

    masks: Tensor  # the decoder's input, [batch, length]
    scored: Tensor  # its masks, in the sentences that fit
    positions: Tensor  # the same, flat
    target: Tensor  # without bos, [batch, tokens + 1]
    counts: Tensor  # of frames or vertices, [batch]
    tokens: Tensor  # to write, [batch]: none in a sentence that does not fit
    on_host: list[list[int]]  # counts and tokens, as Python numbers
    candidates: Candidates | None  # None is the whole vocabulary

    @classmethod
    def of(cls, network: Network, batch: Batch, draws: int = 0) -> AlignmentBatch:
        """Lay out the positions that `network` has for these pairs.

        With `draws`, the candidates are the targets' own pieces and so many others.
        """
        config, target = network.architecture, batch.target[:, 1:]
        lengths = upsampled_lengths(config, (batch.source != PAD).sum(1))
        width = int(upsampled_lengths(config, torch.tensor(batch.source.size(1))))
        masks, counts = masked_targets(lengths, width), lengths - 2
        needed = tokens = is_content(target).sum(1)
        if network.repeats_need_room:
            needed = tokens + (is_content(target) & (target == batch.target[:, :-1])).sum(1)
        tokens = tokens * (needed <= counts)
        is_own = torch.arange(len(network.output_weight), device=target.device) < FIRST_CONTENT_ID
        is_own = is_own.index_fill(0, target.flatten(), True) if draws else is_own
        # The micro-batch's one synchronisation.
        *on_host, (own, *_) = torch.stack([counts, tokens, is_own.sum().expand_as(counts)]).tolist()
        candidates = Candidates.of(is_own, own, draws) if 0 < draws < len(is_own) - own else None
        scored = (masks == MASK) & (tokens > 0)[:, None]
        total = sum(count for count, written in zip(*on_host, strict=True) if written)
        positions = flat_positions(scored, total)
        return cls(masks, scored, positions, target, counts, tokens, on_host, candidates)


@dataclass(frozen=True)
class GlanceAlignment:
    """The best alignment under one layer's predictions. All are shaped like the decoder's input."""

    aligned: Tensor  # what each position should predict
    shown: Tensor  # what revealing it gives the decoder
    wrong_share: Tensor  # λ2, [batch, 1]

    def reveal(self, masks: Tensor, ratio: float, draws: Tensor | None = None) -> Tensor:
        """Reveal each position of `masks` with probability λ1·λ2. `ratio` is λ1."""
        draws = torch.rand(masks.shape, device=masks.device) if draws is None else draws
        return torch.where(draws < ratio * self.wrong_share, self.shown, masks)


def symbol_logits(network: Network, states: Tensor, symbols: Tensor) -> Tensor:
    """Compute only these symbols' logits, [batch, length, symbols], never in half precision."""
    rows: Tensor = network.output_table(symbols)
    with torch.autocast(states.device.type, enabled=False):
        return states.to(rows.dtype) @ rows.mT


def symbol_log_probs(network: Network, states: Tensor, symbols: Tensor) -> Tensor:
    """Compute the log-probabilities of these symbols alone, [batch, length, symbols]."""
    normalisers, _ = log_normalisers(states.flatten(0, 1), network.output_weight)
    return symbol_logits(network, states, symbols) - normalisers.view(len(states), -1, 1)
