"""Reveal rules: which gold tokens the decoder is shown. It is scored on the others."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

import torch
from torch import Tensor

from nat_lightning.base.settings import setting, settings
from nat_lightning.data.batch import is_content
from nat_lightning.models.layerglat import sample_glance_layer, sample_revealed
from nat_lightning.objectives.losses import Step


@dataclass(frozen=True)
class Peek:
    """`peek(depth)`: what that layer, by default the last, predicts from an all-mask input.

    It runs without gradients or dropout, and stops at that layer.
    """

    predict: Callable[[int], Tensor]
    layers: int

    def __call__(self, depth: int | None = None) -> Tensor:
        return self.predict(depth or self.layers)


class RevealRule(Protocol):
    """Chooses the gold tokens that the decoder is shown in training."""

    def __call__(self, target: Tensor, peek: Peek, step: Step) -> Tensor:
        """A mask shaped like `target`, true where the token is shown. Only content counts."""


class RevealNothing:
    """Plain NAT: the decoder sees only masks."""

    def __call__(self, target: Tensor, peek: Peek, step: Step) -> Tensor:
        return torch.zeros_like(target, dtype=torch.bool)


class RevealUniform:
    """CMLM: hide k of a sentence's N tokens, with k uniform on 1..N."""

    def __call__(self, target: Tensor, peek: Peek, step: Step) -> Tensor:
        return random_proper_subset(is_content(target))


@settings("model.objective.reveal")
class Glance:
    """GLAT's rule: reveal each token with probability λ1·λ2, where λ2 is a glance's error rate.

    λ1 moves linearly from `ratio` to `final_ratio`, if given, over training.
    """

    ratio: float = setting(..., "λ1, at the start of training.", ge=0, le=1)
    final_ratio: float | None = setting(None, "λ1 at the end; null keeps it constant.", ge=0, le=1)
    layer: Literal["random", "last"] = setting("last", "The decoder layer that the glance reads.")

    def ratio_at(self, step: Step) -> float:
        """λ1 at this update."""
        final_ratio = self.ratio if self.final_ratio is None else self.final_ratio
        return self.ratio + (final_ratio - self.ratio) * step.progress

    def depth_at(self, step: Step, layers: int) -> int:
        """The layer to glance from, which is the same for the whole update."""
        return layers if self.layer == "last" else sample_glance_layer(layers, step.generator())

    def __call__(self, target: Tensor, peek: Peek, step: Step) -> Tensor:
        if (ratio := self.ratio_at(step)) == 0:
            return torch.zeros_like(target, dtype=torch.bool)
        return sample_revealed(target, peek(self.depth_at(step, peek.layers)), ratio)


def random_proper_subset(candidates: Tensor, sizes: Tensor | None = None) -> Tensor:
    """Choose, along the last axis, k random `candidates`, with k uniform from 0 to `sizes` - 1.

    `sizes` defaults to the number of candidates.
    """
    if sizes is None:
        sizes = candidates.sum(-1, keepdim=True)
    draws = torch.rand((*candidates.shape[:-1], 1), device=candidates.device)
    return random_subset(candidates, (draws * sizes).long())


def random_subset(candidates: Tensor, count: Tensor) -> Tensor:
    """Choose, along the last axis, `count` random `candidates`."""
    device = candidates.device
    order = torch.rand(candidates.shape, device=device).masked_fill(~candidates, 2).argsort(-1)
    leading = torch.arange(candidates.size(-1), device=device) < count
    return torch.zeros_like(candidates).scatter(-1, order, leading) & candidates
