"""The example of release 0.1.0's manual, unchanged."""

import torch

from nat_lightning.objectives.losses import Term
from nat_lightning.objectives.masked import MaskedObjective


class RevealPrefix:
    def __call__(self, target, peek, step):
        # target is [sentences, length]; peek(depth) gives that layer's one-pass prediction.
        cut = torch.randint(target.size(1), (len(target), 1), device=target.device)
        return torch.arange(target.size(1), device=target.device) < cut


class SpreadObjective(MaskedObjective):
    def __call__(self, network, batch, step):
        losses = super().__call__(network, batch, step)
        spread = network.output_weight.mean(0).square().sum() * batch.content_tokens
        return {**losses, "spread": Term(spread, batch.content_tokens, weight=0.01)}
