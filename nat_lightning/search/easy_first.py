"""DisCo's parallel easy-first decoding, which stops each sentence when it has converged."""

import torch
from torch import Tensor

from nat_lightning.layers.readout import flat_positions, put, scored_tokens, take
from nat_lightning.networks.disco import DiscoNetwork
from nat_lightning.search.decoding import Decoding, Hypotheses
from nat_lightning.search.length_beam import (
    candidate_lengths,
    masked_targets,
    rank_candidates,
    sentence_scores,
)
from nat_lightning.text.vocabulary import MASK


def easy_first(network: DiscoNetwork, source: Tensor, decoding: Decoding) -> Hypotheses:
    device, candidates = source.device, decoding.length_beam
    memory = network.encode(source, decoding.layers)
    tokens = masked_targets(candidate_lengths(network, memory, decoding))
    content = tokens == MASK
    scores = torch.zeros(tokens.shape, device=device)
    ranks = torch.zeros_like(tokens)  # all equal, so the first pass sees no content
    passes = torch.zeros(len(source), dtype=torch.long, device=device)
    active = torch.arange(len(source), device=device)  # a stopped sentence never comes back
    for done in range(decoding.iterations):
        rows = (active[:, None] * candidates + torch.arange(candidates, device=device)).flatten()
        previous, positions = tokens[rows], flat_positions(content[rows])
        sees = ranks[rows, None, :] < ranks[rows, :, None]
        states = network.decode(memory, previous, sees, decoding.layers)
        best, best_scores = scored_tokens(take(states, positions), network.table)
        tokens[rows] = put(previous, positions, best)
        scores[rows] = put(scores[rows], positions, best_scores)
        passes[active] += 1
        if done == 0:
            ranks = confidence_ranks(scores, content)
            continue
        totals = sentence_scores(tokens[rows], scores[rows], decoding.length_penalty)
        leader = totals.view(-1, candidates).argmax(1, keepdim=True)
        changed = (tokens[rows] != previous).any(1).view(-1, candidates)
        going_on = changed.gather(1, leader)[:, 0].nonzero()[:, 0]
        if len(going_on) == 0:
            break
        if len(going_on) < len(active):
            active, memory = active[going_on], memory.select(going_on)
    return rank_candidates(tokens, scores, passes, decoding)


def confidence_ranks(scores: Tensor, content: Tensor) -> Tensor:
    """0 for the most confident content position. Ties go to the earlier position."""
    order = scores.masked_fill(~content, -torch.inf).argsort(dim=1, descending=True, stable=True)
    return order.argsort(dim=1)
