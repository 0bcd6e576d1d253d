"""The one reader of users' text: lines in a stated encoding, from a file that may be compressed."""

import bz2
import codecs
import glob
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BufferedIOBase
from itertools import islice, zip_longest
from pathlib import Path
from typing import TypeVar

from nat_lightning.base.errors import UserError, warn

Item = TypeVar("Item")

MAX_LINE_CHARACTERS = 10_000_000
_BLOCK_BYTES = 1 << 18
_COMPRESSIONS: dict[str, tuple[str, Callable[[Path], BufferedIOBase]]] = {
    ".gz": ("gzip", gzip.GzipFile),
    ".bz2": ("bzip2", bz2.BZ2File),
    ".xz": ("xz", lzma.LZMAFile),
}
_CR_ALONE = "lines end in CR alone. Save it with LF or CRLF."

# A byte that cannot be decoded becomes a lone surrogate, so that its line can be named. Python's
# own `surrogateescape` does this only for bytes above 127, which is not enough for UTF-16.
_MARK_BAD_BYTES = "nat_lightning.mark"
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


def _mark_bad_byte(fault: UnicodeError) -> tuple[str, int]:
    assert isinstance(fault, UnicodeDecodeError)
    return chr(0xDC00 + fault.object[fault.start]), fault.end


codecs.register_error(_MARK_BAD_BYTES, _mark_bad_byte)


@dataclass(frozen=True)
class Encoding:
    """A text encoding, and the option with which the user can name another. None is UTF-8."""

    name: str | None = None
    option: str | None = None  # such as "data.encoding=" or "--encoding "

    def __post_init__(self) -> None:
        try:
            "\n".encode(self.codec)
        except (LookupError, ValueError):
            raise UserError(
                f"{self.option or ''}{self.name} is not a text encoding. "
                "Use a name such as utf-8, utf-16, cp1252 or shift_jis."
            ) from None

    @property
    def codec(self) -> str:
        """Python's standard name for the encoding."""
        return codecs.lookup(self.name or "utf-8").name

    def refusal(self, evidence: str) -> str:
        """Say that a file is not in this encoding, and what the user can do about it."""
        advice = self.option and (
            f", or name its encoding, as in {self.option}cp1252 or {self.option}utf-16"
        )
        return f"not {self.codec.upper()} ({evidence}). Save it as UTF-8{advice or ''}."


UTF8 = Encoding()


def decode_blocks(stream: BufferedIOBase, name: str, encoding: Encoding) -> Iterator[str]:
    """Yield a stream's text as it arrives, with each undecodable byte as a lone surrogate."""
    decoder = codecs.getincrementaldecoder(encoding.codec)(_MARK_BAD_BYTES)
    is_checked = encoding.codec.startswith("utf-8")
    try:
        while block := stream.read1(_BLOCK_BYTES):
            if not is_checked and not block.isascii():
                is_checked = True
                _warn_if_utf8(block, name, encoding)
            yield decoder.decode(block)
        yield decoder.decode(b"", final=True)
    except UnicodeError as fault:  # such as UTF-16 without a byte-order mark
        raise UserError(f"{name}, line 1: {encoding.refusal(str(fault))}") from None


def _warn_if_utf8(block: bytes, name: str, encoding: Encoding) -> None:
    """UTF-8 text decodes without an error in most one-byte encodings, but into wrong letters."""
    with suppress(UnicodeDecodeError):
        if not codecs.getincrementaldecoder("utf-8")().decode(block).isascii():
            warn(f"{name} is read as {encoding.name}, but it looks like UTF-8.")


def stream_lines(
    stream: BufferedIOBase, name: str, keep_inner_bom: bool = False, encoding: Encoding = UTF8
) -> Iterator[list[str]]:
    """Yield lines in groups as they arrive: a file gives large groups, and a pipe does not wait.

    Only LF ends a line. The lines before a faulty one are yielded before the error is raised.
    """
    number = 0
    lines: list[str] = []
    # A first line with a CR inside is held back until more text shows that LF ends the lines.
    may_be_cr_only = False
    for group in _split_at_lf(decode_blocks(stream, name, encoding)):
        for raw in group:
            number += 1
            # Any line can start with a BOM once files have been concatenated.
            line = (raw if keep_inner_bom and number > 1 else raw.lstrip("\ufeff")).rstrip("\r")
            if fault := _fault_in(line, encoding):
                yield lines
                raise UserError(f"{name}, line {number}: {fault}")
            if number == 1 or (may_be_cr_only and line.strip()):
                may_be_cr_only = number == 1 and "\r" in line.strip()
            lines.append(line)
        if lines and not may_be_cr_only:
            yield lines
            lines = []
    if may_be_cr_only:
        raise UserError(f"{name}, line 1: {_CR_ALONE}")


