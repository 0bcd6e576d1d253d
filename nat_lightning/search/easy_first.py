"""DisCo's parallel easy-first decoding, which stops each sentence when it has converged."""

from functools import partial

import torch
from torch import Tensor

from nat_lightning.layers.network import Memory
from nat_lightning.search.decoding import BUILT_IN, Decoding
from nat_lightning.search.length_beam import Filled, search_lengths, sentence_scores
from nat_lightning.search.protocols import DiscoDecoder, Hypotheses
from nat_lightning.search.registry import implements
from nat_lightning.text.vocabulary import MASK


@implements(BUILT_IN["easy_first"])
def easy_first(network: DiscoDecoder, source: Tensor, decoding: Decoding) -> Hypotheses:
    """Predict each position again, seeing the tokens that were more confident in the first pass."""
    return search_lengths(network, source, decoding, partial(_fill, network, decoding))


def _fill(network: DiscoDecoder, decoding: Decoding, memory: Memory, tokens: Tensor) -> Filled:
    device, candidates, sentences = tokens.device, decoding.length_beam, len(memory.present)
    content = tokens == MASK
    scores = torch.zeros(tokens.shape, device=device)
    ranks = torch.zeros_like(tokens)  # all equal, so the first pass sees no content
    passes = torch.zeros(sentences, dtype=torch.long, device=device)
    active = torch.arange(sentences, device=device)  # a stopped sentence never comes back
    for done in range(decoding.iterations):
        rows = (active[:, None] * candidates + torch.arange(candidates, device=device)).flatten()
        previous, wanted = tokens[rows], content[rows]
        sees = ranks[rows, None, :] < ranks[rows, :, None]
        best, best_scores = network.predict(memory, previous, wanted, decoding.layers, sees)
        tokens[rows] = torch.where(wanted, best, previous)
        scores[rows] = torch.where(wanted, best_scores, 0)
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
    return Filled(tokens, scores, passes)


def confidence_ranks(scores: Tensor, content: Tensor) -> Tensor:
    """Rank the content positions, with 0 for the most confident. Ties go to the earlier one."""
    order = scores.masked_fill(~content, -torch.inf).argsort(dim=1, descending=True, stable=True)
    return order.argsort(dim=1)
