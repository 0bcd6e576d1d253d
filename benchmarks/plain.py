"""The masked objective as one would first write it: full logits and stock torch operations.

It is the oracle for the tuned objective in the tests, and its baseline in training_speed.py.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nat_lightning.data.batch import Batch, is_content
from nat_lightning.layers.dropout import Dropout
from nat_lightning.models.parallel import ParallelNetwork
from nat_lightning.objectives.losses import Losses, Step, Term, length_losses
from nat_lightning.objectives.reveal import Peek, RevealRule
from nat_lightning.text.vocabulary import FIRST_CONTENT_ID, MASK

_IGNORED = -100


def use_stock_dropout(network: nn.Module) -> None:
    """Replace our dropout modules with `torch.nn.Dropout`, in place."""
    for module in network.modules():
        for name, child in module.named_children():
            if isinstance(child, Dropout):
                setattr(module, name, nn.Dropout(child.rate))


@dataclass(frozen=True)
class PlainObjective:
    """Computes the masked objective from full logits, with `F.cross_entropy`."""

    reveal: RevealRule
    supervise: str = "all"

    def __call__(self, network: ParallelNetwork, batch: Batch, step: Step) -> Losses:
        target, content = batch.target, is_content(batch.target)
        memory = network.encode(batch.source)

        def argmax(logits: Tensor) -> Tensor:
            return logits[..., FIRST_CONTENT_ID:].argmax(-1) + FIRST_CONTENT_ID

        def logits_by_layer(tokens: Tensor, depth: int | None) -> list[Tensor]:
            found = []

            def feed(states: Tensor) -> Tensor:
                found.append(states @ network.output_weight.T)
                return torch.where(network.fed_back(tokens), argmax(found[-1]), tokens)

            last = network.decode(memory, tokens, depth, feed)
            return [*found, last @ network.output_weight.T]

        def glance(depth: int) -> Tensor:
            was_training = network.training
            network.eval()
            with torch.no_grad():
                predicted = argmax(logits_by_layer(target.masked_fill(content, MASK), depth)[-1])
            torch.clear_autocast_cache()
            network.train(was_training)
            return predicted

        scored = content & ~self.reveal(target, Peek(glance, network.depth), step)
        labels = target.masked_fill(~scored, _IGNORED).flatten()
        logits = logits_by_layer(target.masked_fill(scored, MASK), None)
        losses = [
            F.cross_entropy(layer.flatten(0, 1), labels, label_smoothing=0.1, reduction="sum")
            for layer in (logits if self.supervise == "all" else logits[-1:])
        ]
        return {
            "token_loss": Term(torch.stack(losses).mean(), scored.sum()),
            **length_losses(network, memory, target, 0.1),
        }
