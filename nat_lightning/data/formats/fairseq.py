"""Reads a fairseq data-bin's dictionaries, and its sentences as segmented text, without fairseq."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nat_lightning.base.errors import UserError, warn
from nat_lightning.text.lines import read_lines

RESERVED = ["<s>", "<pad>", "</s>", "<unk>"]
_EOS = RESERVED.index("</s>")
_DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2", 9: "<u4", 10: "<u8"}


def read_dictionary(path: Path) -> tuple[list[str], list[int]]:
    """Return the piece of each id, and the counts of those after the reserved ones."""
    pieces, counts = list(RESERVED), []
    for number, line in enumerate(read_lines(path, keep_inner_bom=True), 1):
        piece, _, count = line.rstrip(" ").removesuffix(" #fairseq:overwrite").rpartition(" ")
        if piece and re.fullmatch(r"[-+]?\d+", count):
            pieces.append(piece)
            counts.append(max(0, int(count)))  # some tools write -1 for a count that they lack
        elif line.strip():
            raise UserError(f"{path}, line {number}: expected a piece, a space and its count.")
    return pieces, counts


def companions(path: Path) -> tuple[Path, Path]:
    """Return the index and the dictionary that belong to SPLIT.SRC-TGT.LANG.bin."""
    return path.with_suffix(".idx"), path.with_name(f"dict{Path(path.stem).suffix}.txt")


def read_binarised(path: Path) -> Iterator[str]:
    """Yield each sentence's pieces."""
    index_path, dictionary_path = companions(path)
    pieces, counts = read_dictionary(dictionary_path)
    dtype, sizes, first_id = _read_index(index_path)
    expected = int(sizes.sum()) * dtype.itemsize
    if path.stat().st_size != expected:
        raise UserError(
            f"{path} has {path.stat().st_size:,} bytes, but its index describes {expected:,}. "
            "One of them is truncated or from another preparation."
        )
    if path.name.startswith("train.") and _exceeds(path, dtype, first_id, counts):
        warn(
            f"{dictionary_path} was not counted from {path}. That is right for a dictionary "
            "reused from another corpus, and otherwise means that it does not match the data."
        )
    with path.open("rb") as stream:
        for number, size in enumerate(sizes, 1):
            stored = np.frombuffer(stream.read(int(size) * dtype.itemsize), dtype)
            ids = (stored.astype(np.int64) - first_id).tolist()
            if ids and not 0 <= min(ids) <= max(ids) < len(pieces):
                raise UserError(
                    f"{dictionary_path} does not match {path}: sentence {number} uses id "
                    f"{max(ids)}, and the dictionary ends at {len(pieces) - 1}."
                )
            yield " ".join([pieces[token] for token in ids if token > _EOS])


def _exceeds(path: Path, dtype: np.dtype[Any], first_id: int, counts: list[int]) -> bool:
    """Tell whether the start of the data has some piece more often than the dictionary says."""
    ids = np.fromfile(path, dtype, count=min(1 << 22, path.stat().st_size // dtype.itemsize))
    listed = ids.astype(np.int64) - first_id - len(RESERVED)
    if len(set(counts) - {0}) < 2 or listed.max(initial=0) >= len(counts):
        return False  # placeholder counts say nothing, and an id past the end is an error
    return bool((np.bincount(listed[listed >= 0], minlength=len(counts)) > counts).any())


def _read_index(path: Path) -> tuple[np.dtype[Any], NDArray[Any], int]:
    """Return the ids' type, each sentence's length, and the id that the dictionary starts at."""
    try:
        index = path.read_bytes()
        if index.startswith(b"MMIDIDX\0\0"):
            _, code, count = struct.unpack_from("<QBQ", index, 9)
            sizes, size, first_id = np.frombuffer(index, "<i4", count, 26), 26 + 12 * count, 0
        elif index.startswith(b"TNTIDX\0\0"):  # the legacy format, which counts ids from 1
            _, code, _, count, dimensions = struct.unpack_from("<5Q", index, 8)
            offsets = np.frombuffer(index, "<i8", count + 1, 48 + 8 * (count + 1))
            sizes, size, first_id = np.diff(offsets), 48 + 16 * (count + 1) + 8 * dimensions, 1
        else:
            raise UserError(f"{path} is not a fairseq index.")
        if len(index) < size:
            raise struct.error
        return np.dtype(_DTYPES[code]), sizes, first_id
    except UserError:
        raise
    except OSError as fault:
        raise UserError(f"Cannot read {path}: {fault.strerror}.") from None
    except (struct.error, ValueError, KeyError, OverflowError):
        raise UserError(f"{path} is a truncated or damaged fairseq index.") from None
