"""The model that training starts from: random weights, or those of a parent of any family."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import torch
from pytorch_lightning.utilities import rank_zero_only

from nat_lightning.base.errors import UserError, warn
from nat_lightning.base.settings import settings_of
from nat_lightning.base.terminal import say
from nat_lightning.data.prepared import PreparedData
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.inference.folder import ModelCard, choose_example
from nat_lightning.layers.architecture import Architecture, SizeSettings
from nat_lightning.layers.length import upsampled_lengths
from nat_lightning.layers.network import Network
from nat_lightning.models.families import build_network, describe_network, family_of, search_for
from nat_lightning.objectives.losses import Objective
from nat_lightning.objectives.masked import MaskedObjective
from nat_lightning.objectives.reveal import Glance
from nat_lightning.search.decoding import Decoding
from nat_lightning.search.registry import SEARCHES
from nat_lightning.text.tokenizer import Tokenizer
from nat_lightning.training.datamodule import TranslationDataModule


def describe_model(config: dict[str, Any], max_length: int) -> tuple[Architecture, ModelCard]:
    """Check the two sections, and describe their model. Its vocab_size is still to be set."""
    model = config["model"]
    architecture = describe_network(config["size"], model["network"], model["dropout"])
    decoding = Decoding.of(model["decoding"])
    search = search_for(architecture, decoding)
    decoding = replace(decoding, options=search.checked_options(decoding.options))
    if "remove_repeats" not in model["decoding"] and "remove_repeats" in search.reads:
        decoding = replace(decoding, remove_repeats=family_of(architecture).predicts_length)
    return architecture, ModelCard(
        name=str(model["name"]),
        max_length=max_length,
        decoding=decoding,
        iterative=bool(model["trained_for"]["iterations"]),
        early_exit=bool(model["trained_for"]["early_exit"]),
        search_provider=SEARCHES.provider(search.name),
    )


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
        output_size = max(output_size, len(parent.network.output_weight))
    torch.manual_seed(seed)
    network = build_network(
        replace(architecture, vocab_size=len(data.tokenizer), output_size=output_size)
    )
    network.initialise()
    if parent is not None:
        warm_start = copy_weights(parent.network, network)
        renumber_embeddings(network, warm_start, parent.tokenizer, data.tokenizer)
        rank_zero_only(say)(str(warm_start))
    source_counts = data.sources.counts(len(data.tokenizer)).tolist()
    card = replace(card, example=choose_example(data.held_out["valid"].joined_sources))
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
    if data.output_size > (model.network.architecture.output_size or data.output_size):
        raise UserError(
            "The corpus has target pieces that the model cannot write. To add them, save the "
            "model and start from it with init_from."
        )


_STACKS = ("encoder_heads", "decoder_heads", "cross_heads", "causal_heads")
# The options that an imported parent's weights assume. `_OF_FAMILY` pass only within a family.
_INHERITED = (
    *("activation", "positions", "scaled_embeddings", "embedding_norm", "final_norm", "encoder"),
    *("separate_source", "untied_output", "absolute_length"),
)
_OF_FAMILY = ("source_bos", "starts_from_eos")


def fitted_to(parent: Architecture, own: Architecture) -> Architecture:
    """Give `own` the parent's block options, and its heads, which pruning may have cut."""
    names = _INHERITED + _OF_FAMILY * (own.family == parent.family)
    own = replace(own, **{name: getattr(parent, name) for name in names})
    for stack in _STACKS:
        inherited, heads = getattr(parent, stack), getattr(own, stack)
        own = replace(own, **{stack: (inherited + heads[len(inherited) :])[: len(heads)]})
    return own


@dataclass(frozen=True)
class WarmStart:
    """The names of the tensors that were copied, of those that stay new, and of the rest."""

    copied: list[str]
    new: list[str]
    unused: list[str]  # the parent's

    def __str__(self) -> str:
        parts = [f"Copied from init_from: {_modules(self.copied, self.new)}."]
        parts += [f"New: {_modules(self.new, self.copied)}."] * bool(self.new)
        parts += [f"Not used: {_modules(self.unused, self.copied)}."] * bool(self.unused)
        return " ".join(parts)


@torch.no_grad()
def copy_weights(parent: Network, network: Network) -> WarmStart:
    """Copy each tensor that has the same name and shape. A position table may differ in length."""
    theirs, ours, copied = parent.state_dict(), network.state_dict(), []
    for name in (name for name in ours if name in theirs):
        source, target = theirs[name], ours[name]
        if name.endswith(("positions.table.weight", "positions.weight")):
            source, target = source[: len(target)], target[: len(source)]
        if source.shape == target.shape:
            target.copy_(source)
            copied.append(name)
    new, unused = ([name for name in each if name not in copied] for each in (ours, theirs))
    return WarmStart(copied, new, unused)


@torch.no_grad()
def renumber_embeddings(
    network: Network, warm_start: WarmStart, old: Tokenizer, new: Tokenizer
) -> None:
    """Move each copied embedding from its piece's id in `old` to its id in `new`."""
    old_ids = [old.model_ids[subword] for subword in new.order or range(len(new))]
    for table in ("embedding", "source_embedding", "output_embedding"):
        if (name := f"{table}.weight") in warm_start.copied:
            weight = network.get_parameter(name)
            weight.copy_(weight[old_ids])


def _modules(names: list[str], others: list[str]) -> str:
    """Return the largest modules that hold all of `names` and none of `others`."""

    def largest(name: str) -> str:
        parts = name.split(".")
        prefixes = (".".join(parts[:count]) for count in range(1, len(parts)))
        return next((p for p in prefixes if not any(o.startswith(f"{p}.") for o in others)), name)

    return ", ".join(module for module, _ in groupby(map(largest, names)))


def count_unalignable(network: Network, data: PreparedData) -> int:
    """Count the pairs that do not fit, and warn of them. Raises `UserError` if no pair fits."""
    config = network.architecture
    if config.upsample is None:
        return 0
    if capped := int((data.sources.lengths > config.longest_source).sum()):
        warn(
            f"{capped:,} training sources have over {config.longest_source} tokens, so the decoder "
            f"has fewer than model.upsample={config.upsample:g} positions for each, and such a "
            f"line is translated in pieces. Raise model.network.max_positions (now "
            f"{config.max_positions}) to fit them."
        )
    slots = upsampled_lengths(config, torch.from_numpy(data.sources.lengths + 2)).numpy() - 2
    needed = data.targets.lengths + (data.targets.repeats() if network.repeats_need_room else 0)
    count = int((needed > slots).sum())
    fault = (
        f"{count:,} of {len(slots):,} training pairs have a target too long for "
        f"model.upsample={config.upsample:g} times their source."
    )
    if count == len(slots):
        raise UserError(f"{fault} Raise it.")
    if count:
        warn(f"{fault} Nothing is learned from them.")
    return count
