"""The expected bigram overlap of an output with its target, wherever the bigrams fall.

For CTC it is Shao and Feng's (2022), and for a graph it follows Ma et al. (2023).
"""

from typing import Literal

import torch
from torch import Tensor

from nat_lightning.data.batch import is_content

BigramMeasure = Literal["f1", "precision"]


def f1_over_frames(log_probs: Tensor, is_frame: Tensor, target: Tensor) -> Tensor:
    """The expected F1 of each sentence under CTC, [batch].

    `log_probs` is [batch, frames, 1 + tokens]: the blank's, then each target token's.
    A run of a token that is not in the target counts once for each of its frames.
    """
    blanks, probs = log_probs[..., 0] * is_frame, log_probs[..., 1:].exp() * is_frame[..., None]
    # gaps[i, j]: the chance that all frames strictly between i and a later j are blank.
    frames, passed = torch.arange(blanks.size(1), device=blanks.device), blanks.cumsum(1)
    between = (passed - blanks)[:, None] - passed[:, :, None]
    gaps = between.clamp(-60, 0).exp() * (frames > frames[:, None])
    merging = (probs[:, :-1] * probs[:, 1:]).sum(1)  # of each token with itself, frame to frame
    counts = _counts(probs, gaps) - merging[:, :-1] * (target[:, :-1] == target[:, 1:])
    merged = merging * is_content(target) / _alike(target).sum(-1).clamp(min=1)
    return _f1(counts, (1 - blanks.exp()).sum(1) - merged.sum(1), target)


def overlap_over_graph(
    links: Tensor, emitted: Tensor, is_vertex: Tensor, target: Tensor, measure: BigramMeasure
) -> Tensor:
    """The expected overlap of each sentence over a graph's paths, [batch]. See dag_paths.py."""
    steps, identity = links.exp(), torch.eye(links.size(1), device=links.device, dtype=links.dtype)
    # The chance that a path passes each vertex: v = e0 + v·steps.
    start = identity[:1].expand(len(links), -1, -1)
    passing = torch.linalg.solve_triangular(identity - steps, start, upper=True, left=False)[:, 0]
    counts = _counts(emitted.mT.exp() * is_vertex[..., None], passing[..., None] * steps)
    overlap = _f1 if measure == "f1" else _brief_precision
    return overlap(counts, (passing * is_vertex).sum(1), target)


def _counts(probs: Tensor, neighbouring: Tensor) -> Tensor:
    """How often each target bigram is written, given the chance that j directly follows i."""
    return (probs[..., :-1] * (neighbouring @ probs[..., 1:])).sum(1)


def _alike(target: Tensor) -> Tensor:
    """Which pairs of positions hold the same content token, [batch, length, length]."""
    return (target[:, :, None] == target[:, None]) & is_content(target)[:, None]


def _matches(counts: Tensor, target: Tensor) -> Tensor:
    """Matching bigrams from expected counts. Each matches at most as often as the target has it."""
    alike = _alike(target)
    in_target = (alike[:, :-1, :-1] & alike[:, 1:, 1:]).sum(-1)
    return ((counts / in_target.clamp(min=1)).clamp(max=1) * (in_target > 0)).sum(1)


def _f1(counts: Tensor, length: Tensor, target: Tensor) -> Tensor:
    return 2 * _matches(counts, target) / (length + is_content(target).sum(1) - 2).clamp(min=1)


def _brief_precision(counts: Tensor, length: Tensor, target: Tensor) -> Tensor:
    """Precision times BLEU's brevity penalty."""
    brevity = (1 - is_content(target).sum(1) / length.clamp(min=1)).clamp(max=0).exp()
    return brevity * _matches(counts, target) / (length - 1).clamp(min=1)
