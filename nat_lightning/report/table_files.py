"""Defines a table of text, and writes it as Markdown or CSV with that text escaped."""

import csv
import io
import re
from dataclasses import dataclass, field

Place = tuple[int, int]  # a cell's row and column


@dataclass(frozen=True)
class Table:
    """A table whose cells are already formatted as text."""

    name: str  # its kind and number, as in "details_1"
    title: str
    headers: list[str]
    rows: list[list[str]]
    note: str = ""
    text_columns: int = 2  # columns after these hold numbers, and are aligned right
    subject: str = ""  # the test set, corpus or model, which goes into its files' names
    # Only the page and LaTeX show the rest, so that scripts read plain numbers.
    best: frozenset[Place] = frozenset()
    marks: dict[Place, str] = field(default_factory=dict)
    legend: str = ""


_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~$]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def _one_line(text: str) -> str:
    return " ".join(text.split())


def as_markdown(table: Table) -> str:
    """Renders a Markdown table, followed by its note."""

    def escaped(text: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", _one_line(text))

    rule = ["---" if index < table.text_columns else "--:" for index in range(len(table.headers))]
    rows = [[*map(escaped, table.headers)], rule, *([*map(escaped, row)] for row in table.rows)]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + f"\n{escaped(table.note)}\n"


def as_csv(table: Table) -> str:
    """Renders CSV in which a spreadsheet takes no cell for a formula."""

    def inert(cell: str) -> str:
        is_formula = cell.startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(cell)
        return f"'{cell}" if is_formula else cell

    text = io.StringIO()
    rows = ([inert(_one_line(cell)) for cell in row] for row in (table.headers, *table.rows))
    csv.writer(text, lineterminator="\n").writerows(rows)
    return f"\ufeff{text.getvalue()}"  # without a BOM, Excel does not read it as UTF-8
