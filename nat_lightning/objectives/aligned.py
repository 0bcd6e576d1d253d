"""The training step that CTC and graph models share: glance at an alignment, reveal, and score."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from nat_lightning.data.batch import Batch, is_content
from nat_lightning.layers.alignment import AlignmentBatch, GlanceAlignment
from nat_lightning.layers.readout import put
from nat_lightning.models.layerglat import glancing, layer_wise_loss
from nat_lightning.models.mask_filling import MaskFillingNetwork
from nat_lightning.objectives.losses import Losses, Step, Term
from nat_lightning.objectives.masked import require_feedback
from nat_lightning.objectives.reveal import Glance


def is_closing(share: float, step: Step) -> bool:
    """Whether this update is among the last `share` of the run."""
    return share > 0 and step.progress >= 1 - share


def aligned_losses(
    network: MaskFillingNetwork,
    batch: Batch,
    step: Step,
    loss: Callable[[Any, Tensor, AlignmentBatch], tuple[Tensor, Tensor]],
    align: Callable[[Any, Tensor, AlignmentBatch], GlanceAlignment],
    glance: Glance | None = None,
    supervise: str = "last",
    mixed_ratio: float = 0.0,
    joint: Callable[[Any, list[Tensor], AlignmentBatch], Tensor] | None = None,
    draws: int = 0,
) -> Losses:
    """Reveal positions of the alignment that `align` finds under a glance, then take `loss`.

    Both are given the network, one layer's output and the batch. `loss` returns its sum and the
    best symbol at each scored position. `joint` is a further term, which is given the outputs of
    all the scored layers at once. `draws` is as for `AlignmentBatch.of`.
    """
    require_feedback(network, supervise, mixed_ratio)
    layout, memory = AlignmentBatch.of(network, batch, draws), network.encode(batch.source)

    def glance_from(depth: int) -> GlanceAlignment:
        with glancing(network):
            feed = network.argmax_feed(layout.masks, layout.positions, layout.candidates)
            return align(network, network.decode(memory, layout.masks, depth, feed), layout)

    given, seen = layout.masks, {}
    if glance is not None and (ratio := glance.ratio_at(step)):
        depth = glance.depth_at(step, network.depth)
        seen[depth] = glance_from(depth)
        given = seen[depth].reveal(given, ratio)
    fixed, is_predicted = given, network.fed_back(given)
    if mixed_ratio:
        last = seen.get(network.depth) or glance_from(network.depth)
        mixed = is_predicted & (torch.rand(given.shape, device=given.device) < mixed_ratio)
        fixed, is_predicted = torch.where(mixed, last.aligned, given), is_predicted & ~mixed

    scored_layers = []

    def layer_loss(states: Tensor) -> tuple[Tensor, Tensor]:
        scored_layers.append(states)
        total, best = loss(network, states, layout)
        return total, put(given, layout.positions, best)

    def to_feed(_: Tensor, best: Tensor) -> Tensor:
        return torch.where(is_predicted, best, fixed)

    decode = partial(network.decode, memory, given, None)
    if supervise == "all":
        total = layer_wise_loss(decode, layer_loss, to_feed)
    else:
        predict = network.argmax_feed(given, layout.positions, layout.candidates)
        total, _ = layer_loss(decode(lambda states: to_feed(states, predict(states))))
    if joint is not None:
        total = total + joint(network, scored_layers, layout)
    return {
        "token_loss": Term(total, layout.tokens.sum()),
        "revealed": Term(is_content(given).sum(), len(layout.positions), weight=0),
        "unalignable": Term((layout.tokens == 0).sum(), len(layout.tokens), weight=0),
    }
