"""A sentence's translation as it forms, drawn for a terminal or as a table for a notebook."""

import math
from collections.abc import Iterator, Sequence
from html import escape
from itertools import zip_longest
from typing import Any

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from nat_lightning.inference.backend import NOTHING, Stage

_SURE, _UNSURE, _DOUBTFUL, _QUIET = "green", "yellow", "red", "dim"  # styles of rich
_CSS = {
    _SURE: "color:#000;background:#c8ecc8",
    _UNSURE: "color:#000;background:#f8e8b0",
    _DOUBTFUL: "color:#000;background:#f6c4c4",
    _QUIET: "opacity:0.6",
}
_Cell = tuple[str, str]  # a text and its style


class Trace(list[dict[str, Any]]):
    """A dictionary for each layer of each pass. It prints as a table, in a notebook in colour."""

    @classmethod
    def of(cls, stages: Sequence[Stage]) -> "Trace":
        keys = "layer", "tokens", "probabilities", "masked", "text"
        return cls({"pass": s.iteration, **{key: getattr(s, key) for key in keys}} for s in stages)

    def as_text(self, colour: bool = False) -> str:
        """Draw aligned columns. With `colour`, they have a key and fit the terminal's width."""
        if not colour:
            return str(self)
        console = Console(force_terminal=True, force_jupyter=False)
        with console.capture() as drawn:
            console.print(self)
        return drawn.get().removesuffix("\n")

    def __str__(self) -> str:
        return "\n".join(line.plain for line in self._lines(math.inf))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        if self:
            yield Text("  ").join(Text(*cell) for cell in self._key())
            yield from self._lines(options.max_width)

    def _repr_html_(self) -> str:
        """Draw a row for each stage, each token over its probability, then the text and the key."""
        if not self:
            return ""
        rows = ""
        for stage in self:
            pairs = zip(_cells(stage), stage["probabilities"], strict=True)
            cells = "".join(
                f'<td style="text-align:center;{_CSS[style]}">{escape(text)}<br>'
                f"<small>{'' if style == _QUIET else f'{probability:.2f}'}</small></td>"
                for (text, style), probability in pairs
            )
            rows += f"<tr><th>pass {stage['pass']}, layer {stage['layer']}</th>{cells}</tr>"
        key = (f'<span style="{_CSS[style]}">{escape(text)}</span>' for text, style in self._key())
        # Jupyter would take the text between two dollar signs for mathematics.
        return (
            '<div class="tex2jax_ignore mathjax_ignore" style="overflow-x:auto">'
            f'<table style="white-space:nowrap">{rows}</table>'
            f"<p>{escape(self[-1]['text'])}</p><p>{' &nbsp; '.join(key)}</p></div>"
        )

    def _lines(self, width: float) -> Iterator[Text]:
        """Yield a line for each stage. Columns that do not fit in `width` go on in a new block."""
        labels = [f"pass {stage['pass']:<2} layer {stage['layer']:<2}" for stage in self]
        rows = [_cells(stage) for stage in self]
        columns = zip_longest(*rows, fillvalue=("", ""))
        sizes = [max(cell_len(text) for text, _ in column) for column in columns]
        for block in _blocks(sizes, width - max(map(len, labels), default=0)):
            if block.start:
                yield Text()
            for label, row in zip(labels, rows, strict=True):
                line = Text.assemble((label, _QUIET))
                for (text, style), size in zip(row[block], sizes[block], strict=False):
                    line.append(" ").append(text, style).append(" " * (size - cell_len(text)))
                line.rstrip()
                yield line

    def _key(self) -> list[_Cell]:
        key = [("p ≥ 0.7", _SURE), ("p ≥ 0.4", _UNSURE), ("p < 0.4", _DOUBTFUL)]
        if not all(all(stage["masked"]) for stage in self):
            key.append(("[given by the pass before]", _QUIET))
        if any(NOTHING in stage["tokens"] for stage in self):
            key.append((f"{NOTHING} writes nothing", _QUIET))
        return key


def _cells(stage: dict[str, Any]) -> list[_Cell]:
    cells, columns = [], (stage["tokens"], stage["probabilities"], stage["masked"])
    for token, probability, is_masked in zip(*columns, strict=True):
        style = _SURE if probability >= 0.7 else _UNSURE if probability >= 0.4 else _DOUBTFUL
        cells.append((token if is_masked else f"[{token}]", _QUIET if token == NOTHING else style))
    return cells


def _blocks(sizes: Sequence[int], room: float) -> Iterator[slice]:
    """Yield the runs of columns that fit in `room`, with a space before each column."""
    start = used = 0
    for column, size in enumerate(sizes):
        if column > start and used + 1 + size > room:
            yield slice(start, column)
            start, used = column, 0
        used += 1 + size
    yield slice(start, None)
