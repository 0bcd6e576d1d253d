"""A sentence's translation as it forms, drawn for a terminal or as a table for a notebook."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from nat_lightning.inference.backend import NOTHING, Stage

Stages = Sequence[Mapping[str, Any]]


class Trace(list[dict[str, Any]]):
    """A dictionary for each layer of each pass. It prints as a table, in a notebook in colour."""

    @classmethod
    def of(cls, stages: Sequence[Stage]) -> "Trace":
        keys = "layer", "tokens", "probabilities", "masked", "text"
        return cls({"pass": s.iteration, **{key: getattr(s, key) for key in keys}} for s in stages)

    def __str__(self) -> str:
        return "\n".join(line.plain for line in text_lines(self))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        if self:
            yield text_key(self)
            yield from text_lines(self, options.max_width)

    def _repr_html_(self) -> str:
        return html_table(self)

    def as_text(self, colour: bool = False) -> str:
        """Draw aligned columns. With `colour`, they have a key and fit the terminal's width."""
        if not colour:
            return str(self)
        console = Console(force_terminal=True, force_jupyter=False)
        with console.capture() as drawn:
            console.print(self)
        return drawn.get().removesuffix("\n")


class _Style(NamedTuple):
    terminal: str  # a style of rich
    notebook: str  # CSS


class _Cell(NamedTuple):
    text: str
    style: _Style


_SURE = _Style("green", "color:#000;background:#c8ecc8")
_UNSURE = _Style("yellow", "color:#000;background:#f8e8b0")
_DOUBTFUL = _Style("red", "color:#000;background:#f6c4c4")
_QUIET = _Style("dim", "opacity:0.6")


def text_lines(stages: Stages, width: int | None = None) -> Iterator[Text]:
    """Yield a line for each stage. Columns that do not fit in `width` go on in a further block."""
    labels = [f"pass {stage['pass']:<2} layer {stage['layer']:<2}" for stage in stages]
    rows = [_cells(stage) for stage in stages]
    sizes = [
        max(cell_len(row[column].text) for row in rows if column < len(row))
        for column in range(max(map(len, rows), default=0))
    ]
    room = None if width is None else width - max(map(len, labels), default=0)
    for block in _blocks(sizes, room):
        if block.start:
            yield Text()
        for label, row in zip(labels, rows, strict=True):
            line = Text.assemble((label, _QUIET.terminal))
            for cell, size in zip(row[block], sizes[block], strict=False):
                line.append(" ").append(cell.text, cell.style.terminal)
                line.append(" " * (size - cell_len(cell.text)))
            line.rstrip()
            yield line


def text_key(stages: Stages) -> Text:
    """Make the line that explains the colours and marks."""
    return Text("  ").join(Text(cell.text, cell.style.terminal) for cell in _key(stages))


def html_table(stages: Stages) -> str:
    """Draw a row for each stage, each token over its probability, then the text and the key."""
    rows = []
    for stage in stages:
        cells = "".join(
            f'<td style="text-align:center;{cell.style.notebook}">{escape(cell.text)}<br>'
            f"<small>{'' if cell.style is _QUIET else f'{probability:.2f}'}</small></td>"
            for cell, probability in zip(_cells(stage), stage["probabilities"], strict=True)
        )
        rows.append(f"<tr><th>pass {stage['pass']}, layer {stage['layer']}</th>{cells}</tr>")
    text = escape(stages[-1].get("text", "")) if stages else ""
    key = " &nbsp; ".join(
        f'<span style="{cell.style.notebook}">{escape(cell.text)}</span>' for cell in _key(stages)
    )
    # Jupyter would take the text between two dollar signs for mathematics.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="overflow-x:auto">'
        f'<table style="white-space:nowrap">{"".join(rows)}</table><p>{text}</p><p>{key}</p></div>'
    )


def _cells(stage: Mapping[str, Any]) -> list[_Cell]:
    return [
        _Cell(token if is_masked else f"[{token}]", _style(token, probability))
        for token, probability, is_masked in zip(
            stage["tokens"], stage["probabilities"], stage["masked"], strict=True
        )
    ]


def _style(token: str, probability: float) -> _Style:
    if token == NOTHING:
        return _QUIET
    return _SURE if probability >= 0.7 else _UNSURE if probability >= 0.4 else _DOUBTFUL


def _key(stages: Stages) -> list[_Cell]:
    if not stages:
        return []
    key = [_Cell("p ≥ 0.7", _SURE), _Cell("p ≥ 0.4", _UNSURE), _Cell("p < 0.4", _DOUBTFUL)]
    if not all(all(stage["masked"]) for stage in stages):
        key.append(_Cell("[given by the pass before]", _QUIET))
    if any(NOTHING in stage["tokens"] for stage in stages):
        key.append(_Cell(f"{NOTHING} writes nothing", _QUIET))
    return key


def _blocks(sizes: Sequence[int], room: int | None) -> Iterator[slice]:
    """Yield the runs of columns that fit in `room`, with a space before each column."""
    start = used = 0
    for column, size in enumerate(sizes):
        if room is not None and column > start and used + 1 + size > room:
            yield slice(start, column)
            start, used = column, 0
        used += 1 + size
    yield slice(start, None)