def _split_at_lf(blocks: Iterator[str]) -> Iterator[list[str]]:
    unfinished = ""
    for block in blocks:
        *finished, unfinished = (unfinished + block).split("\n")
        # An overlong line is passed on at once, so that it is refused without reading the rest.
        yield [*finished, unfinished] if len(unfinished) > MAX_LINE_CHARACTERS else finished
    if unfinished:
        yield [unfinished]


def _fault_in(line: str, encoding: Encoding) -> str | None:
    if len(line) > MAX_LINE_CHARACTERS:
        if "\r" in line:
            return _CR_ALONE
        return (
            f"longer than the limit of {MAX_LINE_CHARACTERS:,} characters. "
            "Put one sentence on each line."
        )
    return undecodable(line, encoding)


def undecodable(text: str, encoding: Encoding) -> str | None:
    """Say why text from `decode_blocks` is not in its encoding, or return None if it is."""
    if (found := _NOT_TEXT.search(text)) is None:
        return None
    if found[0] == "\0":
        return encoding.refusal("it holds a NUL byte, as UTF-16 does")
    return encoding.refusal(f"byte {ord(found[0]) & 0xFF:#04x}")


def uncompressed_name(path: Path) -> str:
    """Return the file's name without `.gz`, `.bz2` or `.xz`."""
    return path.stem if path.suffix.lower() in _COMPRESSIONS else path.name


def format_suffix(path: Path) -> str:
    """Return the suffix that tells a file's format, in lower case: `.tsv` for `A.TSV.gz`."""
    return Path(uncompressed_name(path)).suffix.lower()


def only_copy(path: Path) -> Path | None:
    """Return the file as it is saved, plain or compressed, or None if it is absent.

    Two copies may hold different text, so that raises `UserError`.
    """
    name = uncompressed_name(path)
    alike = path.parent.glob(f"{glob.escape(name)}*")
    copies = sorted(each for each in alike if uncompressed_name(each) == name)
    if len(copies) > 1:
        raise UserError(
            f"{copies[0]} lies beside {copies[1].name}, and they may hold different text. "
            "Move away the one that is not meant."
        )
    return copies[0] if copies else None


@contextmanager
def open_bytes(path: Path) -> Iterator[BufferedIOBase]:
    """Open a file, decompressing it if its suffix says so. A failure to read it is a UserError."""
    compression, opener = _COMPRESSIONS.get(path.suffix.lower(), (None, None))
    try:
        with opener(path) if opener else path.open("rb") as stream:
            yield stream
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as fault:
        if isinstance(fault, OSError) and fault.strerror:
            raise UserError(f"Cannot read {path}: {fault.strerror}.") from None
        raise UserError(f"{path} is not a whole {compression} file: {fault}.") from None


def read_lines(
    path: Path, keep_inner_bom: bool = False, encoding: Encoding = UTF8
) -> Iterator[str]:
    """Yield the lines of a text file, without their line ends."""
    with open_bytes(path) as stream:
        for lines in stream_lines(stream, str(path), keep_inner_bom, encoding):
            yield from lines


def read_pairs(
    first: Path, second: Path, lines: tuple[Iterator[str], Iterator[str]] | None = None
) -> Iterator[tuple[str, str]]:
    """Pair two files' lines, or the `lines` read from them. One may end in more blank lines."""
    counts, has_text, aligned = [0, 0], [False, False], True
    for pair in zip_longest(*lines or map(read_lines, (first, second))):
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


def in_blocks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Group items into lists of `size`. The last may be shorter."""
    iterator = iter(items)
    while block := list(islice(iterator, size)):
        yield block
