"""DisCo (Kasai et al. 2020): every position is predicted from its own subset of the others.

Self-attention takes its keys and values from the input tokens at every layer, and never from
hidden states. So no token can reach its own position by way of another, and one pass can score
every position under a different mask. It decodes by search/easy_first.py.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from nat_lightning.data.batch import is_content
from nat_lightning.layers.network import Memory
from nat_lightning.layers.readout import read_out
from nat_lightning.models.families import register_family
from nat_lightning.models.nonautoregressive import (
    GraphReadout,
    NonAutoregressiveNetwork,
    read_inner,
)
from nat_lightning.search.decoding import Decoding
from nat_lightning.search.protocols import DiscoDecoder
from nat_lightning.text.vocabulary import BOS, EOS, MASK


@register_family("disco")
class DiscoNetwork(NonAutoregressiveNetwork):
    """A decoder in which `sees[b, i, j]` shows content token j to position i."""

    decoder = DiscoDecoder
    searches = ("easy_first",)
    predicts_length = True
    graph_inputs = ("sees",)

    def predict(
        self,
        memory: Memory,
        tokens: Tensor,
        wanted: Tensor,
        depth: int | None = None,
        sees: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return the best tokens and their log-probabilities at the `wanted` positions."""
        return read_out(self.decode(memory, tokens, sees, depth), self.output_weight, wanted)

    def decode(
        self, memory: Memory, tokens: Tensor, sees: Tensor | None, depth: int | None = None
    ) -> Tensor:
        """Return the output states [batch, length, width] of layer `depth`."""
        return self.last_states(self.layer_states(memory, tokens, depth, sees), tokens)

    def layer_states(
        self, memory: Memory, tokens: Tensor, depth: int | None = None, sees: Tensor | None = None
    ) -> Iterator[Tensor]:
        """Yield each layer's states, before the final norm. By default no content is seen."""
        content = is_content(tokens)
        # All rows see bos and eos, so that no softmax is empty.
        visible = ((tokens == BOS) | (tokens == EOS))[:, None]
        if sees is not None:
            visible = visible | (sees & content[:, None])
        context = self.positions(self.embed(tokens))
        if self.architecture.soft_copy:
            queries = self.embed_with_copy(memory, tokens.masked_fill(content, MASK))
        else:
            queries = torch.zeros_like(context)
        states = self.positions(queries)
        for index in range(depth or self.depth):
            states = self.layers[index](
                states, visible[:, None], memory.projected[index], memory.visible, context=context
            )
            yield states

    def rewritten(self, tokens: Tensor, decoding: Decoding) -> Tensor:
        return (tokens == MASK) | is_content(tokens)

    def graph_pass(
        self, memory: Memory, tokens: Tensor, readout: GraphReadout, *inputs: Tensor
    ) -> list[Tensor]:
        (sees,) = inputs
        return read_inner(readout, self.decode(memory, tokens, sees, len(memory.projected)))
