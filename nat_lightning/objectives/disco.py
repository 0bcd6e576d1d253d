"""DisCo's objective: score every position, each given its own random subset of the others."""

import torch
from torch import Tensor

from nat_lightning.base.settings import settings
from nat_lightning.data.batch import Batch, is_content
from nat_lightning.layers.cross_entropy import smoothed_cross_entropy
from nat_lightning.layers.readout import flat_positions, take
from nat_lightning.models.disco import DiscoNetwork
from nat_lightning.objectives import arguments
from nat_lightning.objectives.losses import Losses, Step, Term, length_losses
from nat_lightning.objectives.reveal import random_proper_subset


def random_visibility(content: Tensor) -> Tensor:
    """Let each position see from 0 to N-1 of the other content ones, [batch, length, length]."""
    itself = torch.eye(content.size(1), dtype=torch.bool, device=content.device)
    return random_proper_subset(content[:, None] & ~itself, content.sum(1)[:, None, None])


@settings("model.objective")
class DiscoObjective:
    """Cross-entropy at every position in one pass, and the length loss."""

    label_smoothing: float = arguments.label_smoothing(0.1)
    length_weight: float = arguments.length_weight()

    def __call__(self, network: DiscoNetwork, batch: Batch, step: Step) -> Losses:
        target, content = batch.target, is_content(batch.target)
        memory = network.encode(batch.source)
        states = network.decode(memory, target, random_visibility(content))
        scored = flat_positions(content, batch.content_tokens)
        loss, _ = smoothed_cross_entropy(
            take(states, scored), network.output_weight, take(target, scored), self.label_smoothing
        )
        return {
            "token_loss": Term(loss, batch.content_tokens),
            **length_losses(network, memory, target, self.length_weight),
        }
