"""Positional labels, from where each word's largest weight falls."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_SHARE = 0.9  # of rows, for a label
_FARTHEST = 512


class Patterns:
    """Counts for some heads, pooled over the words of any number of sentences."""

    def __init__(self, heads: int) -> None:
        self._rows = 0
        self._sums = torch.zeros(4, heads, dtype=torch.double)
        self._offsets = torch.zeros(heads, 2 * _FARTHEST + 1, dtype=torch.long)

    def add(self, maps: Tensor) -> None:
        """`maps` is [heads, queries, keys], each side with its bos and eos."""
        _, queries, keys = maps.shape
        best = maps[:, 1:-1].argmax(-1)
        # Across two sentences, the diagonal is stretched from one's length to the other's.
        own = (torch.arange(1, queries - 1) * (keys - 1) / (queries - 1)).round().long()
        offsets, chosen = (best - own).clamp(-_FARTHEST, _FARTHEST), F.one_hot(best, keys)
        is_near = offsets.abs() <= 1
        diagonal, vertical = is_near.sum(1), chosen.sum(1).amax(1)
        either = diagonal + (chosen * ~is_near[..., None]).sum(1).amax(1)
        confidence = maps[:, 1:-1, 1:-1].amax(-1).sum(1)
        self._rows += queries - 2
        self._sums += torch.stack([diagonal, vertical, either, confidence])
        self._offsets.scatter_add_(1, offsets + _FARTHEST, torch.ones_like(offsets))

    def rows(self) -> list[dict[str, Any]]:
        counts, offsets = self._offsets.max(1)
        return [
            {
                "pattern": _label(diagonal, vertical, either),
                "diagonal_share": diagonal,
                "vertical_share": vertical,
                "offset": offset - _FARTHEST,
                "offset_share": count / self._rows,
                "confidence": confidence,
            }
            for (diagonal, vertical, either, confidence), offset, count in zip(
                (self._sums / self._rows).T.tolist(), offsets.tolist(), counts.tolist(), strict=True
            )
        ]


def _label(diagonal: float, vertical: float, either: float) -> str:
    if max(diagonal, vertical) >= _SHARE:
        return "diagonal" if diagonal >= vertical else "vertical"
    return "both" if either >= _SHARE else "other"
