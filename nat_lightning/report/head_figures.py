"""Draws a head analysis: heat maps and shares of heads, attention, and pruning."""

import base64
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from nat_lightning.report.head_tables import Analysis, by_inputs
from nat_lightning.report.plotting import Chart, Panel, Picture, Point, over_repeats
from nat_lightning.report.table_files import Table

_COLUMNS, _MOST_RELATIONS = 5, 32

_Head = dict[str, Any]


def head_figures(analyses: list[Analysis]) -> Iterator[Chart | Picture]:
    """Yields a figure for each group of models that read the same inputs, then each model's own."""
    for inputs, group in by_inputs(analyses).items():
        if len(group) > 1:
            panels = [_scatter(each, each["name"], each["heads"]) for each in group]
            title = "Diagonal and vertical shares of encoder heads"
            yield _shares("head_shares_by_model", title, inputs, panels)
    for analysis in analyses:
        yield from (shares_of_model(analysis), _head_maps(analysis), _pruning(analysis))


def _head_maps(analysis: Analysis) -> Picture:
    """Draws a layer × head heat map for each statistic of the encoder's heads."""
    heads = analysis["heads"]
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
    rows = [
        [str(head["layer"]), str(head["head"]), head["pattern"], *(f"{x:.4g}" for x in values)]
        for head, *values in zip(heads, *panels.values(), strict=True)
    ]
    title = f"Heads: {analysis['name']}"
    data = Table(
        "head_maps", title, ["layer", "head", "pattern", "confidence", *[*panels][1:]], rows
    )
    note = (
        "Encoder heads. D, V, B and O are diagonal, vertical, both and other. "
        f"A head has a pattern if {analysis['pattern_share']:.0%} of words follow it."
    )
    draw = partial(_draw_maps, title, heads, panels)
    return Picture("head_maps", title, draw, data, note, analysis["name"])


def _draw_maps(heading: str, heads: list[_Head], panels: dict[str, list[float]]) -> Figure:
    layers, width = (max(head[key] for head in heads) for key in ("layer", "head"))
    columns = min(_COLUMNS, len(panels))
    rows = -(-len(panels) // columns)
    size = columns * max(2.1, 0.6 + 0.3 * width), rows * (1 + 0.24 * layers) + 0.3
    figure = Figure(size, layout="constrained")
    for index, (title, values) in enumerate(panels.items()):
        axes = figure.add_subplot(rows, columns, index + 1)
        grid = np.full((layers, width), np.nan)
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
        _label(axes, [f"H{k + 1}" for k in range(width)], [f"L{k + 1}" for k in range(layers)], 7)
    figure.suptitle(heading)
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


def attention_picture(sentence: dict[str, Any], kind: str, subject: str) -> Picture:
    """Draws the last pass's maps, with layers down and heads across."""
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

    rows = [
        [str(layer), str(head), query, *(f"{weight:.3f}" for weight in row)]
        for layer, maps in last.items()
        for head, weights in enumerate(maps, 1)
        for query, row in zip(queries, weights.tolist(), strict=False)
    ]
    data = Table("attention", subject, ["layer", "head", "query", *keys[:-1]], rows)
    return Picture("attention", subject, draw, data, subject=subject)


def _pruning(analysis: Analysis) -> Chart:
    """Plots BLEU against heads removed. The chart has no lines if nothing was pruned."""
    title = f"Pruning: {analysis['name']}"
    if (pruning := analysis["pruning"]) is None:
        return Chart("pruning", title, [])
    panel = Panel(f"heads removed, of {pruning['heads']}", f"{pruning['split']} BLEU")
    has_controls = any(point["random_bleu"] for point in pruning["curve"])
    for point in pruning["curve"]:
        removed, interval = point["removed"], point["bleu_interval"]
        panel.add(f"by {pruning['method']}", Point(removed, point["bleu"], interval))
        if has_controls:
            panel.add("at random", over_repeats(removed, point["random_bleu"] or [point["bleu"]]))
    note = f"Attention pruned: {', '.join(pruning['attention'])}."
    if pruning["curve"][0]["bleu_interval"]:
        note += f" Bars by {pruning['method']} are 95% bootstrap intervals."
    if has_controls:
        note += " Bars at random are the range of the random controls."
    return Chart("pruning", title, [panel], note, analysis["name"])


def shares_of_model(analysis: Analysis) -> Chart:
    """Plots one model's heads, with its decoder's in their first and last pass."""
    blocks = defaultdict(list, {"encoder": analysis["heads"]})
    last = max((head["pass"] for head in analysis["decoder_heads"]), default=1)
    for head in analysis["decoder_heads"]:
        if head["pass"] in (1, last):
            blocks[head["attention"] + (f", pass {head['pass']}" if last > 1 else "")].append(head)
    panels = [_scatter(analysis, title, heads) for title, heads in blocks.items()]
    return _shares("head_shares", "Diagonal and vertical shares", analysis["name"], panels)


def _scatter(analysis: Analysis, title: str, heads: list[_Head]) -> Panel:
    panel = Panel("diagonal share", "vertical share", title=title, guide=analysis["pattern_share"])
    for head in heads:
        x, y, label = head["diagonal_share"], head["vertical_share"], str(head["head"])
        point = Point(x, y, head["vertical_interval"], label, head["diagonal_interval"])
        panel.add(f"layer {head['layer']}", point)
    return panel


def _shares(name: str, title: str, subject: str, panels: list[Panel]) -> Chart:
    note = (
        "A point is a head, with its number. Its diagonal share is of words that look most at "
        "themselves or a neighbour, and its vertical share is of words that look most at their "
        "sentence's favourite column. A head beyond a dashed line gets that label."
    )
    chart = Chart(name, f"{title}: {subject}", panels, note, subject, is_ordered=True)
    return replace(chart, note=f"{note} Bars are 95% intervals.") if chart.has_intervals else chart
