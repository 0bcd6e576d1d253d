"""Chooses the lines of the figures of training: learning curves, layer-wise BLEU, the λ1 probe."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean
from typing import Any

from nat_lightning.report.plotting import Chart, Panel, Point, over_repeats
from nat_lightning.report.runs import Run
from nat_lightning.search.decoding import Decoding

_LAYER_KEY = re.compile(r"val/bleu(?:_T(\d+))?_layer_(\d+)")
_PROBE_KEY = re.compile(r"glance/layer_(\d+)/lambda1_([\d.e-]+)/(\w+)")
_WRONG_SHARE_KEY = re.compile(r"glance/lambda2_layer_(\d+)")
_PROBE_MEASURES = {
    "revealed": "share revealed",
    "accuracy": "accuracy on the rest",
    "oracle_bleu": "BLEU with gold tokens shown",
}
_LAYERS_NOTE = "Validation BLEU when the decoder exits at each layer."
_PROBE_NOTE = (
    "A diagnostic, not a translation score: the decoder is shown gold tokens and the gold length."
)

_Systems = dict[str, list[Run]]  # the seeds of each system


def training_charts(runs: list[Run]) -> Iterator[Chart]:
    """Yields the charts of each corpus. A chart whose curves were not recorded has no lines."""
    by_corpus: dict[tuple[str, object], _Systems] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        if run.curves:
            system = run.system if run.document else f"{run.name} ({run.state})"
            by_corpus[run.corpus, run.settings.get("data.convention")][system].append(run)
    for (corpus, _), systems in by_corpus.items():
        for chart in _charts_of(corpus, systems):
            yield replace(chart, note=f"{chart.note} {_explain_intervals(chart)}".strip())


def _charts_of(corpus: str, systems: _Systems) -> Iterator[Chart]:
    title = f"Learning curves: {corpus}"
    yield Chart("learning_curves", title, _learning(systems), "", corpus)
    title, panels = f"Layer-wise BLEU over training: {corpus}", list(_layer_wise(systems))
    yield Chart(
        "layerwise_bleu", title, panels, _LAYERS_NOTE, corpus, is_ordered=True, shares_y=True
    )
    title = f"λ1 probe, glancing from the last layer: {corpus}"
    yield Chart("lambda1_probe", title, _last_layers(systems), _PROBE_NOTE, corpus)
    for system, seeds in systems.items():
        title, subject = f"λ1 probe by layer: {system}, {corpus}", f"{corpus} {system}"
        panels = _probe_by_layer(seeds)
        yield Chart("lambda1_probe_by_layer", title, panels, _PROBE_NOTE, subject, is_ordered=True)


def _explain_intervals(chart: Chart) -> str:
    if chart.has_intervals:
        note = "A line is the mean of its seeds, and its band or bar is their range."
    else:
        note = "Each line is one seed. With more seeds it would show their range."
    if any(panel.stars for panel in chart.panels):
        note += " A star is the finished model, with a 95% interval over the sentences."
    return note


def _logged(seeds: list[Run], key: re.Pattern[str]) -> list[re.Match[str]]:
    """Matches `key` against the names of the curves that these runs recorded."""
    rows = (row for run in seeds for row in run.curves.values())
    return list(filter(None, map(key.fullmatch, dict.fromkeys(n for row in rows for n in row))))


def _add_curve(panel: Panel, line: str, seeds: list[Run], key: str) -> None:
    by_step = defaultdict(list)
    for run in seeds:
        for step, row in run.curves.items():
            if key in row:
                by_step[step].append(row[key])
    for step, values in by_step.items():
        panel.add(line, over_repeats(step, values))


def _validation(run: Run) -> dict[str, Any]:
    """Returns what a row of results says if it was decoded as the run's validation was."""
    own = {
        key.removeprefix("model.decoding."): value
        for key, value in run.settings.items()
        if key.startswith("model.decoding.") and value is not None
    }
    usual = {"layers": run.document.get("decoder_layers"), "split": "valid", "oracle_length": False}
    return {**Decoding().flat(), **usual, **own, **run.training.get("validated_with", {})}


