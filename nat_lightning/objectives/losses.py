"""What an objective returns, and the length loss that several share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from nat_lightning.base.errors import UserError
from nat_lightning.data.batch import Batch
from nat_lightning.layers.length import length_to_class
from nat_lightning.layers.network import Memory, Network
from nat_lightning.text.vocabulary import PAD


@dataclass(frozen=True)
class Term:
    """A sum over one micro-batch. Its curve is `total / count`, logged as `train/<name>`.

    It adds `weight * total` to the loss, divided by the whole update's target tokens or
    sentences. Both are known beforehand, so micro-batching cannot change the gradient.
    """

    total: Tensor
    count: Tensor | int
    weight: float = 1.0
    per_sentence: bool = field(default=False, kw_only=True)


Losses = dict[str, Term]


@dataclass(frozen=True)
class Step:
    """Which update this is, from 0. Every micro-batch and device of an update gets the same."""

    index: int
    total: int
    seed: int

    @property
    def progress(self) -> float:
        """The share of the run that is done."""
        return self.index / self.total

    def generator(self) -> torch.Generator:
        """A generator for draws that the whole update must share."""
        return torch.Generator().manual_seed(self.seed)


class Objective(Protocol):
    """Computes the loss terms of one micro-batch, by name."""

    def __call__(self, network: Any, batch: Batch, step: Step) -> Losses: ...


def update_loss(losses: Losses, tokens: int, sentences: int) -> Tensor:
    """One micro-batch's share of the loss of an update with that many tokens and sentences."""
    _require_terms(losses)
    weighted = [
        term.total * (term.weight / (sentences if term.per_sentence else tokens))
        for term in losses.values()
        if term.weight or term.total.requires_grad  # DDP needs a gradient for every weight
    ]
    return torch.stack(weighted).sum()


def _require_terms(losses: Any) -> None:
    rule = "An objective must return a dictionary of Term(total, count, weight)"
    if not isinstance(losses, Mapping):
        raise UserError(f"{rule}, not a {type(losses).__name__}.")
    for name, term in losses.items():
        if not isinstance(term, Term):
            raise UserError(f"{rule}, and its {name} is a {type(term).__name__}.")
        if not isinstance(term.total, Tensor) or term.total.dim():
            raise UserError(
                f"{rule}. The total of {name} must be one sum, as a tensor of shape []."
            )


def length_losses(network: Network, memory: Memory, target: Tensor, weight: float) -> Losses:
    """The cross-entropy of the length classifier, and its accuracy for the log."""
    logits = network.length_logits(memory)
    labels = length_to_class((target != PAD).sum(1), memory.present.sum(1))
    loss = F.cross_entropy(logits, labels, reduction="sum")
    return {
        "length_loss": Term(loss, len(labels), weight, per_sentence=True),
        "length_accuracy": Term((logits.argmax(-1) == labels).sum(), len(labels), weight=0),
    }
