"""Draws panels of labelled lines with their intervals. Other modules decide what the lines are."""

import io
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import cycle
from statistics import fmean
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import TABLEAU_COLORS, to_hex
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from nat_lightning.report.table_files import Table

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
_MARKERS = "osD^vPX"
_DASHES = ("-", "--", ":", "-.")
_COLOURS = (
    *(colour for colour in TABLEAU_COLORS if colour != "tab:gray"),  # grey is the background's
    *("black", "#393b79", "#8c6d31", "#c51b7d", "#00584f", "#e7ba52", "#9c9ede", "#ff9896"),
)
_MOST_SYSTEMS = 6  # a chart with more has a row for every few, and the others in grey
_SYSTEMS_IN_A_ROW = 4
_PANELS_IN_A_ROW = 4

Interval = tuple[float, float]
_Style = dict[str, Any]  # a line's colour, marker and dashes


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
    is_ranking: bool = False  # has one point for each line, at y = 0, 1, ... from the top
    guide: float | None = None  # for a scatter of shares: draws a dashed line here on both axes
    ticks: list[str] | None = None  # labels for x = 0, 1, ...
    stars: dict[str, Point] = field(default_factory=dict)  # a point just past each line's end
    systems: dict[str, str] = field(default_factory=dict)  # whose colour each line has

    def add(self, line: str, point: Point, system: str = "") -> None:
        """Appends a point to the named line. A system's lines differ only in their dashes."""
        self.lines.setdefault(line, []).append(point)
        if system:
            self.systems[line] = system


class Palette:
    """Gives each system one colour and marker, for all the figures of a report."""

    def __init__(self, systems: Iterable[str] = ()) -> None:
        self._places = {system: place for place, system in enumerate(dict.fromkeys(systems))}

    def style(self, system: str, line: int = 0) -> _Style:
        """Returns the style of one of a system's lines. A new name takes the next colour."""
        place = self._places.setdefault(system, len(self._places))
        return {
            "color": to_hex(_COLOURS[place % len(_COLOURS)]),
            "marker": _MARKERS[(place + line) % len(_MARKERS)],
            "linestyle": _DASHES[line % len(_DASHES)],
        }


@dataclass(frozen=True)
class Picture:
    """A figure, with the table of what it shows."""

    name: str  # its kind, which starts its files' names
    title: str
    draw: Callable[[], Figure]
    data: Table
    note: str = ""
    subject: str = ""  # the test set, corpus or model, which goes into its files' names

    def render(self, suffixes: tuple[str, ...] = ("png", "pdf")) -> dict[str, bytes]:
        """Draws the figure in the report's style, and returns it in each file format."""
        files = {suffix: io.BytesIO() for suffix in suffixes}
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings("ignore", "Glyph")  # it would warn of each character in turn
            figure = self.draw()
            for suffix, file in files.items():
                figure.savefig(file, format=suffix, dpi=130, bbox_inches="tight")
                figure.set_layout_engine("none")  # the first file's layout serves the next
        return {suffix: file.getvalue() for suffix, file in files.items()}


@dataclass(frozen=True)
class Chart:
    """A grid of panels that share a title and a legend."""

    name: str
    title: str
    panels: list[Panel]
    note: str = ""
    subject: str = ""
    is_ordered: bool = False  # the lines have an order, as layers do, and their colours show it
    shares_y: bool = False

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to draw."""
        return not any(panel.lines for panel in self.panels)

    @property
    def has_intervals(self) -> bool:
        """Whether any point has a bar or a band."""
        return any(p.interval for each in self.panels for line in each.lines.values() for p in line)

    def picture(self, palette: Palette) -> Picture:
        """Returns the chart in these colours."""
        draw = partial(self._figure, palette)
        return Picture(self.name, self.title, draw, self._data(), self.note, self.subject)

    def _data(self) -> Table:
        headers = ["panel", "line", "label", "x axis", "y axis", "x", "y"]
        headers += ["y low", "y high", "x low", "x high"]
        rows = []
        for panel in self.panels:
            points = [(name, point) for name, line in panel.lines.items() for point in line]
            points += [
                (name, replace(star, label="finished")) for name, star in panel.stars.items()
            ]
            for name, p in points:
                label = panel.ticks[int(p.x)] if panel.ticks else p.label
                numbers = p.x, p.y, *(p.interval or [None] * 2), *(p.x_interval or [None] * 2)
                about = panel.title, name, label, panel.x_name, panel.y_name
                rows.append([*about, *("" if x is None else f"{x:.7g}" for x in numbers)])
        return Table(self.name, self.title, headers, rows)

    def _styles(self, palette: Palette) -> list[dict[str, _Style]]:
        """Returns the style of each line, in groups of as many systems as can be told apart."""
        lines: dict[str, list[str]] = defaultdict(list)
        owners = {name: each.systems.get(name, name) for each in self.panels for name in each.lines}
        if self.is_ordered:
            shades = matplotlib.colormaps["viridis"](np.linspace(0.85, 0, len(owners)))
            looks = zip(owners, map(to_hex, shades), cycle(_MARKERS), strict=False)
            return [{name: {"color": shade, "marker": marker} for name, shade, marker in looks}]
        for name, system in owners.items():
            lines[system].append(name)
        is_whole = len(lines) <= _MOST_SYSTEMS or self.panels[0].is_ranking
        count = 1 if is_whole else -(-len(lines) // _SYSTEMS_IN_A_ROW)
        groups: list[dict[str, _Style]] = [{} for _ in range(count)]
        for place, (system, names) in enumerate(lines.items()):
            styles = {name: palette.style(system, index) for index, name in enumerate(names)}
            groups[place * count // len(lines)] |= styles
        return groups

    def _figure(self, palette: Palette) -> Figure:
        panels, groups = [panel for panel in self.panels if panel.lines], self._styles(palette)
        rows, columns = _grid_shape(len(panels))
        width = max(6.4, 3.3 * columns)
        legend_rows = (-(-len(group) // _legend_columns(group, width)) for group in groups)
        heights = [0.3 + 2.8 * rows + 0.2 * each for each in legend_rows]
        if panels[0].is_ranking:
            heights = [0.7 + 0.3 * len(groups[0])]
        figure = Figure((width, 0.4 + sum(heights)), layout="constrained")
        figure.suptitle(_wrapped(self.title, width))
        parts = figure.subfigures(len(groups), squeeze=False, height_ratios=heights)
        for part, styles in zip(parts.flat, groups, strict=True):
            self._draw_group(part, panels, styles, width)
        return figure

    def _draw_group(
        self, part: SubFigure, panels: list[Panel], styles: dict[str, _Style], width: float
    ) -> None:
        handles: dict[str, Any] = {}
        rows, columns = _grid_shape(len(panels))
        for index, panel in enumerate(panels):
            shared = part.axes[0] if self.shares_y and index else None
            axes = part.add_subplot(rows, columns, index + 1, sharey=shared)
            axes.set_title(_wrapped(panel.title, width / columns))
            handles |= _draw(axes, panel, styles)
        if not panels[0].is_ranking:
            place: Any = {"loc": "outside lower center", "ncols": _legend_columns(styles, width)}
            part.legend([handles[name] for name in styles], [*styles], frameon=False, **place)


def _legend_columns(names: Iterable[str], inches: float) -> int:
    return max(1, int(_LETTERS_PER_INCH * inches / (max(map(len, names)) + 6)))


def _grid_shape(panels: int) -> tuple[int, int]:
    """Returns the rows and columns of the most even grid for that many panels."""
    rows = -(-panels // _PANELS_IN_A_ROW)
    return rows, -(-panels // rows)


def _wrapped(title: str, inches: float) -> str:
    """Breaks a title into lines. Matplotlib's own wrapping would parse a "$" as mathematics."""
    return textwrap.fill(title, int(_LETTERS_PER_INCH * inches))


