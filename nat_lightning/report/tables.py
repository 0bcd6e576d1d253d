"""Builds the tables of scores, speeds and runs."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from statistics import fmean, stdev
from typing import Any

import numpy as np

from nat_lightning.evaluation.metrics import SentenceScores
from nat_lightning.evaluation.scores import mean_interval, p_value
from nat_lightning.report.runs import Run
from nat_lightning.report.scores import (
    Cell,
    Column,
    baseline_for,
    decoding_label,
    exit_layer,
    metric_label,
)
from nat_lightning.report.table_files import Place, Table
from nat_lightning.text.lines import read_lines


def with_emphasis(
    table: Table,
    columns: Iterable[int],
    p_values: dict[Place, float | None] | None = None,
    baseline: str | None = None,
    higher_is_better: bool = True,
) -> Table:
    """Returns the table with the best of each of `columns`, its marks and their legend.

    A p-value of None stands for a test that could not be run.
    """
    best = frozenset(
        (row, column) for column in columns for row in _best_rows(table, column, higher_is_better)
    )
    tested = {place: p for place, p in (p_values or {}).items() if p is not None}
    legend = ["The best score is in bold."] if best else []
    if tested:
        legend.append(
            f"A score that differs from that of {baseline} is marked † (p < 0.05) or "
            "‡ (p < 0.01), by paired bootstrap resampling."
        )
    if len(tested) < len(p_values or {}):
        legend.append("Scores whose outputs were not kept are not tested for significance.")
    marks = {place: "‡" if p < 0.01 else "†" for place, p in tested.items() if p < 0.05}
    return replace(table, best=best, marks=marks, legend=" ".join(legend))


def _best_rows(table: Table, column: int, higher_is_better: bool) -> list[int]:
    """Compares the numbers as they are written, so that scores that look equal are all bold."""
    values = {i: float(row[column].split()[0]) for i, row in enumerate(table.rows) if row[column]}
    if len(values) < 2:
        return []
    best = (max if higher_is_better else min)(values.values())
    return [row for row, value in values.items() if value == best]


# What a table's note explains, if the table has it.
_TERMS = {
    " ± ": "Scores are the mean ± standard deviation over seeds.",
    "T=": "T is the number of decoding passes.",
    "threshold=": "With a threshold, T is the most passes that a sentence may take.",
    " m=": "m is the number of length candidates.",
    " + KD": "KD is training on distilled data.",
}


def _bleu(cell: Cell | None) -> str:
    if cell is None:
        return ""
    return f"{cell.mean():.2f}" + ("" if cell.spread is None else f" ± {cell.spread:.2f}")


def _explain_terms(rows: list[list[str]]) -> list[str]:
    text = "\n".join(cell for row in rows for cell in row)
    return [sentence for term, sentence in _TERMS.items() if term in text]


def summary_table(columns: list[Column], baseline: str | None) -> Table:
    """Tabulates BLEU, with a row for each system and setting and a column for each test set."""
    by_column = [{(c.run.system, c.setting): c for c in column.full_depth} for column in columns]
    keys = list(dict.fromkeys(key for cells in by_column for key in cells))
    rows = [[*key, *(_bleu(cells.get(key)) for cells in by_column)] for key in keys]
    p_values = {
        (keys.index(key), place): cell.p_value(against)
        for place, (column, cells) in enumerate(zip(columns, by_column, strict=True), 2)
        for key, cell in cells.items()
        if (against := baseline_for(cell, column.cells, baseline))
    }
    headers = ["System", "Decoding", *(column.title for column in columns)]
    table = Table("bleu", "BLEU", headers, rows, " ".join(_explain_terms(rows)))
    if sum(system == baseline for system, _ in keys) > 1:
        baseline = f"{baseline} (with the same decoding, or else its first)"
    return with_emphasis(table, range(2, len(headers)), p_values, baseline)


def detail_table(column: Column, baseline: str | None) -> Table:
    """Tabulates every score on one test set, with gain, p-value and speed-up over `baseline`."""
    headers = ["System", "Decoding", "Exit layer", "Seeds", "BLEU", "Gain", "p"]
    headers += ["chrF", "Repeats %", "Passes", "Sentences/s", "Speed-up", "95% interval"]
    rows, bleu = [], headers.index("BLEU")
    p_values: dict[Place, float | None] = {}
    for index, cell in enumerate(column.cells):
        gain = chance = speed_up = ""
        if against := baseline_for(cell, column.cells, baseline):
            gain = f"{cell.mean() - against.mean():+.2f}"
            p_values[index, bleu] = p = cell.p_value(against)
            chance = "" if p is None else f"{p:.3f}"
            if cell.platform and cell.platform == against.platform:
                speed_up = f"{cell.speed / against.speed:.1f}"
        rows.append(
            [
                *(cell.run.system, cell.setting, exit_layer(cell.row), str(len(cell.by_seed))),
                *(_bleu(cell), gain, chance, f"{cell.mean('chrf'):.1f}"),
                f"{100 * cell.mean('repeat_rate'):.1f}",
                "" if cell.run.is_external else f"{cell.mean('mean_passes'):.1f}",
                *(f"{cell.speed:.0f}" if cell.platform else "", speed_up),
                "{:.2f} to {:.2f}".format(*interval) if (interval := cell.interval) else "",
            ]
        )
    notes = [f"BLEU is {column.signature}.", *_explain_terms(rows)]
    notes.append("Speed is of the batched translation that was scored.")
    if own := next((cell for cell in column.full_depth if cell.run.system == baseline), None):
        which = f", with the same decoding where it has it and otherwise {own.setting}"
        which = which if own.setting else ""
        notes.append(f"Gain, p (paired bootstrap) and speed-up are against {baseline}{which}.")
    title, note = f"Scores on {column.title}", " ".join(notes)
    table = Table("scores", title, headers, rows, note, subject=column.title)
    return with_emphasis(table, [bleu, headers.index("chrF")], p_values, baseline)


def published_table(runs: list[Run]) -> Table:
    """Tabulates the published scores that the runs' presets carry."""
    rows: dict[tuple[str, ...], None] = {}
    for run in runs:
        published = run.document.get("published") or {}
        for setting, bleu in (
            published.get(run.document.get("direction"), {}).get(run.model, {}).items()
        ):
            about = run.model, setting, run.corpus, published["convention"], published["source"]
            rows[*about, str(bleu)] = None
    headers = ["Model", "Setting", "Corpus", "Convention", "Source", "BLEU"]
    return Table("published", "Published scores, not ours", headers, [*map(list, rows)], "", 5)


