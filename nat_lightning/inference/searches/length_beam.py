"""Chooses target lengths and ranks the sentences that fill them, as `search/length_beam.py`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nat_lightning.inference.backends.onnx import Array, Encoded, OnnxNetwork
from nat_lightning.layers.architecture import MIN_LENGTH
from nat_lightning.search.decoding import Decoding
from nat_lightning.text.vocabulary import BOS, EOS, FIRST_CONTENT_ID, MASK, PAD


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


# Target positions in a group: enough for the matrix products to run at full speed.
GROUP_POSITIONS = 512


class Found(NamedTuple):
    """Each sentence's candidates, best first. A score of -inf marks an empty slot."""

    tokens: list[list[list[int]]]  # [sentences, candidates, length]; only content ids count
    scores: list[list[float]]  # [sentences, candidates]
    passes: list[int]  # decoder passes used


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
    found = Found([], [], [])
    for rows in np.array_split(order, group_count):
        filled = fill(memory.select(rows), masked_targets(lengths[rows]))
        for column, part in zip(
            found, ranked(filled, network, source[rows], decoding), strict=True
        ):
            column.extend(part)  # type: ignore[attr-defined]
    places = order.argsort().tolist()
    return Found._make([column[place] for place in places] for column in found)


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
