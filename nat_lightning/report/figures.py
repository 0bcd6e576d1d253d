"""Chooses the lines of the figures of scores and speeds."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import fmean
from typing import Any

import numpy as np

from nat_lightning.report.names import decoding_label
from nat_lightning.report.plotting import Chart, Interval, Panel, Point, span
from nat_lightning.report.scores import Cell, Column
from nat_lightning.report.significance import Estimate
from nat_lightning.text.languages import count_words

_RATIO, _GLANCE_LAYER = "model.glance_ratio", "model.glance_layer"
_TRADE_OFFS = "threshold=", "T=", "beam=", "path="  # the settings that buy quality with time
_BARS_NOTE = "Bars on BLEU are 95% intervals."
_SEEDS_NOTE = "A point is the mean of its seeds. Dashes, and bars on speed, show single seeds."
_SPEED_NOTE = "Speed is of the batched translation that was scored."

Drawing = tuple[str, list[Panel], str]  # a chart's title, panels and note


def score_charts(columns: list[Column]) -> Iterator[Chart]:
    """Yields the charts of each test set. A chart that the results do not allow has no lines."""
    for column in columns:
        has_seeds = any(len(cell.by_seed) > 1 for cell in column.cells)
        key = f"{_BARS_NOTE} {_SEEDS_NOTE}" if has_seeds else _BARS_NOTE
        for name, draw in _BY_TEST_SET.items():
            title, panels, note = draw(column)
            title, note = f"{title}: {column.title}", f"{note} {key}".strip()
            yield Chart(name, title, panels, note, column.title)


def frontier_chart(benchmark: dict[str, Any]) -> Chart:
    """Plots BLEU against latency and throughput, with the Pareto front of each."""
    single, batched = (
        Panel(f"sentences/s, {how}", "BLEU", log_x=True, frontier=True)
        for how in ("one at a time", "batched")
    )
    rows = benchmark["results"]
    scored = {
        (row["system"], decoding_label(row, rows)): row for row in rows if row["bleu"] is not None
    }
    note = "The grey line joins the settings that no other beats on both axes."
    note += " Bars on speed are its range over the repeats."
    if any(row["bleu_interval"] for row in rows):
        note += f" {_BARS_NOTE}"
    if any(row["weights"] == "stand-in" for row in rows):
        note += " A stand-in is drawn at the BLEU that its teacher has in PyTorch, if that was run."
    for row in rows:
        line, label, quality = f"{row['system']}, {row['runtime']}", decoding_label(row, rows), row
        if row["weights"] == "stand-in":
            line, quality = f"{line} (stand-in)", scored.get((row["system"], label), row)
        if quality["bleu"] is None:
            continue
        latency, rate = row["latency"], row["throughput"]
        bleu, interval, label = quality["bleu"], quality["bleu_interval"], _short_label(row, rows)
        alone = 1000 / latency["median_ms"], [1000 / ms for ms in latency["median_ms_by_repeat"]]
        together = rate["sentences_per_second"], rate["by_repeat"]
        for panel, (speed, repeats) in ((single, alone), (batched, together)):
            panel.add(line, Point(speed, bleu, interval, label, span(repeats)), row["system"])
    title = f"Quality-speed frontier: {benchmark['machine']}"
    return Chart("speed_frontier", title, [single, batched], note, benchmark.get("name", ""))


def _short_label(row: dict[str, Any], rows: list[dict[str, Any]]) -> str:
    """Labels a timed decoding, without the minor settings that all of its system's rows share."""
    alike = [decoding_label(each, rows).split() for each in rows if each["system"] == row["system"]]
    return " ".join(
        word
        for word in decoding_label(row, rows).split()
        if word != "m=1"
        and (word.startswith((*_TRADE_OFFS, "m=")) or not all(word in words for words in alike))
    )


def _point(x: float, cell: Cell, label: str = "", x_interval: Interval | None = None) -> Point:
    if (interval := cell.interval) is None:  # without the seeds' text, their intervals' mean
        low, high = np.mean(cell.values("bleu_interval"), 0)
        interval = low, high
    return Point(x, cell.mean(), interval, label, x_interval, cell.values())


def _line_and_label(cell: Cell) -> tuple[str, str]:
    """Splits a decoding into the setting that trades speed for quality, and its line's name."""
    words = [word for word in cell.setting.split() if word != "m=1"]
    label = next((word for key in _TRADE_OFFS for word in words if word.startswith(key)), "")
    line = " ".join([cell.run.system, *(word for word in words if word != label)])
    if label.startswith("threshold="):
        return f"{line}, by threshold", label.removeprefix("threshold=")
    return line, label


