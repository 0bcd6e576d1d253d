"""Draws panels of labelled lines with their intervals. Other modules decide what the lines are."""

import io
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

_STYLE = {
    "text.parse_math": False,  # a "$" in a run's name is text
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.3,
    "font.size": 9,
    "axes.titlesize": 9,
    "pdf.fonttype": 42,
}
_LETTERS_PER_INCH = 11  # in a title
_MARKERS = "osD^vP"
_PANELS_IN_A_ROW = 4

Interval = tuple[float, float]


@dataclass(frozen=True)
class Point:
    """One point of a line, with the ends of its error bars."""

    x: float
    y: float
    interval: Interval | None = None
    label: str = ""
    x_interval: Interval | None = None
    seeds: Sequence[float] = ()  # the values that `y` is the mean of, drawn as dashes


def span(values: Sequence[float]) -> Interval | None:
    """Returns the range of repeated measurements, or None if there is only one."""
    return (min(values), max(values)) if len(values) > 1 else None


def over_repeats(x: float, values: Sequence[float]) -> Point:
    """Makes a point at the mean of `values`, with their range as its interval."""
    return Point(x, fmean(values), span(values))


@dataclass
class Panel:
    """One pair of axes, and its lines by name."""

    x_name: str
    y_name: str
    lines: dict[str, list[Point]] = field(default_factory=dict)
    title: str = ""
    log_x: bool = False
    is_curve: bool = False  # draws bands in place of markers and error bars
    frontier: bool = False  # draws the Pareto front in place of the lines
    ticks: list[str] | None = None  # labels for x = 0, 1, ...
    stars: dict[str, Point] = field(default_factory=dict)  # a point just past each line's end

    def add(self, line: str, point: Point) -> None:
        """Appends a point to the named line."""
        self.lines.setdefault(line, []).append(point)


