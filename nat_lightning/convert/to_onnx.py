"""Traces a model's graphs and writes them as an export folder."""

import logging
import os
import warnings
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn

from nat_lightning.base.errors import UserError, import_extra
from nat_lightning.convert.onnx_int8 import Ranges, input_ranges, swap_in_int8
from nat_lightning.convert.onnx_kernels import BlockReadout, FusedAttention
from nat_lightning.convert.onnx_one_pass import LAST_STEPS, FirstInput
from nat_lightning.convert.onnx_shortlist import (
    SHORTLIST_NAMES,
    ShortlistDecoderGraph,
    ShortlistEncoderGraph,
)
from nat_lightning.data.shortlist import Shortlist
from nat_lightning.inference.backends.onnx import Export
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.inference.decoding import checked_decoding, resolve_decoding
from nat_lightning.inference.folder import Origin
from nat_lightning.inference.graphs import DecoderGraph, DistributionGraph, EncoderGraph
from nat_lightning.inference.sessions import (
    DECODER_FILE,
    DISTRIBUTION_FILE,
    ENCODER_FILE,
    ONE_PASS_FILE,
)
from nat_lightning.layers.architecture import Architecture
from nat_lightning.layers.attention import Attention
from nat_lightning.layers.length import LENGTH_CLASSES
from nat_lightning.layers.network import Network
from nat_lightning.models.families import build_network
from nat_lightning.models.nonautoregressive import NonAutoregressiveNetwork
from nat_lightning.search.decoding import BUILT_IN
from nat_lightning.search.registry import SEARCHES, declaration
from nat_lightning.text.vocabulary import FIRST_CONTENT_ID, MASK

_MAX_BYTES = 2**31  # of one ONNX file
_CALIBRATION_LENGTHS = [*range(1, 33)] * 2
# The graphs of `_steps_around`, kept because a benchmark exports many times in one process.
_traced_steps: dict[Any, tuple[Any, Any]] = {}


@dataclass(frozen=True)
class TracedExport:
    """An export in memory."""

    source: Model
    cut: Model  # without the layers that are left out; only its description is still usable
    files: dict[str, bytes]
    parameters: list[int]  # by exit layer
    precision: str
    has_shortlist: bool

    def write(self, out: Path, source_folder: Path) -> None:
        """Write the export's folder. It records where the model lies."""
        place = os.path.relpath(source_folder.resolve(), out.resolve())
        origin = Origin(place, self.source.checksum, self.precision, self.has_shortlist)
        self.cut.write(
            out.resolve(),
            "export",
            self.files,
            check=_try_export,
            origin=asdict(origin),
            family=asdict(self.source.searches),
            parameters=self.parameters,
        )


def require_exportable(model: Model) -> None:
    """Refuse a family that has no export, and an install that cannot make one."""
    if model.network.runtime != "onnx":
        raise UserError(
            f"The {model.card.name} model is of the {model.network.architecture.family} family, "
            "which has no export. Only parallel models have one."
        )
    import_extra("onnxscript", "export")


def traced_export(
    model: Model, int8: bool, layers: int | None = None, shortlist: Shortlist | None = None
) -> TracedExport:
    """Trace the model without the layers above `layers`."""
    require_exportable(model)
    network = cut_at(model.network, checked_decoding(model, None, {"layers": layers}).layers)
    parameters = [network.parameter_count(depth + 1) for depth in range(network.depth)]
    if parameters[-1] * (1 if int8 else 4) > _MAX_BYTES:
        raise UserError(f"An export holds at most 2 GB, and this has {parameters[-1]:,} weights.")
    card = replace(model.card, decoding=replace(model.card.decoding, layers=None))
    cut = Model(network, model.tokenizer, card, model.source_counts)
    ranges = _calibrated(cut) if int8 else None
    files = traced_graphs(network, ranges, shortlist, _has_plugin_search(model))
    precision = "int8" if int8 else "fp32"
    return TracedExport(model, cut, files, parameters, precision, shortlist is not None)


def _calibrated(model: Model) -> Ranges:
    """Find the layers' input ranges on random sources, with each piece as common as in training.

    Each is translated alone, so that no padding counts.
    """
    counts = torch.tensor(model.source_counts or [0] * len(model.tokenizer)) + 0.01
    counts[:FIRST_CONTENT_ID] = 0
    generator = torch.Generator().manual_seed(0)
    sources = [
        counts.multinomial(min(length, model.source_limit), True, generator=generator).tolist()
        for length in _CALIBRATION_LENGTHS
    ]
    decodings = [resolve_decoding(model)]
    if model.card.iterative and "iterations" in model.declared_search(decodings[0]).keys:
        decodings.append(replace(decodings[0], iterations=2))  # which shows the decoder tokens
    runs = (partial(model.generate, [each], how) for each in sources for how in decodings)
    return input_ranges(cast(NonAutoregressiveNetwork, model.network), runs)


def _has_plugin_search(model: Model) -> bool:
    """Tell whether a search that is not ours suits the model. It may read distributions."""
    others = (declaration(name) for name in SEARCHES.names() if name not in BUILT_IN)
    return any(map(model.searches.suits, others))


def _try_export(folder: Path) -> None:
    """Refuse an export that cannot translate with its own decoding."""
    sources = [[FIRST_CONTENT_ID] * 3, [FIRST_CONTENT_ID]]
    try:
        exported = Export.load(folder)
        exported.generate(sources, resolve_decoding(exported))
    except Exception as fault:  # a plug-in's code can raise anything
        cause = str(fault) if isinstance(fault, UserError) else repr(fault)
        raise UserError(f"The export cannot translate, so it was not written. {cause}") from None


