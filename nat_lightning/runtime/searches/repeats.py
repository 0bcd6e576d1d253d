"""Merges accidental repeats, as `search/repeats.py` does."""

import numpy as np

from nat_lightning.runtime.network import Array
from nat_lightning.text.vocabulary import FIRST_CONTENT_ID, PAD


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
