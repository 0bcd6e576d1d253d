"""Files that hold both languages: TSV, JSON lines and Parquet."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nat_lightning.errors import UserError, import_extra
from nat_lightning.text.lines import read_lines

Pair = tuple[str, str]
Fields = tuple[str, str]

_QUOTED = re.compile(r'"(?:[^"]|"")*"')


def read_tsv(path: Path, fields: Fields, needs_header: bool = False) -> Iterator[Pair]:
    """Source, tab, target; or any columns under a header row that names both fields.

    Quotation marks are text, unless they are plainly a spreadsheet's: around a cell that has
    doubled ones inside, or in a file whose header is quoted.
    """
    columns, width, is_first, quotes_cells = (0, 1), 2, True, False
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        cells = line.split("\t")
        if is_first:
            is_first, names = False, [cell.strip().strip('"').lower() for cell in cells]
            headers = [[field.lower() for field in fields]]
            headers += [] if needs_header else [["source", "target"], ["src", "tgt"]]
            if header := next((pair for pair in headers if set(pair) <= set(names)), None):
                columns, width = (names.index(header[0]), names.index(header[1])), len(cells)
                quotes_cells = line.startswith('"')
                continue
            if needs_header:
                raise UserError(
                    f"{path}, line {number}: data.fields names {' and '.join(fields)}, "
                    f"but the header has {', '.join(cells)[:200]}."
                )
        if len(cells) != width:
            raise UserError(
                f"{path}, line {number}: {len(cells)} tab-separated fields where {width} are "
                "expected. A sentence cannot hold a tab, and other columns need a header row."
            )
        yield _unquoted(cells[columns[0]], quotes_cells), _unquoted(cells[columns[1]], quotes_cells)


def _unquoted(cell: str, quotes_cells: bool) -> str:
    if (quotes_cells or '""' in cell) and _QUOTED.fullmatch(cell):
        return cell[1:-1].replace('""', '"')
    return cell


def read_json_lines(path: Path, fields: Fields) -> Iterator[Pair]:
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        try:
            pair = pair_in(json.loads(line), fields, where)
            "".join(pair).encode()  # JSON can escape half of a surrogate pair
        except (json.JSONDecodeError, UnicodeEncodeError) as fault:
            raise UserError(f"{where}: not a line of valid JSON text ({fault}).") from None
        yield pair


def read_parquet(path: Path, fields: Fields) -> Iterator[Pair]:
    parquet, arrow = import_extra("pyarrow.parquet", "hub"), import_extra("pyarrow", "hub")
    try:
        batches = parquet.ParquetFile(path).iter_batches(batch_size=10_000)
        records = (record for batch in batches for record in batch.to_pylist())
        for number, record in enumerate(records, 1):
            yield pair_in(record, fields, f"{path}, row {number}")
    except (arrow.ArrowException, OSError) as fault:
        raise UserError(f"{path} is not a whole Parquet file: {fault}") from None


def pair_in(record: Any, fields: Fields, where: str) -> Pair:
    """The two fields, at the top of the record or, as on the Hub, under "translation"."""
    if isinstance(record, dict) and isinstance(record.get("translation"), dict):
        record = record["translation"]
    if not isinstance(record, dict):
        raise UserError(f"{where}: expected an object with the fields {' and '.join(fields)}.")
    texts = []
    for field in fields:
        if field not in record:
            raise UserError(
                f"{where}: no field {field!r} among {', '.join(record)}. "
                "Name the two with 'data.fields=[SOURCE,TARGET]'."
            )
        if not isinstance(record[field], str | None):
            raise UserError(f"{where}: the field {field!r} is not text.")
        texts.append((record[field] or "").replace("\n", " ").replace("\r", " ").replace("\0", ""))
    return texts[0], texts[1]