def cut_at(network: Network, depth: int | None) -> Network:
    """Copy the network without its decoder layers above `depth`."""
    config = network.architecture
    stacks = "decoder_heads", "cross_heads", "causal_heads"
    cut = build_network(replace(config, **{name: getattr(config, name)[:depth] for name in stacks}))
    cut.load_state_dict(network.state_dict(), strict=False)
    return cut.eval().requires_grad_(False)


def traced_graphs(
    network: Network,
    int8: Ranges | None,
    shortlist: Shortlist | None = None,
    distributions: bool = False,
) -> dict[str, bytes]:
    """Trace the graphs, and return the export's files by name. It leaves `network` unusable.

    They are in int8 if the layers' input ranges are given.
    """
    from nat_lightning.convert.onnx_files import joined, with_shared_weights  # needs the extra

    config = network.architecture
    if shortlist is None:
        encoder = EncoderGraph(network)
        decoder = DecoderGraph(network, BlockReadout(network))
    else:
        encoder = ShortlistEncoderGraph(network, shortlist)
        decoder = ShortlistDecoderGraph(network, shortlist)
    whole = DistributionGraph(decoder) if distributions else None
    if int8:
        swap_in_int8(whole or decoder, decoder.network, int8)
    for name, module in list(network.named_modules()):
        if isinstance(module, Attention):
            network.set_submodule(name, FusedAttention(module, name.endswith("cross_attention")))

    sentences, candidates = torch.export.Dim("sentences"), torch.export.Dim("candidates")
    source_length, length = (
        torch.export.Dim(name, min=4, max=config.max_positions) for name in ("source", "target")
    )
    # Sizes that differ and exceed 1, or the trace would take them for constants.
    source, tokens = torch.full((2, 5), MASK), torch.full((2, 3, 7), MASK)
    memory = [torch.zeros(2, 5, config.width), source == MASK]
    names = ["states", "present"]
    for layer, heads in enumerate(config.cross_heads, 1):
        memory += [torch.zeros(2, 5, heads * config.head_width) for _ in range(2)]
        names += [f"keys_{layer}", f"values_{layer}"]
    by_source, by_target = (sentences, source_length), (sentences, candidates, length)
    memory_axes = [dict(enumerate(by_source))] * len(memory)
    if shortlist is not None:
        memory += [torch.zeros(2, 11, dtype=torch.long), torch.zeros(2, 11)]
        memory_axes += [{0: sentences, 1: torch.export.Dim("listed", min=8)}] * 2
        names += SHORTLIST_NAMES
    inputs: list[Any] = [tokens, memory]
    axes: list[Any] = [dict(enumerate(by_target)), memory_axes]
    if further := decoder.network.graph_inputs:
        inputs += [torch.ones(2, 3, 7, 7, dtype=torch.bool) for _ in further]
        axes.append((dict(enumerate((*by_target, length))),) * len(further))
    graphs = {
        ENCODER_FILE: _traced(
            encoder,
            [source],
            [dict(enumerate(by_source))],
            ["source"],
            [*names, *["length_logits"] * network.predicts_length],
        ),
        DECODER_FILE: _traced(
            decoder,
            inputs,
            axes,
            ["tokens", *names, *further],
            list(decoder.network.graph_outputs),
        ),
    }
    if whole is not None:
        given = ["tokens", *names, *further]
        graphs[DISTRIBUTION_FILE] = _traced(whole, inputs, axes, given, ["log_probs"])
    if network.decoder.__name__ in LAST_STEPS:
        first, last = _steps_around(config, type(decoder.network))
        graphs[ONE_PASS_FILE] = joined([graphs[ENCODER_FILE], first, graphs[DECODER_FILE], last])
    return with_shared_weights(graphs)


def _steps_around(config: Architecture, family: type[NonAutoregressiveNetwork]) -> tuple[Any, Any]:
    """Trace the graphs that come before and after the decoder's in a translation of one pass."""
    further = family.graph_inputs
    sentences, source, length = map(torch.export.Dim, ("sentences", "source", "target"))
    by_target = {0: sentences, 2: length}
    examples: dict[str, tuple[Tensor, Any]] = {
        "present": (torch.ones(2, 5, dtype=torch.bool), {0: sentences, 1: source}),
        "length_logits": (torch.zeros(2, LENGTH_CLASSES), {0: sentences}),
        "links": (torch.zeros(2, 7, 7), {**by_target, 1: length}),
        **{name: (torch.full((2, 1, 7), MASK), by_target) for name in ("tokens", "best")},
        **{name: (torch.zeros(2, 1, 7), by_target) for name in ("scores", "blanks")},
        **{name: (torch.ones(1), None) for name in ("blank_penalty", "lookahead")},
    }

    def traced(step: nn.Module, names: list[str], outputs: list[str]) -> Any:
        inputs, axes = zip(*(examples[name] for name in names), strict=True)
        return _traced(step, [*inputs], [axes], names, outputs)

    given = ["present", *["length_logits"] * family.predicts_length]
    last = LAST_STEPS[family.decoder.__name__](config)
    # The two steps are the same for any stack of layers.
    key = family, replace(config, encoder_heads=(), decoder_heads=(), cross_heads=(), feedback="")
    if key not in _traced_steps:
        _traced_steps[key] = (
            traced(FirstInput(config, len(further)), given, ["tokens", *further]),
            traced(last, [*last.inputs], ["target", "target_scores"]),
        )
    return _traced_steps[key]


def _traced(
    graph: nn.Module, inputs: list[Tensor], axes: list[Any], names: list[str], outputs: list[str]
) -> Any:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # torch's notes on its own internals
        program = torch.onnx.export(
            graph.eval(),
            tuple(inputs),
            dynamic_shapes=tuple(axes),
            input_names=names,
            output_names=outputs,
            opset_version=23,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    return program.model_proto
