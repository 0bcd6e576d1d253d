"""Tabulates the plug-in metrics: a table for each of them on each test set."""

from collections.abc import Iterator
from statistics import fmean, stdev
from typing import Any

import numpy as np

from nat_lightning.evaluation.metrics import SentenceScores
from nat_lightning.evaluation.scores import mean_interval, p_value
from nat_lightning.report.emphasis import with_emphasis
from nat_lightning.report.labels import exit_layer, metric_label
from nat_lightning.report.scores import Cell, Column, baseline_for
from nat_lightning.report.table_files import Place, Table
from nat_lightning.text.lines import read_lines

_Key = tuple[str, str]  # a metric's name and signature
_SCORE = 4  # the column


def metric_tables(columns: list[Column], baseline: str | None) -> Iterator[Table]:
    """Yields the tables. Scores whose signatures differ never share one."""
    for column in columns:
        for key in dict.fromkeys(key for cell in column.cells for key in _metrics_of(cell)):
            yield _table(column, key, baseline)


def _metrics_of(cell: Cell) -> dict[_Key, list[dict[str, Any]]]:
    """Returns each seed's result for the metrics that all of the cell's seeds have."""
    found: dict[_Key, list[dict[str, Any]]] = {}
    for _, row in cell.by_seed.values():
        for name, result in row.get("metrics", {}).items():
            found.setdefault((name, result["signature"]), []).append(result)
    return {key: seeds for key, seeds in found.items() if len(seeds) == len(cell.by_seed)}


def _sentence_scores(cell: Cell, name: str) -> list[SentenceScores]:
    """Reads each seed's sentence scores, or none if any seed's file is missing or damaged."""
    found = []
    for run, row in cell.by_seed.values():
        path = run.folder.path / row["metrics"][name]["sentence_scores"]
        try:
            values = np.array([float(line) for line in read_lines(path) if line.strip()])
        except ValueError:  # as a UserError is
            return []
        if len(values) != row["sentences"]:
            return []
        found.append(SentenceScores(values))
    return found


def _table(column: Column, key: _Key, baseline: str | None) -> Table:
    headers = ["System", "Decoding", "Exit layer", "Seeds", key[0], "95% interval", "Gain", "p"]
    cells = [cell for cell in column.cells if key in _metrics_of(cell)]
    scores = {cell: [each["score"] for each in _metrics_of(cell)[key]] for cell in cells}
    sentences = {cell: _sentence_scores(cell, key[0]) for cell in cells}
    rows = []
    p_values: dict[Place, float | None] = {}
    for index, cell in enumerate(cells):
        seeds, ours = scores[cell], sentences[cell]
        gain = chance = ""
        if against := baseline_for(cell, cells, baseline):
            gain = f"{fmean(seeds) - fmean(scores[against]):+.4f}"
            p = p_value(ours, sentences[against]) if ours and sentences[against] else None
            p_values[index, _SCORE], chance = p, "" if p is None else f"{p:.3f}"
        spread = f" ± {metric_label(stdev(seeds))}" if len(seeds) > 1 else ""
        interval = " to ".join(map(metric_label, mean_interval(ours))) if ours else ""
        about = cell.run.system, cell.setting, exit_layer(cell.row), str(len(seeds))
        rows.append([*about, metric_label(fmean(seeds)) + spread, interval, gain, chance])
    is_rising = _metrics_of(cells[0])[key][0]["higher_is_better"]
    note = f"{key[1]}. The mean over sentences; {'higher' if is_rising else 'lower'} is better."
    if any(row[-2] for row in rows):
        note += f" Gain and p (paired bootstrap) are against {baseline}."
    title, subject = f"{key[0]}: {column.title}", f"{key[0]} {column.title}"
    table = Table("metric", title, headers, rows, note, subject=subject)
    return with_emphasis(table, [_SCORE], p_values, baseline, is_rising)
