"""Starts a network from another's weights, of any family and depth: `init_from`."""

from dataclasses import dataclass, replace
from itertools import groupby

import torch

from nat_lightning.layers.architecture import Architecture, NetworkSettings
from nat_lightning.layers.network import Network
from nat_lightning.text.tokenizer import Tokenizer

_STACKS = ("encoder_heads", "decoder_heads", "cross_heads", "causal_heads")
# The options that an imported parent's weights assume. `_OF_FAMILY` pass only within a family.
_INHERITED = (
    *("activation", "positions", "scaled_embeddings", "embedding_norm", "final_norm", "encoder"),
    *("separate_source", "untied_output", "absolute_length"),
)
_OF_FAMILY = ("source_bos", "starts_from_eos")


def is_same_kind(first: Architecture, second: Architecture) -> bool:
    """Tell whether two networks have the same blocks, whatever their sizes."""
    kinds = {(each.family, each.feedback, bool(each.causal_heads)) for each in (first, second)}
    return len(kinds) == 1


def fitted_to(parent: Architecture, own: Architecture) -> Architecture:
    """Give `own` the parent's block options, and its heads, which pruning may have cut."""
    names = _INHERITED + _OF_FAMILY * (own.family == parent.family)
    own = replace(own, **{name: getattr(parent, name) for name in names})
    for stack in _STACKS:
        inherited, heads = getattr(parent, stack), getattr(own, stack)
        own = replace(own, **{stack: (inherited + heads[len(inherited) :])[: len(heads)]})
    if not is_same_kind(parent, own):
        return own
    positions = max(parent.max_positions, NetworkSettings.max_positions)
    return replace(own, max_positions=positions, fused_positions=parent.fused_positions)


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
