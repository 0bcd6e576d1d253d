"""The expected bigram F1 of CTC's output, wherever the bigrams fall (Shao and Feng 2022)."""

import torch
from torch import Tensor

from nat_lightning.text.batch import is_content


def expected_bigram_f1(log_probs: Tensor, is_frame: Tensor, target: Tensor) -> Tensor:
    """[batch]. `log_probs` is [batch, frames, 1 + tokens]: the blank's, then each token's.

    A run of a token that is not in the target counts once for each of its frames.
    """
    blanks, probs = log_probs[..., 0] * is_frame, log_probs[..., 1:].exp() * is_frame[..., None]
    is_token = is_content(target)
    alike = (target[:, :, None] == target[:, None]) & is_token[:, None]
    same_bigram = alike[:, :-1, :-1] & alike[:, 1:, 1:]

    # gaps[i, j]: the chance that all frames strictly between i and a later j are blank.
    frames, passed = torch.arange(blanks.size(1), device=blanks.device), blanks.cumsum(1)
    between = (passed - blanks)[:, None] - passed[:, :, None]
    gaps = between.clamp(-60, 0).exp() * (frames > frames[:, None])
    counts = (probs[..., :-1] * (gaps @ probs[..., 1:])).sum(1)
    merging = (probs[:, :-1] * probs[:, 1:]).sum(1)  # of each token with itself, frame to frame
    counts = counts - merging[:, :-1] * (target[:, :-1] == target[:, 1:])

    in_target = same_bigram.sum(-1)
    matches = (counts / in_target.clamp(min=1)).clamp(max=1) * (in_target > 0)
    length = (1 - blanks.exp()).sum(1) - (merging * is_token / alike.sum(-1).clamp(min=1)).sum(1)
    return 2 * matches.sum(1) / (length + is_token.sum(1) - 2).clamp(min=1)
