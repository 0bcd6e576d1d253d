"""From decoder states to tokens, a chunk of rows at a time, so that logits stay small."""

import torch
from torch import Tensor

from nat_lightning.text.vocabulary import FIRST_CONTENT_ID, MASK, PAD

# Logits in one chunk: what stays in a CPU's cache, and what keeps a GPU busy.
_CPU_CHUNK, _GPU_CHUNK = 1 << 22, 1 << 26


def chunk_rows(weight: Tensor) -> int:
    """Choose how many rows of logits to compute at a time with this output weight."""
    return max(1, (_CPU_CHUNK if weight.is_cpu else _GPU_CHUNK) // weight.size(0))


def in_compute_dtype(tensor: Tensor) -> Tensor:
    """Cast to the type that autocast multiplies in, once for all chunks."""
    device = tensor.device.type
    if torch.is_autocast_enabled(device):
        return tensor.to(torch.get_autocast_dtype(device))
    return tensor


def best_content(logits: Tensor, first: int = FIRST_CONTENT_ID) -> Tensor:
    """Find each row's best token from id `first` on. It overwrites the lower ids' logits."""
    logits[:, :first] = -torch.inf
    if not logits.is_cpu:
        return logits.argmax(-1)
    # NumPy's argmax is vectorised and torch's is not: ten to twenty times faster.
    if logits.dtype != torch.bfloat16:
        return torch.from_numpy(logits.numpy().argmax(-1))
    # Non-negative floats order like their bits, which fails only where a whole row is negative.
    best = torch.from_numpy(logits.view(torch.int16).numpy().argmax(-1))
    negative = logits.gather(1, best[:, None]).signbit()[:, 0]
    if negative.any():
        best[negative] = best_content(logits[negative].float(), first)
    return best


@torch.no_grad()
def best_tokens(states: Tensor, weight: Tensor, first: int = FIRST_CONTENT_ID) -> Tensor:
    """Find the best token for each row of `states`, without a softmax."""
    weight = in_compute_dtype(weight)
    chunks = states.split(chunk_rows(weight))
    return torch.cat([best_content(chunk @ weight.T, first) for chunk in chunks])


def log_probabilities(logits: Tensor, with_mask: bool = True) -> Tensor:
    """Take the log-softmax over every id, or over all but the mask, whose logit is overwritten."""
    if not with_mask:
        logits[..., MASK] = -torch.inf
    # bf16 would round confident log-probabilities into ties.
    return logits.log_softmax(-1, dtype=torch.float32)


@torch.no_grad()
def scored_tokens(
    states: Tensor, weight: Tensor, tokens: Tensor | None = None, with_mask: bool = True
) -> tuple[Tensor, Tensor]:
    """Return the given `tokens`, or else the best ones, with their log-probabilities."""
    weight = in_compute_dtype(weight)
    rows = chunk_rows(weight)
    chosen, scores = [], []
    for index, chunk in enumerate(states.split(rows)):
        log_probs = log_probabilities(chunk @ weight.T, with_mask)
        picked = best_content(log_probs) if tokens is None else tokens[index * rows :][:rows]
        chosen.append(picked)
        scores.append(log_probs.gather(1, picked[:, None])[:, 0])
    return torch.cat(chosen), torch.cat(scores)


def read_out(
    states: Tensor, weight: Tensor, wanted: Tensor, with_mask: bool = True
) -> tuple[Tensor, Tensor]:
    """Find the best tokens and their log-probabilities, [batch, length], only where `wanted`."""
    positions = flat_positions(wanted)
    best, scores = scored_tokens(take(states, positions), weight, None, with_mask)
    return (
        put(best.new_zeros(wanted.shape), positions, best),
        put(scores.new_zeros(wanted.shape), positions, scores),
    )


def token_log_probs(states: Tensor, weight: Tensor, tokens: Tensor, with_mask: bool) -> Tensor:
    """Score the given `tokens`, [batch, length], from the state at each one. Padding scores 0."""
    positions = flat_positions(tokens != PAD)
    _, scores = scored_tokens(take(states, positions), weight, take(tokens, positions), with_mask)
    return put(scores.new_zeros(tokens.shape), positions, scores)


def flat_positions(mask: Tensor, count: int | None = None) -> Tensor:
    """List the indices at which the flattened mask is true. A known `count` saves a host sync."""
    if count is None:
        return mask.flatten().nonzero()[:, 0]
    return torch.nonzero_static(mask.flatten(), size=count)[:, 0]


def take(padded: Tensor, positions: Tensor) -> Tensor:
    """Gather the entries of `padded`, [batch, length, ...], at the flat `positions`."""
    return padded.flatten(0, 1).index_select(0, positions)


def put(padded: Tensor, positions: Tensor, values: Tensor) -> Tensor:
    """Copy `padded`, [batch, length], with `values` at the flat `positions`."""
    return padded.flatten().index_copy(0, positions, values).view(padded.shape)
