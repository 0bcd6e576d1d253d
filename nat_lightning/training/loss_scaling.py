"""The updates that fp16's loss scaler skips, because a gradient overflowed."""

from dataclasses import dataclass

import torch

from nat_lightning.base.errors import UserError

# The scaler halves its scale at each skip. Below this, fairseq's limit, gradients underflow.
_LEAST_SCALE = 1e-4


@dataclass
class SkippedUpdates:
    """Counts a run's skipped updates, and ends a run in which scaling no longer helps."""

    count: int = 0

    def note(self, scaler: torch.amp.GradScaler, update: int) -> None:
        """Record that this update was skipped, after the scaler has lowered its scale."""
        self.count += 1
        if scaler.get_scale() < _LEAST_SCALE:
            raise UserError(
                f"fp16 overflowed in {self.count} of {update} updates, and a lower loss scale no "
                "longer helps. Rerun with trainer.precision=bf16 or fp32 to resume from the last "
                "checkpoint, or start a new run with a lower optim.lr and optim.muon_lr."
            )
