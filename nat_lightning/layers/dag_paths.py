"""The links of a DA-Transformer, and dynamic programs over its graph.

`links[b, i, j]` is the log-probability of stepping from vertex i to j, and `emitted[b, t, j]` that
of writing token t at j.
"""

from typing import Any

import torch
from torch import Tensor, nn

from nat_lightning.layers.architecture import Architecture
from nat_lightning.text.vocabulary import EOS, PAD

_MIN_PROBABILITY = 1e-30  # so that a path that exists never has probability zero


class Links(nn.Module):
    """A gated mixture of attention heads, each over a vertex's successors."""

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.head_width = config.head_width
        self.positions = nn.Embedding(config.max_positions, config.width)
        self.query, self.key = (nn.Linear(2 * config.width, config.width) for _ in range(2))
        self.gates = nn.Linear(2 * config.width, config.width // config.head_width)

    def projected(self, states: Tensor, order: Tensor) -> list[Tensor]:
        """Return each vertex's query, key and gates, from its state and its position."""
        positions = self.positions(order)
        joined = torch.cat([states, positions.to(states.dtype).expand_as(states)], -1)
        return [each(joined).to(positions.dtype) for each in (self.query, self.key, self.gates)]

    def forward(self, states: Tensor, present: Tensor) -> Tensor:
        """Return log-probabilities [batch, from, to], never in half precision. -inf is no link."""
        order = torch.arange(states.size(1), device=states.device)
        *heads, gates = self.projected(states, order)
        queries, keys = (x.unflatten(-1, (-1, self.head_width)).transpose(1, 2) for x in heads)
        gates = gates.softmax(-1).mT[..., None]
        allowed = (order > order[:, None]) & present[:, None]
        with torch.autocast(states.device.type, enabled=False):
            # Finite, since the last vertex and the padding have no successor.
            barrier = torch.where(allowed, 0.0, -1e9)[:, None]
            by_head = (queries * self.head_width**-0.5 @ keys.mT).add_(barrier).softmax(-1)
            mixed: Tensor = (gates * by_head).sum(1).clamp(min=_MIN_PROBABILITY)
            return mixed.log().masked_fill(~allowed, -torch.inf)


_MIN_MASS = 1e-290  # the backward pass divides by a mass, and a double ends at 1e308
_MIN_GRADIENT = 1e-20  # smaller ones would become denormal floats, which are slow on the CPU


def log_path_sum(links: Tensor, emitted: Tensor, last: Tensor, tokens: Tensor) -> Tensor:
    """Compute log Σ over the paths from vertex 0 to `last` that write `tokens` tokens, [batch]."""
    total: Tensor = _ForwardBackward.apply(links, emitted, last, tokens)  # type: ignore[no-untyped-call]
    return total


class _ForwardBackward(torch.autograd.Function):
    """The forward-backward algorithm over rescaled probabilities, so that a step is one product.

    With link probabilities S, token probabilities w_t and scales c_t that make each f_t sum to 1:

        f_(t+1) = (f_t·S) ∘ w_t / c_t        a_t = b_(t+1) ∘ w_t / c_t        b_t = S·a_t

    The gradients are posteriors: f_(t+1) ∘ b_(t+1) for the tokens, and S ∘ Σ_t f_tᵀ·a_t for the
    links, which is one batched product. Doubles give the range that long sentences need.
    """

    @staticmethod
    def forward(ctx: Any, links: Tensor, emitted: Tensor, last: Tensor, tokens: Tensor) -> Tensor:
        rows, indices, vertices = (torch.arange(n, device=links.device) for n in emitted.shape)
        left = (tokens[:, None] - indices)[..., None]
        can_finish = (left > 0) & (vertices <= last[:, None, None] - left)
        steps, writing = links.double().exp(), emitted.double().exp() * can_finish
        masses, scales = [(vertices == 0).double().expand(len(rows), 1, -1)], []
        for written in writing.split(1, 1):
            mass = (masses[-1] @ steps) * written
            # A sentence has no mass left after its last token.
            scales.append(mass.sum(2, keepdim=True).clamp(min=_MIN_MASS))
            masses.append(mass / scales[-1])
        forwards, scale = torch.cat(masses, 1), torch.cat(scales, 1)
        closing = (forwards[rows, tokens] * steps[rows, :, last]).sum(1)
        weights = writing / scale * (forwards[:, 1:] > _MIN_MASS)
        ctx.save_for_backward(links, forwards, weights, closing, last, tokens)
        return ((scale.log() * (left > 0)).sum((1, 2)) + closing.log()).to(emitted.dtype)

    @staticmethod
    def backward(ctx: Any, row_grads: Tensor) -> tuple[Tensor, Tensor, None, None]:
        links, forwards, weights, closing, last, tokens = ctx.saved_tensors
        steps, rows = links.double().exp(), torch.arange(len(links), device=links.device)
        # The link to `last` is one more step, which writes nothing.
        arriving = torch.zeros_like(forwards)
        arriving[rows, tokens, last] = 1 / closing
        backwards = []
        for index in reversed(range(weights.size(1))):
            backwards.append(arriving[:, index + 1, None] @ steps.mT)
            arriving[:, index, None].addcmul_(backwards[-1], weights[:, index, None])
        posteriors = (
            (forwards.mT @ arriving).mul_(steps),
            forwards[:, 1:] * torch.cat(backwards[::-1], 1),
        )
        links_grad, emitted_grad = (
            torch.threshold_(each.to(links.dtype), _MIN_GRADIENT, 0) * row_grads[:, None, None]
            for each in posteriors
        )
        return links_grad, emitted_grad, None, None


def best_prefixes(links: Tensor, emitted: Tensor) -> Tensor:
    """Score the best path from vertex 0 that writes its token t at j, [batch, t, j]."""
    prefixes = [links[:, 0] + emitted[:, 0]]
    for scores in emitted.unbind(1)[1:]:
        prefixes.append((prefixes[-1][..., None] + links).amax(1) + scores)
    return torch.stack(prefixes, 1)


def backtrack(links: Tensor, prefixes: Tensor, counts: Tensor, last: Tensor) -> Tensor:
    """List the vertices [batch, t] of the best path of `counts` tokens that ends at `last`."""
    rows, vertex, path = torch.arange(len(links), device=links.device), last, []
    for step in reversed(range(prefixes.size(1))):
        before = (prefixes[:, step] + links[rows, :, vertex]).argmax(1)
        vertex = torch.where(step < counts, before, last)
        path.append(vertex)
    return torch.stack(path[::-1], 1)


def next_token_scores(links: Tensor, emitted: Tensor, last: Tensor, target: Tensor) -> Tensor:
    """Compute log p(y_t | y_<t, x) for each token of `target`, [batch, t], whose rows end in eos.

    It is the forward pass of the sum over paths, in which only vertex `last` writes eos.
    """
    vertices = torch.arange(links.size(1), device=links.device)
    is_last, steps = (vertices == last[:, None])[:, None], links.double().exp()
    writing = torch.where((target == EOS)[..., None], is_last, emitted.double().exp() * ~is_last)
    mass, scales = (vertices == 0).double().expand(len(links), 1, -1), []
    for written in writing.split(1, 1):
        mass = (mass @ steps) * written
        scales.append(mass.sum(2))
        mass = mass / scales[-1][..., None].clamp(min=_MIN_MASS)
    return torch.cat(scales, 1).log().masked_fill(target == PAD, 0).float()
