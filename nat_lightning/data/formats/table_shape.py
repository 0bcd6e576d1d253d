"""Finds a TSV or CSV table's delimiter, header and columns from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from nat_lightning.base.errors import UserError
from nat_lightning.data.formats import columns as headings
from nat_lightning.data.formats.by_name import format_suffix
from nat_lightning.data.formats.columns import Columns
from nat_lightning.data.formats.quoting import unquote
from nat_lightning.data.formats.reading import Reading
from nat_lightning.text.lines import read_lines

DELIMITERS = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "bar"}
_HEAD_LINES = 200  # examined for the delimiter and the number of columns
_TITLE_LINES = 20  # the most that may stand above the header, not counting empty rows
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[\s,;]*', re.IGNORECASE)  # Excel's hint
_ASK = "Name the source and the target with 'data.fields=[SOURCE,TARGET]'"


@dataclass(frozen=True)
class TableShape:
    """Where a table's pairs are."""

    delimiter: str
    columns: Columns  # of the source and the target, from 0
    width: int  # a row with text in more cells has a stray delimiter
    lines_above: int  # the title and the header
    header: tuple[str, ...] = ()
    is_header_quoted: bool = False


@dataclass(frozen=True)
class _Row:
    number: int
    line: str
    cells: list[str]


def find_shape(path: Path, reading: Reading) -> TableShape:
    """Work out a table's shape. Raises `UserError` rather than guess a direction."""
    numbered = enumerate(read_lines(path, encoding=reading.encoding), 1)
    head = list(islice(((n, t) for n, t in numbered if t.strip('\t,;|" \xa0')), _HEAD_LINES))
    is_csv = format_suffix(path) == ".csv"
    if head and (hint := _SEPARATOR_LINE.fullmatch(head[0][1])):
        delimiters, head = [hint[1]], head[1:]
    elif not is_csv and any("\t" in line for _, line in head):
        delimiters = ["\t"]
    else:
        delimiters = list(DELIMITERS)
    if not head:
        raise UserError(f"{path} is empty.")
    tables = {each: list(_rows(head, each)) for each in delimiters}
    shapes = [
        shape
        for delimiter, rows in tables.items()
        for shape in _shapes_with_header(delimiter, rows, reading)
    ]

    def plausibility(shape: TableShape) -> tuple[int, bool]:
        # A title such as "German, English" can pass for a header, but not of the table's width.
        fitting = sum(len(row.cells) == shape.width for row in tables[shape.delimiter])
        return fitting, headings.columns_of_languages(shape.header, reading.languages) is not None

    if shapes:
        shape = max(shapes, key=plausibility)
        return _past_second_header(shape, tables[shape.delimiter], reading)
    delimiter = _delimiter_without_header(path, tables, reading)
    return _shape_by_position(path, delimiter, tables[delimiter], reading)


