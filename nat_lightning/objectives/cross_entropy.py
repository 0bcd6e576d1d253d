"""Label-smoothed cross-entropy through the output projection, without keeping logits."""

from typing import Any

import torch
from torch import Tensor

from nat_lightning.layers.readout import best_content, chunk_rows, in_compute_dtype


def smoothed_cross_entropy(
    states: Tensor, table: Tensor, targets: Tensor, smoothing: float
) -> tuple[Tensor, Tensor]:
    """The summed loss of `states @ table.T` against `targets`, and each row's best content token.

    Each chunk of logits gives its loss, argmax and gradients at once, and is then dropped.
    """
    loss, best = _ChunkedCrossEntropy.apply(states, table, targets, smoothing)  # type: ignore[no-untyped-call]
    return loss, best


class _ChunkedCrossEntropy(torch.autograd.Function):
    """With z = E·h, p = softmax(z) and smoothing s over V tokens:

        loss  = logsumexp(z) - (1-s)·z[y] - s·mean(z)
        dL/dz = p - (1-s)·onehot(y) - s/V

    mean(z) is h·mean(E), so the smoothing needs no pass over the logits.
    """

    @staticmethod
    def forward(
        ctx: Any, states: Tensor, table: Tensor, targets: Tensor, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        fast_states, fast_table = in_compute_dtype(states), in_compute_dtype(table)
        with torch.autocast(states.device.type, enabled=False):
            exact_states, mean_row = states.to(table.dtype), table.mean(0)
            state_sum = exact_states.sum(0)
            loss = -smoothing * state_sum @ mean_row
            states_grad = (-smoothing * mean_row).repeat(len(states), 1)
            table_grad = (-smoothing / len(table) * state_sum).repeat(len(table), 1)
            best = torch.empty_like(targets)
            # Equal chunks: a short last one would pay in full for the table's gradient.
            chunks = max(1, -(-len(states) // chunk_rows(table)))
            columns = (t.tensor_split(chunks) for t in (fast_states, targets, states_grad, best))
            for chunk, gold, chunk_grad, chunk_best in zip(*columns, strict=True):
                logits = chunk @ fast_table.T
                probs = logits.softmax(-1)
                at_gold = torch.arange(len(gold), device=gold.device), gold
                gold_logit = logits[at_gold].to(table.dtype)
                # logsumexp(z) = z[k] - log p[k] for any k; the largest cannot underflow.
                normaliser = logits.amax(-1).to(table.dtype) - probs.amax(-1).to(table.dtype).log()
                loss += normaliser.sum() - (1 - smoothing) * gold_logit.sum()
                chunk_best.copy_(best_content(logits))
                # Not scatter_, which copies a whole half-precision tensor on the CPU.
                probs[at_gold] = (probs[at_gold].to(table.dtype) - (1 - smoothing)).to(probs.dtype)
                chunk_grad += probs @ fast_table
                table_grad += probs.T @ chunk
        ctx.save_for_backward(states_grad, table_grad)
        ctx.mark_non_differentiable(best)
        return loss, best

    @staticmethod
    def backward(ctx: Any, loss_grad: Tensor, _: Tensor) -> tuple[Tensor, Tensor, None, None]:
        states_grad, table_grad = ctx.saved_tensors
        return states_grad * loss_grad, table_grad * loss_grad, None, None
