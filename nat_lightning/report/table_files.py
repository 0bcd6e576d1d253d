"""Defines a table, and writes it as Markdown, CSV or LaTeX with its text escaped."""

import csv
import io
import re
import unicodedata
from dataclasses import dataclass, field, replace

Place = tuple[int, int]  # a cell's row and column


class Numbers(str):
    """A cell's text, such as "38.3 ± 0.5", with its numbers, which CSV puts in separate columns.

    A part's name is added to the column's header. The part `value` keeps the header as it is.
    """

    parts: dict[str, str]

    def __new__(cls, text: str, **parts: str) -> "Numbers":
        cell = super().__new__(cls, text)
        cell.parts = parts
        return cell


@dataclass(frozen=True)
class Table:
    """A table whose cells are already formatted as text."""

    name: str  # its kind, which starts its files' names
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

    def plain(self) -> "Table":
        """Returns the table with at most one number in each cell."""
        headers: list[str] = []
        columns: list[list[str]] = []
        for index, header in enumerate(self.headers):
            cells = (row[index] for row in self.rows)
            split = [each.parts if isinstance(each, Numbers) else {"value": each} for each in cells]
            names = [name for parts in split for name in parts if name != "value" or parts[name]]
            for name in dict.fromkeys(names or ["value"]):
                headers.append(header if name == "value" else f"{header} {name}")
                columns.append([parts.get(name, "") for parts in split])
        return replace(self, headers=headers, rows=[*map(list, zip(*columns, strict=True))])

    def data(self) -> tuple[list[str], list[list[str | float | None]]]:
        """Returns the plain table's headers and rows, with numbers as numbers."""

        def typed(index: int, cell: str) -> str | float | None:
            is_number = index >= self.text_columns and _NUMBER.fullmatch(cell)
            return float(cell) if is_number else cell or None

        plain = self.plain()
        return plain.headers, [[typed(*each) for each in enumerate(row)] for row in plain.rows]


_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~$]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?(e[+-]\d+)?")


def metric_decimals(score: float) -> int:
    """Chooses the decimals for a metric's score, whose scale may end at 1 or at 100."""
    return 4 if abs(score) < 10 else 2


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

    text, table = io.StringIO(), table.plain()
    rows = ([inert(_one_line(cell)) for cell in row] for row in (table.headers, *table.rows))
    csv.writer(text, lineterminator="\n").writerows(rows)
    return f"\ufeff{text.getvalue()}"  # without a BOM, Excel does not read it as UTF-8


# \@nodocument is \relax once a document has begun, and \@captype is defined inside a float.
_OPENING = r"""% Compile this file by itself, \input it, or copy its table. It needs booktabs and graphicx.
% Inside a table or a box of your own, it gives only the tabular.
\expandafter\ifx\csname @nodocument\endcsname\relax
  \begingroup\def\natend{\endgroup}\providecommand\resizebox[3]{#3}%
  \ifnum0\ifinner1\fi\ifcsname @captype\endcsname1\fi>0
    \renewenvironment{FLOAT}{}{}\def\caption[#1]#2{}\def\label#1{}\def\resizebox#1#2#3{#3}\fi
\else
  \documentclass{article}\usepackage{booktabs,graphicx}\usepackage[PAGE,margin=1cm]{geometry}
  \pagestyle{empty}\def\natend{\end{document}}\begin{document}
\fi"""  # noqa: E501
# pdflatex stops at a character that it has no glyph for. XeLaTeX and LuaLaTeX ignore these.
_STAND_IN = r"\def\natchar#1#2{\expandafter\def\csname u8:\detokenize{#1}\endcsname{#2}}%"

