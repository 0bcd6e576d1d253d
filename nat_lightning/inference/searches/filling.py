"""The searches that fill masks over passes: mask-predict, threshold, easy-first and CTC."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from nat_lightning.inference.backends.onnx import Array, Encoded, OnnxNetwork
from nat_lightning.inference.searches.length_beam import (
    GROUP_POSITIONS,
    Filled,
    Found,
    is_repeat,
    merged,
    ranked,
    ranks_of,
    search_lengths,
    sentence_scores,
)
from nat_lightning.search.declarations import REPEAT_PENALTY
from nat_lightning.search.decoding import Decoding
from nat_lightning.text.vocabulary import BLANK, BOS, EOS, MASK

# One pass: (memory, tokens) -> the best tokens and their log-probabilities.
Predict = Callable[[Encoded, Array], list[Array]]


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
