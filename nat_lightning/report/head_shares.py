"""Draws each attention head at its diagonal share and its vertical share."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from nat_lightning.report.head_tables import Analysis, by_inputs, pattern_share
from nat_lightning.report.plotting import (
    Point,
    draw_error_bars,
    grid_shape,
    ordered_colours,
    render_figure,
    wrapped,
)

_PANEL_INCHES = 3.0


@dataclass(frozen=True)
class _Heads:
    """The heads of one panel, and the share that their labels needed."""

    title: str
    rows: list[dict[str, Any]]
    needed: float


@dataclass(frozen=True)
class HeadShares:
    """A figure with one scatter plot of heads for each model, or for each kind of attention."""

    name: str
    title: str
    subject: str
    panels: list[_Heads]

    @property
    def note(self) -> str:
        """The key to the figure."""
        note = (
            "A point is a head, with its number. Its diagonal share is of words that look most at "
            "themselves or a neighbour, and its vertical share is of words that look most at their "
            "sentence's favourite column. A head beyond a dashed line gets that label."
        )
        has_intervals = any("diagonal_interval" in panel.rows[0] for panel in self.panels)
        return f"{note} Bars are 95% intervals." if has_intervals else note

    def render(self) -> dict[str, bytes]:
        """Returns the figure's files, by suffix."""
        return render_figure(self._draw)

    def _draw(self) -> Figure:
        rows, columns = grid_shape(len(self.panels))
        width = max(4.5, _PANEL_INCHES * columns)
        figure = Figure((width, _PANEL_INCHES * rows + 0.8), layout="constrained")
        colours = ordered_colours(max(head["layer"] for each in self.panels for head in each.rows))
        for index, panel in enumerate(self.panels, 1):
            _scatter(figure.add_subplot(rows, columns, index), panel, colours)
        figure.suptitle(wrapped(self.title, width))
        figure.legend(
            [Line2D([], [], color=colour, marker="o", linewidth=0) for colour in colours],
            [f"layer {layer}" for layer in range(1, len(colours) + 1)],
            loc="outside lower center",
            ncols=int(width),
            frameon=False,
        )
        return figure


def _scatter(axes: Axes, panel: _Heads, colours: list[Any]) -> None:
    for layer, colour in enumerate(colours, 1):
        points = [
            Point(
                *(head["diagonal_share"], head["vertical_share"], head.get("vertical_interval")),
                label=str(head["head"]),
                x_interval=head.get("diagonal_interval"),
            )
            for head in panel.rows
            if head["layer"] == layer
        ]
        axes.plot([p.x for p in points], [p.y for p in points], "o", color=colour, markersize=4)
        draw_error_bars(axes, points, colour)
        for p in points:
            axes.annotate(p.label, (p.x, p.y), (2, 3), textcoords="offset points", size=6)
    dashed: dict[str, Any] = {"color": "0.4", "linestyle": "--", "linewidth": 0.8}
    axes.axvline(panel.needed, **dashed)
    axes.axhline(panel.needed, **dashed)
    axes.set(xlim=(0, 1.04), ylim=(0, 1.04), xlabel="diagonal share", ylabel="vertical share")
    axes.set_title(wrapped(panel.title, _PANEL_INCHES))


def shares_across_models(analyses: list[Analysis]) -> Iterator[HeadShares]:
    """Yields a figure of encoder heads for each group of models that read the same sentences."""
    for inputs, group in by_inputs(analyses).items():
        if len(group) > 1:
            panels = [_Heads(each["name"], each["heads"], pattern_share(each)) for each in group]
            title = f"Diagonal and vertical shares of encoder heads: {inputs}"
            yield HeadShares("head_shares_by_model", title, inputs, panels)


def shares_of_model(analysis: Analysis) -> HeadShares:
    """Returns the figure of one model's heads, with its decoder's in their first and last pass."""
    blocks = defaultdict(list, {"encoder": analysis["heads"]})
    last = max((head["pass"] for head in analysis["decoder_heads"]), default=1)
    for head in analysis["decoder_heads"]:
        if head["pass"] in (1, last):
            blocks[head["attention"] + (f", pass {head['pass']}" if last > 1 else "")].append(head)
    panels = [_Heads(title, rows, pattern_share(analysis)) for title, rows in blocks.items()]
    title = f"Diagonal and vertical shares: {analysis['name']}"
    return HeadShares("head_shares", title, analysis["name"], panels)
