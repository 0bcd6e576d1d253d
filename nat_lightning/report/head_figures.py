"""Draws a head analysis: heat maps and shares of heads, attention, and pruning."""

import base64
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from nat_lightning.report.head_tables import Analysis, by_inputs, pattern_share
from nat_lightning.report.plotting import (
    Chart,
    Panel,
    Point,
    draw_error_bars,
    grid_shape,
    ordered_colours,
    over_repeats,
    render_figure,
    wrapped,
)

_COLUMNS, _MOST_RELATIONS = 5, 32


@dataclass(frozen=True)
class HeadMaps:
    """A figure with one layer × head heat map for each statistic of the encoder's heads."""

    name: str
    analysis: Analysis

    @property
    def subject(self) -> str:
        """The analysed run."""
        return str(self.analysis["name"])

    @property
    def note(self) -> str:
        """The key to the first map's letters."""
        return (
            "Encoder heads. D, V, B and O are diagonal, vertical, both and other. "
            f"A head has a pattern if {pattern_share(self.analysis):.0%} of words follow it."
        )

    @property
    def title(self) -> str:
        """The title, which names the analysed run."""
        return f"Heads: {self.subject}"

    def render(self) -> dict[str, bytes]:
        """Returns the figure's files, by suffix."""
        return render_figure(self._draw)

    def _draw(self) -> Figure:
        heads, analysis = self.analysis["heads"], self.analysis
        panels = {"pattern, by confidence": [head["confidence"] for head in heads]}
        for key in ("diagonal_share", "vertical_share", "importance"):
            panels[key.replace("_", " ")] = [head[key] for head in heads]
        if (chance := analysis["rare_word_baseline"]) is not None:
            panels[f"rare word\nguessing {chance:.2f}"] = [head["rare_word"] for head in heads]
        for relation, baseline in list(analysis["baseline"].items())[:_MOST_RELATIONS]:
            untrained = max(head["untrained"][relation] for head in heads)
            title = f"{relation[:30]}\noffset {baseline:.2f}, untrained {untrained:.2f}"
            panels[title] = [head["accuracy"][relation] for head in heads]
        panels = {title: values for title, values in panels.items() if None not in values}
        layers, width = (max(head[key] for head in heads) for key in ("layer", "head"))
        columns = min(_COLUMNS, len(panels))
        rows = -(-len(panels) // columns)
        size = columns * max(2.1, 0.6 + 0.3 * width), rows * (1 + 0.24 * layers) + 0.3
        figure = Figure(size, layout="constrained")
        for index, (title, values) in enumerate(panels.items()):
            axes, grid = (
                figure.add_subplot(rows, columns, index + 1),
                np.full((layers, width), np.nan),
            )
            top = max(values) or 1 if title == "importance" else 1
            for head, value in zip(heads, values, strict=True):
                row, column = head["layer"] - 1, head["head"] - 1
                grid[row, column] = value / top
                label = f"{value:.2g}" if title == "importance" else f"{value:.2f}"
                label = head["pattern"][0].upper() if index == 0 else label
                colour = "white" if value > 0.6 * top else "black"
                axes.text(column, row, label, ha="center", va="center", size=7, color=colour)
            axes.imshow(grid, "Blues", vmin=0, vmax=1, aspect="auto")
            axes.set_title(title, size=8)
            _label(
                axes, [f"H{k + 1}" for k in range(width)], [f"L{k + 1}" for k in range(layers)], 7
            )
        figure.suptitle(self.title)
        return figure


def _label(axes: Axes, columns: list[str], rows: list[str], size: int) -> None:
    axes.set_xticks(range(len(columns)), columns, size=size)
    axes.set_yticks(range(len(rows)), rows, size=size)
    axes.tick_params(length=0)
    axes.grid(False)


def stored_attention(stored: dict[str, Any]) -> NDArray[Any]:
    """Decodes one map of attention.json into weights, [heads, queries, keys]."""
    return (
        np.frombuffer(base64.b64decode(stored["weights"]), np.uint8).reshape(stored["shape"]) / 255
    )


def attention_picture(sentence: dict[str, Any], kind: str) -> Callable[[], Figure]:
    """Returns a function that draws the last pass's maps, with layers down and heads across."""
    last = {
        each["layer"]: stored_attention(each)
        for each in sentence["maps"]
        if each["attention"] == kind
    }
    keys = ["<s>", *sentence["source"], "</s>", ""]
    queries = ["<s>", *sentence["source" if kind == "encoder" else "output"], "</s>", ""]
    heads = max(map(len, last.values()))

    def draw() -> Figure:
        tiles = np.full((len(last), len(queries), heads, len(keys)), np.nan)
        for layer, weights in zip(tiles, last.values(), strict=True):
            layer[:-1, : len(weights), :-1] = weights.transpose(1, 0, 2)
        image = tiles.reshape(len(last) * len(queries), -1)
        cell = min(0.09, 24 / max(image.shape))  # inches
        figure = Figure((cell * image.shape[1] + 1, cell * image.shape[0] + 1))
        axes = figure.add_axes((0, 0, 1, 1))
        axes.imshow(np.isnan(image), "Greys", vmin=0, vmax=4)
        axes.imshow(image, "Blues", vmin=0, vmax=1)
        is_legible = max(image.shape) <= 400
        _label(axes, keys * heads * is_legible, queries * len(last) * is_legible, 6)
        axes.tick_params("x", labelrotation=90)
        axes.set_title(
            f"{kind.capitalize()} attention: layers down, heads across. Rows are queries."
        )
        return figure

    return draw


def pruning_chart(analysis: Analysis) -> Chart:
    """Plots BLEU against heads removed. The chart has no lines if nothing was pruned."""
    title = f"Pruning: {analysis['name']}"
    if (pruning := analysis["pruning"]) is None:
        return Chart("pruning", title, [])
    panel = Panel(f"heads removed, of {pruning['heads']}", f"{pruning['split']} BLEU")
    has_controls = any(point["random_bleu"] for point in pruning["curve"])
    for point in pruning["curve"]:
        removed, interval = point["removed"], point.get("bleu_interval")
        panel.add(f"by {pruning['method']}", Point(removed, point["bleu"], interval))
        if has_controls:
            panel.add("at random", over_repeats(removed, point["random_bleu"] or [point["bleu"]]))
    note = f"Attention pruned: {', '.join(pruning['attention'])}."
    if "bleu_interval" in pruning["curve"][0]:
        note += f" Bars by {pruning['method']} are 95% bootstrap intervals."
    if has_controls:
        note += " Bars at random are the range of the random controls."
    return Chart("pruning", title, [panel], note, analysis["name"])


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