_GREEK_LOWER = """alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi omicron
pi rho varsigma sigma tau upsilon varphi chi psi omega"""  # noqa: E501
_GREEK = {
    **{chr(0x3B1 + index): name for index, name in enumerate(_GREEK_LOWER.split())},
    **{
        letter: unicodedata.name(letter).split()[-1].title().replace("Lamda", "Lambda")
        for letter in "ΓΔΘΛΞΠΣΦΨΩ"
    },
}
_SYMBOLS = {"±": "pm", "×": "times", "≤": "leq", "≥": "geq", "→": "rightarrow", "≈": "approx"}
_MARKS = {"†": r"\dagger", "‡": r"\ddagger"}
_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
        **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar\allowbreak{}"},
        **{"[": "{[}", "]": "{]}", "*": "{*}", "`": "{`}", '"': r"\texttt{\char34}"},
        **{mark: f"${symbol}$" for mark, symbol in _MARKS.items()},
        **{character: rf"$\{name}$" for character, name in (_GREEK | _SYMBOLS).items()},
        "\N{GREEK SMALL LETTER OMICRON}": "$o$",
    }
)
# What LaTeX's default font encoding can set: these characters, and these accents on a letter.
_NATIVE = "ßæÆœŒøØłŁșȘțȚ“”’…°\N{LEFT SINGLE QUOTATION MARK}\N{EN DASH}\N{EM DASH}"
_ACCENTED = re.compile("[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]")
_MOST_NARROW_COLUMNS = 5  # a table with more spans both columns of a paper
_LONGEST_CELL = 200  # characters; TeX cannot measure a box much wider than five metres
_TALLEST_PAGE = 16000  # points, for the same reason


def as_latex(table: Table, label: str) -> str:
    """Renders a booktabs table with its caption, shrunk if it is wider than the line."""
    alignment = "l" * table.text_columns + "r" * (len(table.headers) - table.text_columns)
    caption = _escaped(" ".join([f"{table.title}.", table.note, table.legend]))
    rows = [
        [_cell(table, row, column) for column in range(len(cells))]
        for row, cells in enumerate(table.rows)
    ]
    header, *body = (" & ".join(row) + r" \\" for row in [[*map(_escaped, table.headers)], *rows])
    foreign = sorted(filter(_is_foreign, set("".join([caption, header, *body]))))
    # A list of tables is set outside the float, where the stand-ins do not hold.
    short = "".join(_stand_in(c) if c in foreign else c for c in _escaped(table.title))
    height = min(_TALLEST_PAGE, 140 + 12 * (len(rows) + len(caption) // 80))
    kind = "table*" if len(table.headers) > _MOST_NARROW_COLUMNS else "table"
    lines = [
        _OPENING.replace("PAGE", f"paperwidth=20cm,paperheight={height}pt").replace("FLOAT", kind),
        rf"\begin{{{kind}}}%",
        *([_STAND_IN] if foreign else []),
        *(rf"\natchar{{{character}}}{{{_stand_in(character)}}}%" for character in foreign),
        r"\centering",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        *(rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule"),
        *body,
        *(r"\bottomrule", r"\end{tabular}}%"),
        *(rf"\caption[{{{short}}}]{{{caption}}}%", rf"\label{{tab:{label}}}%"),
        *(rf"\end{{{kind}}}%", r"\natend"),
    ]
    return "\n".join(lines) + "\n"


def _cell(table: Table, row: int, column: int) -> str:
    plain = table.rows[row][column]
    text = _escaped(plain if len(plain) <= _LONGEST_CELL else f"{plain[:_LONGEST_CELL]}…")
    if column >= table.text_columns:
        text = re.sub(r"^-(?=\d)", "$-$", text)
    if (row, column) in table.best:
        text = rf"\textbf{{{text}}}"
    if mark := table.marks.get((row, column)):
        text += rf"\rlap{{$^{_MARKS[mark]}$}}"  # of no width, so that the digits stay aligned
    return text


def _escaped(text: str) -> str:
    line = " ".join(unicodedata.normalize("NFC", text).split())
    printable = "".join(filter(str.isprintable, line))
    return re.sub("-(?=-)", "-{}", printable.translate(_ESCAPES))  # "--" would be a dash


def _is_foreign(character: str) -> bool:
    is_accented = character < "\u0180" and _ACCENTED.fullmatch(
        unicodedata.normalize("NFD", character)
    )
    return not (character.isascii() or character in _NATIVE or is_accented)


def _stand_in(character: str) -> str:
    """Returns the letters under a character's accents, or else its code point."""
    letters = unicodedata.normalize("NFKD", character).encode("ascii", "ignore").decode()
    return letters if letters.isalnum() else f"{{[U+{ord(character):04X}]}}"
