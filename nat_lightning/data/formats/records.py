"""Reads pairs from records with a field for each language: JSON lines, Parquet and the Hub."""

import json
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nat_lightning.base.errors import UserError, import_extra
from nat_lightning.data.formats import columns
from nat_lightning.data.formats.source import Pair, PairSource, Reading
from nat_lightning.text.lines import read_lines

_BLOCK_ROWS = 10_000


class Records(PairSource):
    """Records whose two texts are at the top level or, as on the Hub, under "translation"."""

    unit = "row"

    @abstractmethod
    def records(self) -> Iterator[tuple[int, Any]]:
        """Yield each record with its number."""

    def pairs(self) -> Iterator[Pair]:
        chosen: dict[tuple[str, ...], Pair | None] = {}  # by the first record that has these keys
        wanted = self.reading.fields or self.reading.languages
        for number, record in self.records():
            if isinstance(record, dict) and isinstance(record.get("translation"), dict):
                record = record["translation"]
            elif isinstance(record, list) and columns.columns_at(wanted):
                record = {str(position): value for position, value in enumerate(record, 1)}
            if not isinstance(record, dict):
                raise self.fault(number, f"expected an object with {' and '.join(wanted)}.")
            if (keys := tuple(record)) not in chosen:
                chosen[keys] = self._fields_in(record)
            if fields := chosen[keys]:
                self.fields = fields
                yield self._text(record, fields[0], number), self._text(record, fields[1], number)
            elif record.get("translation", {}) is None:  # a row without either text
                yield "", ""
            else:
                missing = next(field for field in wanted if field not in record)
                raise self.fault(
                    number,
                    f"no field {missing!r} among {', '.join(keys)}. "
                    "Name the two with 'data.fields=[SOURCE,TARGET]'.",
                )

    def _fields_in(self, record: dict[str, Any]) -> Pair | None:
        """Match a record's keys as a table's headings are matched."""
        keys, fields, languages = list(record), self.reading.fields, self.reading.languages
        wanted = fields or languages
        exact = wanted if wanted[0] in record and wanted[1] in record else None
        if exact and (fields or not any(columns.are_numbers([str(record[key])]) for key in exact)):
            return exact
        if fields:
            found = columns.columns_of_names(keys, fields)
        else:
            found = columns.columns_of_text(keys, [list(map(str, record.values()))], languages)
        return (keys[found[0]], keys[found[1]]) if found else exact

    def _text(self, record: dict[str, Any], field: str, number: int) -> str:
        if not isinstance(text := record[field], str | None):
            raise self.fault(number, f"the field {field!r} is not text.")
        try:
            (text := text or "").encode()  # JSON can escape half of a surrogate pair
        except UnicodeEncodeError as fault:
            raise self.fault(number, f"not valid JSON text ({fault}).") from None
        return text.replace("\n", " ").replace("\r", " ").replace("\0", "")

    def fault(self, number: int, cause: str) -> UserError:
        """Return the error for one record."""
        return UserError(f"{self.name}, {self.unit} {number}: {cause}")


class JsonLines(Records):
    """A file with a record on each line."""

    unit = "line"

    def records(self) -> Iterator[tuple[int, Any]]:
        for number, line in enumerate(read_lines(self.path, encoding=self.reading.encoding), 1):
            try:
                if line.strip():
                    yield number, json.loads(line)
            except (json.JSONDecodeError, RecursionError) as fault:
                raise self.fault(number, f"not a line of valid JSON text ({fault}).") from None


class Parquet(Records):
    """A Parquet file."""

    def records(self) -> Iterator[tuple[int, Any]]:
        parquet, arrow = import_extra("pyarrow.parquet", "hub"), import_extra("pyarrow", "hub")
        try:
            batches = parquet.ParquetFile(self.path).iter_batches(batch_size=_BLOCK_ROWS)
            yield from enumerate((record for batch in batches for record in batch.to_pylist()), 1)
        except (arrow.ArrowException, OSError) as fault:
            raise UserError(f"{self.path} is not a whole Parquet file: {fault}") from None
        except (UnicodeDecodeError, OverflowError) as fault:  # Parquet checks no text or date
            raise UserError(f"{self.path} holds a value that cannot be read: {fault}.") from None


class HubSplit(Records):
    """A split of a Hugging Face dataset. The subset defaults to the language pair."""

    def __init__(self, dataset: str, subset: str | None, split: str, reading: Reading) -> None:
        super().__init__(Path(dataset), reading)
        datasets = import_extra("datasets", "hub")
        try:
            if subset is None:
                subsets = datasets.get_dataset_config_names(dataset)
                pairs = ("-".join(reading.languages), "-".join(reversed(reading.languages)))
                subset = next((name for name in subsets if name.endswith(pairs)), None)
            self._rows = datasets.load_dataset(dataset, subset, split=split).with_format("arrow")
        except Exception as fault:  # its errors have no common base
            raise UserError(
                f"Cannot load the {split} split of the dataset {dataset}: "
                + " ".join(str(fault).split())
            ) from None
        self.name, self._split = f"{dataset} ({split})", split
        self.files = [Path(cached["filename"]) for cached in self._rows.cache_files]

    def fingerprint(self) -> list[object]:
        return [*super().fingerprint(), self._split]  # which may be a slice of the files

    def records(self) -> Iterator[tuple[int, Any]]:
        for start in range(0, len(self._rows), _BLOCK_ROWS):
            yield from enumerate(self._rows[start : start + _BLOCK_ROWS].to_pylist(), start + 1)
