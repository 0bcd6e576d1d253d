"""The model that training starts from: random weights, or those of a parent model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from pytorch_lightning.utilities import rank_zero_only

from nat_lightning.base.errors import UserError
from nat_lightning.base.settings import settings_of
from nat_lightning.base.terminal import say
from nat_lightning.data.prepared import PreparedData
from nat_lightning.inference.model import Model, ModelCard
from nat_lightning.layers.architecture import Architecture, SizeSettings
from nat_lightning.models.families import build_network
from nat_lightning.objectives.losses import Objective
from nat_lightning.objectives.masked import MaskedObjective
from nat_lightning.objectives.reveal import Glance
from nat_lightning.training.datamodule import TranslationDataModule
from nat_lightning.training.model_section import describe_model
from nat_lightning.training.warm_start import copy_weights, renumber_embeddings

_LAYERGLAT = {"family": "parallel", "feedback": "held"}


def initial_model(
    data: PreparedData,
    architecture: Architecture,
    card: ModelCard,
    seed: int,
    trim_output: bool,
    parent: Model | None = None,
) -> Model:
    """Build a network for the corpus's vocabulary, and give it its first weights.

    With `trim_output`, it predicts only the pieces that the targets hold. It keeps the parent's
    too, unless the corpus has numbered them anew.
    """
    output_size = data.output_size if trim_output else None
    if output_size and parent and parent.tokenizer.order == data.tokenizer.order:
        output_size = max(output_size, len(parent.module.output_weight))
    torch.manual_seed(seed)
    network = build_network(
        replace(architecture, vocab_size=len(data.tokenizer), output_size=output_size)
    )
    network.initialise()
    if parent is not None:
        warm_start = copy_weights(parent.module, network)
        renumber_embeddings(network, warm_start, parent.tokenizer, data.tokenizer)
        rank_zero_only(say)(str(warm_start))
    source_counts = data.sources.counts(len(data.tokenizer)).tolist()
    return Model(network, data.tokenizer, card, source_counts=source_counts)


def model_from_values(
    data: TranslationDataModule,
    objective: Objective | None,
    seed: int,
    *,
    name: str | None = None,
    dropout: float = 0.1,
    trim_output: bool = True,
    decoding: Mapping[str, Any] | None = None,
    trained_for: Mapping[str, bool] | None = None,
    **network: Any,
) -> tuple[Model, Objective]:
    """Make a new model and its objective. Whatever is not given is a small LayerGLAT's."""
    is_layerglat = objective is None
    if is_layerglat and network.keys() & _LAYERGLAT.keys():
        raise UserError("A network with another family or feedback needs its objective too.")
    size = {key: network.pop(key) for key in settings_of(SizeSettings) if key in network}
    model: dict[str, Any] = {
        "name": name or ("layerglat" if is_layerglat else "custom"),
        "network": network if "family" in network else _LAYERGLAT | network,
        "dropout": dropout,
        "decoding": decoding or {},
        "trained_for": {"iterations": is_layerglat, "early_exit": is_layerglat},
    }
    model["trained_for"] |= trained_for or {}
    architecture, card = describe_model({"size": size, "model": model}, data.settings.max_length)
    objective = objective or MaskedObjective(Glance(0.5, layer="random"), supervise="all")
    return initial_model(data.prepared, architecture, card, seed, trim_output), objective


def require_fitting_corpus(model: Model, data: PreparedData) -> None:
    """Refuse to train a model on ids that mean other pieces to it, or that it cannot write."""
    if data.tokenizer.files() != model.tokenizer.files():
        raise UserError(
            "The corpus was prepared with another vocabulary than the model's. Use "
            "TranslationDataModule(..., vocabulary=module.tokenizer)."
        )
    if data.output_size > len(model.module.output_weight):
        raise UserError(
            "The corpus has target pieces that the model cannot write. To add them, save the "
            "model and start from it with init_from."
        )
