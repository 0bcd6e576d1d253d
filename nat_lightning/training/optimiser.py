"""AdamW, optionally with Muon on the blocks' matrices, as one optimiser."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from nat_lightning.layers.length import LengthHead
from nat_lightning.training.settings import OptimiserSettings

_MOMENTUM = 0.95  # Muon's


class MuonAdamW(torch.optim.Optimizer):
    """Updates the blocks' matrices with Muon (Jordan et al. 2024), and the rest with AdamW.

    Matrices of one shape are orthogonalised in one batch, which torch's Muon does not do. With
    `half`, that is done in bf16.
    """

    def __init__(self, network: nn.Module, settings: OptimiserSettings, half: bool) -> None:
        matrices = _block_matrices(network) if settings.muon_lr is not None else []
        taken = set(matrices)
        rest = [parameter for parameter in network.parameters() if parameter not in taken]
        groups = [{"params": rest, "peak_lr": settings.lr, "decay": settings.weight_decay}]
        if matrices:
            decay = settings.muon_weight_decay
            groups.append({"params": matrices, "peak_lr": settings.muon_lr, "decay": decay})
        super().__init__(groups, {"lr": 0.0, "betas": tuple(settings.betas)})
        self.muon_dtype = torch.bfloat16 if half else torch.float32

    def set_rate_factor(self, factor: float) -> None:
        """Set each group's learning rate to this share of its peak."""
        for group in self.param_groups:
            group["lr"] = factor * group["peak_lr"]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure is not None else None
        with torch.no_grad():
            for group, update in zip(self.param_groups, (self._adamw, self._muon), strict=False):
                update(group, [weight for weight in group["params"] if weight.grad is not None])
        return loss

    def _adamw(self, group: dict[str, Any], weights: list[Any]) -> None:
        for weight in weights:
            if not (state := self.state[weight]):
                state["step"] = torch.zeros(())
                state["mean"], state["square"] = torch.zeros_like(weight), torch.zeros_like(weight)
            # Loading a checkpoint leaves the count on the CPU, and the fused kernel needs it here.
            state["step"] = state["step"].to(weight.device)
        mean, square, steps = (
            [self.state[weight][key] for weight in weights] for key in ("mean", "square", "step")
        )
        adamw(
            weights,
            [weight.grad for weight in weights],
            mean,
            square,
            [],
            steps,
            fused=True,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=group["decay"],
            eps=1e-8,
            maximize=False,
        )

    def _muon(self, group: dict[str, Any], weights: list[Any]) -> None:
        by_shape = defaultdict(list)
        for weight in weights:
            if not (state := self.state[weight]):
                state["momentum"] = torch.zeros_like(weight)
            state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
            by_shape[weight.shape].append(weight)
        for shape, alike in by_shape.items():
            nesterov = alike[0].new_empty((len(alike), *shape), dtype=self.muon_dtype)
            for slot, weight in zip(nesterov, alike, strict=True):
                slot.copy_(weight.grad.lerp(self.state[weight]["momentum"], _MOMENTUM))
            # Scaled to the size of an AdamW update (Liu et al. 2025).
            rate = group["lr"] * 0.2 * math.sqrt(max(shape))
            for weight, update in zip(alike, orthogonalise(nesterov), strict=True):
                weight.mul_(1 - group["lr"] * group["decay"]).add_(update, alpha=-rate)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring the singular values of each matrix near one."""
    tall = matrices.size(1) > matrices.size(2)
    wide = matrices.mT if tall else matrices
    wide = (wide / wide.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)).contiguous()
    for _ in range(5):
        gram = wide @ wide.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315)
        wide = torch.baddbmm(wide, polynomial, wide, beta=3.4445)
    return wide.mT if tall else wide


def _block_matrices(network: nn.Module) -> list[nn.Parameter]:
    """Return the weights that Muon takes: linear maps, other than embeddings and classifiers."""
    heads = {module.classifier for module in network.modules() if isinstance(module, LengthHead)}
    return [
        weight
        for module in network.modules()
        if isinstance(module, nn.Linear) and module not in heads
        for weight in module.parameters()
        if weight.ndim == 2
    ]
