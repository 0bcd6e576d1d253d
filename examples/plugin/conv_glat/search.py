"""A search that predicts again only where the last pass repeated a token."""

import torch
from torch import Tensor

from nat_lightning.extend import (
    LENGTH_BEAM_SETTINGS,
    MASK,
    Decoding,
    Filled,
    Hypotheses,
    Memory,
    ParallelDecoder,
    register_search,
    search_lengths,
    setting,
    settings,
)


@settings()
class RepairSettings:
    window: int = setting(1, "How far apart two equal tokens count as a repeat.", ge=1, le=8)


@register_search(
    "repair_repeats",
    decoder=ParallelDecoder,
    reads=("iterations", *LENGTH_BEAM_SETTINGS),
    settings=RepairSettings,
)
def repair_repeats(
    network: ParallelDecoder, source: Tensor, decoding: Decoding, own: RepairSettings
) -> Hypotheses:
    """Fill every mask. Then mask the less confident token of each repeat, and fill those."""

    def fill(memory: Memory, masks: Tensor) -> Filled:
        tokens, scores = masks, torch.zeros(masks.shape, device=masks.device)
        content = wanted = masks == MASK
        passes = torch.zeros(len(memory.present), dtype=torch.long, device=masks.device)
        for _ in range(decoding.iterations):
            given = tokens.masked_fill(wanted, MASK)
            best, best_scores = network.predict(memory, given, wanted, decoding.layers)
            tokens = torch.where(wanted, best, tokens)
            scores = torch.where(wanted, best_scores, scores)
            passes += wanted.view(len(passes), -1).any(1)
            wanted = content & weaker_repeats(tokens, scores, own.window)
            if not wanted.any():
                break
        return Filled(tokens, scores, passes)

    return search_lengths(network, source, decoding, fill)


def weaker_repeats(tokens: Tensor, scores: Tensor, window: int) -> Tensor:
    """Mark the positions whose token also stands within `window` of them, with a higher score."""
    places = torch.arange(tokens.size(1), device=tokens.device)
    is_near = (places - places[:, None]).abs() <= window
    is_same = tokens[:, :, None] == tokens[:, None]
    return (is_near & is_same & (scores[:, :, None] < scores[:, None])).any(-1)
