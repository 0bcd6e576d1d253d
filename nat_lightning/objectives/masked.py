"""The objective of NAT, GLAT, DSLP, GLAT+DSLP, CMLM and LayerGLAT: predict the masked tokens."""

from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from nat_lightning.base.errors import UserError
from nat_lightning.base.settings import settings
from nat_lightning.data.batch import Batch, is_content
from nat_lightning.layers.network import Memory
from nat_lightning.layers.readout import flat_positions
from nat_lightning.models.layerglat import glancing, layer_wise_loss, masked_cross_entropy
from nat_lightning.models.mask_filling import MaskFillingNetwork
from nat_lightning.objectives import arguments
from nat_lightning.objectives.losses import Losses, Step, Term, length_losses
from nat_lightning.objectives.reveal import Peek
from nat_lightning.text.vocabulary import MASK


@settings("model.objective")
class MaskedObjective:
    """Show the tokens that `reveal` picks, and score the rest at the last layer or at all of them.

    `mixed_ratio` is DSLP's mixed training: that share of positions is fed gold tokens between
    layers, and is not scored.
    """

    reveal: Any = arguments.reveal()
    supervise: Literal["last", "all"] = arguments.supervise()
    mixed_ratio: float = arguments.mixed_ratio()
    label_smoothing: float = arguments.label_smoothing(0.1)
    length_weight: float = arguments.length_weight()

    def __call__(self, network: MaskFillingNetwork, batch: Batch, step: Step) -> Losses:
        require_feedback(network, self.supervise, self.mixed_ratio)
        target, content = batch.target, is_content(batch.target)
        memory = network.encode(batch.source)
        revealed = self.reveal(target, peek_at(network, memory, batch), step) & content
        tokens = target.masked_fill(content & ~revealed, MASK)
        mixed = torch.zeros_like(content)
        if self.mixed_ratio:
            mixed = content & (torch.rand(target.shape, device=target.device) < self.mixed_ratio)

        is_scored = content & ~revealed & ~mixed
        is_predicted = network.fed_back(tokens) & ~mixed
        # The micro-batch's one host synchronisation.
        scored_count, predicted_count = torch.stack([is_scored.sum(), is_predicted.sum()]).tolist()
        scored = flat_positions(is_scored, scored_count)
        # DSLP feeds predictions at revealed positions too, where the loss finds none.
        unscored = flat_positions(is_predicted & ~is_scored, predicted_count - scored_count)

        def to_feed(states: Tensor, best: Tensor) -> Tensor:
            return network.argmax_feed(best, unscored)(states) if len(unscored) else best

        decode = partial(network.decode, memory, tokens, None)
        layer_loss = masked_cross_entropy(network, target, scored, self.label_smoothing)
        if self.supervise == "all":
            loss = layer_wise_loss(decode, layer_loss, to_feed)
        else:
            loss, _ = layer_loss(decode(network.argmax_feed(target, torch.cat([scored, unscored]))))
        return {
            "token_loss": Term(loss, scored_count),
            "revealed": Term(revealed.sum(), batch.content_tokens, weight=0),
            **length_losses(network, memory, target, self.length_weight),
        }


def require_feedback(network: MaskFillingNetwork, supervise: str, mixed_ratio: float) -> None:
    """Refuse what needs the predictions of lower layers, if the network makes none."""
    if not network.has_feedback and (supervise == "all" or mixed_ratio):
        raise UserError(
            "Supervising every layer, and mixed training, need feedback between layers: set "
            "model.network.feedback to predictions or held or, with CTC, model.layer_wise=true."
        )


def peek_at(network: MaskFillingNetwork, memory: Memory, batch: Batch) -> Peek:
    """Make the `peek` function, with which a reveal rule glances at this batch."""

    def predict(depth: int) -> Tensor:
        content = is_content(batch.target)
        masks = batch.target.masked_fill(content, MASK)
        positions = flat_positions(content, batch.content_tokens)
        with glancing(network):
            feed = network.argmax_feed(masks, positions)
            return feed(network.decode(memory, masks, depth, feed))

    return Peek(predict, network.depth)
