"""Beam search over a graph's sentences, which sums the paths that spell the same tokens.

A hypothesis is a prefix, with the probability of having written it and standing at each vertex.
One product with the links extends all of its paths at once, so the sum is exact for every prefix
in the beam. Each vertex writes its best token.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from nat_lightning.data.batch import masked_targets
from nat_lightning.search.decoding import BUILT_IN, TOKENS_PER_SOURCE_TOKEN, Decoding
from nat_lightning.search.length_beam import candidate_lengths, doubled_words
from nat_lightning.search.protocols import DagDecoder, Hypotheses
from nat_lightning.search.registry import implements
from nat_lightning.text.vocabulary import MASK, PAD


@implements(BUILT_IN["dag_beam"])
def prefix_beam_search(network: DagDecoder, source: Tensor, decoding: Decoding) -> Hypotheses:
    """Predict the graph in one pass, and find its `beam` best sentences."""
    memory = network.encode(source, decoding.layers)
    masks = masked_targets(candidate_lengths(network, memory, decoding))
    best, scores, links = network.predict_graph(memory, masks, decoding.layers)
    tokens = best.masked_fill(masks != MASK, PAD)
    merges = torch.zeros_like(masks, dtype=torch.bool)
    if decoding.remove_repeats:
        repeatable = network.repeatable_ids.to(source.device)
        merges = ~torch.isin(tokens, repeatable) & (doubled_words(source, repeatable) == 0)
    caps = TOKENS_PER_SOURCE_TOKEN * memory.present.sum(1)
    return best_sentences(tokens, scores, links, merges, caps, decoding)


def best_sentences(
    tokens: Tensor, scores: Tensor, links: Tensor, merges: Tensor, caps: Tensor, decoding: Decoding
) -> Hypotheses:
    """Rank sentences of up to `caps` tokens by log Σ paths / length ^ length_penalty.

    `tokens` is [batch, vertices], with padding at bos, eos and beyond. A vertex at which `merges`
    is true adds nothing to the sentence if the one before it on the path wrote the same token.
    """
    batch, vertices = tokens.shape
    device, rows = tokens.device, torch.arange(batch, device=tokens.device)
    is_alike = tokens[:, :, None] == tokens[:, None]
    steps = _steps(tokens, scores, links, is_alike & merges[:, None])
    closing = links[rows, :, (tokens != PAD).sum(1) + 1].double().exp()[..., None]
    # Each distinct token is represented by the first vertex that writes it.
    spells = (is_alike & ~is_alike.triu(1).any(1)[:, None]).double()

    mass = torch.zeros(batch, 1, vertices, dtype=torch.double, device=device)  # sums to 1
    mass[..., 0] = 1
    totals = mass.new_zeros(batch, 1)  # each prefix's log-probability
    prefixes = tokens.new_empty(batch, 1, 0)
    longest = min(int(caps.max()), vertices - 2)
    found, found_scores = [], []
    for length in range(1, longest + 1):
        reached = mass @ steps
        extended = (reached @ spells).log() + totals[..., None]  # [batch, beams, vertices]
        totals, chosen = extended.flatten(1).topk(min(decoding.beam, extended[0].numel()))
        parents, vertex = (chosen // vertices)[..., None], chosen % vertices
        mass = reached.take_along_dim(parents, 1) * is_alike[rows[:, None], vertex]
        mass = F.normalize(mass, p=1, dim=-1, eps=1e-300)
        written = tokens.gather(1, vertex)[..., None]
        prefixes = torch.cat([prefixes.take_along_dim(parents, 1), written], -1)
        ended = (totals + (mass @ closing)[..., 0].log()) / length**decoding.length_penalty
        found.append(F.pad(prefixes, (0, longest - length), value=PAD))
        found_scores.append(ended.masked_fill(length > caps[:, None], -torch.inf))

    every_score = torch.cat(found_scores, 1)
    best, order = every_score.topk(min(decoding.beam, every_score.size(1)))
    sentences = torch.cat(found, 1).take_along_dim(order[..., None], 1)
    return Hypotheses(sentences, best.float(), torch.ones_like(rows))


def _steps(tokens: Tensor, scores: Tensor, links: Tensor, is_repeat: Tensor) -> Tensor:
    """Find the probability of writing one more token, from vertex i to j, [batch, i, j]."""
    writing = (links + scores[:, None]).double().exp() * (tokens != PAD)[:, None]
    repeats = writing * is_repeat
    # A new token N and then any number of repeats R: N·(I + R + R² + ...) = N·(I - R)⁻¹.
    identity = torch.eye(tokens.size(1), dtype=torch.double, device=tokens.device)
    steps: Tensor = torch.linalg.solve_triangular(
        identity - repeats, writing - repeats, upper=True, left=False
    )
    return steps
