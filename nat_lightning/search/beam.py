"""Batched beam search with cached keys and values. A beam of one is greedy search."""

import torch
import torch.nn.functional as F
from torch import Tensor

from nat_lightning.layers.blocks import History
from nat_lightning.layers.readout import in_compute_dtype, log_probabilities
from nat_lightning.search.decoding import BUILT_IN, Decoding
from nat_lightning.search.protocols import Hypotheses, IncrementalDecoder
from nat_lightning.search.registry import implements
from nat_lightning.text.vocabulary import BOS, EOS, MASK, PAD

_BLOCK = 64  # tokens in each of the blocks into which `_top` splits the vocabulary


@implements(BUILT_IN["beam"])
def beam_search(network: IncrementalDecoder, source: Tensor, decoding: Decoding) -> Hypotheses:
    """Extend each sentence's best prefixes until `beam` of them have finished."""
    device, width, sentences = source.device, decoding.beam, len(source)
    memory, weight = network.encode(source), in_compute_dtype(network.output_weight)
    histories = [History() for _ in memory.projected]
    caps = network.length_caps(memory.present)
    cap_values = set(caps.tolist())
    finished = _Finished(sentences, width, max(cap_values), device)

    active = torch.arange(sentences, device=device)
    prefixes = torch.full((sentences, 1), BOS, device=device)  # [active * beams, generated + 1]
    totals = torch.zeros(sentences, 1, device=device)  # [active, beams]; one beam at first
    for generated in range(1, max(cap_values) + 1):
        states = network.step(memory, prefixes[:, -1], histories)
        log_probs = log_probabilities(states @ weight.T, network.architecture.mask_in_softmax)
        _ban_tokens(log_probs, first_step=generated == 1)
        at_cap = caps[active] == generated if generated in cap_values else None
        if at_cap is not None:
            log_probs[at_cap.repeat_interleave(totals.size(1)), EOS + 1 :] = -torch.inf
        best_totals, parents, tokens = _best_extensions(log_probs, totals, 2 * width)

        # An eos finishes a hypothesis only from among the best `width` extensions.
        ends = (tokens[:, :width] == EOS) & best_totals[:, :width].isfinite()
        some_ended = bool(ends.any())
        if some_ended:
            scores = best_totals[:, :width] / generated**decoding.length_penalty
            finished.add(active, ends, prefixes[parents[:, :width]], scores, generated)
        totals, chosen = best_totals.masked_fill(tokens == EOS, -torch.inf).sort(
            dim=1, descending=True, stable=True
        )
        totals, chosen = totals[:, :width], chosen[:, :width]
        parents, tokens = parents.gather(1, chosen), tokens.gather(1, chosen)

        shrunk = False
        if some_ended or at_cap is not None:
            going_on = ((finished.counts[active] < width) & totals[:, 0].isfinite()).nonzero()[:, 0]
            if len(going_on) == 0:
                break
            if shrunk := len(going_on) < len(active):
                active, memory = active[going_on], memory.select(going_on)
                totals, parents, tokens = totals[going_on], parents[going_on], tokens[going_on]
        if width > 1 or shrunk:
            for history in histories:
                history.keep(parents.flatten())
        prefixes = torch.cat([prefixes[parents.flatten()], tokens.reshape(-1, 1)], 1)
    return Hypotheses.ranked(finished.tokens, finished.scores, finished.passes)


def _ban_tokens(log_probs: Tensor, first_step: bool) -> None:
    for token in (PAD, BOS, MASK, EOS) if first_step else (PAD, BOS, MASK):
        log_probs[:, token] = -torch.inf


def _best_extensions(
    log_probs: Tensor, totals: Tensor, count: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Find each sentence's best extensions: totals, parent rows and tokens, [active, count]."""
    active, beams = totals.shape
    scores, tokens = _top(log_probs, min(count, log_probs.size(1)))
    extended = (scores + totals.reshape(-1, 1)).view(active, -1)
    best_totals, best = extended.topk(min(count, extended.size(1)))
    first_rows = torch.arange(active, device=totals.device)[:, None] * beams
    return best_totals, first_rows + best // scores.size(1), tokens.view(active, -1).gather(1, best)


def _top(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Compute `topk`. On the CPU it searches only the blocks with the best maxima, for speed."""
    if not scores.is_cpu or len(scores) < 8 or scores.size(1) < 2 * count * _BLOCK:
        values, indices = scores.topk(count)
        return values, indices
    blocks = F.pad(scores, (0, -scores.size(1) % _BLOCK), value=-torch.inf).unflatten(
        1, (-1, _BLOCK)
    )
    best_blocks = blocks.amax(-1).topk(count).indices
    rows = torch.arange(len(scores))[:, None]
    values, within = blocks[rows, best_blocks].flatten(1).topk(count)
    indices = best_blocks.gather(1, within // _BLOCK) * _BLOCK + within % _BLOCK
    return values, indices.clamp(max=scores.size(1) - 1)


class _Finished:
    """The first `width` hypotheses to finish, for each sentence."""

    def __init__(self, sentences: int, width: int, longest: int, device: torch.device) -> None:
        self.tokens = torch.full((sentences, width, longest), PAD, device=device)
        self.scores = torch.full((sentences, width), -torch.inf, device=device)
        self.counts = torch.zeros(sentences, dtype=torch.long, device=device)
        self.passes = torch.zeros_like(self.counts)

    def add(
        self, active: Tensor, ends: Tensor, prefixes: Tensor, scores: Tensor, passes: int
    ) -> None:
        slots = self.counts[active, None] + ends.cumsum(1) - 1
        rows, ranks = (ends & (slots < self.scores.size(1))).nonzero(as_tuple=True)
        sentences, slots = active[rows], slots[rows, ranks]
        self.tokens[sentences, slots, : prefixes.size(-1)] = prefixes[rows, ranks]
        self.scores[sentences, slots] = scores[rows, ranks]
        self.counts[active] += ends.sum(1)
        self.passes[sentences] = passes
