"""Joins traced graphs, and writes their weights once. Only this module imports onnx."""

from collections.abc import Sequence

import onnx
from onnx import ModelProto, TensorProto

from nat_lightning.inference.sessions import WEIGHTS_FILE

_INLINE_BYTES = 1024  # smaller constants stay in the graph, where shape inference can read them
_ALIGNMENT = 64


def joined(parts: Sequence[ModelProto]) -> ModelProto:
    """Join the parts into one graph. An output feeds every later input of its name."""
    whole = ModelProto(ir_version=parts[0].ir_version)
    graph, made = whole.graph, set[str]()
    graph.name = "one_pass"
    for number, part in enumerate(parts):
        piece = _with_prefix(part, f"part{number}/")
        graph.input.extend(each for each in piece.input if each.name not in made)
        made |= {each.name for each in (*piece.input, *piece.output)}
        graph.node.extend(piece.node)
        graph.initializer.extend(piece.initializer)
        graph.value_info.extend(piece.value_info)
    graph.output.extend(piece.output)
    versions = {each.domain: each.version for part in parts for each in part.opset_import}
    whole.opset_import.extend(onnx.helper.make_opsetid(*each) for each in versions.items())
    return whole


def _with_prefix(part: ModelProto, prefix: str) -> onnx.GraphProto:
    """Copy the graph, with `prefix` before every name but those of its inputs and outputs."""
    graph = onnx.GraphProto()
    graph.CopyFrom(part.graph)
    kept = {"", *(each.name for each in (*graph.input, *graph.output))}

    def renamed(name: str) -> str:
        return name if name in kept else prefix + name

    for node in graph.node:
        node.input[:], node.output[:] = map(renamed, node.input), map(renamed, node.output)
    for each in (*graph.node, *graph.initializer, *graph.value_info):
        each.name = renamed(each.name)
    for value in graph.value_info:
        for axis in value.type.tensor_type.shape.dim:
            # Each trace numbers its own unnamed sizes, and equal names would mean equal sizes.
            if axis.dim_param and not axis.dim_param.isalpha():
                axis.dim_param = prefix + axis.dim_param
    return graph


def with_shared_weights(models: dict[str, ModelProto]) -> dict[str, bytes]:
    """Serialise the graphs, with one file of external data that holds each weight once."""
    weights, offsets = bytearray(), dict[bytes, int]()
    for tensor in (each for model in models.values() for each in model.graph.initializer):
        if len(content := tensor.raw_data) > _INLINE_BYTES:
            if content not in offsets:
                offsets[content] = len(weights)
                weights += content + bytes(-len(content) % _ALIGNMENT)
            place = {"location": WEIGHTS_FILE, "offset": offsets[content], "length": len(content)}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            tensor.data_location = TensorProto.EXTERNAL
            tensor.ClearField("raw_data")
    files = {name: model.SerializeToString() for name, model in models.items()}
    return {**files, WEIGHTS_FILE: bytes(weights)}
