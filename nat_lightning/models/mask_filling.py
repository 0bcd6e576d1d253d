"""The decoder that fills masks, with or without feedback from each layer to the next."""

from collections.abc import Iterator

import torch
from torch import Tensor

from nat_lightning.data.batch import Batch
from nat_lightning.layers.alignment import GlanceAlignment
from nat_lightning.layers.architecture import Architecture
from nat_lightning.layers.cross_entropy import Candidates
from nat_lightning.layers.feedback import Feed
from nat_lightning.layers.network import Memory
from nat_lightning.layers.readout import best_tokens, flat_positions, put, take
from nat_lightning.models.dslp import DslpFeedback
from nat_lightning.models.layerglat import LayerGlatFeedback
from nat_lightning.models.nonautoregressive import (
    GraphReadout,
    NonAutoregressiveNetwork,
    read_inner,
)

_FEEDBACK: dict[str, type[DslpFeedback | LayerGlatFeedback]] = {
    "none": DslpFeedback,  # without its fusions
    "predictions": DslpFeedback,
    "held": LayerGlatFeedback,
}


class MaskFillingNetwork(NonAutoregressiveNetwork):
    """Predicts every masked position at once, from the source and the visible tokens."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.has_feedback = architecture.feedback != "none"
        self.fusions = _FEEDBACK[architecture.feedback](architecture)

    def decode(
        self, memory: Memory, tokens: Tensor, depth: int | None = None, feed: Feed | None = None
    ) -> Tensor:
        """Return layer `depth`'s output states, [batch, length, width]. Higher layers never run.

        With feedback, `feed` turns each lower layer's output into the tokens for the next. By
        default they are its best predictions.
        """
        return self.last_states(self.layer_states(memory, tokens, depth, feed), tokens)

    def layer_states(
        self, memory: Memory, tokens: Tensor, depth: int | None = None, feed: Feed | None = None
    ) -> Iterator[Tensor]:
        depth = depth or self.depth
        if feed is None and self.has_feedback and depth > 1:
            feed = self.argmax_feed(tokens, flat_positions(self.fed_back(tokens)))
        return self.fusions.layer_states(self, memory, tokens, depth, feed or (lambda _: tokens))

    def fed_back(self, tokens: Tensor) -> Tensor:
        """Mark the positions at which a layer is fed a prediction, and not the input token."""
        return self.fusions.fed_back(tokens)

    def argmax_feed(
        self, tokens: Tensor, positions: Tensor, among: Candidates | None = None
    ) -> Feed:
        """Make a feed that gives `tokens`, with a layer's best predictions at flat `positions`."""

        def feed(states: Tensor) -> Tensor:
            chosen = take(states.detach(), positions)
            return put(tokens, positions, self.best_tokens(chosen, among))

        return feed

    def best_tokens(self, states: Tensor, among: Candidates | None = None) -> Tensor:
        """Find the best token for each row of `states`, `among` some candidates or else all."""
        if among is None:
            return best_tokens(states, self.output_weight, self.first_output)
        return among.own[best_tokens(states, self.output_weight[among.own], self.first_output)]

    def glance_alignments(
        self, memory: Memory, batch: Batch
    ) -> tuple[Tensor, list[GlanceAlignment]]:
        """Return the targets' all-mask input, and what a glance from each layer finds."""
        raise NotImplementedError

    def graph_states(self, memory: Memory, tokens: Tensor, readout: GraphReadout) -> Tensor:
        """Decode through the layers that `memory` has, feeding tokens upward by `readout`."""
        guess, fed_back = readout.guesser(), self.fed_back(tokens)

        def feed(states: Tensor) -> Tensor:
            (best,) = read_inner(lambda inner: [guess(inner)], states)
            return torch.where(fed_back, best, tokens)

        return self.decode(memory, tokens, len(memory.projected), feed)

    def graph_pass(
        self, memory: Memory, tokens: Tensor, readout: GraphReadout, *inputs: Tensor
    ) -> list[Tensor]:
        return read_inner(readout, self.graph_states(memory, tokens, readout))
