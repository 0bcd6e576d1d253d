"""Compiled decoding. Shapes are padded to buckets, since each needs a CUDA graph of its own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_map_only

from nat_lightning.inference.graphs import (
    DecoderGraph,
    EncoderGraph,
    GraphNetwork,
    Readout,
    as_memory,
    as_tensors,
)
from nat_lightning.layers.attention import KeysValues
from nat_lightning.layers.blocks import History
from nat_lightning.layers.network import Memory, Network
from nat_lightning.models.transformer import AutoregressiveNetwork
from nat_lightning.text.vocabulary import PAD

_LENGTH_STEP = 8  # divides max_positions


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
        network.device,
        [network.parameter_count(depth + 1) for depth in range(network.depth)],
        lambda source, depth: encoder(padded(source), depth),
    )
    if not network.is_parallel:
        teacher = cast(AutoregressiveNetwork, network)
        return _CompiledTeacher(*shared, in_row_buckets(_step_graph(teacher)), teacher)
    decoder = in_row_buckets(DecoderGraph(network, Readout(network)))

    def decode(tokens: Tensor, memory: list[Tensor], *inputs: Tensor) -> list[Tensor]:
        length = tokens.size(-1)
        pairwise = [F.pad(each, (0, bucket_padding(length)) * 2) for each in inputs]
        # Axis 1 is a graph's vertices in its links, and otherwise the length candidates.
        found = decoder(padded(tokens), memory, *pairwise)
        return [x[:, : length if x.size(1) > tokens.size(1) else None, :length] for x in found]

    return GraphNetwork(*shared, decode)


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