def _add_finished(panel: Panel, line: str, seeds: list[Run], **changes: int) -> None:
    """Stars the finished model's validation BLEU, if it was decoded as the curve was."""
    wanted = _validation(seeds[0]) | changes
    rows = [
        row
        for run in seeds
        for row in run.document.get("results", [])
        if row["threshold"] == wanted["threshold"]
        and all(value is None or row.get(key) in (None, value) for key, value in wanted.items())
    ]
    if rows and line in panel.lines:
        low, high = (fmean(row["bleu_interval"][side] for row in rows) for side in (0, 1))
        end = max(point.x for point in panel.lines[line])
        panel.stars[line] = Point(end, fmean(row["bleu"] for row in rows), (low, high))


def _learning(systems: _Systems) -> list[Panel]:
    """Plots the training loss and the validation BLEU."""
    loss = Panel("update", "training loss", is_curve=True)
    bleu = Panel("update", "validation BLEU", is_curve=True)
    for system, seeds in systems.items():
        _add_curve(loss, system, seeds, "train/loss")
        _add_curve(bleu, system, seeds, "val/bleu")
        _add_finished(bleu, system, seeds)
    return [loss, bleu]


def _layer_wise(systems: _Systems) -> Iterator[Panel]:
    """Plots each exit layer's validation BLEU, with a panel for each system and pass count."""
    for system, seeds in systems.items():
        own = _validation(seeds[0])["iterations"]
        curves: dict[int, dict[int, str]] = defaultdict(dict)  # keys, by passes and layer
        for key in _logged(seeds, _LAYER_KEY):
            curves[int(key[1] or own)][int(key[2])] = key[0]
        for passes, keys in curves.items():
            panel = Panel("update", "validation BLEU", title=f"{system} T={passes}", is_curve=True)
            for layer, name in keys.items():
                _add_curve(panel, f"layer {layer}", seeds, name)
                _add_finished(panel, f"layer {layer}", seeds, iterations=passes, layers=layer)
            # A model without early exit makes other passes only through its last layer.
            if passes == own or len(keys) > 1:
                yield panel


def _probe_panels() -> dict[str, Panel]:
    return {measure: Panel("λ1", name) for measure, name in _PROBE_MEASURES.items()}


def _probe_points(seeds: list[Run]) -> Iterator[tuple[str, int, Point]]:
    """Yields each measure of the probe at its latest update, with the glance's layer."""
    for key in _logged(seeds, _PROBE_KEY):
        if key[3] in _PROBE_MEASURES:
            steps = (sorted(run.curves.items()) for run in seeds)
            curves = ([row[key[0]] for _, row in each if key[0] in row] for each in steps)
            latest = [curve[-1] for curve in curves if curve]
            yield key[3], int(key[1]), over_repeats(float(key[2]), latest)


def _last_layers(systems: _Systems) -> list[Panel]:
    """Plots the λ1 probe of every system, for a glance from its last layer."""
    panels = _probe_panels()
    for system, seeds in systems.items():
        points = list(_probe_points(seeds))
        last = max((layer for _, layer, _ in points), default=0)
        for measure, layer, point in points:
            if layer == last:
                panels[measure].add(system, point)
    return list(panels.values())


def _probe_by_layer(seeds: list[Run]) -> list[Panel]:
    """Plots one system's λ1 probe for a glance from each layer, and λ2 over training."""
    panels = _probe_panels()
    for measure, layer, point in _probe_points(seeds):
        panels[measure].add(f"glance from layer {layer}", point)
    wrong = Panel("update", "λ2, the share that the glance gets wrong", is_curve=True)
    for key in _logged(seeds, _WRONG_SHARE_KEY):
        _add_curve(wrong, f"glance from layer {key[1]}", seeds, key[0])
    return [*panels.values(), wrong]
