"""A lexical shortlist, as Marian's: the few hundred pieces that a sentence's translation may use.

They are the commonest pieces, and the likeliest translations of each of the source's. The
likelihoods are IBM Model 1's (Brown et al. 1993), learnt from an even sample of a parallel text.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from nat_lightning.base.errors import UserError, warn
from nat_lightning.data.prepared import PreparedData
from nat_lightning.text.lines import read_pairs
from nat_lightning.text.tokenizer import Tokenizer
from nat_lightning.text.vocabulary import BOS, FIRST_CONTENT_ID, PAD

COMMON_PIECES, PIECES_PER_SOURCE_PIECE = 384, 8
_ROUNDS = 4  # of expectation maximisation
_MAX_LINKS = 40_000_000  # between a source and a target position, which bounds time and memory
_MAX_TOKENS, _FEW_PAIRS = 512, 5000

Ids = NDArray[np.int32]
IdPair = tuple[list[int], list[int]]
Item = TypeVar("Item")


@dataclass(frozen=True, eq=False)
class Shortlist:
    """The ids that a sentence may use."""

    common: Ids  # for every sentence: the reserved ids, and then the commonest pieces
    by_source: Ids  # [vocabulary, pieces]: each source id's other translations, and then padding

    def narrowed(self, pieces: int) -> Self:
        """Keep only so many pieces for each source piece."""
        return replace(self, by_source=self.by_source[:, :pieces].copy())

    def to_bytes(self) -> bytes:
        """Write it as JSON."""
        lists = {name: ids.tolist() for name, ids in vars(self).items()}
        return json.dumps(lists, separators=(",", ":")).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Undo `to_bytes`."""
        return cls(**{name: np.array(ids, np.int32) for name, ids in json.loads(content).items()})


def shortlist_of_corpus(data: PreparedData, outputs: int) -> Shortlist:
    """Learn a shortlist from a run's training pairs. Only ids below `outputs` are listed."""
    indices = range(len(data.sources.lengths))
    pairs = _even_sample(indices, lambda i: (data.sources[i].tolist(), data.targets[i].tolist()))
    return learn_shortlist(pairs, len(data.tokenizer), outputs)


def shortlist_of_files(
    files: Sequence[str | Path], tokenizer: Tokenizer, outputs: int
) -> Shortlist:
    """Learn a shortlist from two aligned files of raw text. Only ids below `outputs` are listed."""
    source, target = (Path(each).expanduser() for each in files)
    pairs = _even_sample(
        read_pairs(source, target),
        lambda lines: (tokenizer.encode(lines[:1])[0], tokenizer.encode(lines[1:], "target")[0]),
    )
    if not pairs:
        raise UserError(
            f"{source} and {target} hold no pair of sentences to learn a shortlist from."
        )
    if len(pairs) < _FEW_PAIRS:
        warn(f"A shortlist from {len(pairs):,} pairs will lack words. Give the training text.")
    return learn_shortlist(pairs, len(tokenizer), outputs)


def _even_sample(items: Iterable[Item], encode: Callable[[Item], IdPair]) -> list[IdPair]:
    """Encode every item, or every second, fourth and so on, as the limit on links allows."""
    pairs: list[IdPair] = []
    step, links = 1, 0
    for index, item in enumerate(items):
        if index % step == 0:
            source, target = encode(item)
            pairs.append((source[:_MAX_TOKENS], target[:_MAX_TOKENS]))
            links += len(pairs[-1][0]) * len(pairs[-1][1])
            if links > _MAX_LINKS:
                pairs, step = pairs[::2], 2 * step
                links = sum(len(source) * len(target) for source, target in pairs)
    return list(filter(all, pairs))


def learn_shortlist(
    pairs: list[IdPair],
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
    pairs: Iterable[IdPair], vocabulary: int
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]:
    """Estimate p(target id | source id) by IBM Model 1, for the ids that share a pair.

    bos stands for the empty word, which writes what no source piece does.
    """
    codes, source_lengths = [], []
    for source, target in pairs:
        codes.append(np.add.outer(target, np.array([BOS, *source]) * vocabulary).ravel())
        source_lengths += [len(source) + 1] * len(target)
    links = np.concatenate(codes)
    del codes
    cells = np.unique(links)  # with its inverse, it would take twice the memory
    cell_of_link = cells.searchsorted(links)
    del links
    sources, targets = np.divmod(cells, vocabulary)
    starts = np.cumsum([0, *source_lengths[:-1]])  # of each target position's links
    likelihoods = np.ones(len(cells))
    for _ in range(_ROUNDS):
        shares = likelihoods[cell_of_link]
        shares /= np.add.reduceat(shares, starts).repeat(source_lengths)
        expected = np.bincount(cell_of_link, shares)
        likelihoods = expected / np.bincount(sources, expected)[sources]
    return sources, targets, likelihoods
