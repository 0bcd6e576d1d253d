"""What updates need besides a loss: the options of the Trainer, means, loss scaling, compiling."""

import math
import sys
from collections.abc import Callable
from typing import Any

import pytorch_lightning as pl
import torch
import torch.distributed as dist
from torch import Tensor, nn

from nat_lightning.base.errors import UserError, warn
from nat_lightning.layers.network import Network

# Lightning's name for each of our precisions. The weights stay in fp32 in all of them.
LIGHTNING_PRECISION = {"fp32": "32-true", "bf16": "bf16-mixed", "fp16": "16-mixed"}


def precision_of(trainer: pl.Trainer) -> str:
    """Return the Trainer's precision, under our name for it."""
    for ours, theirs in LIGHTNING_PRECISION.items():
        if trainer.precision == theirs:
            return ours
    raise UserError(
        f"Trainer(precision={trainer.precision!r}) is not supported, since the weights are kept "
        f"in fp32. Use one of {', '.join(LIGHTNING_PRECISION.values())}."
    )


def refuse_automatic_optimisation(trainer: pl.Trainer) -> None:
    """Name our own setting for each option that the module has to carry out itself."""
    if trainer.gradient_clip_val:
        raise UserError(
            "TranslationModule clips its own gradients. In place of Trainer(gradient_clip_val="
            f"{trainer.gradient_clip_val}), set optim.clip_norm={trainer.gradient_clip_val}."
        )
    if trainer.accumulate_grad_batches != 1:
        raise UserError(
            "TranslationModule accumulates its own gradients. In place of Trainer("
            "accumulate_grad_batches=...), raise data.tokens_per_update: memory depends only on "
            "data.micro_batch_tokens."
        )


def report_unused_weights(trainer: pl.Trainer, network: nn.Module) -> None:
    """Name the weights that a backward pass left without a gradient. DDP cannot go on with any."""
    unused = [name for name, p in network.named_parameters() if p.requires_grad and p.grad is None]
    if not unused:
        return
    names = ", ".join(unused[:4]) + (f" and {len(unused) - 4} more" if len(unused) > 4 else "")
    fault = f"The loss does not depend on these weights: {names}."
    wrapper = trainer.strategy.model
    if getattr(wrapper, "find_unused_parameters", True) or getattr(wrapper, "static_graph", False):
        warn(f"{fault} They got no gradient in the first update.")
    else:
        raise UserError(
            f"{fault} On several devices every weight needs a gradient, so use them, remove them "
            "or freeze them with requires_grad_(False)."
        )


def planned_updates(trainer: pl.Trainer) -> int:
    """Count the updates that the Trainer's limits allow, which is the schedules' length."""
    updates = trainer.estimated_stepping_batches
    if math.isinf(updates):
        warn("The Trainer has no max_steps or max_epochs, so a linear learning rate never decays.")
        return sys.maxsize
    return int(updates)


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


# The scaler halves its scale at each skip. Below this, fairseq's limit, gradients underflow.
_LEAST_SCALE = 1e-4


def require_usable_scale(scaler: torch.amp.GradScaler, skipped: int, update: int) -> None:
    """After a skipped update, end a run in which a lower loss scale no longer helps."""
    if scaler.get_scale() < _LEAST_SCALE:
        raise UserError(
            f"fp16 overflowed in {skipped} of {update} updates, and a lower loss scale no "
            "longer helps. Rerun with trainer.precision=bf16 or fp32 to resume from the last "
            "checkpoint, or start a new run with a lower optim.lr and optim.muon_lr."
        )


_OPTIONS = {
    # DDP already overlaps its traffic between layers, and would only cut each layer's graph in two.
    "optimize_ddp": False,
    # The layers share their code, which torch compiles anew for the glance, for a single row, and
    # on a GPU for a mask whose length is not a multiple of 8.
    "recompile_limit": 32,
}


def compile_layers(network: Network) -> None:
    """Compile each layer in place, once for all shapes. Validation still runs it eagerly.

    A whole step's shapes depend on what is revealed. There are no CUDA graphs either: torch would
    record one for each layer, shape and path of calls, which makes thousands.
    """
    for layer in (*network.encoder.layers, *network.layers):
        layer.forward = _compiled_outside_decoding(layer.forward)


def _compiled_outside_decoding(eager: Callable[..., Any]) -> Callable[..., Any]:
    compiled = torch.compile(eager, dynamic=True)

    def forward(*arguments: Any, **named: Any) -> Any:
        if torch.is_inference_mode_enabled():
            return eager(*arguments, **named)
        with torch._dynamo.config.patch(_OPTIONS):
            return compiled(*arguments, **named)

    return forward
