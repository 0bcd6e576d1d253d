"""IWSLT XML, IWSLT's tagged training text, and WMT SGML, which is not well-formed XML."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.sax.saxutils import unescape

from nat_lightning.errors import UserError
from nat_lightning.text.lines import read_lines

_SEGMENT = re.compile(r"<seg\b[^>]*?(?:/>|>(.*?)(</seg>|(?=<seg\b)|\Z))", re.DOTALL | re.IGNORECASE)
_METADATA = re.compile(r"<(url|talkid|keywords|speaker|reviewer|translator)[ >]")
_HEADING_TAG = re.compile(r"</?(title|description)>")


def read_segments(path: Path) -> Iterator[str]:
    """The text of each <seg>, with entities left alone, as sacrebleu reads WMT's sets."""
    document = "\n".join(read_lines(path))
    for segment in _SEGMENT.finditer(document):
        if segment[2] == "":
            number = document.count("\n", 0, segment.start()) + 1
            raise UserError(f"{path}, line {number}: this <seg> is never closed.")
        yield " ".join((segment[1] or "").split())


def read_xml(path: Path) -> Iterator[str]:
    return (unescape(text, {"&quot;": '"', "&apos;": "'"}) for text in read_segments(path))


def read_xml_as_recipe(path: Path) -> Iterator[str]:
    """The standard IWSLT14 preparation straightens apostrophes and leaves entities alone."""
    return (text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'") for text in read_segments(path))


def read_tagged(path: Path) -> Iterator[str]:
    return (_HEADING_TAG.sub("", line) for line in read_lines(path) if not _METADATA.search(line))
