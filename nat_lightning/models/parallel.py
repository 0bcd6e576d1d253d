"""The parallel family: predict the target's length, then every token of it at once.

It is NAT (Gu et al. 2018), GLAT (Qian et al. 2021) and CMLM (Ghazvininejad et al. 2019), which
differ only in the tokens that training reveals (objectives/reveal.py). With feedback between its
layers it is DSLP (dslp.py) or LayerGLAT (layerglat.py), and with two more blocks it is CMLMC.
"""

import torch
from torch import Tensor

from nat_lightning.data.batch import Batch, is_content, is_end
from nat_lightning.layers.alignment import GlanceAlignment
from nat_lightning.layers.network import Memory
from nat_lightning.layers.readout import flat_positions, put, read_out, scored_tokens, take
from nat_lightning.models.families import register_family
from nat_lightning.models.layerglat import wrong_share
from nat_lightning.models.mask_filling import MaskFillingNetwork
from nat_lightning.models.nonautoregressive import GraphReadout
from nat_lightning.search.protocols import ParallelDecoder
from nat_lightning.text.vocabulary import BOS, EOS, MASK


@register_family("parallel")
class ParallelNetwork(MaskFillingNetwork):
    """A decoder with one position for each target token."""

    switches = ("feedback", "causal_attention")
    decoder = ParallelDecoder
    searches = ("mask_predict", "threshold")
    predicts_length = can_glance = True

    def predict(
        self, memory: Memory, tokens: Tensor, wanted: Tensor, depth: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """The best tokens and their log-probabilities at the `wanted` positions."""
        states, config = self.decode(memory, tokens, depth), self.architecture
        best, scores = read_out(states, self.output_weight, wanted, config.mask_in_softmax)
        if not config.scored_ends:
            return best, scores
        ends = flat_positions(is_end(tokens))
        _, own = scored_tokens(
            take(states, ends), self.output_weight, take(tokens, ends), config.mask_in_softmax
        )
        return best, put(scores, ends, own)

    def graph_pass(
        self, memory: Memory, tokens: Tensor, readout: GraphReadout, *inputs: Tensor
    ) -> list[Tensor]:
        if not self.architecture.scored_ends:
            return super().graph_pass(memory, tokens, readout, *inputs)
        best, scores, of_bos, of_eos = readout(self.graph_states(memory, tokens, readout))
        return [
            best,
            torch.where(tokens == BOS, of_bos, torch.where(tokens == EOS, of_eos, scores)),
        ]

    def glance_alignments(
        self, memory: Memory, batch: Batch
    ) -> tuple[Tensor, list[GlanceAlignment]]:
        gold, masks = batch.target, batch.target.masked_fill(is_content(batch.target), MASK)
        predict = self.argmax_feed(masks, flat_positions(masks == MASK))
        layers = (predict(self.norm(states)) for states in self.layer_states(memory, masks))
        return masks, [GlanceAlignment(gold, gold, wrong_share(each, gold)) for each in layers]
