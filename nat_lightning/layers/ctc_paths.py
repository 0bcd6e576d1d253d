"""CTC's paths. Logits are [batch, frames, 1 + tokens]: the blank's, then each target token's.

No normaliser is needed, since every path meets each frame's once.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from nat_lightning.text.vocabulary import EOS, PAD


def log_path_sum(logits: Tensor, target: Tensor, frames: list[int], tokens: list[int]) -> Tensor:
    """Compute log Σ over a target's paths of exp(their summed logits), [batch].

    torch's gradient is right only if the columns sum to one, so they are normalised among
    themselves, which is then undone. A token that occurs twice uses its first column.
    """
    columns = (target[:, :, None] == target[:, None]).byte().argmax(-1) + 1
    local = logits.log_softmax(-1)
    loss = F.ctc_loss(local.transpose(0, 1), columns, frames, tokens, reduction="none")  # type: ignore[arg-type]
    ends = torch.tensor(frames).to(logits.device, non_blocking=True)
    is_frame = torch.arange(logits.size(1), device=logits.device) < ends[:, None]
    return ((logits[..., 0] - local[..., 0]) * is_frame).sum(1) - loss


def best_path(logits: Tensor, target: Tensor, frames: Tensor, tokens: Tensor) -> Tensor:
    """Align frames with states, [batch, frames]: 2k + 1 writes token k, 2k is a blank before it."""
    states = torch.arange(2 * target.size(1) + 1, device=logits.device)
    emitted = logits[..., (states + 1) // 2 * (states % 2)]
    skip = torch.full_like(emitted[:, 0], -torch.inf)
    skip[:, 3::2] = torch.where(target[:, 1:] != target[:, :-1], 0, -torch.inf)
    best, moves = emitted[:, 0].masked_fill(states > 1, -torch.inf), []
    for frame in range(1, logits.size(1)):
        before, is_live = F.pad(best, (2, 0), value=-torch.inf), frame < frames[:, None]
        stepped, skipped = before[:, 1:-1], before[:, :-2] + skip
        near = torch.maximum(best, stepped)
        moves.append(torch.where(skipped > near, 2, stepped > best) * is_live)
        best = torch.where(is_live, torch.maximum(near, skipped) + emitted[:, frame], best)
    ends = torch.stack([2 * tokens, (2 * tokens - 1).clamp(min=0)], 1)
    path = [ends.gather(1, best.gather(1, ends).argmax(1, keepdim=True))]
    for move in reversed(moves):
        path.append(path[-1] - move.gather(1, path[-1]))
    return torch.cat(path[::-1], 1)


def next_token_scores(log_probs: Tensor, is_frame: Tensor, target: Tensor) -> Tensor:
    """Compute log p(y_k | y_<k, x) for each token of `target`, whose rows end in eos.

    A prefix's probability is that of the paths that begin with it, whatever follows.
    """
    never = torch.full(target.shape, -torch.inf, dtype=torch.double, device=target.device)
    # The paths so far that stand on the blank before token k, and those that stand on token k.
    on_blank, on_token, prefixes = F.pad(never[:, 1:], (1, 0)), never, never
    repeats = target == F.pad(target[:, :-1], (1, 0), value=PAD)

    def on_previous() -> Tensor:
        return F.pad(on_token[:, :-1], (1, 0), value=-torch.inf)

    for frame, is_live in zip(log_probs.unbind(1), is_frame[..., None].unbind(1), strict=True):
        blank, token = frame[:, :1], frame[:, 1:]
        entering = on_blank.logaddexp(on_previous().masked_fill(repeats, -torch.inf)) + token
        prefixes = torch.where(is_live, prefixes.logaddexp(entering), prefixes)
        on_blank = torch.where(is_live, on_blank.logaddexp(on_previous()) + blank, on_blank)
        on_token = torch.where(is_live, entering.logaddexp(on_token + token), on_token)
    prefixes = torch.where(target == EOS, on_blank.logaddexp(on_previous()), prefixes)
    scores = prefixes - F.pad(prefixes[:, :-1], (1, 0))
    return scores.masked_fill(prefixes.isneginf(), -torch.inf).masked_fill(target == PAD, 0).float()