def pareto_front(points: list[Point]) -> list[Point]:
    """Returns the points that no other point beats on both x and y, from right to left."""
    best: list[Point] = []
    for point in sorted(points, key=lambda point: (-point.x, -point.y)):
        if not best or point.y > best[-1].y:
            best.append(point)
    return best


def _draw_error_bars(axes: Axes, points: Sequence[Point], colour: Any) -> None:
    """Draws the points' intervals, and a dash for each seed."""
    style: dict[str, Any] = {"color": colour, "linewidth": 1, "alpha": 0.6}
    if upright := [(p.x, *p.interval) for p in points if p.interval]:
        axes.vlines(*np.transpose(upright), **style)
    if level := [(p.y, *p.x_interval) for p in points if p.x_interval]:
        axes.hlines(*np.transpose(level), **style)
    if seeds := [(p.x, y) for p in points if len(p.seeds) > 1 for y in p.seeds]:
        axes.plot(*np.transpose(seeds), "_", markersize=5, **style)


def _draw(axes: Axes, panel: Panel, styles: dict[str, _Style]) -> dict[str, Any]:
    """Draws the lines that have a style, and the others in grey. Returns the former's handles."""
    handles, lines = {}, panel.lines if panel.is_curve or panel.guide else _set_apart(panel)
    for name, unordered in lines.items():
        points = sorted(unordered, key=lambda point: point.x)
        xs, ys = [point.x for point in points], [point.y for point in points]
        style = styles.get(name, {"color": "0.85", "marker": ".", "zorder": 1})
        style = style | {"marker": ""} if panel.is_curve and len(xs) > 1 else style
        width = 0 if panel.frontier or panel.guide else 1.3
        (line,) = axes.plot(xs, ys, markersize=4, linewidth=width, **style)
        if name not in styles:
            continue
        handles[name], colour = line, style["color"]
        if not panel.is_curve or len(xs) == 1:
            _draw_error_bars(axes, points, colour)
        elif any(point.interval for point in points):
            lows, highs = np.transpose([point.interval or (point.y, point.y) for point in points])
            axes.fill_between(xs, lows, highs, color=colour, alpha=0.2, linewidth=0)
    stars = [(star, styles[name]["color"]) for name, star in panel.stars.items() if name in styles]
    for place, (star, colour) in enumerate(stars, 1):
        moved = replace(star, x=star.x * (1.02 + place * min(0.025, 0.2 / len(stars))))
        axes.plot(moved.x, moved.y, "*", color=colour, markersize=6)
        _draw_error_bars(axes, [moved], colour)
    if panel.frontier:
        best = pareto_front([point for line in lines.values() for point in line])
        axes.plot([p.x for p in best], [p.y for p in best], color="0.7", linewidth=1, zorder=1)
    _label_axes(axes, panel)
    _label_points(axes, [point for name in handles for point in lines[name]], panel.log_x)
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
    elif panel.is_ranking:
        axes.set_yticks(range(len(panel.lines)), [_wrapped(name, 3) for name in panel.lines])
        axes.set_ylim(len(panel.lines) - 0.5, -0.5)
        axes.axvline(0, color="0.3", linewidth=0.8)
    elif panel.guide:
        axes.set(xlim=(0, 1.04), ylim=(0, 1.04))
        for draw_line in (axes.axvline, axes.axhline):
            draw_line(panel.guide, color="0.4", linestyle="--", linewidth=0.8)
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
