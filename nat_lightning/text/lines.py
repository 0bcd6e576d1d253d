"""The one reader of users' text: UTF-8, one sentence a line, plain or gzipped."""

import gzip
import zlib
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from io import BufferedIOBase
from itertools import zip_longest
from pathlib import Path

from nat_lightning.errors import UserError

MAX_LINE_BYTES = 10_000_000
_BLOCK_BYTES = 1 << 18


def stream_lines(
    stream: BufferedIOBase, name: str, keep_inner_bom: bool = False
) -> Iterator[list[str]]:
    """Lines in groups, as they arrive: a file gives large groups, and a pipe never waits for more.

    Only LF ends a line. The lines before a faulty one are yielded before the error is raised.
    """
    number, unfinished = 0, b""
    while (block := stream.read1(_BLOCK_BYTES)) or unfinished:
        *raw_lines, unfinished = (unfinished + (block or b"\n")).split(b"\n")
        if len(unfinished) > MAX_LINE_BYTES:
            raw_lines.append(unfinished)  # refused below, without reading the rest of it
        lines: list[str] = []
        for raw in raw_lines:
            number += 1
            try:
                if not block and number == 1 and b"\r" in raw.strip(b"\r"):
                    raise ValueError("lines end in CR alone. Save it with LF or CRLF.")
                # Any line can start with a BOM once files have been concatenated.
                keeps_bom = keep_inner_bom and number > 1
                lines.append(_decode(raw if keeps_bom else raw.removeprefix(BOM_UTF8)))
            except ValueError as fault:
                yield lines
                raise UserError(f"{name}, line {number}: {fault}") from None
        if lines:
            yield lines
        if not block:
            return


def _decode(raw: bytes) -> str:
    if len(raw) > MAX_LINE_BYTES:
        raise ValueError(
            f"longer than the limit of {MAX_LINE_BYTES:,} bytes. Put one sentence on each line."
        )
    try:
        line = raw.decode("utf-8")
    except UnicodeDecodeError as fault:
        raise ValueError(f"not UTF-8 (byte {raw[fault.start]:#04x}). Save it as UTF-8.") from None
    if "\0" in line:
        raise ValueError("not UTF-8 text (it holds a NUL byte, as UTF-16 does). Save it as UTF-8.")
    return line.rstrip("\r")


def read_lines(path: Path, keep_inner_bom: bool = False) -> Iterator[str]:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
            for lines in stream_lines(stream, str(path), keep_inner_bom):
                yield from lines
    except (gzip.BadGzipFile, EOFError, zlib.error) as fault:
        raise UserError(f"{path} is not a whole gzip file: {fault}.") from None
    except OSError as fault:
        raise UserError(f"Cannot read {path}: {fault.strerror}.") from None


def read_pairs(
    first: Path, second: Path, read: Callable[[Path], Iterator[str]] = read_lines
) -> Iterator[tuple[str, str]]:
    """Aligned lines of two files. Surplus blank lines at the end of one are not a mismatch."""
    counts, has_text, aligned = [0, 0], [False, False], True
    for pair in zip_longest(read(first), read(second)):
        for side, line in enumerate(pair):
            if line is not None:
                counts[side] += 1
                has_text[side] = has_text[side] or bool(line.strip())
        if None not in pair:
            yield pair
        elif (pair[0] or pair[1] or "").strip():
            aligned = False
    for path, found in zip((first, second), has_text, strict=True):
        if not found:
            raise UserError(f"{path} is empty.")
    if not aligned:
        raise UserError(
            f"{first} has {counts[0]} lines but {second} has {counts[1]}. "
            "They must match line for line."
        )
