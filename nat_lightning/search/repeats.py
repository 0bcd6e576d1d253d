"""Merges the tokens that parallel decoding repeats by accident, and keeps intended repeats."""

import torch
from torch import Tensor

from nat_lightning.data.batch import is_content
from nat_lightning.text.vocabulary import PAD


def is_repeat(tokens: Tensor) -> Tensor:
    """Mark the content positions that hold the same token as the one before."""
    return (tokens == tokens.roll(1, -1)) & is_content(tokens)


def doubled_words(source: Tensor, repeatable: Tensor) -> Tensor:
    """Count each source's repeats of a token that is not among the `repeatable`, [sentences, 1]."""
    return (is_repeat(source) & ~torch.isin(source, repeatable)).sum(1, keepdim=True)


def meant_repeats(tokens: Tensor, scores: Tensor, source: Tensor, repeatable: Tensor) -> Tensor:
    """Mark the repeats that must stay. Consecutive rows of `tokens` may share a row of `source`.

    A `repeatable` token, a digit or a byte, is always meant. So is one of the other repeats, the
    surest, for each token that the source itself repeats, as in "very very".
    """
    repeatable = repeatable.to(tokens.device)
    is_repeatable = torch.isin(tokens, repeatable)
    allowed = doubled_words(source, repeatable).repeat_interleave(len(tokens) // len(source), 0)
    sureness = torch.minimum(scores, scores.roll(1, -1))
    sureness = sureness.masked_fill(is_repeatable | ~is_repeat(tokens), -torch.inf)
    ranks = sureness.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
    return is_repeatable | (ranks < allowed)


def without_repeats(
    tokens: Tensor, token_scores: Tensor, meant: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Merge each run of one token into its first position, which takes the run's best score.

    The other positions become padding, unless they are `meant`.
    """
    repeats = is_repeat(tokens) if meant is None else is_repeat(tokens) & ~meant
    runs = (~repeats).cumsum(-1) - 1
    best = torch.zeros_like(token_scores).scatter_reduce(
        -1, runs, token_scores, "amax", include_self=False
    )
    return tokens.masked_fill(repeats, PAD), best.gather(-1, runs).masked_fill(repeats, 0)
