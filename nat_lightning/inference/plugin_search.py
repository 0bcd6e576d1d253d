"""Lets a plug-in's search, which is written in PyTorch, run on an export."""

import torch
from torch import Tensor

from nat_lightning.inference.backends.onnx import DECODER_FILE, ENCODER_FILE, Array, OnnxNetwork
from nat_lightning.inference.graphs import GraphNetwork
from nat_lightning.inference.searches.length_beam import Found
from nat_lightning.search.decoding import Decoding
from nat_lightning.search.registry import SEARCHES


def with_tensors(exported: OnnxNetwork) -> GraphNetwork:
    """Wrap the export as a network that takes and gives tensors."""

    def run(graph: str, *inputs: Tensor) -> list[Tensor]:
        return list(map(torch.from_numpy, exported.run(graph, *(x.numpy() for x in inputs))))

    network = GraphNetwork(
        exported.architecture,
        torch.device("cpu"),
        exported.parameters_by_layer,
        lambda source, _: run(ENCODER_FILE, source),
        lambda tokens, memory, *inputs: run(DECODER_FILE, tokens, *memory, *inputs),
    )
    network.repeatable_ids = torch.from_numpy(exported.is_repeatable.nonzero()[0])
    return network


def torch_search(name: str, exported: OnnxNetwork, source: Array, decoding: Decoding) -> Found:
    """Run the PyTorch search of that name on an export."""
    with torch.inference_mode():
        found = SEARCHES.get(name)(with_tensors(exported), torch.from_numpy(source), decoding)
    return Found(found.tokens.tolist(), found.scores.tolist(), found.passes.tolist())
