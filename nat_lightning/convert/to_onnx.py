"""Traces a model's graphs and writes them as an export folder."""

import logging
import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from nat_lightning.base.errors import UserError, import_extra
from nat_lightning.convert.onnx_kernels import (
    BlockReadout,
    FastGelu,
    FusedAttention,
    Int8Embedding,
    Int8Fusion,
    Int8Linear,
)
from nat_lightning.convert.onnx_one_pass import LAST_STEPS, FirstInput
from nat_lightning.convert.shortlist import (
    SHORTLIST_NAMES,
    Shortlist,
    ShortlistDecoderGraph,
    ShortlistEncoderGraph,
    shortlist_of_files,
)
from nat_lightning.inference.backends.onnx import Export
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.inference.decoding import checked_decoding, resolve_decoding
from nat_lightning.inference.folder import Origin, model_folder
from nat_lightning.inference.graphs import DecoderGraph, DistributionGraph, EncoderGraph
from nat_lightning.inference.sessions import (
    DECODER_FILE,
    DISTRIBUTION_FILE,
    ENCODER_FILE,
    ONE_PASS_FILE,
)
from nat_lightning.layers.architecture import Architecture
from nat_lightning.layers.attention import Attention
from nat_lightning.layers.feedback import Fusion
from nat_lightning.layers.length import LENGTH_CLASSES
from nat_lightning.layers.network import Network
from nat_lightning.models.families import build_network
from nat_lightning.models.nonautoregressive import NonAutoregressiveNetwork
from nat_lightning.search.decoding import BUILT_IN
from nat_lightning.search.registry import SEARCHES, declaration
from nat_lightning.store.ownership import require_place_for
from nat_lightning.text.vocabulary import FIRST_CONTENT_ID, MASK

_MAX_BYTES = 2**31  # of one ONNX file
_POOLED_GUESSES = 4  # from each position of the first layer, for the layers above to choose among
# The graphs of `_steps_around`, kept because a benchmark exports many times in one process.
_traced_steps: dict[Any, tuple[Any, Any]] = {}


def export(
    path: Path,
    out: Path,
    int8: bool,
    layers: int | None = None,
    shortlist_text: Sequence[str | Path] | None = None,
) -> None:
    """Write the model at `path` as an export in `out`, without the layers above `layers`.

    `shortlist_text` is a source file and a target file, from which a lexical shortlist is learnt.
    """
    require_place_for(out, "export")
    model = Model.load(path)
    if model.network.runtime != "onnx":
        raise UserError(
            f"The {model.card.name} model is of the {model.network.architecture.family} family, "
            "which has no export. Only parallel models have one."
        )
    import_extra("onnxscript", "export")
    network = cut_at(model.network, checked_decoding(model, None, {"layers": layers}).layers)
    parameters = [network.parameter_count(depth + 1) for depth in range(network.depth)]
    if parameters[-1] * (1 if int8 else 4) > _MAX_BYTES:
        raise UserError(f"An export holds at most 2 GB, and {path} has {parameters[-1]:,} weights.")
    shortlist = None
    if shortlist_text is not None:
        source, target = map(Path, shortlist_text)
        shortlist = shortlist_of_files(source, target, model.tokenizer, len(network.output_weight))
    origin = Origin(
        os.path.relpath(model_folder(path).resolve(), out.resolve()),
        model.checksum,
        "int8" if int8 else "fp32",
        shortlist is not None,
    )
    card = replace(model.card, decoding=replace(model.card.decoding, layers=None))
    Model(network, model.tokenizer, card).write(
        out.resolve(),
        "export",
        traced_graphs(network, int8, shortlist, _has_plugin_search(model)),
        check=_try_export,
        origin=asdict(origin),
        family=asdict(model.searches),
        parameters=parameters,
    )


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
    network: Network, int8: bool, shortlist: Shortlist | None = None, distributions: bool = False
) -> dict[str, bytes]:
    """Trace the graphs, and return the export's files by name. It leaves `network` unusable."""
    from nat_lightning.convert.onnx_files import joined, with_shared_weights  # needs the extra

    config = network.architecture
    if shortlist is None:
        encoder = EncoderGraph(network)
        decoder = DecoderGraph(network, BlockReadout(network, _POOLED_GUESSES if int8 else 0))
    else:
        encoder = ShortlistEncoderGraph(network, shortlist)
        decoder = ShortlistDecoderGraph(network, shortlist)
    whole = DistributionGraph(decoder) if distributions else None
    _swap_in_kernels(whole or decoder, int8)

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


def _swap_in_kernels(graph: DecoderGraph | DistributionGraph, int8: bool) -> None:
    """Replace blocks by the stand-ins that trace to fused and int8 operators."""
    network = graph.network
    for name, module in list(graph.named_modules()):
        if isinstance(module, Attention):
            graph.set_submodule(name, FusedAttention(module, name.endswith("cross_attention")))
        elif int8 and isinstance(module, Fusion):
            fed_back = network.embedding.weight[: network.architecture.output_size]
            graph.set_submodule(name, Int8Fusion(module, fed_back))
    if not int8:
        return
    for name in ("embedding", "source_embedding", "output_embedding"):
        if (table := getattr(network, name)) is not None:
            network.set_submodule(name, Int8Embedding(table.weight))
    for name, module in list(graph.named_modules()):
        # The layers left in fp32 are cheap, and an error in them spoils a whole sentence.
        if isinstance(module, nn.Linear) and not re.search(r"length_head|positions|gates", name):
            graph.set_submodule(name, Int8Linear(module.weight, module.bias))
        elif isinstance(module, nn.GELU):
            graph.set_submodule(name, FastGelu())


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
