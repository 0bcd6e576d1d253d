"""What the module reads from a Trainer's options, and which of them it has to refuse."""

import math
import sys

import pytorch_lightning as pl
from torch import nn

from nat_lightning.base.errors import UserError, warn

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
