"""Cross-entropy and its normalisers through the output projection, without keeping logits."""

from typing import Any

import torch
from torch import Tensor

from nat_lightning.layers.readout import best_content, chunk_rows, in_compute_dtype
from nat_lightning.text.vocabulary import FIRST_CONTENT_ID


def smoothed_cross_entropy(
    states: Tensor,
    table: Tensor,
    targets: Tensor | None,
    smoothing: float,
    first: int = FIRST_CONTENT_ID,
) -> tuple[Tensor, Tensor]:
    """The summed loss of `states @ table.T` against `targets`, and each row's best token.

    Each chunk of logits gives its loss, argmax and gradients at once, and is then dropped.
    Without `targets`, the caller still has to subtract (1 - smoothing) times the gold logits.
    """
    loss, best = _ChunkedCrossEntropy.apply(states, table, targets, smoothing, first)  # type: ignore[no-untyped-call]
    return loss, best


def log_normalisers(
    states: Tensor, table: Tensor, first: int = FIRST_CONTENT_ID
) -> tuple[Tensor, Tensor]:
    """Each row's logsumexp of `states @ table.T`, and its best token.

    The backward pass finds the logits again.
    """
    found, best = _ChunkedNormalisers.apply(states, table, first)  # type: ignore[no-untyped-call]
    return found, best


def _equal_chunks(rows: int, table: Tensor) -> list[slice]:
    """A short last one would pay in full for the table's gradient."""
    count = -(-rows // chunk_rows(table))
    return [slice(rows * k // count, rows * (k + 1) // count) for k in range(count)]


def _log_normalisers(logits: Tensor, probs: Tensor, dtype: torch.dtype) -> Tensor:
    """logsumexp(z) = z[k] - log p[k] for any k; the largest cannot underflow."""
    return logits.amax(-1).to(dtype) - probs.amax(-1).to(dtype).log()


class _ChunkedNormalisers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, table: Tensor, first: int) -> tuple[Tensor, Tensor]:
        fast_states, fast_table = in_compute_dtype(states), in_compute_dtype(table)
        ctx.save_for_backward(fast_states, fast_table)
        found, best = table.new_empty(len(states)), table.new_empty(len(states), dtype=torch.long)
        with torch.autocast(states.device.type, enabled=False):
            for rows in _equal_chunks(len(states), table):
                logits = fast_states[rows] @ fast_table.T
                found[rows] = _log_normalisers(logits, logits.softmax(-1), table.dtype)
                best[rows] = best_content(logits, first)
        ctx.mark_non_differentiable(best)
        return found, best

    @staticmethod
    def backward(ctx: Any, weights: Tensor, _: Tensor) -> tuple[Tensor, Tensor, None]:
        states, table = ctx.saved_tensors
        states_grad, table_grad = weights.new_empty(states.shape), weights.new_zeros(table.shape)
        # Denormal weights, of vertices that no path visits, are very slow on the CPU.
        weights = weights.masked_fill(weights.abs() < 1e-20, 0)
        for rows in _equal_chunks(len(states), table):
            probs, weight = (states[rows] @ table.T).softmax(-1), weights[rows, None]
            states_grad[rows] = weight * (probs @ table)
            table_grad += probs.T @ (weight * states[rows]).to(probs.dtype)
        return states_grad, table_grad, None


class _ChunkedCrossEntropy(torch.autograd.Function):
    """With z = E·h, p = softmax(z) and smoothing s over V tokens:

        loss  = logsumexp(z) - (1-s)·z[y] - s·mean(z)
        dL/dz = p - (1-s)·onehot(y) - s/V

    mean(z) is h·mean(E), so the smoothing needs no pass over the logits.
    """

    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        table: Tensor,
        targets: Tensor | None,
        smoothing: float,
        first: int,
    ) -> tuple[Tensor, Tensor]:
        fast_states, fast_table = in_compute_dtype(states), in_compute_dtype(table)
        with torch.autocast(states.device.type, enabled=False):
            exact_states, mean_row = states.to(table.dtype), table.mean(0)
            state_sum = exact_states.sum(0)
            loss = -smoothing * state_sum @ mean_row
            states_grad = (-smoothing * mean_row).repeat(len(states), 1)
            table_grad = (-smoothing / len(table) * state_sum).repeat(len(table), 1)
            best = torch.empty(len(states), dtype=torch.long, device=states.device)
            for rows in _equal_chunks(len(states), table):
                chunk = fast_states[rows]
                logits = chunk @ fast_table.T
                probs = logits.softmax(-1)
                loss += _log_normalisers(logits, probs, table.dtype).sum()
                if targets is not None:
                    at_gold = torch.arange(len(chunk), device=chunk.device), targets[rows]
                    loss -= (1 - smoothing) * logits[at_gold].to(table.dtype).sum()
                    # Not scatter_, which copies a whole half-precision tensor on the CPU.
                    lowered = probs[at_gold].to(table.dtype) - (1 - smoothing)
                    probs[at_gold] = lowered.to(probs.dtype)
                best[rows] = best_content(logits, first)
                states_grad[rows] += probs @ fast_table
                table_grad += probs.T @ chunk
        ctx.save_for_backward(states_grad, table_grad)
        ctx.mark_non_differentiable(best)
        return loss, best

    @staticmethod
    def backward(ctx: Any, loss_grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        states_grad, table_grad = ctx.saved_tensors
        return states_grad * loss_grad, table_grad * loss_grad, None, None, None
