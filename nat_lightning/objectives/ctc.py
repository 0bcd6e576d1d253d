"""The objective of CTC, GLAT+CTC, CTC+DSLP and LayerGLAT+CTC."""

from functools import partial
from typing import Any, Literal

from nat_lightning.base.settings import settings
from nat_lightning.data.batch import Batch
from nat_lightning.models.ctc import (
    CtcNetwork,
    align_glance,
    bigram_loss,
    normaliser_loss,
    path_loss,
)
from nat_lightning.objectives import arguments
from nat_lightning.objectives.aligned import aligned_losses, is_closing
from nat_lightning.objectives.losses import Losses, Step


@settings("model.objective")
class CtcObjective:
    """CTC's loss on the whole target, after revealing frames of the best alignment under a glance.

    `mixed_ratio` is DSLP's mixed training: between layers, that share of frames is fed the best
    alignment in place of a prediction. The last `bigram_share` of the updates reveal nothing, and
    raise the expected bigram F1 in place of the likelihood.
    """

    glance: Any = arguments.glance()
    supervise: Literal["last", "all"] = arguments.supervise()
    mixed_ratio: float = arguments.mixed_ratio()
    label_smoothing: float = arguments.label_smoothing(0.0)
    bigram_share: float = arguments.bigram_share()

    def __call__(self, network: CtcNetwork, batch: Batch, step: Step) -> Losses:
        losses = partial(aligned_losses, network, batch, step, supervise=self.supervise)
        if is_closing(self.bigram_share, step):
            return losses(bigram_loss, align_glance)
        loss = partial(normaliser_loss, smoothing=self.label_smoothing)
        paths = partial(path_loss, smoothing=self.label_smoothing)
        return losses(loss, align_glance, self.glance, mixed_ratio=self.mixed_ratio, joint=paths)
