"""Reads a DA-Transformer's graph, as `search/dag.py` and `search/dag_beam.py` do.

The graph is predicted for a batch, and then each sentence is searched alone, without padding.
"""

import numpy as np

from nat_lightning.inference.backends.onnx import Array, Encoded, OnnxNetwork
from nat_lightning.inference.searches.length_beam import (
    Filled,
    Found,
    candidate_lengths,
    doubled_words,
    masked_targets,
    ranked,
    search_lengths,
)
from nat_lightning.search.declarations import TOKENS_PER_SOURCE_TOKEN
from nat_lightning.search.decoding import Decoding
from nat_lightning.text.vocabulary import MASK, PAD

# One sentence's tokens and scores, [vertices], and its links, [from, to].
Graph = tuple[Array, Array, Array]


def path_search(network: OnnxNetwork, source: Array, decoding: Decoding) -> Found:
    """Predict the graph in one pass, and read the translation off one path through it."""
    is_walk, lookahead = decoding.path in ("greedy", "lookahead"), decoding.path == "lookahead"
    if is_walk and network.has_one_pass:
        path = network.one_pass(source, lookahead=lookahead)
        return ranked(Filled(*path, 1), network, source, decoding)

    def fill(memory: Encoded, masks: Array) -> Filled:
        filled = Filled(np.full_like(masks, PAD), np.zeros(masks.shape, np.float32), 1)
        caps = TOKENS_PER_SOURCE_TOKEN * memory.present.sum(1)
        for row, (tokens, scores, links) in enumerate(_graphs(network, memory, masks)):
            if is_walk:
                path = _walk(links + scores * lookahead)
            else:
                path = _viterbi(links, scores, caps[row], decoding.length_penalty)
            filled.tokens[row, 0, : len(path)] = tokens[path]
            filled.scores[row, 0, : len(path)] = scores[path]
        return filled

    return search_lengths(network, source, decoding, fill)


def prefix_beam_search(network: OnnxNetwork, source: Array, decoding: Decoding) -> Found:
    """Predict the graph in one pass, and find its `beam` best sentences."""
    memory, _ = network.encode(source)
    masks = masked_targets(candidate_lengths(network, source, None, decoding))
    caps = TOKENS_PER_SOURCE_TOKEN * memory.present.sum(1)
    may_merge = (doubled_words(source, network.is_repeatable) == 0) & decoding.remove_repeats
    found = Found([], [], [1] * len(source))
    for row, graph in enumerate(_graphs(network, memory, masks)):
        merges = ~network.is_repeatable[graph[0]] & may_merge[row]
        with np.errstate(divide="ignore"):  # log 0 is the score of what cannot be written
            best = _best_sentences(graph, merges, caps[row], decoding)
        found.scores.append([score for score, _ in best])
        found.tokens.append([tokens for _, tokens in best])
    return found


def _graphs(network: OnnxNetwork, memory: Encoded, masks: Array) -> list[Graph]:
    best, scores, links = network.decode(memory, masks)
    tokens, scores = np.where(masks == MASK, best, masks)[:, 0], (scores * (masks == MASK))[:, 0]
    sizes = enumerate((masks != PAD).sum((1, 2)).tolist())
    return [(tokens[i, :size], scores[i, :size], links[i, :size, :size]) for i, size in sizes]


def _walk(links: Array) -> list[int]:
    """List the vertices that the best links lead through."""
    following, path = links.argmax(-1).tolist(), [0]
    while path[-1] < len(links) - 1:
        path.append(max(following[path[-1]], path[-1] + 1))
    return path


def _viterbi(links: Array, scores: Array, cap: int, penalty: float) -> list[int]:
    """Find the path of up to `cap` tokens with the best (links + scores) / tokens ** penalty."""
    prefixes = [links[0] + scores]  # by their number of tokens, then by their last vertex
    for _ in range(min(cap, len(links) - 2) - 1):
        prefixes.append((prefixes[-1][:, None] + links).max(0) + scores)
    totals = (np.stack(prefixes) + links[:, -1]).max(1)
    count = (totals / np.arange(1.0, len(totals) + 1) ** penalty).argmax() + 1
    backwards = [len(links) - 1]
    for prefix in reversed(prefixes[:count]):
        backwards.append(int((prefix + links[:, backwards[-1]]).argmax()))
    return [0, *reversed(backwards)]


def _best_sentences(
    graph: Graph, merges: Array, cap: int, decoding: Decoding
) -> list[tuple[float, list[int]]]:
    """Find the best sentences by log Σ paths / length ^ length_penalty, with their scores."""
    tokens, scores, links = graph
    size = len(tokens)
    is_alike = tokens[:, None] == tokens
    writing = np.exp(links + scores, dtype=float)
    writing[:, -1] = 0  # eos writes nothing
    repeats = writing * (is_alike & merges)
    # A new token N and then any number of repeats R: N·(I + R + R² + ...) = N·(I - R)⁻¹.
    steps = (writing - repeats) @ np.linalg.inv(np.eye(size) - repeats)
    closing = np.exp(links[:, -1], dtype=float)
    # Each distinct token is represented by the first vertex that writes it.
    spells = (is_alike & ~np.triu(is_alike, 1).any(0)).astype(float)

    mass, totals, prefixes = np.eye(1, size), np.zeros(1), np.zeros((1, 0), int)
    found: list[tuple[float, list[int]]] = []
    for length in range(1, min(cap, size - 2) + 1):
        reached = mass @ steps
        extended = (np.log(reached @ spells) + totals[:, None]).ravel()
        chosen = (-extended).argsort(kind="stable")[: decoding.beam]
        totals, (parents, vertex) = extended[chosen], np.divmod(chosen, size)
        mass = reached[parents] * is_alike[vertex]
        mass /= mass.sum(1, keepdims=True).clip(min=1e-300)
        prefixes = np.column_stack([prefixes[parents], tokens[vertex]])
        ended = (totals + np.log(mass @ closing)) / length**decoding.length_penalty
        found += zip(ended.tolist(), prefixes.tolist(), strict=True)
    return sorted(found, key=lambda sentence: -sentence[0])[: decoding.beam]
