"""Draws a head analysis: layer × head heat maps, one sentence's attention, and pruning."""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from nat_lightning.report.head_tables import Analysis, pattern_share
from nat_lightning.report.plotting import Chart, Panel, Point, over_repeats, render_figure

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


def pruning_chart(analysis: Analysis, name: str) -> Chart:
    """Plots BLEU against heads removed. The chart has no lines if nothing was pruned."""
    title = f"Pruning: {analysis['name']}"
    if (pruning := analysis["pruning"]) is None:
        return Chart(name, title, [])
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
    return Chart(name, title, [panel], note, analysis["name"])
