"""Subwords from a plain list, as fairseq keeps them, with the codes that make them if known."""

from __future__ import annotations

import contextlib
import io
import json
import re
import string
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, chain
from pathlib import Path

import sentencepiece

from nat_lightning.base.errors import UserError, import_extra
from nat_lightning.text.lines import read_lines
from nat_lightning.text.vocabulary import (
    BYTE_PIECES,
    UNK,
    printable_line,
    read_bytes,
    spell_in_bytes,
)

WORD_START, CONTINUES = "▁", "@@"
UNKNOWN = "<unk>"
# What a list with byte fallback starts with. A byte never ends a word: the byte of a space does.
_FALLBACK = [*string.digits, *(piece + CONTINUES for piece in (*string.digits, *BYTE_PIECES))]
_DIGIT_OR_REST = re.compile(r"\d|\D+")
_LIST_FILE, _MERGES_FILE, _MODEL_FILE = "pieces.json", "bpe.codes", "segmenter.model"
_VERSIONS = (["0.1"], ["0.2"], ["0.1.0"], ["0.2.0"])  # of subword-nmt's format


class Merges:
    """Byte-pair merges in subword-nmt's format."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._bpe = import_extra("subword_nmt.apply_bpe", "moses").BPE(io.StringIO(text))

    @classmethod
    def read(cls, path: Path) -> Merges:
        """Read the codes of subword-nmt or of fastBPE."""
        lines: list[str] = []
        for number, line in enumerate(read_lines(path), 1):
            fields = line.strip(" ").split(" ")
            # fastBPE adds a count to each merge, and joins "</w>" to the last letter as 0.2 does.
            if len(fields) == 3 and fields[2].isdecimal():
                lines += ["#version: 0.2"] * (not lines) + [" ".join(fields[:2])]
            elif not lines and fields[0] == "#version:" and fields[1:] not in _VERSIONS:
                raise UserError(f"{path}, line {number}: the version must be 0.1 or 0.2.")
            elif len(fields) == 2:
                lines.append(" ".join(fields))
            elif line.strip():
                raise UserError(f"{path}, line {number}: a BPE merge must be two symbols.")
        if all(line.startswith("#version:") for line in lines):
            raise UserError(f"{path} holds no BPE merges.")
        return cls("\n".join(lines) + "\n")

    @classmethod
    def learn(cls, words: Iterable[str], merges: int) -> Merges:
        """Learn at most `merges` merges from running words."""
        counts = (f"{word} {count}" for word, count in Counter(words).items())
        learn_bpe, codes = import_extra("subword_nmt.learn_bpe", "moses").learn_bpe, io.StringIO()
        with contextlib.redirect_stderr(io.StringIO()):
            learn_bpe(counts, codes, merges, is_dict=True)
        if codes.getvalue().count("\n") < 2:
            raise UserError("The training text is too short to learn any BPE merge from.")
        return cls(codes.getvalue())

    def split(self, word: str) -> list[str]:
        """Cut a word into pieces."""
        self._bpe.cache.clear()  # subword-nmt's cache is unbounded; the caller keeps a bounded one
        return list(self._bpe.segment_tokens([word]))

    def files(self) -> dict[str, bytes]:
        """Return the codes' file, by name."""
        return {_MERGES_FILE: self._text.encode()}


class Segmenter:
    """A user's SentencePiece model, used only to split words."""

    def __init__(self, path: Path) -> None:
        try:
            self._serialized = path.read_bytes()
            self._model = sentencepiece.SentencePieceProcessor(model_proto=self._serialized)
            self.split("a")  # an empty file fails only when it is used
        except (OSError, RuntimeError):
            raise UserError(f"{path} is not a readable SentencePiece model.") from None

    def split(self, word: str) -> list[str]:
        """Cut a word into pieces."""
        return list(self._model.encode(word, out_type=str))

    def files(self) -> dict[str, bytes]:
        """Return the model's file, by name."""
        return {_MODEL_FILE: self._serialized}


Codes = Merges | Segmenter


def read_codes(path: Path) -> Codes:
    """Read a SentencePiece `.model`, or else a file of merges."""
    return Segmenter(path) if path.suffix == ".model" else Merges.read(path)


def split_at_spaces(line: str) -> list[str]:
    """Split at spaces and tabs only, since a piece of a real corpus can hold a no-break space."""
    return [piece for piece in line.replace("\t", " ").split(" ") if piece]


def join_pieces(line: str, marker: str) -> str:
    """Join a line's pieces into words."""
    if marker == WORD_START:
        return " ".join(split_at_spaces(line.replace(" ", "").replace(WORD_START, " ")))
    return " ".join(split_at_spaces(f"{line} ".replace(f"{CONTINUES} ", "")))


def piece_marker(text: Iterable[str]) -> str | None:
    """Find the mark of subwords, if these lines have been cut into them."""
    lines = list(filter(str.strip, text))
    if sum(line.startswith(WORD_START) for line in lines) > len(lines) / 2:
        return WORD_START
    return CONTINUES if sum(f"{CONTINUES} " in line for line in lines) > len(lines) / 20 else None


def words_in_pieces(line: str, marker: str) -> Iterator[str]:
    """Yield the words of a segmented line, each as its pieces with spaces between them."""
    boundary = f" (?={WORD_START})" if marker == WORD_START else f"(?<!{CONTINUES}) "
    return filter(None, re.split(boundary, " ".join(split_at_spaces(line))))


