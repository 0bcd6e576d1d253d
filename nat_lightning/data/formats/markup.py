"""Reads IWSLT XML, IWSLT's tagged training text, and WMT SGML, which is not well-formed XML."""

import html
import re
from collections.abc import Iterator
from pathlib import Path

from nat_lightning.base.errors import UserError
from nat_lightning.text.lines import Encoding, read_lines

_SEGMENT = re.compile(r"<seg\b[^>]*?(?:/>|>(.*?)(</seg>|(?=<seg\b)|\Z))", re.DOTALL | re.IGNORECASE)
_METADATA = re.compile(r"<(url|talkid|keywords|speaker|reviewer|translator)[ >]")
_HEADING_TAG = re.compile(r"</?(title|description)>")
_REFERENCE = re.compile(r"&(#[0-9]{1,8}|#[xX][0-9a-fA-F]{1,8}|amp|lt|gt|quot|apos);")


def read_segments(path: Path, encoding: Encoding) -> Iterator[str]:
    """Yield the text of each <seg>, with entities left alone, as sacrebleu reads WMT's sets."""
    document = "\n".join(read_lines(path, encoding=encoding))
    for segment in _SEGMENT.finditer(document):
        if segment[2] == "":
            number = document.count("\n", 0, segment.start()) + 1
            raise UserError(f"{path}, line {number}: this <seg> is never closed.")
        yield " ".join((segment[1] or "").split())


def read_xml(path: Path, encoding: Encoding) -> Iterator[str]:
    """Yield the text of each <seg>, with XML's entities and character references decoded."""
    for text in read_segments(path, encoding):
        decoded = _REFERENCE.sub(lambda found: html.unescape(found[0]), text)
        yield re.sub(r"[\t\r\n]+", " ", decoded)


def read_xml_as_recipe(path: Path, encoding: Encoding) -> Iterator[str]:
    """Read as the standard IWSLT14 preparation does: straight apostrophes, undecoded entities."""
    segments = read_segments(path, encoding)
    return (text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'") for text in segments)


def read_tagged(path: Path, encoding: Encoding) -> Iterator[str]:
    """Yield the sentences, titles and descriptions of IWSLT's `train.tags.*` files."""
    lines = read_lines(path, encoding=encoding)
    return (_HEADING_TAG.sub("", line) for line in lines if not _METADATA.search(line))
