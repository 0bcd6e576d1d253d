"""Padded batches of token ids. Every row is bos, content, eos, padding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nat_lightning.text.vocabulary import BOS, EOS, FIRST_CONTENT_ID, MASK, PAD, padded_rows
from nat_lightning.text.vocabulary import TokenIds as TokenIds
from nat_lightning.text.vocabulary import batches_by_length as batches_by_length
from nat_lightning.text.vocabulary import content_ids as content_ids


def pad_sentences(sentences: Sequence[TokenIds]) -> Tensor:
    return torch.from_numpy(padded_rows(sentences))


def pad_joined(ids: NDArray[Any], lengths: NDArray[Any]) -> Tensor:
    """Pad sentences of these lengths, whose ids are given end to end."""
    rows = np.full((len(lengths), lengths.max() + 2), PAD, dtype=np.int64)
    rows[:, 1:][np.arange(rows.shape[1] - 1) < lengths[:, None]] = ids
    rows[:, 0], rows[np.arange(len(rows)), lengths + 1] = BOS, EOS
    return torch.from_numpy(rows)


def masked_targets(lengths: Tensor, width: int | None = None) -> Tensor:
    """Make a row of bos, masks, eos, padding for each length. A known `width` saves a host sync."""
    last = lengths.reshape(-1, 1) - 1
    positions = torch.arange(width or int(last.max()) + 1, device=lengths.device)
    before_end = torch.where(positions == 0, BOS, MASK)
    return torch.where(positions < last, before_end, torch.where(positions == last, EOS, PAD))


def is_end(tokens: Tensor) -> Tensor:
    """Mark the tokens that are bos or eos."""
    return (tokens == BOS) | (tokens == EOS)


def is_content(tokens: Tensor) -> Tensor:
    return tokens >= FIRST_CONTENT_ID


@dataclass(frozen=True)
class Batch:
    """Padded sources and their targets."""

    source: Tensor  # [sentences, source length]
    target: Tensor  # [sentences, target length]
    content_tokens: int  # of the target; counted on the host, which saves a synchronisation

    @classmethod
    def of(cls, sources: Sequence[TokenIds], targets: Sequence[TokenIds]) -> Batch:
        return cls(pad_sentences(sources), pad_sentences(targets), sum(map(len, targets)))

    def to(self, device: torch.device) -> Batch:
        return replace(
            self,
            source=self.source.to(device, non_blocking=True),
            target=self.target.to(device, non_blocking=True),
        )
