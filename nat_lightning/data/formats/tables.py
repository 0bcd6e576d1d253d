"""Reads the pairs of a TSV or CSV table, as a script or a spreadsheet saves it."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

from nat_lightning.base.errors import UserError
from nat_lightning.data.formats import columns as headings
from nat_lightning.data.formats.columns import Columns
from nat_lightning.data.formats.source import Pair, PairSource, Reading
from nat_lightning.text.lines import format_suffix, read_lines

_DELIMITERS = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "bar"}
_HEAD_LINES = 200  # examined for the delimiter and the number of columns
_TITLE_LINES = 20  # the most that may stand above the header, not counting empty rows
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[\s,;]*', re.IGNORECASE)  # Excel's hint
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
# Which cells a program puts in quotes. Python and LibreOffice follow the first rule, Excel adds
# the list separator, and R quotes all text.
_QUOTING_RULES = [
    re.compile(rule)
    for rule in ('["\t\n]', '["\t\n,]', '["\t\n;]', '["\t\n,;]', "[\t\n,]", r"[\s\S]")
]
_LETTER = re.compile(r"[^\W\d_]")
# A rule must explain this many quoted cells for each cell that breaks it, as an edit by hand may.
_FITS_PER_MISFIT = 20
_HOPELESS_MISFITS = 10_000


@dataclass(frozen=True)
class _Shape:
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

    def at(self, columns: Columns) -> Pair:
        """Return the text in these columns. A cell that the row lacks is empty."""
        source, target = ("".join(self.cells[each : each + 1]).strip() for each in columns)
        return source, target


class Table(PairSource):
    """A table's pairs. Its shape and quoting are worked out once, however often it is read."""

    def pairs(self) -> Iterator[Pair]:
        shape = self._shape
        (source, target), needed = shape.columns, max(shape.columns) + 1
        heading = shape.header and (shape.header[source].strip(), shape.header[target].strip())
        names = heading if heading and all(heading) else (str(source + 1), str(target + 1))
        self.fields = names[0], names[1]
        for number, cells in self._quoted_rows() if self._is_quoted else self._plain_rows():
            if not "".join(cells).strip():
                continue
            if len(cells) < needed or (len(cells) > shape.width < _filled_width(cells)):
                name = _DELIMITERS.get(shape.delimiter, shape.delimiter)
                raise UserError(
                    f"{self.path}, line {number}: {len(cells)} {name}-separated fields where "
                    f"{shape.width} are expected. A cell with a {name} or a line break in it "
                    "must be in double quotes."
                )
            pair = cells[source].replace("\n", " "), cells[target].replace("\n", " ")
            # Tables that were concatenated repeat their header, perhaps in the other order.
            if pair[::-1] == heading:
                source, target = target, source
            elif pair != heading:
                yield pair

    @cached_property
    def _shape(self) -> _Shape:
        shape = _find_shape(self.path, self.reading)
        above = islice(self._lines(), max(0, shape.lines_above - 1))
        # A title fills one cell. A fuller row might have been a pair, so the user is told.
        filled = ([c for c in line.split(shape.delimiter) if c.strip(' "')] for line in above)
        self.skipped += Counter({"above the header": sum(len(each) > 1 for each in filled)})
        return shape

    @cached_property
    def _is_quoted(self) -> bool:
        if self._shape.delimiter != "\t":
            return True
        has_quotes = any('"' in line for line in self._body())
        return has_quotes and _is_quoted_by_rule(self._body(), self._shape.columns)

    def _lines(self) -> Iterator[str]:
        return read_lines(self.path, encoding=self.reading.encoding)

    def _body(self) -> Iterator[str]:
        return islice(self._lines(), self._shape.lines_above, None)

    def _plain_rows(self) -> Iterator[tuple[int, list[str]]]:
        shape = self._shape
        for number, line in enumerate(self._body(), shape.lines_above + 1):
            cells = line.split("\t")
            if '"' in line:
                cells = [_unquote(cell, shape.is_header_quoted) for cell in cells]
            yield number, cells

    def _quoted_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row with the number of the line on which it starts."""
        shape = self._shape
        reader = csv.reader(
            (line.replace("\r", " ") + "\n" for line in self._body()),
            delimiter=shape.delimiter,
            skipinitialspace=shape.delimiter != "\t",
            strict=True,
        )
        number = shape.lines_above + 1
        try:
            for cells in reader:
                yield number, cells if shape.delimiter == "\t" else [c.strip(" ") for c in cells]
                number = shape.lines_above + reader.line_num + 1
        except csv.Error as fault:
            raise UserError(
                f"{self.path}, line {number}: a cell's quotation marks do not match ({fault}). "
                'A cell that starts with " must end with it, and double each one inside.'
            ) from None


def _find_shape(path: Path, reading: Reading) -> _Shape:
    """Work out a table's shape. Raises `UserError` rather than guess a direction."""
    numbered = enumerate(read_lines(path, encoding=reading.encoding), 1)
    head = list(islice(((n, t) for n, t in numbered if t.strip('\t,;|" \xa0')), _HEAD_LINES))
    is_csv = format_suffix(path) == ".csv"
    if head and (hint := _SEPARATOR_LINE.fullmatch(head[0][1])):
        delimiters, head = [hint[1]], head[1:]
    elif not is_csv and any("\t" in line for _, line in head):
        delimiters = ["\t"]
    else:
        delimiters = list(_DELIMITERS)
    if not head:
        raise UserError(f"{path} is empty.")
    tables = {each: list(_rows(head, each)) for each in delimiters}
    shapes = [
        shape
        for delimiter, rows in tables.items()
        for shape in _shapes_with_header(delimiter, rows, reading)
    ]

    def plausibility(shape: _Shape) -> tuple[int, bool]:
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
            yield _Row(number, line, [_unquote(cell, True) for cell in line.split("\t")])
        return
    lines = (line.replace("\r", " ")[: csv.field_size_limit() // len(head)] for _, line in head)
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
    for cells in reader:
        yield _Row(head[reader.line_num - 1][0], head[start][1], cells)
        start = reader.line_num


def _filled_width(cells: list[str]) -> int:
    """Return the number of cells up to the last that holds text."""
    return next((n for n in range(len(cells), 0, -1) if cells[n - 1].strip()), 0)


def _usual_width(rows: list[_Row]) -> int:
    widths = Counter(width for row in rows if (width := _filled_width(row.cells)) > 1)
    return widths.most_common(1)[0][0] if widths else 1


def _shapes_with_header(delimiter: str, rows: list[_Row], reading: Reading) -> Iterator[_Shape]:
    fields = reading.fields
    # Numbers are positions, unless they are the very first row's headings.
    top = rows[: 1 if fields and headings.columns_at(fields) else _TITLE_LINES + 1]
    for index, row in enumerate(top):
        if fields:
            columns = headings.columns_of_names(row.cells, fields)
        else:
            below = [each.cells for each in rows[index + 1 :]]
            columns = headings.columns_of_text(row.cells, below, reading.languages)
        if columns and (fields or not _hold_languages(columns, rows, reading)):
            yield _below(row, delimiter, columns)


def _hold_languages(columns: Columns, rows: list[_Row], reading: Reading) -> bool:
    """Tell whether the columns hold each row's languages, and its sentences are elsewhere."""
    top = [row for row in rows[: _TITLE_LINES + 1] if max(columns) < len(row.cells)]
    pairs = (row.at(columns) for row in top if _filled_width(row.cells) > 3)
    count = sum(bool(headings.columns_of_languages(pair, reading.languages)) for pair in pairs)
    return count > max(2, len(top) // 2)


def _below(header: _Row, delimiter: str, columns: Columns) -> _Shape:
    cells, is_quoted = tuple(header.cells), header.line.startswith('"')
    return _Shape(delimiter, columns, len(cells), header.number, cells, is_quoted)


def _past_second_header(shape: _Shape, rows: list[_Row], reading: Reading) -> _Shape:
    """Skip a second row of headings, as where "Source, Target" stands under the languages."""
    if row := next((row for row in rows if row.number > shape.lines_above), None):
        cells = row.at(shape.columns)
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
            f"{path} could be {_DELIMITERS[best]}-separated or {_DELIMITERS[others[0]]}-separated. "
            f"Add a header row, or a first line such as sep={others[0]}"
        )
    return best


def _shape_by_position(path: Path, delimiter: str, rows: list[_Row], reading: Reading) -> _Shape:
    """Shape a table in which no header names the columns."""
    width = max(2, _usual_width(rows))
    top = rows[: _TITLE_LINES + 1]
    first = next((row for row in top if _filled_width(row.cells) > 1), rows[0])
    where = f"{path}, line {first.number}"
    shown = ", ".join(first.cells[: _filled_width(first.cells)])[:200]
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
        is_wide = min(width, _filled_width(first.cells)) > 2
        if header or is_wide or not is_plain or _names_one_language(first, reading):
            raise UserError(
                f"{where}: cannot tell which columns hold {' and '.join(reading.languages)}, from "
                f"{shown}. Name the source and the target with 'data.fields=[SOURCE,TARGET]', "
                "by their headings or their positions, as in 'data.fields=[2,1]'."
            )
        width = 2
    pairs = [row.at(columns) for row in rows if row.number >= first.number]
    if header is None and headings.start_with_headings(pairs, reading.languages):
        header = first
    if header is None:
        # Leading rows that fill only their first cell are a title.
        return _Shape(delimiter, columns, max(width, max(columns) + 1), first.number - 1)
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
            cells = row.at(columns)
            if headings.columns_of_languages(cells, reading.languages):
                return row
            if row is first and headings.look_like_headings(cells, reading.languages):
                return row
    return None


def _names_one_language(row: _Row, reading: Reading) -> bool:
    """Tell whether just one cell names one of our languages, as half of a header would."""
    sides = (headings.columns_of_language(row.cells, each) for each in reading.languages)
    return any(len(found) == 1 and len(row.cells[found[0]].split()) == 1 for found in sides)


def _unquote(cell: str, is_any_quoted: bool) -> str:
    """Remove a cell's outer quotes if it has doubled ones inside, or if any cell may be quoted."""
    if (is_any_quoted or '""' in cell) and _QUOTED.fullmatch(cell):
        return cell[1:-1].replace('""', '"')
    return cell


def _is_quoted_by_rule(lines: Iterable[str], columns: Columns) -> bool:
    """Tell whether one quoting rule explains where these rows have their quotation marks.

    The quotes of a plain file follow no rule: they stand inside cells, or round only some of the
    cells that hold a comma.
    """
    fits, misfits = [0] * len(_QUOTING_RULES), [0] * len(_QUOTING_RULES)
    width = 2
    try:
        for cells, raw in _rows_with_their_text(lines):
            # A quote that a sentence opens and a later one closes would swallow the tabs between.
            if '"' in raw and any(
                "\t" in cell and ("\n" in cell or len(cells) < width) for cell in cells
            ):
                return False
            width = len(cells) if len(cells) > 1 else width
            for cell, is_quoted in _cells_in(columns, cells, raw):
                for index, rule in enumerate(_QUOTING_RULES):
                    if bool(rule.search(cell)) != is_quoted:
                        misfits[index] += 1
                    else:
                        fits[index] += is_quoted
            if min(misfits) > _HOPELESS_MISFITS:
                return False
    except csv.Error:
        return False
    return any(fit > _FITS_PER_MISFIT * misfit for fit, misfit in zip(fits, misfits, strict=True))


def _rows_with_their_text(lines: Iterable[str]) -> Iterator[tuple[list[str], str]]:
    consumed: list[str] = []

    def feed() -> Iterator[str]:
        for line in lines:
            consumed.append(line.replace("\r", " ") + "\n")
            yield consumed[-1]

    for cells in csv.reader(feed(), delimiter="\t", strict=True):
        yield cells, "".join(consumed)
        consumed.clear()


def _cells_in(columns: Columns, cells: list[str], raw: str) -> Iterator[tuple[str, bool]]:
    """Yield the cells of these columns, and whether each was quoted. Numbers never need to be."""
    start = 0
    for column, cell in enumerate(cells[: max(columns) + 1]):
        is_quoted = raw.startswith('"', start)
        start += len(cell) + 1 + (2 + cell.count('"') if is_quoted else 0)
        if column in columns and _LETTER.search(cell):
            yield cell, is_quoted
