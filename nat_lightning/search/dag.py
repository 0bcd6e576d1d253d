"""Paths through a graph: greedy, lookahead, and joint Viterbi (Shao et al. 2022)."""

import torch
from torch import Tensor

from nat_lightning.layers.dag_paths import backtrack, best_prefixes
from nat_lightning.layers.network import Memory
from nat_lightning.search.decoding import BUILT_IN, TOKENS_PER_SOURCE_TOKEN, Decoding
from nat_lightning.search.length_beam import Filled, search_lengths
from nat_lightning.search.protocols import DagDecoder, Hypotheses
from nat_lightning.search.registry import implements
from nat_lightning.text.vocabulary import MASK, PAD


@implements(BUILT_IN["dag"])
def path_search(network: DagDecoder, source: Tensor, decoding: Decoding) -> Hypotheses:
    """Predict the graph in one pass, and read the translation off one path through it."""

    def fill(memory: Memory, masks: Tensor) -> Filled:
        graph = network.predict_graph(memory, masks, decoding.layers)
        return Filled(*in_path_order(*best_path(graph, masks, memory, decoding)), passes=1)

    return search_lengths(network, source, decoding, fill)


def best_path(
    graph: tuple[Tensor, Tensor, Tensor], masks: Tensor, memory: Memory, decoding: Decoding
) -> tuple[Tensor, Tensor]:
    """Return each vertex's token and score, with padding at those that the chosen path skips.

    A beam's sentence is a sum of paths, so the best single path, Viterbi's, stands for it.
    """
    best, scores, links = graph
    tokens, scores = torch.where(masks == MASK, best, masks), scores * (masks == MASK)
    last = (masks != PAD).sum(1) - 1
    if decoding.path in ("viterbi", "beam"):
        caps = TOKENS_PER_SOURCE_TOKEN * memory.present.sum(1)
        visited = viterbi(links, scores, last, caps, decoding.length_penalty)
    else:
        visited = walk(links if decoding.path == "greedy" else links + scores[:, None], last)
    return tokens.masked_fill(~visited, PAD), scores * visited


def in_path_order(tokens: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Move the visited vertices to the front, so that repeated tokens are neighbours."""
    order = (tokens == PAD).long().argsort(dim=1, stable=True)
    return tokens.gather(1, order), scores.gather(1, order)


def walk(links: Tensor, last: Tensor) -> Tensor:
    """Mark the vertices that the best links lead through, from vertex 0."""
    path = walked_vertices(links, last, links.size(1))
    return torch.zeros_like(links[..., 0], dtype=torch.bool).scatter(1, path, True)


def walked_vertices(links: Tensor, last: Tensor, steps: int) -> Tensor:
    """Follow the best links for at least `steps` vertices, by doubling. It stays at `last`."""
    vertices = torch.arange(links.size(1), device=links.device)
    jumps = torch.where(vertices < last[:, None], links.argmax(-1), last[:, None])
    path = torch.zeros_like(last[:, None])
    while path.size(1) < steps:
        path, jumps = torch.cat([path, jumps.gather(1, path)], 1), jumps.gather(1, jumps)
    return path


def viterbi(links: Tensor, scores: Tensor, last: Tensor, caps: Tensor, penalty: float) -> Tensor:
    """Mark the vertices of the path with the best (links + token scores) / tokens ** penalty."""
    counts = torch.arange(1, int(caps.max()) + 1, device=links.device)
    prefixes = best_prefixes(links, scores[:, None].expand(-1, len(counts), -1))
    closing = links[torch.arange(len(links), device=links.device), :, last]
    totals = (prefixes + closing[:, None]).amax(-1) / counts**penalty
    best = totals.masked_fill(counts > caps[:, None], -torch.inf).argmax(1) + 1
    path = torch.cat([backtrack(links, prefixes, best, last), last[:, None], 0 * last[:, None]], 1)
    return torch.zeros_like(scores, dtype=torch.bool).scatter(1, path, True)
