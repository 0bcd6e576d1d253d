"""The DA-Transformer (Huang, Zhou, Liu, Li and Huang 2022): a decoder over an acyclic graph.

Each vertex predicts a token, and links to later vertices. A translation is a path from bos to eos
on which each vertex writes one token, so different paths can hold different translations:

    p(y | x) = Σ over the paths a of length |y| of Π_i p(a_i | a_(i-1), x) · p(y_i | a_i, x)

With LayerGLAT's feedback it is `layerglat_dat`: every layer predicts a whole graph through the
same links, and feeds its vertices' best tokens to the next.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from nat_lightning.data.batch import masked_targets
from nat_lightning.layers.alignment import (
    AlignmentBatch,
    GlanceAlignment,
    symbol_log_probs,
    symbol_logits,
)
from nat_lightning.layers.architecture import Architecture
from nat_lightning.layers.bigrams import BigramMeasure, overlap_over_graph
from nat_lightning.layers.cross_entropy import log_normalisers
from nat_lightning.layers.dag_paths import (
    Links,
    backtrack,
    best_prefixes,
    log_path_sum,
    next_token_scores,
)
from nat_lightning.layers.length import upsampled_lengths
from nat_lightning.layers.network import Memory, PositionOutputs
from nat_lightning.layers.readout import put, read_out, take
from nat_lightning.models.families import register_family
from nat_lightning.models.layerglat import wrong_share
from nat_lightning.models.mask_filling import MaskFillingNetwork
from nat_lightning.models.nonautoregressive import GraphReadout, read_inner
from nat_lightning.search.dag import best_path, in_path_order
from nat_lightning.search.decoding import Decoding
from nat_lightning.search.length_beam import candidate_lengths, without_repeats
from nat_lightning.search.protocols import DagDecoder
from nat_lightning.search.registry import Search
from nat_lightning.text.vocabulary import BLANK, MASK, PAD


@register_family("dag")
class DagNetwork(MaskFillingNetwork):
    """A decoder over `upsample` vertices for each source token."""

    switches = ("feedback", "causal_attention", "upsample")
    decoder = DagDecoder
    searches = ("dag", "dag_beam")
    graph_outputs = ("best", "scores", "links")

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.links = Links(architecture)

    @property
    def floats_per_position_pair(self) -> int:
        # Each scored layer keeps its links by head and mixed. One layer at a time has their
        # gradients, and the doubles of the sum over paths.
        heads = self.links.gates.out_features
        return (self.depth if self.has_feedback else 1) * (heads + 4) + 2 * heads + 4

    def predict_graph(
        self, memory: Memory, masks: Tensor, depth: int | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each vertex's best token and its log-probability, then the links', [batch, from, to]."""
        return self._read_graph(self.decode(memory, masks, depth), masks)

    def _read_graph(self, states: Tensor, masks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        best, scores = read_out(states, self.output_weight, masks == MASK)
        return best, scores, self.links(states, masks != PAD)

    def read_layer(
        self, states: Tensor, tokens: Tensor, memory: Memory, decoding: Decoding
    ) -> tuple[Tensor, Tensor]:
        """The tokens of the best path, with blanks at the vertices that it skips."""
        written, scores = best_path(self._read_graph(states, tokens), tokens, memory, decoding)
        return written.masked_fill((written == PAD) & (tokens != PAD), BLANK), scores

    def written(self, filled: Tensor, decoding: Decoding) -> Tensor:
        tokens, _ = in_path_order(filled.masked_fill(filled == BLANK, PAD), filled)
        return self._merged(tokens) if decoding.remove_repeats else tokens

    def _merged(self, tokens: Tensor) -> Tensor:
        meant = torch.isin(tokens, self.repeatable_ids.to(tokens.device))
        return without_repeats(tokens, torch.zeros_like(tokens), meant)[0]

    def forced_scores(self, source: Tensor, targets: Tensor) -> Tensor:
        """Each token's log-probability after those before it, summed over all paths."""
        lengths = upsampled_lengths(self.architecture, (source != PAD).sum(1))
        masks, following = masked_targets(lengths), self.following_tokens(targets)
        states = self.decode(self.encode(source), masks)
        links, emitted = self.links(states, masks != PAD), symbol_log_probs(self, states, following)
        return next_token_scores(links, emitted.mT, lengths - 1, following)

    def graph_pass(
        self, memory: Memory, tokens: Tensor, readout: GraphReadout, *inputs: Tensor
    ) -> list[Tensor]:
        states = self.graph_states(memory, tokens, readout)
        return [*read_inner(readout, states), self.links(states, tokens != PAD)]

    def replay(
        self, search: Search, source: Tensor, decoding: Decoding
    ) -> Callable[[], PositionOutputs]:
        def translate() -> PositionOutputs:
            memory = self.encode(source, decoding.layers)
            masks = masked_targets(candidate_lengths(self, memory, decoding))
            states = self.decode(memory, masks, decoding.layers)
            (row,), _ = self.read_layer(states, masks, memory, decoding)
            visited = row != BLANK
            if decoding.remove_repeats:
                row[visited] = self._merged(row[visited])
            return PositionOutputs(row.tolist(), tuple((~visited).nonzero()[:, 0].tolist()))

        return translate


def dag_loss(
    network: DagNetwork, states: Tensor, vertices: AlignmentBatch, smoothing: float
) -> tuple[Tensor, Tensor]:
    """The summed -log p(y | x), and each scored vertex's best token."""
    links, emitted, best = _scored_graph(network, states, vertices, smoothing)
    likelihoods = log_path_sum(links, emitted, vertices.counts + 1, vertices.tokens)
    return -(likelihoods * (vertices.tokens > 0)).sum(), best


def bigram_loss(
    network: DagNetwork, states: Tensor, vertices: AlignmentBatch, measure: BigramMeasure = "f1"
) -> tuple[Tensor, Tensor]:
    """1 - the expected bigram overlap, summed over target tokens; and each vertex's best token."""
    links, emitted, best = _scored_graph(network, states, vertices, smoothing=0)
    with torch.autocast(states.device.type, enabled=False):
        overlap = overlap_over_graph(links, emitted, vertices.scored, vertices.target, measure)
    return ((1 - overlap) * vertices.tokens).sum(), best


def align_glance(network: DagNetwork, states: Tensor, vertices: AlignmentBatch) -> GlanceAlignment:
    """Compare a glance with the target's best path. Only that path's vertices can be revealed."""
    links, emitted, best = _scored_graph(network, states, vertices, smoothing=0)
    path = backtrack(links, best_prefixes(links, emitted), vertices.tokens, vertices.counts + 1)
    masks = vertices.masks
    aligned = torch.where(vertices.scored, masks.scatter(1, path, vertices.target), masks)
    predicted = put(masks, vertices.positions, best)
    return GlanceAlignment(aligned, aligned, wrong_share(predicted, aligned))


def _scored_graph(
    network: DagNetwork, states: Tensor, vertices: AlignmentBatch, smoothing: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The links; the log-probability of target token t at vertex j, [batch, t, j]; the argmax."""
    normalise = vertices.candidates.log_normalisers if vertices.candidates else log_normalisers
    found, best = normalise(take(states, vertices.positions), network.output_weight)
    normalisers = put(found.new_zeros(vertices.masks.shape), vertices.positions, found)
    logits = symbol_logits(network, states, vertices.target)
    if smoothing:
        mean_logit = (states * network.output_weight.mean(0)).sum(-1, keepdim=True)
        logits = logits.lerp(mean_logit, smoothing)
    emitted = ((logits - normalisers[..., None]) * vertices.scored[..., None]).mT
    return network.links(states, vertices.masks != PAD), emitted, best