@dataclass(frozen=True)
class Chart:
    """A grid of panels that share a title and a legend."""

    name: str  # its kind and number, as in "learning_curves_1"
    title: str
    panels: list[Panel]
    note: str = ""
    subject: str = ""  # the test set, corpus or model, which goes into its files' names
    is_ordered: bool = False  # the lines have an order, as layers do, and their colours show it
    shares_y: bool = False

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to draw."""
        return not any(panel.lines for panel in self.panels)

    def render(self) -> dict[str, bytes]:
        """Returns the chart's files, by suffix."""
        return render_figure(self._figure)

    def _figure(self) -> Figure:
        panels = [panel for panel in self.panels if panel.lines]
        # A line keeps its colour from panel to panel, so one legend serves them all.
        names = list(dict.fromkeys(name for panel in panels for name in panel.lines))
        colours = ordered_colours(len(names)) if self.is_ordered else None
        styles = {
            name: (colours[i] if colours else f"C{i % 10}", _MARKERS[(i + i // 10) % len(_MARKERS)])
            for i, name in enumerate(names)
        }
        rows, columns = grid_shape(len(panels))
        width = max(6.4, 3.3 * columns)
        legend_columns = max(1, int(_LETTERS_PER_INCH * width / (max(map(len, names)) + 4)))
        height = 0.7 + 2.8 * rows + 0.2 * -(-len(names) // legend_columns)
        figure = Figure((width, height), layout="constrained")
        handles: dict[str, Any] = {}
        for index, panel in enumerate(panels):
            shared = figure.axes[0] if self.shares_y and index else None
            axes = figure.add_subplot(rows, columns, index + 1, sharey=shared)
            axes.set_title(wrapped(panel.title, width / columns))
            handles |= _draw(axes, panel, styles)
        figure.suptitle(wrapped(self.title, width))
        figure.legend(
            [handles[name] for name in names],
            names,
            loc="outside lower center",
            ncols=legend_columns,
            frameon=False,
        )
        return figure


def grid_shape(panels: int) -> tuple[int, int]:
    """Returns the rows and columns of the most even grid for that many panels."""
    rows = -(-panels // _PANELS_IN_A_ROW)
    return rows, -(-panels // rows)


def ordered_colours(count: int) -> list[Any]:
    """Returns colours that run from light to dark."""
    return list(map(tuple, matplotlib.colormaps["viridis"](np.linspace(0.85, 0, count))))


def wrapped(title: str, inches: float) -> str:
    """Breaks a title into lines. Matplotlib's own wrapping would parse a "$" as mathematics."""
    return textwrap.fill(title, int(_LETTERS_PER_INCH * inches))


def render_figure(
    draw: Callable[[], Figure], suffixes: tuple[str, ...] = ("png", "pdf")
) -> dict[str, bytes]:
    """Calls `draw` in the report's style, and returns the figure in each file format."""
    files = {suffix: io.BytesIO() for suffix in suffixes}
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # it would warn of each character in turn
        figure = draw()
        for suffix, file in files.items():
            figure.savefig(file, format=suffix, dpi=130, bbox_inches="tight")
            figure.set_layout_engine("none")  # the first file's layout serves the next
    return {suffix: file.getvalue() for suffix, file in files.items()}


def pareto_front(points: list[Point]) -> list[Point]:
    """Returns the points that no other point beats on both x and y, from right to left."""
    best: list[Point] = []
    for point in sorted(points, key=lambda point: (-point.x, -point.y)):
        if not best or point.y > best[-1].y:
            best.append(point)
    return best


def draw_error_bars(axes: Axes, points: Sequence[Point], colour: Any) -> None:
    """Draws the points' intervals, and a dash for each seed."""
    style: dict[str, Any] = {"color": colour, "linewidth": 1, "alpha": 0.6}
    if upright := [(p.x, *p.interval) for p in points if p.interval]:
        axes.vlines(*np.transpose(upright), **style)
    if level := [(p.y, *p.x_interval) for p in points if p.x_interval]:
        axes.hlines(*np.transpose(level), **style)
    if seeds := [(p.x, y) for p in points if len(p.seeds) > 1 for y in p.seeds]:
        axes.plot(*np.transpose(seeds), "_", markersize=5, **style)


def _draw(axes: Axes, panel: Panel, styles: dict[str, tuple[Any, str]]) -> dict[str, Any]:
    handles, lines = {}, panel.lines if panel.is_curve else _set_apart(panel)
    for name, unordered in lines.items():
        points, (colour, marker) = sorted(unordered, key=lambda point: point.x), styles[name]
        xs, ys = [point.x for point in points], [point.y for point in points]
        (handles[name],) = axes.plot(
            xs,
            ys,
            color=colour,
            marker="" if panel.is_curve and len(xs) > 1 else marker,
            markersize=4,
            linewidth=0 if panel.frontier else 1.3,
        )
        if not panel.is_curve or len(xs) == 1:
            draw_error_bars(axes, points, colour)
        elif any(point.interval for point in points):
            lows, highs = np.transpose([point.interval or (point.y, point.y) for point in points])
            axes.fill_between(xs, lows, highs, color=colour, alpha=0.2, linewidth=0)
    for place, (name, star) in enumerate(panel.stars.items(), 1):
        moved = replace(star, x=star.x * (1.02 + place * min(0.025, 0.2 / len(panel.stars))))
        axes.plot(moved.x, moved.y, "*", color=styles[name][0], markersize=6)
        draw_error_bars(axes, [moved], styles[name][0])
    if panel.frontier:
        best = pareto_front([point for line in lines.values() for point in line])
        axes.plot([p.x for p in best], [p.y for p in best], color="0.7", linewidth=1, zorder=1)
    _label_axes(axes, panel)
    _label_points(axes, [point for line in lines.values() for point in line], panel.log_x)
    return handles


def _set_apart(panel: Panel) -> dict[str, list[Point]]:
    """Shifts points that share an x a little to the side, so that their bars can be told apart."""
    sharing = defaultdict(list)
    for name, points in panel.lines.items():
        for point in points:
            if point.interval:
                sharing[point.x].append(name)
    width = np.ptp(np.log([*sharing]) if panel.log_x else [*sharing]) if sharing else 0

    def moved(name: str, point: Point) -> Point:
        if name not in (names := sharing.get(point.x, [])):
            return point
        shift = width * min(0.012, 0.1 / len(names)) * (names.index(name) - (len(names) - 1) / 2)
        return replace(point, x=point.x * np.exp(shift) if panel.log_x else point.x + shift)

    return {name: [moved(name, point) for point in line] for name, line in panel.lines.items()}


def _label_axes(axes: Axes, panel: Panel) -> None:
    axes.set(xlabel=panel.x_name, ylabel=panel.y_name)
    if panel.log_x:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    elif panel.ticks:
        axes.set_xticks(range(len(panel.ticks)), panel.ticks)
    elif all(float(point.x).is_integer() for line in panel.lines.values() for point in line):
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))


def _label_points(axes: Axes, points: list[Point], log_x: bool) -> None:
    """Writes each label on the side towards the middle, so that it stays inside the panel."""
    low, high = axes.get_xlim()
    middle = (low * high) ** 0.5 if log_x else (low + high) / 2
    for point in (point for point in points if point.label):
        shift, side = (-3, "right") if point.x > middle else (3, "left")
        axes.annotate(
            point.label, (point.x, point.y), (shift, 4), textcoords="offset points", size=6, ha=side
        )
