"""Turns the `model` and `size` sections of a training config into an architecture and a card."""

from dataclasses import replace
from typing import Any

from nat_lightning.inference.model import ModelCard
from nat_lightning.layers.architecture import Architecture
from nat_lightning.models.families import describe_network, search_for
from nat_lightning.search.decoding import Decoding
from nat_lightning.search.registry import SEARCHES


def describe_model(config: dict[str, Any], max_length: int) -> tuple[Architecture, ModelCard]:
    """Check the two sections, and describe their model. Its vocab_size is still to be set."""
    model = config["model"]
    architecture = describe_network(config["size"], model["network"], model["dropout"])
    decoding = Decoding.of(model["decoding"])
    search = search_for(architecture, decoding)
    decoding = replace(decoding, options=search.checked_options(decoding.options))
    return architecture, ModelCard(
        name=str(model["name"]),
        max_length=max_length,
        decoding=decoding,
        iterative=bool(model["trained_for"]["iterations"]),
        early_exit=bool(model["trained_for"]["early_exit"]),
        search_provider=SEARCHES.provider(search.name),
    )