def _exit_layers(column: Column) -> Drawing:
    """Plots BLEU, speed and size against the exit layer (Figure 2 of the LayerGLAT paper)."""
    panels = [
        Panel("decoder layers", name) for name in ("BLEU", "sentences/s", "parameters (millions)")
    ]
    exiting = {(cell.run.system, cell.setting) for cell in column.cells if not cell.is_full_depth}
    for cell in column.cells if exiting else []:
        is_autoregressive = cell.row["beam"] is not None and not cell.run.is_external
        if is_autoregressive or (cell.run.system, cell.setting) in exiting:
            varied = ["size.decoder_layers"] if is_autoregressive else []
            system = cell.run.system_without(*varied)
            line, layers = f"{system} {cell.setting}", cell.row["layers"]
            parameters = cell.run.document["parameters_by_layer"][layers - 1]
            panels[0].add(line, _point(layers, cell), system)
            panels[1].add(line, Point(layers, fmean(cell.speeds), span(cell.speeds)), system)
            panels[2].add(line, Point(layers, parameters / 1e6), system)
    note = f"An autoregressive point is a model trained with that many layers. {_SPEED_NOTE}"
    return "Exit layers", panels, note


def _glance_ratio(column: Column) -> Drawing:
    """Plots BLEU against the glancing ratio λ1 (Figure 3 of the LayerGLAT paper)."""
    panel = Panel("λ1", "BLEU")
    for cell in column.full_depth:
        if _RATIO in cell.run.differences:
            system = cell.run.system_without(_RATIO)
            panel.add(f"{system} {cell.setting}", _point(cell.run.settings[_RATIO], cell), system)
    return "Glancing ratio", [panel], "One model for each λ1."


def _glance_layer(column: Column) -> Drawing:
    """Plots BLEU by exit layer for each glancing layer (Figure 4 of the LayerGLAT paper)."""
    panels: dict[str, Panel] = {}
    for cell in column.cells:
        if _GLANCE_LAYER in cell.run.differences:
            panel = panels.setdefault(cell.setting, Panel("exit layer", "BLEU", title=cell.setting))
            panel.add(cell.run.system, _point(cell.row["layers"], cell))
    return "Glancing layer", list(panels.values()), ""


def _quality_and_speed(column: Column) -> Drawing:
    """Plots BLEU against speed, with a panel for each machine."""
    panels: dict[str, Panel] = {}
    for cell in column.full_depth:
        if (machine := cell.platform) is None:
            continue
        panel = panels.setdefault(machine, Panel("sentences/s", "BLEU", title=machine, log_x=True))
        line, label = _line_and_label(cell)
        panel.add(line, _point(fmean(cell.speeds), cell, label, span(cell.speeds)), cell.run.system)
    return "Quality and speed", list(panels.values()), _SPEED_NOTE


def _by_passes(column: Column) -> Drawing:
    """Plots BLEU against the mean number of passes, whether they are fixed or by threshold."""
    panel = Panel("decoder passes for a sentence (mean)", "BLEU", log_x=True)
    cells = [cell for cell in column.full_depth if cell.row["mean_passes"]]
    if any(cell.effort[0] > 1 for cell in cells):
        for cell in cells:
            line, label = _line_and_label(cell)
            label = "" if label.startswith("T=") else label  # the axis shows it
            panel.add(line, _point(cell.mean("mean_passes"), cell, label), cell.run.system)
    has_threshold = any(cell.row["threshold"] is not None for cell in cells)
    note = "A number beside a point is its confidence threshold." if has_threshold else ""
    return "BLEU by decoding passes", [panel], note


def _by_length(column: Column) -> Drawing:
    """Plots BLEU for each fifth of the test set, from the shortest references to the longest."""
    panel = Panel("reference length in words (and number of sentences)", "BLEU")
    if cells := [cell for cell in column.headline.values() if cell.outputs]:
        lengths = np.array([round(count_words(line)) for line in cells[0].outputs[0].references])
        cuts = np.quantile(lengths, [0.2, 0.4, 0.6, 0.8], method="lower")
        panel.ticks = []
        ends = sorted({lengths.min() - 1, *cuts, lengths.max()})
        for x, (low, high) in enumerate(pairwise(ends)):
            chosen = np.flatnonzero((low < lengths) & (lengths <= high))
            words = f"{low + 1}-{high}" if high > low + 1 else str(high)
            panel.ticks.append(f"{words}\n({len(chosen):,})")
            for cell in cells:
                seeds = [output.resample(chosen) for output in cell.outputs]
                mean, scores = Estimate(seeds), [seed.score for seed in seeds]
                point = Point(x, mean.value, mean.interval, seeds=scores)
                panel.add(cell.label, point, cell.run.system)
    return "BLEU by sentence length", [panel], ""


_BY_TEST_SET = {
    "quality_speed": _quality_and_speed,
    "bleu_by_passes": _by_passes,
    "bleu_by_length": _by_length,
    "exit_layers": _exit_layers,
    "glance_ratio": _glance_ratio,
    "glance_layer": _glance_layer,
}
