"""A network as two graphs to export or compile, and as a search sees those graphs.

A graph has tensors in and out, and no shape that depends on their values. It calls the one
definition of the network. Compiled graphs get shapes that are padded to buckets, since each shape
needs a CUDA graph of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from nat_lightning.base.errors import UserError
from nat_lightning.inference.backend import Found
from nat_lightning.inference.sessions import (
    DECODER_FILE,
    DISTRIBUTION_FILE,
    ENCODER_FILE,
    Array,
    OnnxNetwork,
)
from nat_lightning.layers.architecture import Architecture
from nat_lightning.layers.attention import KeysValues
from nat_lightning.layers.blocks import History
from nat_lightning.layers.network import Memory, Network
from nat_lightning.layers.readout import log_probabilities
from nat_lightning.models.nonautoregressive import GraphReadout, NonAutoregressiveNetwork
from nat_lightning.models.transformer import AutoregressiveNetwork
from nat_lightning.search.decoding import Decoding
from nat_lightning.search.registry import SEARCHES
from nat_lightning.text.vocabulary import BLANK, BOS, EOS, FIRST_CONTENT_ID, PAD

_LENGTH_STEP = 8  # divides max_positions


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


class DistributionGraph(nn.Module):
    """The pass of `decoder`, giving log-probabilities [sentences, m, length, ids] instead."""

    def __init__(self, decoder: DecoderGraph) -> None:
        super().__init__()
        self.network, self.decoder, self.whole = decoder.network, decoder, Readout(decoder.network)

    def forward(self, tokens: Tensor, memory: list[Tensor], *inputs: Tensor) -> list[Tensor]:
        with self.network.recording() as layers:
            self.decoder(tokens, memory, *inputs)
        logits = self.whole.projection(layers[-1].states).float()
        return [log_probabilities(logits, self.whole.with_mask).view(*tokens.shape, -1)]


@dataclass
class GraphNetwork:
    """Answers a search from its graphs, however they are run."""

    architecture: Architecture
    repeatable_ids: Tensor
    encoder: Callable[[Tensor, int | None], list[Tensor]]
    decoder: Callable[..., list[Tensor]]
    distributions: Callable[..., list[Tensor]] | None
    further_inputs: Sequence[str]  # the decoder's, after the memory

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

    def log_probs(
        self, memory: Memory, tokens: Tensor, depth: int | None = None, **inputs: Tensor
    ) -> Tensor:
        assert self.distributions is not None
        blind = tokens.new_zeros(*tokens.shape, tokens.size(1)).bool()  # no token sees another
        given = tokens, *(inputs.get(name, blind) for name in self.further_inputs)
        rows, *rest = (each.unflatten(0, (len(memory.present), -1)) for each in given)
        return self.distributions(rows, as_tensors(memory), *rest)[0].flatten(0, 1)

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


def search_export(name: str, exported: OnnxNetwork, source: Array, decoding: Decoding) -> Found:
    """Run the search of that name, which a plug-in has written in PyTorch, on an export."""

    def run(graph: str, *inputs: Tensor) -> list[Tensor]:
        return list(map(torch.from_numpy, exported.run(graph, *(x.numpy() for x in inputs))))

    network = GraphNetwork(
        exported.architecture,
        torch.from_numpy(exported.is_repeatable.nonzero()[0]),
        lambda source, _: run(ENCODER_FILE, source),
        lambda tokens, memory, *inputs: run(DECODER_FILE, tokens, *memory, *inputs),
        lambda tokens, memory, *inputs: run(DISTRIBUTION_FILE, tokens, *memory, *inputs),
        exported.further_inputs,
    )
    try:
        with torch.inference_mode():
            found = SEARCHES.get(name)(network, torch.from_numpy(source), decoding)
    except AttributeError as fault:
        if fault.obj is not network:
            raise
        raise UserError(
            f"The search {name} uses network.{fault.name}, which an export does not have. It has "
            "the methods of the search's protocol, and log_probs for whole distributions."
        ) from None
    return Found(found.tokens.tolist(), found.scores.tolist(), found.passes.tolist())


def bucket_padding(length: int) -> int:
    """Count the padding positions that take `length` to the next multiple of 8."""
    return -length % _LENGTH_STEP


def padded(tokens: Tensor) -> Tensor:
    """Pad the last axis to its length bucket."""
    return F.pad(tokens, (0, bucket_padding(tokens.size(-1))), value=PAD)


def row_bucket(rows: int) -> int:
    """Round a number of rows up to one of 1, 2, 3, 4, 6, 8, 12, 16, 24, ..."""
    step = 1 << max(0, rows.bit_length() - 2)
    return rows + -rows % step


def in_row_buckets(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function`. Its inputs are padded to a row bucket, and its outputs are cut back."""
    graph = torch.compile(function, dynamic=True, mode="reduce-overhead")

    def call(*arguments: Any, **named: Any) -> Any:
        rows = len(arguments[0])
        if rows < row_bucket(rows):
            index = torch.arange(row_bucket(rows), device=arguments[0].device).clamp(max=rows - 1)
            arguments, named = tree_map_only(
                Tensor, lambda x: x[index] if x.shape[:1] == (rows,) else x, (arguments, named)
            )
        else:  # a graph is compiled for its inputs' strides too
            arguments, named = tree_map_only(Tensor, Tensor.contiguous, (arguments, named))
        # A CUDA graph overwrites its outputs when it is next replayed.
        return tree_map_only(Tensor, lambda x: x[:rows].clone(), graph(*arguments, **named))

    return call


