"""Tells the user of training pairs whose target does not fit the decoder's frames or vertices."""

import torch

from nat_lightning.base.errors import UserError, warn
from nat_lightning.data.prepared import PreparedData
from nat_lightning.layers.length import upsampled_lengths
from nat_lightning.layers.network import Network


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
