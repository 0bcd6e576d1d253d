"""A network as two graphs to export or compile, and as a search sees those graphs.

A graph has tensors in and out, and no shape that depends on their values. It calls the one
definition of the network.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import cast

import torch
from torch import Tensor, nn

from nat_lightning.layers.architecture import Architecture
from nat_lightning.layers.attention import KeysValues
from nat_lightning.layers.network import Memory, Network
from nat_lightning.layers.readout import log_probabilities
from nat_lightning.models.nonautoregressive import GraphReadout, NonAutoregressiveNetwork
from nat_lightning.text.vocabulary import BLANK, BOS, EOS, FIRST_CONTENT_ID


def as_tensors(memory: Memory) -> list[Tensor]:
    """Flatten a memory into the list that a graph takes."""
    return [memory.states, memory.present, *(each for pair in memory.projected for each in pair)]


def as_memory(tensors: Sequence[Tensor], length_logits: Tensor | None = None) -> Memory:
    """Rebuild a memory from the list that `as_tensors` gives."""
    states, present, *projected = tensors
    pairs = list(map(KeysValues, projected[::2], projected[1::2]))
    return Memory(states, present, pairs, length_logits)


class EncoderGraph(nn.Module):
    """Turns a source into its memory's tensors, then the length logits if there are any."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, source: Tensor, depth: int | None = None) -> list[Tensor]:
        memory = self.network.encode(source, depth)
        if self.network.predicts_length:
            return [*as_tensors(memory), self.network.length_logits(memory)]
        return as_tensors(memory)


def reserved_outputs(network: Network) -> list[int]:
    """List the reserved ids that a read-out also scores: CTC's blank, or bos and eos."""
    return [BLANK] * (network.first_output == BLANK) + [BOS, EOS] * network.architecture.scored_ends


def best_content_tokens(logits: Tensor, reserved: list[int], with_mask: bool) -> list[Tensor]:
    """Return the best content tokens, their log-probabilities, then those of the `reserved` ids."""
    log_probs = log_probabilities(logits.float(), with_mask)
    scores, best = log_probs[..., FIRST_CONTENT_ID:].max(-1)
    return [best + FIRST_CONTENT_ID, scores, *(log_probs[..., each] for each in reserved)]


class Readout(nn.Module):
    """Turns states into tokens at every position at once."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        outputs, width = network.output_weight.shape
        self.first, self.with_mask = network.first_output, network.architecture.mask_in_softmax
        self.reserved = reserved_outputs(network)
        self.projection = nn.Linear(width, outputs, bias=False, device="meta")
        self.projection.weight = nn.Parameter(network.output_weight.detach())

    def forward(self, states: Tensor) -> list[Tensor]:
        """Return the best content tokens, their log-probabilities, and any of reserved ids."""
        return best_content_tokens(self.projection(states), self.reserved, self.with_mask)

    def guesser(self) -> Callable[[Tensor], Tensor]:
        """Make a function for one pass, which gives each lower layer's best tokens in turn."""
        return lambda states: self.projection(states)[..., self.first :].argmax(-1) + self.first


class DecoderGraph(nn.Module):
    """One pass over `tokens`, [sentences, m, length], through the layers that `memory` has.

    Its further inputs and its outputs are the family's, and have the same two leading axes.
    """

    def __init__(self, network: Network, readout: Readout | None) -> None:
        super().__init__()
        self.network, self.readout = cast(NonAutoregressiveNetwork, network), readout

    def forward(self, tokens: Tensor, memory: list[Tensor], *inputs: Tensor) -> list[Tensor]:
        assert self.readout is not None
        return self.one_pass(tokens, memory, self.readout, *inputs)

    def one_pass(
        self, tokens: Tensor, memory: list[Tensor], readout: GraphReadout, *inputs: Tensor
    ) -> list[Tensor]:
        """Run `forward` with this read-out, for a subclass that makes one for each batch."""
        rows, *rest = (each.flatten(0, 1) for each in (tokens, *inputs))
        found = self.network.graph_pass(as_memory(memory), rows, readout, *rest)
        # Scores of pairs of positions, as a graph's links, have no axis for the candidates.
        return [each.view(tokens.shape) if each.dim() == 2 else each for each in found]


@dataclass
class GraphNetwork:
    """Answers a search from an encoder graph and a decoder graph, however they are run."""

    architecture: Architecture
    device: torch.device
    parameters_by_layer: list[int]
    encoder: Callable[[Tensor, int | None], list[Tensor]]
    decoder: Callable[..., list[Tensor]]
    repeatable_ids: Tensor = field(default_factory=lambda: torch.empty(0).long(), init=False)

    @property
    def depth(self) -> int:
        return self.architecture.decoder_layers

    def parameter_count(self, depth: int) -> int:
        return self.parameters_by_layer[depth - 1]

    def encode(self, source: Tensor, depth: int | None = None) -> Memory:
        tensors = self.encoder(source, depth)
        # A memory's tensors come in pairs.
        return as_memory(tensors[:-1], tensors[-1]) if len(tensors) % 2 else as_memory(tensors)

    def length_logits(self, memory: Memory) -> Tensor:
        assert memory.length_logits is not None
        return memory.length_logits

    def predict(
        self,
        memory: Memory,
        tokens: Tensor,
        wanted: Tensor,
        depth: int | None = None,
        sees: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        by_sentence = len(memory.present), -1
        inputs = [] if sees is None else [sees.unflatten(0, by_sentence)]
        best, scores = self.decoder(tokens.unflatten(0, by_sentence), as_tensors(memory), *inputs)
        return best.flatten(0, 1), scores.flatten(0, 1)

    def predict_frames(
        self, memory: Memory, tokens: Tensor, depth: int | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        best, scores, blanks = self.decoder(tokens[:, None], as_tensors(memory))
        return best[:, 0], scores[:, 0], blanks[:, 0]

    def predict_graph(
        self, memory: Memory, masks: Tensor, depth: int | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        best, scores, links = self.decoder(masks[:, None], as_tensors(memory))
        return best[:, 0], scores[:, 0], links
