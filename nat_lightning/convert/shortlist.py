"""A lexical shortlist, as Marian's, and the graphs of an export that has one.

They are the commonest pieces, and the likeliest translations of each of its own. The likelihoods
are IBM Model 1's (Brown et al. 1993), learnt from a parallel text when the model is exported.

The encoder lists each sentence's ids, and they reach the decoder as the memory's last two tensors.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from nat_lightning.base.errors import UserError, warn
from nat_lightning.inference.graphs import (
    DecoderGraph,
    EncoderGraph,
    best_content_tokens,
    reserved_outputs,
)
from nat_lightning.layers.network import Network
from nat_lightning.text.lines import read_pairs
from nat_lightning.text.tokenizer import Tokenizer
from nat_lightning.text.vocabulary import BOS, FIRST_CONTENT_ID, PAD

COMMON_PIECES, PIECES_PER_SOURCE_PIECE = 384, 8
_ROUNDS = 4  # of expectation maximisation
_MAX_LINKS = 40_000_000  # between a source and a target position, which bounds time and memory
_FEW_PAIRS = 5000

Ids = NDArray[np.int32]


@dataclass(frozen=True)
class Shortlist:
    """The ids that a sentence may use."""

    common: Ids  # for every sentence: the reserved ids, and then the commonest pieces
    by_source: Ids  # [vocabulary, pieces]: each source id's other translations, and then padding


def shortlist_of_files(source: Path, target: Path, tokenizer: Tokenizer, outputs: int) -> Shortlist:
    """Learn a shortlist from two aligned files of raw text. Only ids below `outputs` are listed."""
    pairs: list[tuple[list[int], list[int]]] = []
    links = 0
    for lines in read_pairs(source.expanduser(), target.expanduser()):
        pair = tokenizer.encode(lines[:1])[0], tokenizer.encode(lines[1:], "target")[0]
        if (links := links + len(pair[0]) * len(pair[1])) > _MAX_LINKS:
            warn(f"The shortlist is learnt from the first {len(pairs):,} pairs of {source}.")
            break
        if all(pair):
            pairs.append(pair)
    if not pairs:
        raise UserError(
            f"{source} and {target} hold no pair of sentences to learn a shortlist from."
        )
    if len(pairs) < _FEW_PAIRS:
        warn(f"A shortlist from {len(pairs):,} pairs will lack words. Give the training text.")
    return learn_shortlist(pairs, len(tokenizer), outputs)


def learn_shortlist(
    pairs: list[tuple[list[int], list[int]]],
    vocabulary: int,
    outputs: int,
    common_count: int = COMMON_PIECES,
    width: int = PIECES_PER_SOURCE_PIECE,
) -> Shortlist:
    """List the commonest target ids and, for each source id, itself and its best translations."""
    counts = np.bincount(np.concatenate([target for _, target in pairs]), minlength=vocabulary)
    by_count = (-counts[FIRST_CONTENT_ID:outputs]).argsort(kind="stable") + FIRST_CONTENT_ID
    common = np.concatenate([np.arange(FIRST_CONTENT_ID), by_count[:common_count]])

    sources, targets, likelihoods = _ibm_model1(pairs, vocabulary)
    # A piece can always be copied, as names and numbers are.
    own, is_other = np.arange(vocabulary), sources != targets
    sources, targets = (np.concatenate([own, each[is_other]]) for each in (sources, targets))
    likelihoods = np.concatenate([np.full(vocabulary, np.inf), likelihoods[is_other]])
    order = np.lexsort((-likelihoods, sources))
    order = order[(targets[order] < outputs) & ~np.isin(targets[order], common)]
    sources, targets = sources[order], targets[order]
    ranks = np.arange(len(sources)) - sources.searchsorted(sources)
    table, kept = np.full((vocabulary, width), PAD, np.int32), ranks < width
    table[sources[kept], ranks[kept]] = targets[kept]
    return Shortlist(common.astype(np.int32), table)


def _ibm_model1(
    pairs: Iterable[tuple[list[int], list[int]]], vocabulary: int
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]:
    """Estimate p(target id | source id) by IBM Model 1, for the ids that share a pair.

    bos stands for the empty word, which writes what no source piece does.
    """
    codes, source_lengths = [], []
    for source, target in pairs:
        codes.append(np.add.outer(target, np.array([BOS, *source]) * vocabulary).ravel())
        source_lengths += [len(source) + 1] * len(target)
    cells, cell_of_link = np.unique(np.concatenate(codes), return_inverse=True)
    sources, targets = np.divmod(cells, vocabulary)
    starts = np.cumsum([0, *source_lengths[:-1]])  # of each target position's links
    likelihoods = np.ones(len(cells))
    for _ in range(_ROUNDS):
        shares = likelihoods[cell_of_link]
        shares /= np.add.reduceat(shares, starts).repeat(source_lengths)
        expected = np.bincount(cell_of_link, shares)
        likelihoods = expected / np.bincount(sources, expected)[sources]
    return sources, targets, likelihoods


SHORTLIST_NAMES = ["shortlist", "shortlist_bias"]
_NEVER = -1e4  # added to the logit of padding, and of an id that is listed already


class ShortlistEncoderGraph(EncoderGraph):
    """Also gives each sentence's own ids and the bias of their logits, both [sentences, listed]."""

    def __init__(self, network: Network, shortlist: Shortlist) -> None:
        super().__init__(network)
        self.by_source = nn.Buffer(torch.from_numpy(shortlist.by_source))
        self.outputs = len(network.output_weight)

    def forward(self, source: Tensor, depth: int | None = None) -> list[Tensor]:
        # The last position is eos or padding, which have no translations.
        ids = F.embedding(source[:, :-1], self.by_source).flatten(1).long()
        places = torch.arange(ids.size(1), dtype=torch.int32).expand_as(ids)
        one_place = places.new_zeros(ids.size(0), self.outputs).scatter(1, ids, places)
        bias = torch.where((one_place.gather(1, ids) == places) & (ids != PAD), 0.0, _NEVER)
        outputs = super().forward(source, depth)
        end = len(outputs) - self.network.predicts_length
        return [*outputs[:end], ids, bias, *outputs[end:]]


