"""How release 0.1.0 read TSV and XML, so that a run that it started resumes on the same pairs."""

from collections.abc import Iterator
from pathlib import Path
from xml.sax.saxutils import unescape

from nat_lightning.base.errors import UserError
from nat_lightning.data.formats.columns import Pair
from nat_lightning.data.formats.markup import read_segments
from nat_lightning.data.formats.quoting import unquote
from nat_lightning.data.formats.reading import Reading
from nat_lightning.text.lines import Encoding, read_lines


def read_tsv(path: Path, reading: Reading) -> Iterator[Pair]:
    """Yield a TSV's pairs. Only a first row with the exact names of the fields is a header."""
    headers = [[name.lower() for name in reading.fields or reading.languages]]
    headers += [] if reading.fields else [["source", "target"], ["src", "tgt"]]
    columns, is_quoted = [0, 1], False
    for index, line in enumerate(filter(str.strip, read_lines(path))):
        cells = line.split("\t")
        if index == 0:
            names = [cell.strip().strip('"').lower() for cell in cells]
            if header := next((pair for pair in headers if set(pair) <= set(names)), None):
                columns, is_quoted = [names.index(name) for name in header], line.startswith('"')
                continue
        if len(cells) <= max(columns):
            raise UserError(f"{path} has a row with too few cells.")
        yield unquote(cells[columns[0]], is_quoted), unquote(cells[columns[1]], is_quoted)


def read_xml(path: Path, encoding: Encoding) -> Iterator[str]:
    """Yield the segments of IWSLT XML, with numeric character references left undecoded."""
    entities = {"&quot;": '"', "&apos;": "'"}
    return (unescape(text, entities) for text in read_segments(path, encoding))
