"""Our searches on NumPy arrays, for exports.

`search/` explains each method. A test holds these to its results, under every setting. Targets
here are [sentences, candidates, length] throughout, as the decoder's graph takes them.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nat_lightning.inference.backend import Found
from nat_lightning.inference.sessions import Array, Encoded, OnnxNetwork
from nat_lightning.layers.architecture import MIN_LENGTH
from nat_lightning.search.decoding import REPEAT_PENALTY, TOKENS_PER_SOURCE_TOKEN, Decoding
from nat_lightning.text.vocabulary import BLANK, BOS, EOS, FIRST_CONTENT_ID, MASK, PAD

# Target positions in a group: enough for the matrix products to run at full speed.
GROUP_POSITIONS = 512
# One pass: (memory, tokens) -> the best tokens and their log-probabilities.
Predict = Callable[[Encoded, Array], list[Array]]
# One sentence's tokens and scores, [vertices], and its links, [from, to].
Graph = tuple[Array, Array, Array]


class Filled(NamedTuple):
    """Decoded targets, one for each length."""

    tokens: Array  # [sentences, m, length]
    scores: Array  # the tokens' log-probabilities; 0 at bos, eos and padding
    passes: Array | int


def search_lengths(
    network: OnnxNetwork,
    source: Array,
    decoding: Decoding,
    fill: Callable[[Encoded, Array], Filled],
) -> Found:
    """Encode the sources, `fill` their masks in groups of similar length, and rank the results."""
    memory, length_logits = network.encode(source)
    lengths = candidate_lengths(network, source, length_logits, decoding)
    group_count = min(len(source), int(lengths.sum()) // GROUP_POSITIONS)
    if group_count <= 1:
        return ranked(fill(memory, masked_targets(lengths)), network, source, decoding)
    order = lengths.max(1).argsort(kind="stable")
    by_row: list[Any] = []
    for rows in np.array_split(order, group_count):
        filled = fill(memory.select(rows), masked_targets(lengths[rows]))
        by_row += zip(*ranked(filled, network, source[rows], decoding), strict=True)
    in_order = [by_row[place] for place in order.argsort().tolist()]
    return Found._make(map(list, zip(*in_order, strict=True)))


def candidate_lengths(
    network: OnnxNetwork, source: Array, logits: Array | None, decoding: Decoding
) -> Array:
    """Choose the decoder's lengths, [sentences, m], counting bos and eos."""
    config, count = network.architecture, decoding.length_beam
    source_lengths = (source != PAD).sum(1, keepdims=True)
    if logits is None:
        lengths = config.upsampled(source_lengths)
    else:
        if decoding.length_candidates == "top":
            classes = (-logits).argsort(kind="stable")[:, :count]
        else:
            classes = logits.argmax(-1)[:, None] + np.arange(count) - count // 2
        lengths = source_lengths + classes - logits.shape[1] // 2
    clipped: Array = lengths.clip(MIN_LENGTH, config.max_positions)
    return clipped


def masked_targets(lengths: Array) -> Array:
    """Make a row of bos, masks, eos and padding for each length."""
    last, positions = lengths[..., None] - 1, np.arange(lengths.max())
    tokens = np.where(positions < last, MASK, np.where(positions == last, EOS, PAD))
    tokens[..., 0] = BOS
    return tokens.astype(np.int64, copy=False)


def sentence_scores(tokens: Array, token_scores: Array, length_penalty: float) -> Array:
    """Score rows by log-probability / length ^ penalty. bos and eos count only in the length."""
    scores: Array = token_scores.sum(-1) / (tokens != PAD).sum(-1) ** float(length_penalty)
    return scores


def ranked(filled: Filled, network: OnnxNetwork, source: Array, decoding: Decoding) -> Found:
    """Merge repeats if asked to, score each sentence's rows, and sort them."""
    tokens, token_scores, passes = filled
    if decoding.remove_repeats:
        tokens, token_scores = merge_accidental_repeats(
            tokens, token_scores, source, network.is_repeatable
        )
    scores = sentence_scores(tokens, token_scores, decoding.length_penalty)
    if scores.shape[1] > 1:
        best_first = np.arange(len(source))[:, None], (-scores).argsort(kind="stable")
        tokens, scores = tokens[best_first], scores[best_first]
    counts = [passes] * len(source) if isinstance(passes, int) else passes.tolist()
    return Found(tokens.tolist(), scores.tolist(), counts)


