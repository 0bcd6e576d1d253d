"""What every vocabulary shares: its reserved ids, its byte pieces, and rows of ids."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nat_lightning.text.normalization import collapse_spaces, remove_invisible

PAD, BOS, EOS, MASK, UNK = range(5)

# Ids below this one structure a sequence, and are never predicted as its content.
FIRST_CONTENT_ID = UNK

# CTC's frame without a token. No text holds it, and as an input it says "nothing known here".
BLANK = MASK


TokenIds = Sequence[int] | NDArray[Any]


def padded_rows(sentences: Sequence[TokenIds]) -> NDArray[np.int64]:
    """Make a row of bos, content, eos and padding for each sentence."""
    rows = np.full((len(sentences), max(map(len, sentences)) + 2), PAD, dtype=np.int64)
    rows[:, 0] = BOS
    for row, ids in zip(rows, sentences, strict=True):
        row[1 : len(ids) + 1] = ids
        row[len(ids) + 1] = EOS
    return rows


def content_ids(row: list[int]) -> list[int]:
    """Return the row without bos, eos, padding and blanks."""
    return [token for token in row if token >= FIRST_CONTENT_ID]


def batches_by_length(lengths: Sequence[int], max_tokens: int) -> Iterator[list[int]]:
    """Yield batches of indices, longest first, so that running out of memory shows at once."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    start = 0
    while start < len(order):
        rows = max(1, max_tokens // (lengths[order[start]] + 2))
        yield order[start : start + rows]
        start += rows


BYTE_PIECES = [f"<0x{byte:02X}>" for byte in range(256)]
_BYTE_PIECE = re.compile(r"<0x[0-9A-F]{2}>")
_BYTE_RUN = re.compile(f"(?:{_BYTE_PIECE.pattern})+")


def is_byte_piece(piece: str) -> bool:
    """Tell whether a piece stands for one byte, with or without a mark after it."""
    return _BYTE_PIECE.match(piece) is not None


def spell_in_bytes(character: str) -> list[str]:
    """Return the byte pieces of a character."""
    return [BYTE_PIECES[byte] for byte in character.encode(errors="ignore")]


def read_bytes(text: str) -> str:
    """Turn the byte pieces within `text` back into characters."""
    return _BYTE_RUN.sub(
        lambda run: bytes.fromhex(re.sub("<0x|>", "", run[0])).decode(errors="ignore"), text
    )


def printable_line(decoded: str) -> str:
    """Clean a model's output, whose bytes may spell a line break, a control code or nothing."""
    return collapse_spaces(remove_invisible(decoded.replace("\ufffd", "")))
