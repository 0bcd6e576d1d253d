"""Labels heads as diagonal or vertical, by where each word's largest weight falls."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from nat_lightning.analysis.probes import Z_95

_MAX_OFFSET = 512


class Patterns:
    """Accumulates the positional statistics of some heads over any number of sentences."""

    def __init__(self, heads: int) -> None:
        self._rows = 0
        # For each sentence, its number of words and its diagonal and vertical words, [2, heads].
        self._sentences: list[tuple[int, Tensor]] = []
        self._sums = torch.zeros(4, heads, dtype=torch.double)
        self._offsets = torch.zeros(heads, 2 * _MAX_OFFSET + 1, dtype=torch.long)

    def add(self, maps: Tensor) -> None:
        """Adds one sentence's maps, [heads, queries, keys], with bos and eos on both sides."""
        _, queries, keys = maps.shape
        best = maps[:, 1:-1].argmax(-1)
        # In cross-attention the lengths differ, so the diagonal is scaled by their ratio.
        own = (torch.arange(1, queries - 1) * (keys - 1) / (queries - 1)).round().long()
        offsets, chosen = (best - own).clamp(-_MAX_OFFSET, _MAX_OFFSET), F.one_hot(best, keys)
        is_near = offsets.abs() <= 1
        diagonal, vertical = is_near.sum(1), chosen.sum(1).amax(1)
        either = diagonal + (chosen * ~is_near[..., None]).sum(1).amax(1)
        confidence = maps[:, 1:-1, 1:-1].amax(-1).sum(1)
        self._rows += queries - 2
        self._sentences.append((queries - 2, torch.stack([diagonal, vertical]).short()))
        self._sums += torch.stack([diagonal, vertical, either, confidence])
        self._offsets.scatter_add_(1, offsets + _MAX_OFFSET, torch.ones_like(offsets))

    def rows(self, needed: float) -> list[dict[str, Any]]:
        """Returns each head's shares, its most common offset, and its label.

        A head gets a pattern's label if the `needed` share of words follow that pattern.
        """
        counts, offsets = self._offsets.max(1)
        shares, intervals = (self._sums / self._rows).T.tolist(), self._intervals()
        return [
            {
                "pattern": _label(diagonal, vertical, either, needed),
                "diagonal_share": diagonal,
                "vertical_share": vertical,
                "either_share": either,
                "diagonal_interval": intervals[0][head],
                "vertical_interval": intervals[1][head],
                "offset": int(offsets[head]) - _MAX_OFFSET,
                "offset_share": int(counts[head]) / self._rows,
                "confidence": confidence,
            }
            for head, (diagonal, vertical, either, confidence) in enumerate(shares)
        ]

    def _intervals(self) -> list[list[list[float]]]:
        """Returns the 95% intervals of the diagonal and vertical shares, [2, heads, 2].

        The words of a sentence are not independent, so the variance is that of a ratio of sums
        over n sentences: n / (n - 1) * sum((hits - share * words)²) / sum(words)².
        """
        shares, count = self._sums[:2] / self._rows, len(self._sentences)
        radius = torch.ones_like(shares)  # one sentence says nothing about the next
        if count > 1:
            errors = torch.stack([hits - shares * words for words, hits in self._sentences])
            radius = Z_95 * (errors.square().sum(0) * count / (count - 1)).sqrt() / self._rows
        return torch.stack([shares - radius, shares + radius], -1).clamp(0, 1).tolist()


def _label(diagonal: float, vertical: float, either: float, needed: float) -> str:
    if max(diagonal, vertical) >= needed:
        return "diagonal" if diagonal >= vertical else "vertical"
    return "both" if either >= needed else "other"
