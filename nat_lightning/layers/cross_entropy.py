"""Cross-entropy and its normalisers through the output projection, without keeping logits."""

import math
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from nat_lightning.layers.readout import best_content, chunk_rows, flat_positions, in_compute_dtype
from nat_lightning.text.vocabulary import FIRST_CONTENT_ID


def smoothed_cross_entropy(
    states: Tensor,
    weight: Tensor,
    targets: Tensor | None,
    smoothing: float,
    first: int = FIRST_CONTENT_ID,
) -> tuple[Tensor, Tensor]:
    """Return the summed loss of `states @ weight.T` against `targets`, and each row's best token.

    Each chunk of logits gives its loss, argmax and gradients at once, and is then dropped.
    Without `targets`, the caller still has to subtract (1 - smoothing) times the gold logits.
    """
    loss, best = _ChunkedCrossEntropy.apply(states, weight, targets, smoothing, first)  # type: ignore[no-untyped-call]
    return loss, best


def log_normalisers(
    states: Tensor, weight: Tensor, first: int = FIRST_CONTENT_ID
) -> tuple[Tensor, Tensor]:
    """Return each row's logsumexp of `states @ weight.T`, and its best token.

    The backward pass finds the logits again.
    """
    found, best = _ChunkedNormalisers.apply(states, weight, first)  # type: ignore[no-untyped-call]
    return found, best


@dataclass(frozen=True)
class Candidates:
    """The part of the vocabulary that a micro-batch is scored over, as in Jean et al. (2015).

    Its own ids count exactly. Each id that is drawn from the others stands for an equal share of
    them, so Σ exp(logit) is estimated without bias.
    """

    own: Tensor  # in rising order, and so the reserved ids keep their places
    drawn: Tensor
    share: float  # how many ids each drawn one stands for

    @classmethod
    def of(cls, is_own: Tensor, own_count: int, draws: int) -> Self:
        """Take the ids that `is_own` marks, which are `own_count`, and draw so many others."""
        others = len(is_own) - own_count
        keys = torch.rand(is_own.shape, device=is_own.device).masked_fill(is_own, -1)
        return cls(flat_positions(is_own, own_count), keys.topk(draws).indices, others / draws)

    def log_normalisers(self, states: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """Estimate `log_normalisers`. The best tokens are among the own ids."""
        of_own, best = log_normalisers(states, weight.index_select(0, self.own))
        of_drawn, _ = log_normalisers(states, weight.index_select(0, self.drawn), first=0)
        return of_own.logaddexp(of_drawn + math.log(self.share)), self.own[best]


def _equal_chunks(rows: int, weight: Tensor) -> list[slice]:
    """Split the rows into chunks. They are equal, since each costs a full gradient of `weight`."""
    count = -(-rows // chunk_rows(weight))
    return [slice(rows * k // count, rows * (k + 1) // count) for k in range(count)]


def _log_normalisers(logits: Tensor, probs: Tensor, dtype: torch.dtype) -> Tensor:
    """Find each row's logsumexp, as z[k] - log p[k] at the largest k, which cannot underflow."""
    return logits.amax(-1).to(dtype) - probs.amax(-1).to(dtype).log()


class _ChunkedNormalisers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, first: int) -> tuple[Tensor, Tensor]:
        fast_states, fast_weight = in_compute_dtype(states), in_compute_dtype(weight)
        ctx.save_for_backward(fast_states, fast_weight)
        found, best = weight.new_empty(len(states)), weight.new_empty(len(states), dtype=torch.long)
        with torch.autocast(states.device.type, enabled=False):
            for rows in _equal_chunks(len(states), weight):
                logits = fast_states[rows] @ fast_weight.T
                found[rows] = _log_normalisers(logits, logits.softmax(-1), weight.dtype)
                best[rows] = best_content(logits, first)
        ctx.mark_non_differentiable(best)
        return found, best

    @staticmethod
    def backward(ctx: Any, row_grads: Tensor, _: Tensor) -> tuple[Tensor, Tensor, None]:
        states, weight = ctx.saved_tensors
        states_grad = row_grads.new_empty(states.shape)
        weight_grad = row_grads.new_zeros(weight.shape)
        # Denormal gradients, of vertices that no path visits, are very slow on the CPU.
        row_grads = row_grads.masked_fill(row_grads.abs() < 1e-20, 0)
        for rows in _equal_chunks(len(states), weight):
            probs, scale = (states[rows] @ weight.T).softmax(-1), row_grads[rows, None]
            states_grad[rows] = scale * (probs @ weight)
            weight_grad += probs.T @ (scale * states[rows]).to(probs.dtype)
        return states_grad, weight_grad, None


class _ChunkedCrossEntropy(torch.autograd.Function):
    """The loss and its gradients in one pass. With z = E·h, p = softmax(z), smoothing s
    and V tokens:

        loss  = logsumexp(z) - (1-s)·z[y] - s·mean(z)
        dL/dz = p - (1-s)·onehot(y) - s/V

    mean(z) is h·mean(E), so the smoothing needs no pass over the logits.
    """

    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        weight: Tensor,
        targets: Tensor | None,
        smoothing: float,
        first: int,
    ) -> tuple[Tensor, Tensor]:
        fast_states, fast_weight = in_compute_dtype(states), in_compute_dtype(weight)
        with torch.autocast(states.device.type, enabled=False):
            exact_states, mean_row = states.to(weight.dtype), weight.mean(0)
            state_sum = exact_states.sum(0)
            loss = -smoothing * state_sum @ mean_row
            states_grad = (-smoothing * mean_row).repeat(len(states), 1)
            weight_grad = (-smoothing / len(weight) * state_sum).repeat(len(weight), 1)
            best = torch.empty(len(states), dtype=torch.long, device=states.device)
            for rows in _equal_chunks(len(states), weight):
                chunk = fast_states[rows]
                logits = chunk @ fast_weight.T
                probs = logits.softmax(-1)
                loss += _log_normalisers(logits, probs, weight.dtype).sum()
                if targets is not None:
                    at_gold = torch.arange(len(chunk), device=chunk.device), targets[rows]
                    loss -= (1 - smoothing) * logits[at_gold].to(weight.dtype).sum()
                    # Not scatter_, which copies a whole half-precision tensor on the CPU.
                    lowered = probs[at_gold].to(weight.dtype) - (1 - smoothing)
                    probs[at_gold] = lowered.to(probs.dtype)
                best[rows] = best_content(logits, first)
                states_grad[rows] += probs @ fast_weight
                weight_grad += probs.T @ chunk
        ctx.save_for_backward(states_grad, weight_grad)
        ctx.mark_non_differentiable(best)
        return loss, best

    @staticmethod
    def backward(ctx: Any, loss_grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        states_grad, weight_grad = ctx.saved_tensors
        return states_grad * loss_grad, weight_grad * loss_grad, None, None, None