def _rows(head: list[tuple[int, str]], delimiter: str) -> Iterator[_Row]:
    """Split the first lines into cells, leniently: their quoting is not yet known."""
    if delimiter == "\t":
        for number, line in head:
            yield _Row(number, line, [unquote(cell, True) for cell in line.split("\t")])
        return
    lines = (line.replace("\r", " ")[: csv.field_size_limit() // len(head)] for _, line in head)
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
    for cells in reader:
        yield _Row(head[reader.line_num - 1][0], head[start][1], cells)
        start = reader.line_num


def filled_width(cells: list[str]) -> int:
    """Return the number of cells up to the last that holds text."""
    return next((n for n in range(len(cells), 0, -1) if cells[n - 1].strip()), 0)


def _usual_width(rows: list[_Row]) -> int:
    widths = Counter(width for row in rows if (width := filled_width(row.cells)) > 1)
    return widths.most_common(1)[0][0] if widths else 1


def _shapes_with_header(delimiter: str, rows: list[_Row], reading: Reading) -> Iterator[TableShape]:
    fields = reading.fields
    # Numbers are positions, unless they are the very first row's headings.
    for row in rows[: 1 if fields and headings.columns_at(fields) else _TITLE_LINES + 1]:
        if fields:
            columns = headings.columns_of_names(row.cells, fields)
        else:
            columns = headings.columns_of_languages(row.cells, reading.languages)
            columns = columns or headings.columns_of_roles(row.cells)
        if columns and (fields or not _hold_languages(columns, rows, reading)):
            yield _below(row, delimiter, columns)


def _hold_languages(columns: Columns, rows: list[_Row], reading: Reading) -> bool:
    """Tell whether the columns hold each row's languages, and its sentences are elsewhere."""
    top = [row.cells for row in rows[: _TITLE_LINES + 1] if max(columns) < len(row.cells)]
    pairs = ([cells[column] for column in columns] for cells in top if filled_width(cells) > 3)
    count = sum(bool(headings.columns_of_languages(pair, reading.languages)) for pair in pairs)
    return count > max(2, len(top) // 2)


def _below(header: _Row, delimiter: str, columns: Columns) -> TableShape:
    cells, is_quoted = tuple(header.cells), header.line.startswith('"')
    return TableShape(delimiter, columns, len(cells), header.number, cells, is_quoted)


def _past_second_header(shape: TableShape, rows: list[_Row], reading: Reading) -> TableShape:
    """Skip a second row of headings, as where "Source, Target" stands under the languages."""
    row = next((row for row in rows if row.number > shape.lines_above), None)
    if row is not None and max(shape.columns) < len(row.cells):
        cells = [row.cells[column] for column in shape.columns]
        if headings.columns_of_roles(cells) or (
            headings.columns_of_languages(cells, reading.languages) == (0, 1)
        ):
            return replace(shape, lines_above=row.number)
    return shape


def _delimiter_without_header(path: Path, tables: dict[str, list[_Row]], reading: Reading) -> str:
    """Choose the delimiter that cuts the most rows into the same number of cells."""

    def regular_rows(delimiter: str) -> int:
        widths = Counter(len(row.cells) for row in tables[delimiter] if len(row.cells) > 1)
        return max(widths.values(), default=0)

    best, *others = sorted(tables, key=regular_rows, reverse=True)
    if not regular_rows(best):
        raise UserError(
            f"{path} is not a table: its lines have only one column. "
            "For one file a language, write {lang} in the pattern."
        )
    if reading.fields and others and regular_rows(others[0]) == regular_rows(best):
        raise UserError(
            f"{path} could be {DELIMITERS[best]}-separated or {DELIMITERS[others[0]]}-separated. "
            f"Add a header row, or a first line such as sep={others[0]}"
        )
    return best


def _shape_by_position(
    path: Path, delimiter: str, rows: list[_Row], reading: Reading
) -> TableShape:
    """Shape a table in which no header names the columns."""
    width = max(2, _usual_width(rows))
    top = rows[: _TITLE_LINES + 1]
    first = next((row for row in top if filled_width(row.cells) > 1), rows[0])
    where = f"{path}, line {first.number}"
    shown = ", ".join(first.cells[: filled_width(first.cells)])[:200]
    columns = headings.columns_at(reading.fields or ("1", "2"))
    if columns is None:
        raise UserError(
            f"{where}: data.fields names {' and '.join(reading.fields or ())}, but the header has "
            f"{shown}. Each name must head one column. Positions work too: 'data.fields=[2,1]'."
        )
    if max(columns) >= max(len(row.cells) for row in rows):
        raise UserError(
            f"{where}: data.fields asks for column {max(columns) + 1}, but there are {width}."
        )
    header = _header_over(columns, top, first, reading)
    if reading.fields is None:
        # A plain .tsv is by definition source, tab, target. Nothing else has a customary order.
        is_plain = format_suffix(path) == ".tsv" and delimiter == "\t"
        is_wide = min(width, filled_width(first.cells)) > 2
        if header or is_wide or not is_plain or _names_one_language(first, reading):
            raise UserError(
                f"{where}: cannot tell which columns hold {' and '.join(reading.languages)}, from "
                f"{shown}. {_ASK}, by their headings or their positions, as in 'data.fields=[2,1]'."
            )
        width = 2
    if header is None:
        # Leading rows that fill only their first cell are a title.
        return TableShape(delimiter, columns, max(width, max(columns) + 1), first.number - 1)
    if headings.columns_of_languages(header.cells, reading.languages) == columns[::-1]:
        raise UserError(
            f"{path}, line {header.number}: data.fields makes {header.cells[columns[0]]} the "
            f"source, but data.src is {reading.languages[0]}. Swap the fields, or leave them out."
        )
    return _below(header, delimiter, columns)


def _header_over(columns: Columns, top: list[_Row], first: _Row, reading: Reading) -> _Row | None:
    """Find a header for columns that were chosen by position, so that it is not read as a pair."""
    for row in top:
        if max(columns) < len(row.cells):
            cells = row.cells[columns[0]].strip(), row.cells[columns[1]].strip()
            if headings.columns_of_languages(cells, reading.languages):
                return row
            if row is first and headings.look_like_headings(cells, reading.languages):
                return row
    return None


def _names_one_language(row: _Row, reading: Reading) -> bool:
    """Tell whether just one cell names one of our languages, as half of a header would."""
    sides = (headings.columns_of_language(row.cells, each) for each in reading.languages)
    return any(len(found) == 1 and len(row.cells[found[0]].split()) == 1 for found in sides)