def ranks_of(keys: Array) -> Array:
    """Rank the entries of the last axis in ascending order. Ties go to the earlier one."""
    return keys.argsort(kind="stable").argsort()


def is_repeat(tokens: Array) -> Array:
    """Mark the content positions that hold the same token as the one before."""
    repeats = np.zeros(tokens.shape, bool)
    later = tokens[..., 1:]
    repeats[..., 1:] = (later == tokens[..., :-1]) & (later >= FIRST_CONTENT_ID)
    return repeats


def doubled_words(source: Array, is_repeatable: Array) -> Array:
    """Count how often each source repeats a token that is not a digit or a byte, [sentences, 1]."""
    counts: Array = (is_repeat(source) & ~is_repeatable[source]).sum(1, keepdims=True)
    return counts


def merge_accidental_repeats(
    tokens: Array, scores: Array, source: Array, is_repeatable: Array
) -> tuple[Array, Array]:
    """Merge the repeats, but for digits, bytes and the surest one for each in the source."""
    repeats = is_repeat(tokens) & ~is_repeatable[tokens]
    if repeats.any() and (allowed := doubled_words(source, is_repeatable)).any():
        sureness = np.minimum(scores, np.roll(scores, 1, -1))
        repeats &= ranks_of(np.where(repeats, -sureness, np.inf)) >= allowed[..., None]
    return merged(tokens, scores, repeats)


def merged(tokens: Array, scores: Array, repeats: Array) -> tuple[Array, Array]:
    """Make the `repeats` padding. The first position of each run takes the run's best score."""
    if not repeats.any():
        return tokens, scores
    starts = np.flatnonzero(~repeats)
    best = np.zeros(scores.size, scores.dtype)
    best[starts] = np.maximum.reduceat(scores.ravel(), starts)
    return np.where(repeats, PAD, tokens), best.reshape(scores.shape)


def mask_predict(network: OnnxNetwork, source: Array, decoding: Decoding) -> Found:
    """Fill every mask, then mask the least confident tokens again, for T passes."""
    ends = network.architecture.scored_ends
    fill = partial(_refine, network.decode, decoding.iterations, decoding.kept_scores, ends=ends)
    return _search(network, source, decoding, fill)


def threshold_search(network: OnnxNetwork, source: Array, decoding: Decoding) -> Found:
    """In each pass, keep for good the predictions whose confidence reaches the threshold."""
    return _search(network, source, decoding, partial(_commit, network, decoding))


def easy_first(network: OnnxNetwork, source: Array, decoding: Decoding) -> Found:
    """Rewrite every position in each pass, from those that the first pass was surer of."""
    return _search(network, source, decoding, partial(_rewrite, network, decoding))


def ctc_search(network: OnnxNetwork, source: Array, decoding: Decoding) -> Found:
    """Take each frame's best label. Further passes are mask-predict over the frames."""

    def predict(memory: Encoded, tokens: Array) -> list[Array]:
        best, scores, blanks = network.decode(memory, tokens)
        is_blank = blanks - decoding.blank_penalty >= scores
        return [np.where(is_blank, BLANK, best), np.where(is_blank, blanks, scores)]

    def collapsed(tokens: Array, scores: Array, passes: Array | int) -> Filled:
        return Filled(*merged(tokens, scores, is_repeat(tokens)), passes)

    def fill(memory: Encoded, masks: Array) -> Filled:
        return collapsed(*_refine(predict, decoding.iterations, "rewrite", memory, masks))

    if decoding.iterations == 1 and network.has_one_pass:
        frames = network.one_pass(source, blank_penalty=decoding.blank_penalty)
        return ranked(collapsed(*frames, 1), network, source, decoding)
    return search_lengths(network, source, decoding, fill)


def _search(
    network: OnnxNetwork,
    source: Array,
    decoding: Decoding,
    fill: Callable[[Encoded, Array], Filled],
) -> Found:
    # One call pads every target to the longest. A large batch gains more from being regrouped.
    is_small = len(source) == 1 or source.size < 2 * GROUP_POSITIONS
    if decoding.iterations == decoding.length_beam == 1 and is_small and network.has_one_pass:
        return ranked(Filled(*network.one_pass(source), 1), network, source, decoding)
    return search_lengths(network, source, decoding, fill)