def runs_table(runs: list[Run]) -> Table:
    """Lists every run with its state, including those that did not finish."""
    rows = [
        [
            *(run.name, run.system, run.state, run.error, run.document.get("machine") or ""),
            "" if (seed := run.settings.get("seed")) is None else str(seed),
            str(max(run.curves, default="")),
        ]
        for run in runs
    ]
    headers = ["Run", "System", "State", "Error", "Machine", "Seed", "Updates"]
    note = "An unfinished run gives scores only if it had finished before it was started again."
    return Table("runs", "Runs", headers, rows, note, 5)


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


def _baseline(results: list[dict[str, Any]]) -> dict[str, Any]:
    """Picks the first system with the widest beam, as papers do, in its fastest runtime."""
    first = max(results, key=lambda row: 0 if row["path"] else row["beam"] or 0)
    alike = (
        row
        for row in results
        if (row["system"], decoding_label(row)) == (first["system"], decoding_label(first))
    )
    return min(alike, key=lambda row: row["latency"]["median_ms"])


def _device(row: dict[str, Any], benchmark: dict[str, Any]) -> str:
    """Returns the row's device. Release 0.1.0 recorded only PyTorch's, and ran ONNX on the CPU."""
    earlier = "cpu" if row["runtime"].startswith("ONNX") else benchmark["pytorch"]["device"]
    return str(row.get("device", earlier))


def speed_table(benchmark: dict[str, Any]) -> Table:
    """Tabulates each system's latency, throughput and speed-ups over the baseline."""
    results, protocol = benchmark["results"], benchmark["protocol"]
    baseline = _baseline(results)
    rows = []
    for row in results:
        latency, throughput = row["latency"], row["throughput"]
        rate = throughput["sentences_per_second"]
        rows.append(
            [
                row["system"] + ("" if row["weights"] == "trained" else f" ({row['weights']})"),
                *(row["runtime"], _device(row, benchmark), decoding_label(row)),
                "" if row["bleu"] is None else f"{row['bleu']:.2f}",
                *(f"{latency['median_ms']:.2f}", f"{latency['p95_ms']:.2f}"),
                str(latency["threads"]),
                f"{baseline['latency']['median_ms'] / latency['median_ms']:.2f}",
                *(f"{rate:.1f}", str(throughput["batch_tokens"])),
                f"{rate / baseline['throughput']['sentences_per_second']:.2f}",
                f"{row['parameters'] / 1e6:.1f}" if row["parameters"] else "",
                str(row["memory_mb"]),
            ]
        )
    headers = ["System", "Runtime", "Device", "Decoding", "BLEU", "Median ms", "95% ms"]
    headers += ["Threads", "S1", "Sentences/s", "Batch tokens", "Smax", "Weights (M)", "MB"]
    note = (
        f"Text in to text out, {protocol['sentences']:,} sentences, {protocol['repeats']} repeats. "
        f"S1 (one at a time) and Smax (batched) are speed-ups over {baseline['system']} in "
        f"{baseline['runtime']} with {decoding_label(baseline)}."
    )
    if any(row["runtime"] in ("PyTorch", "Transformers") for row in results):
        note += " PyTorch ran in {precision}.".format(**benchmark["pytorch"])
    if len({_device(row, benchmark) for row in results}) > 1:
        note += " These systems ran on different devices, so their speeds cannot be compared."
    if any(row["weights"] != "trained" for row in results):
        note += (
            " Untrained models and stand-ins write as many tokens as they read, but for CTC and "
            "graph models, whose work does not depend on their output."
        )
    if any(row["weights"] == "stand-in" for row in results):
        note += " A stand-in lacks the teacher's rotary positions, which CTranslate2 cannot add."
    title = f"Speed on {benchmark['machine']}"
    table = Table("speed", title, headers, rows, note, 4, benchmark.get("name", ""))
    return with_emphasis(table, [headers.index(each) for each in ("BLEU", "S1", "Smax")])
