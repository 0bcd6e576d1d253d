"""Mask-predict (Ghazvininejad et al. 2019). One pass of it is plain parallel decoding."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from nat_lightning.layers.readout import flat_positions, put, scored_tokens, take
from nat_lightning.networks.base import Memory
from nat_lightning.networks.parallel import ParallelNetwork
from nat_lightning.search.decoding import Decoding, Hypotheses
from nat_lightning.search.length_beam import candidate_lengths, masked_targets, rank_candidates
from nat_lightning.text.vocabulary import MASK


@dataclass(frozen=True)
class Pass:
    given: Tensor  # the decoder's input, [sentences * m, length]
    tokens: Tensor  # the same with every mask filled
    scores: Tensor


def mask_predict(network: ParallelNetwork, source: Tensor, decoding: Decoding) -> Hypotheses:
    memory = network.encode(source, decoding.layers)
    (last,) = deque(mask_predict_passes(network, memory, decoding), maxlen=1)
    passes = torch.full((len(source),), decoding.iterations, device=source.device)
    return rank_candidates(last.tokens, last.scores, passes, decoding)


def mask_predict_passes(
    network: ParallelNetwork, memory: Memory, decoding: Decoding
) -> Iterator[Pass]:
    """All passes always run: two alike are no sign of convergence while masks remain."""
    given = masked_targets(candidate_lengths(network, memory, decoding))
    content = given == MASK
    scores = torch.zeros(given.shape, device=given.device)
    for done in range(1, decoding.iterations + 1):
        masked = given == MASK
        positions = flat_positions(masked if decoding.kept_scores == "keep" else content)
        states = network.decode(memory, given, decoding.layers)
        best, best_scores = scored_tokens(take(states, positions), network.table)
        tokens = torch.where(masked, put(given, positions, best), given)
        scores = put(scores, positions, best_scores)
        yield Pass(given, tokens, scores)
        if done < decoding.iterations:
            given = tokens.masked_fill(to_remask(scores, content, done, decoding.iterations), MASK)


def to_remask(scores: Tensor, content: Tensor, done: int, iterations: int) -> Tensor:
    """The ⌊N·(T-t)/T⌋ least confident of a row's N content positions, after t of T passes."""
    count = content.sum(1, keepdim=True) * (iterations - done) // iterations
    order = scores.masked_fill(~content, torch.inf).argsort(dim=1, stable=True)
    return order.argsort(dim=1) < count
