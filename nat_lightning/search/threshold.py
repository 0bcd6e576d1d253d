"""Threshold decoding, as in masked diffusion models: keep confident tokens, and fill the rest."""

import math
from functools import partial

import torch
from torch import Tensor

from nat_lightning.layers.network import Memory
from nat_lightning.search.decoding import BUILT_IN, REPEAT_PENALTY, Decoding
from nat_lightning.search.length_beam import Filled, is_repeat, search_lengths
from nat_lightning.search.protocols import Hypotheses, ParallelDecoder
from nat_lightning.search.registry import implements
from nat_lightning.text.vocabulary import MASK


@implements(BUILT_IN["threshold"])
def threshold_search(network: ParallelDecoder, source: Tensor, decoding: Decoding) -> Hypotheses:
    """In each pass, keep for good the predictions whose `confidence` reaches the threshold.

    A sentence leaves the batch when it has no mask left, after at most `iterations` passes.
    """
    return search_lengths(network, source, decoding, partial(_fill, network, decoding))


def _fill(network: ParallelDecoder, decoding: Decoding, memory: Memory, masks: Tensor) -> Filled:
    sentences, length = len(memory.present), masks.size(1)
    tokens = masks.view(sentences, -1, length).clone()  # [sentences, m, length]
    scores = torch.zeros(tokens.shape, device=masks.device)
    passes = torch.zeros(sentences, dtype=torch.long, device=masks.device)
    active = torch.arange(sentences, device=masks.device)
    for passes_left in range(decoding.iterations, 0, -1):
        given = tokens[active].flatten(0, 1)
        best, best_scores = network.predict(memory, given, given == MASK, decoding.layers)
        sureness = confidence(given, best, best_scores)
        commit = to_commit(sureness, given == MASK, decoding.threshold or 0, passes_left)
        tokens[active] = torch.where(commit, best, given).view(len(active), -1, length)
        scores[active] += torch.where(commit, best_scores, 0).view(len(active), -1, length)
        passes[active] += 1
        going_on = (tokens[active] == MASK).flatten(1).any(1).nonzero()[:, 0]
        if len(going_on) == 0:
            break
        if len(going_on) < len(active):
            active, memory = active[going_on], memory.select(going_on)
    return Filled(tokens.flatten(0, 1), scores.flatten(0, 1), passes)


def confidence(given: Tensor, best: Tensor, scores: Tensor) -> Tensor:
    """Average each prediction's log-probability with its neighbours', at weights 1:2:1.

    A sure token beside a doubtful one is often in the wrong place, and a kept token cannot move.
    Two equal neighbours are often one word that both positions claim, so both count as doubtful.
    """
    masked = given == MASK
    repeats = is_repeat(torch.where(masked, best, given))
    own = torch.where(masked, scores - REPEAT_PENALTY * (repeats | repeats.roll(-1, 1)), 0)
    return (own.roll(1, 1) + 2 * own + own.roll(-1, 1)) / 4


def to_commit(scores: Tensor, masked: Tensor, threshold: float, passes_left: int) -> Tensor:
    """Choose the masks that reach the threshold, and at least the best 1 / `passes_left`."""
    least = -(-masked.sum(1, keepdim=True) // passes_left)
    order = scores.masked_fill(~masked, -torch.inf).argsort(dim=1, descending=True, stable=True)
    is_sure = scores >= (math.log(threshold) if threshold else -math.inf)
    return masked & (is_sure | (order.argsort(dim=1) < least))