def _refine(
    predict: Predict, passes: int, kept: str, memory: Encoded, masks: Array, ends: bool = False
) -> Filled:
    tokens, content = masks, masks == MASK
    scores = np.zeros(masks.shape, np.float32)
    for done in range(passes):
        if done:
            count = content.sum(-1, keepdims=True) * (passes - done) // passes
            tokens = np.where(ranks_of(np.where(content, scores, np.inf)) < count, MASK, tokens)
        masked = tokens == MASK
        best, best_scores = predict(memory, tokens)
        tokens = np.where(content if kept == "rewrite" else masked, best, tokens)
        scores = np.where(masked if kept == "keep" else content, best_scores, scores)
        if ends:
            scores = np.where((masks == BOS) | (masks == EOS), best_scores, scores)
    return Filled(tokens, scores, passes)


def _commit(network: OnnxNetwork, decoding: Decoding, memory: Encoded, tokens: Array) -> Filled:
    scores, passes = np.zeros(tokens.shape, np.float32), np.zeros(len(tokens), int)
    active = np.arange(len(tokens))
    sure = math.log(decoding.threshold) if decoding.threshold else -math.inf
    for passes_left in range(decoding.iterations, 0, -1):
        given = tokens[active]
        masked = given == MASK
        best, best_scores = network.decode(memory, given)
        least = -(-masked.sum(-1, keepdims=True) // passes_left)
        sureness = _confidence(given, best, best_scores)
        is_among_surest = ranks_of(np.where(masked, -sureness, np.inf)) < least
        commit = masked & ((sureness >= sure) | is_among_surest)
        tokens[active] = np.where(commit, best, given)
        scores[active] += np.where(commit, best_scores, 0)
        passes[active] += 1
        going_on = (masked & ~commit).any((1, 2))
        if not going_on.any():
            break
        if not going_on.all():
            active, memory = active[going_on], memory.select(going_on)
    return Filled(tokens, scores, passes)


def _confidence(given: Array, best: Array, scores: Array) -> Array:
    masked = given == MASK
    repeats = is_repeat(np.where(masked, best, given))
    doubled = repeats | np.roll(repeats, -1, -1)
    own = np.where(masked, np.where(doubled, scores - REPEAT_PENALTY, scores), 0)
    smoothed: Array = (np.roll(own, 1, -1) + 2 * own + np.roll(own, -1, -1)) / 4
    return smoothed


def _rewrite(network: OnnxNetwork, decoding: Decoding, memory: Encoded, tokens: Array) -> Filled:
    scores, passes = np.zeros(tokens.shape, np.float32), np.zeros(len(tokens), int)
    active, content = np.arange(len(tokens)), tokens == MASK
    ranks = np.zeros_like(tokens)  # all equal, so the first pass sees no content
    for done in range(decoding.iterations):
        previous, wanted, order = tokens[active], content[active], ranks[active]
        best, best_scores = network.decode(memory, previous, order[..., None, :] < order[..., None])
        tokens[active] = np.where(wanted, best, previous)
        scores[active] = np.where(wanted, best_scores, 0)
        passes[active] += 1
        if done == 0:
            ranks = ranks_of(np.where(content, -scores, np.inf))
            continue
        leader = sentence_scores(tokens[active], scores[active], decoding.length_penalty).argmax(1)
        going_on = (tokens[active] != previous).any(-1)[np.arange(len(active)), leader]
        if not going_on.any():
            break
        if not going_on.all():
            active, memory = active[going_on], memory.select(going_on)
    return Filled(tokens, scores, passes)


def path_search(network: OnnxNetwork, source: Array, decoding: Decoding) -> Found:
    """Predict the graph in one pass, and read the translation off one path through it.

    Each sentence's graph is searched alone, without padding.
    """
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


ARRAY_SEARCHES: dict[str, Callable[[OnnxNetwork, Array, Decoding], Found]] = {
    "ctc": ctc_search,
    "dag": path_search,
    "dag_beam": prefix_beam_search,
    "easy_first": easy_first,
    "mask_predict": mask_predict,
    "threshold": threshold_search,
}