def require_own_codes(path: Path, words: Iterable[str], marker: str, owner: str) -> None:
    """Refuse codes that would cut new text otherwise than these segmented words of `owner`."""

    def boundaries(pieces: list[str]) -> frozenset[int]:
        return frozenset(accumulate(len(piece.replace(marker, "")) for piece in pieces)) - {0}

    cuts: dict[str, set[frozenset[int]]] = {}  # BPE-dropout gives a word several
    for word in words:
        if len(text := join_pieces(word, marker)) > 1 and text.isalpha():
            cuts.setdefault(text, set()).add(boundaries(word.split(" ")))
    codes = read_codes(path)
    found = [(boundaries(codes.split(text)), seen) for text, seen in cuts.items()]
    other = sum(ours not in seen for ours, seen in found)
    # After a vocabulary threshold, the right codes make fewer cuts, but none inside a piece.
    inside = sum(not any(map(ours.issubset, seen)) for ours, seen in found)
    is_clear = len(found) >= 20 or other == len(found)
    if is_clear and (inside > 0.03 * len(found) or other > 0.4 * len(found)):
        raise UserError(
            f"{path} is not what segmented {owner}: these codes cut {other / len(found):.0%} of "
            "its words otherwise, so the model could not read raw text. Give the right codes, "
            "or do without any."
        )


def _marked(parts: Sequence[str], ends_word: bool) -> list[str]:
    """Mark each part as continued, but for one that ends its word."""
    return [*(part + CONTINUES for part in parts[:-1]), parts[-1] + CONTINUES * (not ends_word)]


class _Ids(dict[str, int]):
    """The id of each piece. While it is open, a new piece gets the next id."""

    is_open = False

    def __missing__(self, piece: str) -> int:
        if not self.is_open:
            return UNK
        self[piece] = UNK + len(self)
        return self[piece]


class ListedPieces:
    """A vocabulary that is a list of pieces.

    Without `pieces`, the list takes in every new piece that it meets until `close`. A `robust` one
    cuts numbers into digits, and spells an unlisted piece in letters or bytes.
    """

    def __init__(
        self,
        marker: str,
        codes: Codes | None,
        pieces: list[str] | None = None,
        robust: bool = False,
    ) -> None:
        self._robust = robust
        self.marker, self._codes = marker, codes
        self.can_segment = codes is not None
        self._pieces = pieces or [UNKNOWN, *_FALLBACK * robust]
        self._ids = _Ids({piece: UNK + index for index, piece in enumerate(self._pieces)})
        self._ids.is_open = pieces is None
        self._word_ids = lru_cache(maxsize=1 << 20)(self._segment_word)

    def close(self) -> None:
        """Stop taking in new pieces."""
        self._ids.is_open, self._pieces = False, list(self._ids)

    def __len__(self) -> int:
        return UNK + len(self._ids)

    def vocabulary(self) -> list[str]:
        """Return every piece, in the order of its id. The reserved ids have empty ones."""
        return [""] * UNK + list(self._ids)

    def segment(self, lines: Sequence[str]) -> list[list[int]]:
        """Cut each line into the ids of its pieces."""
        return [list(chain(*map(self._word_ids, split_at_spaces(line)))) for line in lines]

    def _segment_word(self, word: str) -> tuple[int, ...]:
        return tuple(self._ids[piece] for piece in self.split(word))

    def split(self, line: str) -> list[str]:
        """Cut a line into pieces."""
        if self._codes is None:
            raise UserError(
                "This model was trained on segmented text without its codes, so it cannot "
                "segment new text. Give it segmented text, or train with data.codes=FILE "
                "or import with --codes FILE."
            )
        pieces = [piece for word in split_at_spaces(line) for piece in self._codes.split(word)]
        return (
            [part for piece in pieces for part in self._spelled(piece)] if self._robust else pieces
        )

    def _spelled(self, piece: str) -> list[str]:
        """Cut out a piece's digits, and spell what is not listed in letters, or else in bytes."""
        text = piece.removesuffix(CONTINUES)
        ends_word, parts = text == piece, _DIGIT_OR_REST.findall(text)
        if len(parts) == 1:
            if self._ids.is_open or piece in self._ids:
                return [piece]
            if len(text) == 1:
                return _marked(spell_in_bytes(text + " " * ends_word), ends_word=False)
            parts = list(text)
        return [each for part in _marked(parts, ends_word) for each in self._spelled(part)]

    def look_up(self, lines: Sequence[str]) -> list[list[int]]:
        """Return the ids of lines that are already cut into pieces."""
        return [list(map(self._ids.__getitem__, split_at_spaces(line))) for line in lines]

    def pieces(self, ids: Sequence[int]) -> str:
        """Write ids as pieces with spaces between them."""
        return " ".join(self._pieces[token - UNK] for token in ids)

    def words(self, ids: Sequence[int]) -> str:
        """Join the pieces of `ids` into words."""
        text = join_pieces(self.pieces(ids), self.marker)
        return printable_line(read_bytes(text)) if self._robust else text

    def files(self) -> dict[str, bytes]:
        """Return the list and its codes as files, by name."""
        listed = json.dumps({"marker": self.marker, "pieces": self._pieces}, ensure_ascii=False)
        return {_LIST_FILE: listed.encode(), **(self._codes.files() if self._codes else {})}

    @classmethod
    def load(cls, folder: Path, robust: bool) -> ListedPieces:
        """Read what `files` gave."""
        listed = json.loads((folder / _LIST_FILE).read_bytes())
        paths = [folder / name for name in (_MERGES_FILE, _MODEL_FILE)]
        codes = next((read_codes(path) for path in paths if path.exists()), None)
        return cls(listed["marker"], codes, listed["pieces"], robust)
