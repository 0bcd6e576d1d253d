"""Stand-ins for a network's layers that trace to ONNX Runtime's int8 operators.

Each product's input has a scale that is fixed at export. A scale that followed the batch would
make a sentence's translation depend on its neighbours.
"""

import re
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nat_lightning.convert.onnx_kernels import operator
from nat_lightning.layers.dag_paths import Links
from nat_lightning.layers.feedback import Fusion
from nat_lightning.models.nonautoregressive import NonAutoregressiveNetwork

# Without VNNI, x86 sums pairs of products in 16 bits, which larger weights would overflow.
_LARGEST_WEIGHT = 64
# These layers are cheap, and an error in them spoils a whole sentence.
_EXACT = re.compile(r"length_head|positions|^links")
_READOUT = "projection"  # the name of a read-out's linear layer, in any graph

Range = tuple[float, float]
Ranges = dict[str, Range]  # of each layer's input, by its name in the network


def input_ranges(network: NonAutoregressiveNetwork, runs: Iterable[Callable[[], object]]) -> Ranges:
    """Find the least and the greatest input of each layer, over these `runs` of the network."""
    ranges: Ranges = {}

    def note(name: str, _: object, inputs: tuple[Tensor, ...]) -> None:
        low, high = ranges.get(name, (0.0, 0.0))
        ranges[name] = min(low, float(inputs[0].min())), max(high, float(inputs[0].max()))

    with ExitStack() as hooks:
        for name, module in network.named_modules():
            if isinstance(module, nn.Linear | Fusion):
                hooks.enter_context(module.register_forward_pre_hook(partial(note, name)))
        for run in runs:
            with network.recording() as layers:
                run()
            for layer in layers:
                note(_READOUT, None, (layer.states,))
    return ranges


def swap_in_int8(graph: nn.Module, network: NonAutoregressiveNetwork, ranges: Ranges) -> None:
    """Replace the layers of `graph`, which holds `network`. One without a range stays exact."""
    names, ranges = {module: name for name, module in network.named_modules()}, dict(ranges)
    fed_back = network.embedding.weight[: network.architecture.output_size]
    for place, module in list(graph.named_modules()):
        name = names.get(module, place.rpartition(".")[2])
        if isinstance(module, nn.GELU):
            graph.set_submodule(place, FastGelu())
        elif isinstance(module, Fusion) and name in ranges:
            graph.set_submodule(place, Int8Fusion(module, fed_back, ranges[name]))
            del ranges[f"{name}.linear"]  # which has gone with it
        elif isinstance(module, nn.Linear) and name in ranges and not _EXACT.search(name):
            graph.set_submodule(place, Int8Linear(module.weight, module.bias, ranges[name]))
    if type(links := getattr(network, "links", None)) is Links:  # a subclass keeps its own code
        network.links = Int8Links(links, ranges[_READOUT])
    for name in ("embedding", "source_embedding", "output_embedding"):
        if (table := getattr(network, name)) is not None:
            network.set_submodule(name, HalfEmbedding(table.weight))


def _quantised(rows: Tensor, largest: int) -> tuple[Tensor, Tensor]:
    """Quantise to int8 values, with one scale for each row."""
    rows = rows.detach()
    scales = rows.abs().amax(1).clamp(min=1e-12) / largest
    return (rows / scales[:, None]).round().to(torch.int8), scales


class Int8Linear(nn.Module):
    """A linear layer in int8, with a scale for each output. It clips its input to `limits`."""

    def __init__(self, weight: Tensor, bias: Tensor | None, limits: Range) -> None:
        super().__init__()
        values, scales = _quantised(weight, _LARGEST_WEIGHT)
        self.values, self.scales = nn.Buffer(values.T.contiguous()), nn.Buffer(scales)
        self.bias, step = bias, max(limits[1] - limits[0], 1e-6) / 255
        self.step = nn.Buffer(torch.tensor(step))
        self.zero = nn.Buffer(torch.tensor(round(-limits[0] / step), dtype=torch.uint8))

    def forward(self, states: Tensor) -> Tensor:
        given = [states, self.step, self.zero]
        rounded = operator("QuantizeLinear", given, states.shape, torch.uint8)
        inputs = [rounded, self.values, self.step, self.scales, self.zero, None, self.bias]
        shape = (*states.shape[:-1], len(self.scales))
        return operator("com.microsoft::MatMulIntegerToFloat", inputs, shape)


class Int8Embedding(nn.Module):
    """An embedding table in int8, with a scale for each row."""

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        values, scales = _quantised(table, 127)
        self.values, self.scales = nn.Buffer(values), nn.Buffer(scales[:, None])

    def forward(self, tokens: Tensor) -> Tensor:
        return F.embedding(tokens, self.values).float() * F.embedding(tokens, self.scales)


class HalfEmbedding(nn.Module):
    """An embedding table in fp16, which is twice as large as one in int8 and faster to read."""

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.values = nn.Buffer(table.detach().half())

    def forward(self, tokens: Tensor) -> Tensor:
        return F.embedding(tokens, self.values).float()


class Int8Fusion(nn.Module):
    """Computes the fusion W·[h ; E[t]] + b as A·h + table[t], in int8.

    A carries the whole residual stream, so its diagonal, which dwarfs the rest, stays exact.
    """

    def __init__(self, fusion: Fusion, embeddings: Tensor, limits: Range) -> None:
        super().__init__()
        of_states, of_tokens = fusion.matrices()
        self.diagonal = nn.Buffer(of_states.diagonal().clone())
        self.rest = Int8Linear(of_states - self.diagonal.diag(), fusion.linear.bias, limits)
        self.table = Int8Embedding(embeddings @ of_tokens.T)

    def forward(self, states: Tensor, tokens: Tensor, _: nn.Module) -> Tensor:
        fused: Tensor = self.rest(states) + states * self.diagonal + self.table(tokens)
        return fused


class Int8Links(Links):
    """A graph's links, with each projection W·[h ; P[i]] + b computed as A·h + table[i]."""

    def __init__(self, links: Links, limits: Range) -> None:
        nn.Module.__init__(self)
        self.head_width, positions = links.head_width, links.positions.weight
        self.of_states, self.tables = nn.ModuleList(), nn.ModuleList()
        for linear in (links.query, links.key, links.gates):
            of_states, of_positions = linear.weight.chunk(2, 1)
            self.of_states.append(Int8Linear(of_states, None, limits))
            self.tables.append(HalfEmbedding(F.linear(positions, of_positions, linear.bias)))

    def projected(self, states: Tensor, order: Tensor) -> list[Tensor]:
        pairs = zip(self.of_states, self.tables, strict=True)
        return [of_states(states) + table(order) for of_states, table in pairs]


class FastGelu(nn.Module):
    """GELU by way of tanh, which is faster and errs by less than int8 rounds."""

    def forward(self, states: Tensor) -> Tensor:
        return operator("com.microsoft::FastGelu", [states], states.shape)
