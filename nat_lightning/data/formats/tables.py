"""Reads the pairs of a TSV or CSV table, as a script or a spreadsheet saves it."""

import csv
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from nat_lightning.base.errors import UserError
from nat_lightning.data.formats.columns import Pair
from nat_lightning.data.formats.quoting import is_quoted_by_rule, unquote
from nat_lightning.data.formats.reading import PairReader
from nat_lightning.data.formats.table_shape import DELIMITERS, TableShape, filled_width, find_shape
from nat_lightning.text.lines import read_lines


class Table(PairReader):
    """A table's pairs. Its shape and quoting are worked out once, however often it is read."""

    def __iter__(self) -> Iterator[Pair]:
        shape = self._shape
        (source, target), needed = shape.columns, max(shape.columns) + 1
        heading = shape.header and (shape.header[source].strip(), shape.header[target].strip())
        for number, cells in self._quoted_rows() if self._is_quoted else self._plain_rows():
            if not "".join(cells).strip():
                continue
            if len(cells) < needed or (len(cells) > shape.width < filled_width(cells)):
                name = DELIMITERS.get(shape.delimiter, shape.delimiter)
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
    def _shape(self) -> TableShape:
        shape = find_shape(self.path, self.reading)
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
        return has_quotes and is_quoted_by_rule(self._body(), self._shape.columns)

    def _lines(self) -> Iterator[str]:
        return read_lines(self.path, encoding=self.reading.encoding)

    def _body(self) -> Iterator[str]:
        return islice(self._lines(), self._shape.lines_above, None)

    def _plain_rows(self) -> Iterator[tuple[int, list[str]]]:
        shape = self._shape
        for number, line in enumerate(self._body(), shape.lines_above + 1):
            cells = line.split("\t")
            if '"' in line:
                cells = [unquote(cell, shape.is_header_quoted) for cell in cells]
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
