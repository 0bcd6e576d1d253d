"""Teacher forcing, for the autoregressive networks."""

import torch.nn.functional as F

from nat_lightning.base.settings import settings
from nat_lightning.data.batch import Batch
from nat_lightning.layers.cross_entropy import smoothed_cross_entropy
from nat_lightning.layers.readout import flat_positions, take
from nat_lightning.models.pretrained import IGNORED, PretrainedNetwork
from nat_lightning.models.transformer import AutoregressiveNetwork
from nat_lightning.objectives import arguments
from nat_lightning.objectives.losses import Losses, Step, Term
from nat_lightning.text.vocabulary import PAD


@settings("model.objective")
class NextTokenObjective:
    """Cross-entropy of each target token, given the gold tokens before it."""

    label_smoothing: float = arguments.label_smoothing(0.1)

    def __call__(self, network: AutoregressiveNetwork, batch: Batch, step: Step) -> Losses:
        following = batch.target[:, 1:]
        states = network.decode(network.encode(batch.source), batch.target[:, :-1])
        count = batch.content_tokens + len(following)  # eos is predicted too
        scored = flat_positions(following != PAD, count)
        loss, _ = smoothed_cross_entropy(
            take(states, scored),
            network.output_weight,
            take(following, scored),
            self.label_smoothing,
        )
        return {"token_loss": Term(loss, count)}


@settings("model.objective")
class PretrainedObjective:
    """The same cross-entropy for a Hugging Face model, which computes its own logits."""

    label_smoothing: float = arguments.label_smoothing(0.0)

    def __call__(self, network: PretrainedNetwork, batch: Batch, step: Step) -> Losses:
        logits, labels = network.logits_and_labels(batch.source, batch.target)
        loss = F.cross_entropy(
            logits.flatten(0, 1),
            labels.flatten(),
            ignore_index=IGNORED,
            reduction="sum",
            label_smoothing=self.label_smoothing,
        )
        return {"token_loss": Term(loss, (labels != IGNORED).sum())}
