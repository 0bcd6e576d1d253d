"""Mask-predict (Ghazvininejad et al. 2019). One pass of it is plain parallel decoding."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from nat_lightning.data.batch import is_end
from nat_lightning.layers.network import Memory
from nat_lightning.search.decoding import BUILT_IN, Decoding
from nat_lightning.search.length_beam import Filled, search_lengths
from nat_lightning.search.protocols import Hypotheses, ParallelDecoder
from nat_lightning.search.registry import implements
from nat_lightning.text.vocabulary import MASK

# One pass: (memory, tokens, wanted, depth) -> the best tokens and their log-probabilities.
Predict = Callable[[Memory, Tensor, Tensor, int | None], tuple[Tensor, Tensor]]


@implements(BUILT_IN["mask_predict"])
def mask_predict(network: ParallelDecoder, source: Tensor, decoding: Decoding) -> Hypotheses:
    """Fill every mask, then mask the least confident tokens again, for T passes."""
    fill = partial(refine, network.predict, decoding, scored_ends=network.architecture.scored_ends)
    return search_lengths(network, source, decoding, fill)


def refine(
    predict: Predict, decoding: Decoding, memory: Memory, masks: Tensor, scored_ends: bool = False
) -> Filled:
    """Predict and re-mask for all T passes. It never stops early, since each masks other tokens."""
    tokens, content = masks, masks == MASK
    scores = torch.zeros(masks.shape, device=masks.device)
    for done in range(decoding.iterations):
        if done:
            tokens = tokens.masked_fill(to_remask(scores, content, done, decoding.iterations), MASK)
        masked = tokens == MASK
        rescored = masked if decoding.kept_scores == "keep" else content
        best, best_scores = predict(memory, tokens, rescored, decoding.layers)
        tokens = torch.where(content if decoding.kept_scores == "rewrite" else masked, best, tokens)
        scores = torch.where(
            rescored | is_end(masks) if scored_ends else rescored, best_scores, scores
        )
    return Filled(tokens, scores, decoding.iterations)


def to_remask(scores: Tensor, content: Tensor, done: int, iterations: int) -> Tensor:
    """Mark the ⌊N·(T-t)/T⌋ least confident of a row's N content positions, after t of T passes."""
    count = content.sum(1, keepdim=True) * (iterations - done) // iterations
    order = scores.masked_fill(~content, torch.inf).argsort(dim=1, stable=True)
    return order.argsort(dim=1) < count
