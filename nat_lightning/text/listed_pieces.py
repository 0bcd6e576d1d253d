"""Subwords from a plain list, as fairseq keeps them, with the codes that make them if known."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain

from nat_lightning.errors import UserError
from nat_lightning.text.codes import Codes
from nat_lightning.text.vocabulary import UNK

LIST_FILE = "pieces.json"
WORD_START, CONTINUES = "▁", "@@"
UNKNOWN = "<unk>"


def split_at_spaces(line: str) -> list[str]:
    # Only at ASCII spaces: a piece of a real corpus can hold a no-break space.
    return [piece for piece in line.replace("\t", " ").split(" ") if piece]


def join_pieces(line: str, marker: str) -> str:
    if marker == WORD_START:
        return " ".join(split_at_spaces(line.replace(" ", "").replace(WORD_START, " ")))
    return " ".join(split_at_spaces(f"{line} ".replace(f"{CONTINUES} ", "")))


def piece_marker(lines: list[str]) -> str | None:
    """The mark of subwords, if these lines have been cut into them."""
    if sum(line.startswith(WORD_START) for line in lines) > len(lines) / 2:
        return WORD_START
    return CONTINUES if sum(f"{CONTINUES} " in line for line in lines) > len(lines) / 20 else None


class _Ids(dict[str, int]):
    is_open = False

    def __missing__(self, piece: str) -> int:
        if not self.is_open:
            return UNK
        self[piece] = UNK + len(self)
        return self[piece]


class ListedPieces:
    """Without `pieces`, the list takes in every new piece that it meets until `close`."""

    def __init__(self, marker: str, codes: Codes | None, pieces: list[str] | None = None) -> None:
        self.marker, self._codes = marker, codes
        self.can_segment = codes is not None
        self._pieces = pieces or [UNKNOWN]
        self._ids = _Ids({piece: UNK + index for index, piece in enumerate(self._pieces)})
        self._ids.is_open = pieces is None
        self._word_ids = lru_cache(maxsize=1 << 20)(self._segment_word)

    def close(self) -> None:
        self._ids.is_open, self._pieces = False, list(self._ids)

    def __len__(self) -> int:
        return UNK + len(self._ids)

    def segment(self, lines: Sequence[str]) -> list[list[int]]:
        return [list(chain(*map(self._word_ids, split_at_spaces(line)))) for line in lines]

    def _segment_word(self, word: str) -> tuple[int, ...]:
        return tuple(self._ids[piece] for piece in self.split(word))

    def split(self, line: str) -> list[str]:
        if self._codes is None:
            raise UserError(
                "This model was trained on segmented text without its codes, so it cannot "
                "segment new text. Give it segmented text, or train with data.codes=FILE."
            )
        return [piece for word in split_at_spaces(line) for piece in self._codes.split(word)]

    def look_up(self, lines: Sequence[str]) -> list[list[int]]:
        return [list(map(self._ids.__getitem__, split_at_spaces(line))) for line in lines]

    def pieces(self, ids: Sequence[int]) -> str:
        return " ".join(self._pieces[token - UNK] for token in ids)

    def words(self, ids: Sequence[int]) -> str:
        return join_pieces(self.pieces(ids), self.marker)

    def files(self) -> dict[str, bytes]:
        listed = json.dumps({"marker": self.marker, "pieces": self._pieces}, ensure_ascii=False)
        return {LIST_FILE: listed.encode(), **(self._codes.files() if self._codes else {})}