def compiled(network: Network) -> GraphNetwork:
    """Compile the network into graphs, which a search uses as it would the network."""
    encoder = in_row_buckets(EncoderGraph(network))
    shared = (
        network.architecture,
        network.repeatable_ids,
        lambda source, depth: encoder(padded(source), depth),
    )
    if not network.is_parallel:
        teacher = cast(AutoregressiveNetwork, network)
        return _CompiledTeacher(*shared, in_row_buckets(_step_graph(teacher)), None, (), teacher)
    eager = DecoderGraph(network, Readout(network))
    decoder = in_row_buckets(eager)

    def decode(tokens: Tensor, memory: list[Tensor], *inputs: Tensor) -> list[Tensor]:
        length = tokens.size(-1)
        pairwise = [F.pad(each, (0, bucket_padding(length)) * 2) for each in inputs]
        # Axis 1 is a graph's vertices in its links, and otherwise the length candidates.
        found = decoder(padded(tokens), memory, *pairwise)
        return [x[:, : length if x.size(1) > tokens.size(1) else None, :length] for x in found]

    return GraphNetwork(*shared, decode, DistributionGraph(eager), eager.network.graph_inputs)


def _step_graph(network: AutoregressiveNetwork) -> Callable[..., list[Tensor]]:
    def step(
        latest: Tensor, memory: list[Tensor], past: list[Tensor], start: Tensor
    ) -> list[Tensor]:
        """Decode one token for [sentences, beams]. `past` is padding, then `start` positions."""
        room = past[0].size(3)
        visible = torch.arange(room + 1, device=start.device) >= room - start
        rows = [each.flatten(0, 1) for each in past]
        histories = [History(pair, start) for pair in map(KeysValues, rows[::2], rows[1::2])]
        states = network.step(as_memory(memory), latest.flatten(), histories, visible[None])
        extended = (each for history in histories for each in history.past or ())
        return [each.unflatten(0, latest.shape) for each in (states, *extended)]

    return step


@dataclass
class _CompiledTeacher(GraphNetwork):
    """An incremental decoder whose step is one graph."""

    eager: AutoregressiveNetwork

    @property
    def output_weight(self) -> Tensor:
        return self.eager.output_weight

    def length_caps(self, source_present: Tensor) -> Tensor:
        return self.eager.length_caps(source_present)

    def step(self, memory: Memory, latest: Tensor, histories: list[History]) -> Tensor:
        start, config = int(histories[0].start), self.architecture
        by_sentence, front = (len(memory.present), -1), _LENGTH_STEP - start % _LENGTH_STEP
        past = []
        for history, heads in zip(histories, config.decoder_heads, strict=True):
            nothing = memory.projected[0].keys.new_zeros(len(latest), heads, 0, config.head_width)
            for each in history.past or (nothing, nothing):
                past.append(F.pad(each, (0, 0, front, 0)).unflatten(0, by_sentence))
        position = torch.full((), start, device=latest.device)
        states, *extended = self.decoder(
            latest.unflatten(0, by_sentence), as_tensors(memory), past, position
        )
        kept = [each.flatten(0, 1)[:, :, front:] for each in extended]
        for history, pair in zip(histories, map(KeysValues, kept[::2], kept[1::2]), strict=True):
            history.past = pair
        return states.flatten(0, 1)
