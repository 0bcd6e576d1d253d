"""Means of the training terms between two logged steps."""

import torch
import torch.distributed as dist
from torch import Tensor


class RunningMeans:
    """Keeps sums on the device until they are logged, so that a step never waits for them."""

    def __init__(self, device: torch.device, ranks: int) -> None:
        self._device, self._ranks = device, ranks
        self._sums: dict[str, Tensor] = {}  # [total, count]

    def add(self, name: str, total: Tensor | float, count: Tensor | float) -> None:
        """Add to the numerator and the denominator of one mean."""
        if name not in self._sums:
            self._sums[name] = torch.zeros(2, device=self._device)
        self._sums[name][0] += total.detach() if isinstance(total, Tensor) else total
        self._sums[name][1] += count

    def take(self) -> dict[str, float]:
        """Return each term's mean over all devices since the last call. Every device must call."""
        if not (names := sorted(self._sums)):
            return {}
        sums = torch.stack([self._sums.pop(name) for name in names])
        if self._ranks > 1:
            dist.all_reduce(sums)
        return {
            name: total / count
            for name, (total, count) in zip(names, sums.tolist(), strict=True)
            if count
        }
