"""Computes word-level attention maps, for a batch of sources or for one translation."""

from __future__ import annotations

import re
from bisect import bisect_right
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import accumulate

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nat_lightning.analysis.heads import Block, capturing
from nat_lightning.analysis.sentences import Sentence
from nat_lightning.data.batch import content_ids, pad_sentences
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.layers.network import Network
from nat_lightning.search.decoding import Decoding
from nat_lightning.text.listed_pieces import CONTINUES, WORD_START
from nat_lightning.text.tokenizer import Tokenizer
from nat_lightning.text.vocabulary import BYTE_PIECES, FIRST_CONTENT_ID, PAD, is_byte_piece

_SPACE_BYTE = BYTE_PIECES[ord(" ")]
_CONTINUATION_BYTE = re.compile("<0x[89AB][0-9A-F]>")


@dataclass(frozen=True)
class Words:
    """The words of one sequence, and the word to which each of its positions belongs."""

    labels: list[str]
    owners: list[int]  # each position's word: 0 is bos, words count from 1, and eos is last
    unused: tuple[int, ...] = ()  # positions that are left out as queries


@dataclass(frozen=True)
class Source:
    """A tokenized source sentence. Words that share a subword, as `."` may, count as one."""

    ids: list[int]
    words: Words
    places: list[int]  # for each of the sentence's words, its index in `words.labels`

    @classmethod
    def of(cls, sentence: Sentence, ids: list[int], tokenizer: Tokenizer) -> Source:
        """Aligns the sentence's words with its subword `ids`."""
        words = sentence.words
        spelt = tokenizer.rules.tokenize(words, "source") if sentence.form == "raw" else words
        pieces = tokenizer.source_pieces(sentence.text, sentence.form)
        owners = _owners(list(map(_piece_bytes, pieces)), list(map(_letters, spelt)))
        for index, piece in enumerate(pieces[1:], 1):
            if piece.startswith(_SPACE_BYTE):  # with BPE, it ends a word that is spelled in bytes
                owners[index] = owners[index - 1]
        firsts = sorted(set(owners))
        places = [max(0, bisect_right(firsts, index) - 1) for index in range(len(words))]
        labels = [""] * len(firsts)
        for word, place in zip(words, places, strict=True):
            labels[place] += word
        positions = [0, *(places[owner] + 1 for owner in owners), len(labels) + 1]
        return cls(ids, Words(labels, positions), places)


def _piece_bytes(piece: str) -> bytes:
    """Returns the UTF-8 that a subword spells, which for a byte piece is that one byte."""
    return bytes.fromhex(piece[3:5]).strip() if is_byte_piece(piece) else _letters(piece)


def _letters(text: str) -> bytes:
    """Strips subword markers and spaces, so that subwords and words can be compared."""
    plain = text.removesuffix(CONTINUES).replace(WORD_START, "").replace("@-@", "-")
    return "".join(plain.split()).encode(errors="replace")


def _owners(pieces: list[bytes], words: list[bytes]) -> list[int]:
    """Finds the word in which each subword starts. A tokenizer may drop or escape characters."""
    starts = [0, *accumulate(map(len, pieces))][:-1]
    ours, theirs = b"".join(pieces), b"".join(words)
    if ours != theirs:
        steps = SequenceMatcher(None, ours, theirs, autojunk=False).get_opcodes()
        # Letters that only the words have are passed over.
        ends = {0: 0} | {ours_end: theirs_end for _, _, ours_end, _, theirs_end in steps}
        starts = np.interp(starts, list(ends), list(ends.values())).astype(int).tolist()
    word_ends = list(accumulate(map(len, words)))
    return [min(bisect_right(word_ends, start), len(words) - 1) for start in starts]


def output_words(row: list[int], tokenizer: Tokenizer) -> Words:
    """Groups a decoder's output, from bos to eos, into words.

    A blank joins the next word. Padding stands for a repeat that was removed, and joins the token
    that it repeated.
    """
    ids = content_ids(row)
    labels = tokenizer.decode(ids, "tokenized").split() or [""]
    by_token = [
        len(tokenizer.decode(ids[: index + 1], "tokenized").split())
        + (tokenizer.decode([token], "segmented") == WORD_START)
        for index, token in enumerate(ids)
    ] + [len(labels)]
    # A character that is spelled in bytes shows only with its last byte.
    for index in reversed(range(1, len(ids))):
        if _CONTINUATION_BYTE.match(tokenizer.pieces[ids[index]]):
            by_token[index - 1] = by_token[index]
    before = accumulate((token >= FIRST_CONTENT_ID for token in row[1:-2]), initial=0)
    tokens = (count - (token == PAD) for count, token in zip(before, row[1:-1], strict=True))
    inner = [min(max(1, by_token[index]), len(labels)) for index in tokens]
    return Words(labels, [0, *inner, len(labels) + 1])


def merged(weights: Tensor, queries: Words, keys: Words) -> Tensor:
    """Merges subword attention into [heads, query words + 2, key words + 2] (Clark et al. 2019).

    A word's columns are summed and its rows averaged, so that rows still sum to one.
    """
    rows, columns = (
        F.one_hot(torch.tensor(each.owners, device=weights.device)).to(weights.dtype)
        for each in (queries, keys)
    )
    rows[list(queries.unused)] = 0
    means = rows / rows.sum(0).clamp(min=1)
    return (means.T @ weights[:, : len(rows), : len(columns)] @ columns).cpu()


Maps = dict[tuple[Block, int], Tensor]  # by block and pass: [heads, query words, key words]


@torch.inference_mode()
def encoder_maps(network: Network, sources: list[Source]) -> list[Tensor]:
    """Returns each sentence's encoder attention, [heads of all layers, words + 2, words + 2]."""
    with capturing(network) as seen:
        network.encode(pad_sentences([each.ids for each in sources]).to(network.device), depth=0)
    weights = torch.cat([runs[0] for runs in seen.values()], 1)
    return [merged(own, each.words, each.words) for own, each in zip(weights, sources, strict=True)]


@torch.inference_mode()
def translation_maps(model: Model, source: Source, decoding: Decoding) -> tuple[Words, Maps]:
    """Translates one sentence, and returns its words and every block's map in every pass.

    Only the best length is decoded. Every pass's positions are grouped into the final output's
    words.
    """
    network, decoding = model.network, replace(decoding, length_beam=1, beam=1)
    ids = pad_sentences([source.ids]).to(network.device)
    translate = network.replay(model.search(decoding), ids, decoding)
    with capturing(network) as seen:
        written = translate()
    if (writers := written.writers) is not None:
        # A row of a map belongs to the token that it writes, not to the one that it reads.
        seen |= {
            b: [runs[0][:, :, writers]] for b, runs in seen.items() if b.attention != "encoder"
        }
    output = replace(output_words(written.tokens, model.tokenizer), unused=written.unused)
    sides = {"encoder": (source.words, source.words), "cross": (output, source.words)}
    return output, {
        (block, number): merged(weights[0], *sides.get(block.attention, (output, output)))
        for block, runs in seen.items()
        for number, weights in enumerate(runs, 1)
    }
