"""Reads pairs from records with a field for each language: JSON lines, Parquet and the Hub."""

import json
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from nat_lightning.base.errors import UserError, import_extra
from nat_lightning.data.formats import columns
from nat_lightning.data.formats.columns import Columns, Pair, Reading
from nat_lightning.text.lines import read_lines


def read_json_lines(path: Path, reading: Reading) -> Iterator[Pair]:
    """Yield the pair in each line of a JSON lines file."""
    for number, line in enumerate(read_lines(path, encoding=reading.encoding), 1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        try:
            pair = pair_in(json.loads(line), reading, where)
            "".join(pair).encode()  # JSON can escape half of a surrogate pair
        except (json.JSONDecodeError, UnicodeEncodeError, RecursionError) as fault:
            raise UserError(f"{where}: not a line of valid JSON text ({fault}).") from None
        yield pair


def read_parquet(path: Path, reading: Reading) -> Iterator[Pair]:
    """Yield the pair in each row of a Parquet file."""
    parquet, arrow = import_extra("pyarrow.parquet", "hub"), import_extra("pyarrow", "hub")
    try:
        batches = parquet.ParquetFile(path).iter_batches(batch_size=10_000)
        records = (record for batch in batches for record in batch.to_pylist())
        for number, record in enumerate(records, 1):
            yield pair_in(record, reading, f"{path}, row {number}")
    except (arrow.ArrowException, OSError) as fault:
        raise UserError(f"{path} is not a whole Parquet file: {fault}") from None
    except (UnicodeDecodeError, OverflowError) as fault:  # Parquet does not check text or dates
        raise UserError(f"{path} holds a value that cannot be read: {fault}.") from None


def pair_in(record: Any, reading: Reading, where: str) -> Pair:
    """Return a record's two texts, from its top level or, as on the Hub, from "translation"."""
    fields = reading.fields or reading.languages
    if isinstance(record, dict) and isinstance(record.get("translation"), dict):
        record = record["translation"]
    elif isinstance(record, list) and columns.columns_at(fields):
        record = {str(position): value for position, value in enumerate(record, 1)}
    if not isinstance(record, dict):
        raise UserError(f"{where}: expected an object with the fields {' and '.join(fields)}.")
    if fields[0] not in record or fields[1] not in record:
        keys = tuple(record)
        if (found := _columns(keys, reading)) is None:
            if record.get("translation", {}) is None:  # a row without either text
                return "", ""
            missing = next(field for field in fields if field not in record)
            raise UserError(
                f"{where}: no field {missing!r} among {', '.join(keys)}. "
                "Name the two with 'data.fields=[SOURCE,TARGET]'."
            )
        fields = keys[found[0]], keys[found[1]]
    texts = []
    for field in fields:
        if not isinstance(record[field], str | None):
            raise UserError(f"{where}: the field {field!r} is not text.")
        texts.append((record[field] or "").replace("\n", " ").replace("\r", " ").replace("\0", ""))
    return texts[0], texts[1]


@lru_cache(maxsize=64)
def _columns(keys: tuple[str, ...], reading: Reading) -> Columns | None:
    """Match a record's keys as a table's headings are matched."""
    if reading.fields:
        return columns.columns_of_names(keys, reading.fields)
    return columns.columns_of_languages(keys, reading.languages) or columns.columns_of_roles(keys)
