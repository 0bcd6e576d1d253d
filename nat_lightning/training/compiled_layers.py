"""Compiles the layers for `trainer.compile`. A whole step's shapes depend on what is revealed.

They use no CUDA graphs. torch would record one for each layer, shape and path of calls, and a
corpus has a hundred shapes even in buckets, so there would be thousands.
"""

from collections.abc import Callable
from typing import Any

import torch

from nat_lightning.layers.network import Network

_OPTIONS = {
    # DDP already overlaps its traffic between layers, and would only cut each layer's graph in two.
    "optimize_ddp": False,
    # The layers share their code, which torch compiles anew for the glance, for a single row, and
    # on a GPU for a mask whose length is not a multiple of 8.
    "recompile_limit": 32,
}


def compile_layers(network: Network) -> None:
    """Compile each layer in place, once for all shapes. Validation still runs it eagerly."""
    for layer in (*network.encoder.layers, *network.layers):
        layer.forward = _compiled_outside_decoding(layer.forward)


def _compiled_outside_decoding(eager: Callable[..., Any]) -> Callable[..., Any]:
    compiled = torch.compile(eager, dynamic=True)

    def forward(*arguments: Any, **named: Any) -> Any:
        if torch.is_inference_mode_enabled():
            return eager(*arguments, **named)
        with torch._dynamo.config.patch(_OPTIONS):
            return compiled(*arguments, **named)

    return forward
