"""CMLMC's objective (Huang, Pérez and Volkovs 2022): fill masks, and correct one's own tokens."""

from typing import Any

import torch
from torch import Tensor

from nat_lightning.base.settings import setting, settings
from nat_lightning.data.batch import Batch, is_content
from nat_lightning.layers.cross_entropy import smoothed_cross_entropy
from nat_lightning.layers.readout import flat_positions, take
from nat_lightning.models.parallel import ParallelNetwork
from nat_lightning.objectives import arguments
from nat_lightning.objectives.losses import Losses, Step, Term, length_losses
from nat_lightning.objectives.masked import peek_at
from nat_lightning.objectives.reveal import random_subset
from nat_lightning.text.vocabulary import MASK


@settings("model.objective")
class CorrectingObjective:
    """CMLM's loss, plus a loss at visible tokens replaced by the model's one-pass guesses."""

    reveal: Any = arguments.reveal()
    replace_ratio: float = setting(
        0.3, "The share of visible tokens that its own guesses replace.", ge=0.01, le=1
    )
    label_smoothing: float = arguments.label_smoothing(0.1)
    length_weight: float = arguments.length_weight()

    def __call__(self, network: ParallelNetwork, batch: Batch, step: Step) -> Losses:
        target, content = batch.target, is_content(batch.target)
        memory = network.encode(batch.source)
        peek = peek_at(network, memory, batch)
        visible = self.reveal(target, peek, step) & content
        replaced = self.replaced(visible)
        masked = content & ~visible
        # The micro-batch's one host synchronisation.
        masked_count, replaced_count = torch.stack([masked.sum(), replaced.sum()]).tolist()

        def loss(tokens: Tensor, scored: Tensor, count: int) -> Tensor:
            positions = flat_positions(scored, count)
            states = take(network.decode(memory, tokens), positions)
            gold = take(target, positions)
            return smoothed_cross_entropy(
                states, network.output_weight, gold, self.label_smoothing
            )[0]

        given = target.masked_fill(masked, MASK)
        correction = loss(torch.where(replaced, peek(), given), replaced, replaced_count)
        return {
            "token_loss": Term(loss(given, masked, masked_count), masked_count),
            # About half the tokens are visible, so the two means count roughly alike.
            "correction_loss": Term(correction, replaced_count, 1 / self.replace_ratio),
            **length_losses(network, memory, target, self.length_weight),
        }

    def replaced(self, visible: Tensor) -> Tensor:
        """Choose `replace_ratio` of each sentence's visible positions, rounding down."""
        hundredths = visible.sum(1, keepdim=True) * round(100 * self.replace_ratio)
        return random_subset(visible, hundredths // 100)
