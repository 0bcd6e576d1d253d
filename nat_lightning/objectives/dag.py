"""The objective of the DA-Transformer: the likelihood of the target over all of its paths."""

from functools import partial
from typing import Any, Literal

from nat_lightning.base.settings import setting, settings
from nat_lightning.data.batch import Batch
from nat_lightning.layers.bigrams import BigramMeasure
from nat_lightning.models.dag import DagNetwork, align_glance, bigram_loss, dag_loss
from nat_lightning.objectives import arguments
from nat_lightning.objectives.aligned import aligned_losses, is_closing
from nat_lightning.objectives.losses import Losses, Step

_WHOLE_VOCABULARY_SHARE = 0.1


@settings("model.objective")
class DagObjective:
    """The graph's loss on the whole target, after revealing vertices of its best path.

    The last `bigram_share` of the updates reveal nothing, and raise the expected bigram overlap in
    place of the likelihood.
    """

    glance: Any = arguments.glance()
    label_smoothing: float = arguments.label_smoothing(0.0)
    bigram_share: float = arguments.bigram_share()
    supervise: Literal["last", "all"] = arguments.supervise()
    bigram_measure: BigramMeasure = setting(
        "f1", "Bigram F1, or FA-DAT's precision times a brevity penalty."
    )
    drawn_pieces: int = setting(
        0, "Score only a batch's own pieces and so many others, but for the run's last tenth.", ge=0
    )

    def __call__(self, network: DagNetwork, batch: Batch, step: Step) -> Losses:
        draws = 0 if is_closing(_WHOLE_VOCABULARY_SHARE, step) else self.drawn_pieces
        losses = partial(
            aligned_losses, network, batch, step, supervise=self.supervise, draws=draws
        )
        if is_closing(self.bigram_share, step):
            return losses(partial(bigram_loss, measure=self.bigram_measure), align_glance)
        return losses(partial(dag_loss, smoothing=self.label_smoothing), align_glance, self.glance)