class ShortlistDecoderGraph(DecoderGraph):
    """One pass in which every read-out is over the common ids and the sentence's own."""

    def __init__(self, network: Network, shortlist: Shortlist) -> None:
        super().__init__(network, None)
        self.common = nn.Buffer(torch.from_numpy(shortlist.common).long())
        self.projection = nn.Linear(1, 1, bias=False, device="meta")
        self.projection.weight = nn.Parameter(network.output_weight.detach()[self.common])

    def forward(self, tokens: Tensor, memory: list[Tensor], *inputs: Tensor) -> list[Tensor]:
        *memory, own, bias = memory
        weight = self.network.output_table(own)

        def logits(states: Tensor) -> Tensor:
            by_sentence = states.reshape(own.size(0), -1, states.size(-1))
            of_own = by_sentence @ weight.mT + bias[:, None]
            return torch.cat([self.projection(by_sentence), of_own], -1)

        ids = torch.cat([self.common.expand(own.size(0), -1), own], 1)
        readout = _ShortlistReadout(ids, logits, self.network)
        return self.one_pass(tokens, memory, readout, *inputs)


@dataclass(frozen=True)
class _ShortlistReadout:
    ids: Tensor  # [sentences, listed]; the reserved ids stand at their own places
    logits: Callable[[Tensor], Tensor]  # [sentences, the positions of all its candidates, listed]
    network: Network

    def __call__(self, states: Tensor) -> list[Tensor]:
        reserved, config = reserved_outputs(self.network), self.network.architecture
        places, *scores = best_content_tokens(self.logits(states), reserved, config.mask_in_softmax)
        return [each.view(states.shape[:2]) for each in (self.ids.gather(1, places), *scores)]

    def guesser(self) -> Callable[[Tensor], Tensor]:
        def guess(states: Tensor) -> Tensor:
            first = self.network.first_output
            places = self.logits(states)[..., first:].argmax(-1) + first
            return self.ids.gather(1, places).view(states.shape[:2])

        return guess
