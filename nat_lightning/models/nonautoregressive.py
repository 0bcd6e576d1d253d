"""What the families that predict every position in one pass share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ClassVar, NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from nat_lightning.data.batch import is_content
from nat_lightning.layers.length import class_to_length, length_to_class
from nat_lightning.layers.network import LayerOutput, Memory, Network, PositionOutputs
from nat_lightning.layers.readout import log_probabilities, read_out, token_log_probs
from nat_lightning.search.decoding import Decoding
from nat_lightning.search.registry import Search
from nat_lightning.text.vocabulary import EOS, MASK, PAD


class GraphReadout(Protocol):
    """Turns states into tokens at every position, in a form that can be exported or compiled."""

    def __call__(self, states: Tensor) -> list[Tensor]:
        """Return the best content tokens, their log-probabilities, then the blank's or ends'."""

    def guesser(self) -> Callable[[Tensor], Tensor]:
        """Make a function for one pass, which gives each lower layer's best tokens in turn."""


class LayerStates(NamedTuple):
    """One decoder layer's output in one pass. Its logits are `states @ output_weight.T`."""

    layer: int  # from 1
    tokens: Tensor  # the pass's input, [batch, length]
    states: Tensor  # after the final norm, [batch, length, width]


class NonAutoregressiveNetwork(Network):
    """A family whose every layer can be read out. It is exported as one graph for a pass."""

    is_parallel = True
    runtime = "onnx"
    # The graph's inputs after the tokens and the memory, each [batch, length, length] and boolean.
    graph_inputs: ClassVar[tuple[str, ...]] = ()
    graph_outputs: ClassVar[tuple[str, ...]] = ("best", "scores")
    _recorded: list[LayerStates] | None = None

    @contextmanager
    def recording(self) -> Iterator[list[LayerStates]]:
        """Collect the output of every decoder layer that runs in the block, with its gradient."""
        outer, layers = self._recorded, list[LayerStates]()
        self._recorded = layers
        try:
            yield layers
        finally:
            self._recorded = outer
            if outer is not None:
                outer.extend(layers)

    def layer_states(
        self, memory: Memory, tokens: Tensor, depth: int | None = None
    ) -> Iterator[Tensor]:
        """Yield each layer's states, before the final norm. Layers above `depth` never run."""
        raise NotImplementedError

    def last_states(self, layers: Iterator[Tensor], tokens: Tensor) -> Tensor:
        """Run the `layer_states` of `tokens`, and give the last layer's output."""
        for number, states in enumerate(layers, 1):
            if self._recorded is not None:
                self._recorded.append(LayerStates(number, tokens, self.norm(states)))
        output: Tensor = self.norm(states)
        return output

    def log_probs(
        self, memory: Memory, tokens: Tensor, depth: int | None = None, **inputs: Tensor
    ) -> Tensor:
        """Return each position's distribution over the output's ids, [batch, length, ids]."""
        states = self.last_states(self.layer_states(memory, tokens, depth, **inputs), tokens)
        return log_probabilities(states @ self.output_weight.T, self.architecture.mask_in_softmax)

    def read_layer(
        self, states: Tensor, tokens: Tensor, memory: Memory, decoding: Decoding
    ) -> tuple[Tensor, Tensor]:
        """Complete `tokens` from a layer's output `states`, and give their log-probabilities."""
        wanted = self.rewritten(tokens, decoding)
        best, scores = read_out(
            states, self.output_weight, wanted, self.architecture.mask_in_softmax
        )
        return torch.where(wanted, best, tokens), scores

    def rewritten(self, tokens: Tensor, decoding: Decoding) -> Tensor:
        """Mark the positions of `tokens` that a pass writes."""
        return (tokens == MASK) | (is_content(tokens) & (decoding.kept_scores == "rewrite"))

    def written(self, filled: Tensor, decoding: Decoding) -> Tensor:
        """Turn the tokens of `read_layer` into rows whose content is the translation."""
        return filled

    def graph_pass(
        self, memory: Memory, tokens: Tensor, readout: GraphReadout, *inputs: Tensor
    ) -> list[Tensor]:
        """Run one pass for `graph_outputs`, with no shape that depends on a tensor's values."""
        raise NotImplementedError

    def forced_scores(self, source: Tensor, targets: Tensor) -> Tensor:
        """Score each token in one pass over masks. eos gets the log-probability of the length."""
        if not self.predicts_length:
            return super().forced_scores(source, targets)
        memory, following = self.encode(source), self.following_tokens(targets)
        masks = targets.masked_fill(is_content(targets), MASK)
        states = self.last_states(self.layer_states(memory, masks), masks)[:, 1:]
        with_mask = self.architecture.mask_in_softmax
        scores = token_log_probs(states, self.output_weight, following, with_mask)
        sides = targets != PAD, memory.present
        lengths, source_lengths = (side.sum(1, keepdim=True) for side in sides)
        label = length_to_class(lengths, source_lengths)
        of_length = self.length_logits(memory).log_softmax(-1).gather(1, label)
        has_no_class = class_to_length(label, source_lengths) != lengths
        return torch.where(
            following == EOS, of_length.masked_fill(has_no_class, -torch.inf), scores
        )

    def trace(self, search: Search, source: Tensor, decoding: Decoding) -> list[LayerOutput]:
        with self.recording() as seen:
            search(self, source, decoding)
        memory, outputs, iteration = self.encode(source, depth=0), list[LayerOutput](), 0
        earlier = torch.zeros((), device=source.device)
        for layer, given, states in seen:
            if layer == 1 and (iteration := iteration + 1) > 1:
                earlier = outputs[-1].scores
            tokens, scores = self.read_layer(states[:1], given[:1], memory, decoding)
            # A kept token shows the score of the pass that wrote it.
            scores = torch.where(self.rewritten(given[0], decoding), scores[0], earlier)
            ids = self.written(tokens, decoding)[0].tolist()
            outputs.append(LayerOutput(iteration, layer, given[0] == MASK, tokens[0], scores, ids))
        return outputs

    def replay(
        self, search: Search, source: Tensor, decoding: Decoding
    ) -> Callable[[], PositionOutputs]:
        return lambda: PositionOutputs(search(self, source, decoding).tokens[0, 0].tolist())


def read_inner(readout: Callable[[Tensor], list[Tensor]], states: Tensor) -> list[Tensor]:
    """Read out all but the first and last positions, which never hold content, and pad those."""
    return [F.pad(each, (1, 1), value=PAD) for each in readout(states[:, 1:-1])]
