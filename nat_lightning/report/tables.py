"""Builds the tables of scores, speeds and runs."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean, stdev
from typing import Any

import numpy as np

from nat_lightning.report.names import decoding_label
from nat_lightning.report.runs import Run
from nat_lightning.report.scores import Cell, Column
from nat_lightning.report.significance import LEVEL, Estimate, Resampled
from nat_lightning.report.table_files import Numbers, Place, Table, metric_decimals

_Metric = tuple[str, str]  # its name and signature
_ABOUT = ["System", "Decoding", "Exit layer", "Seeds"]
_CORRECTED = "p covers seeds and sentences, and is corrected for the number of comparisons."
# What a table's note explains, if the table has it.
_TERMS = {
    " ± ": "Scores are the mean ± standard deviation over seeds.",
    "T=": "T is the number of decoding passes.",
    "threshold=": "With a threshold, T is the most passes that a sentence may take.",
    " m=": "m is the number of length candidates.",
    " + KD": "KD is training on distilled data.",
    "oracle-length": "An oracle-length row was given the references' lengths, so it never wins.",
}


def explain_terms(texts: Iterable[str]) -> list[str]:
    """Returns a sentence for each term that these texts use."""
    text = "\n".join(texts)
    return [sentence for term, sentence in _TERMS.items() if term in text]


def mean_cell(seeds: Sequence[float], decimals: int = 2) -> Numbers:
    """Writes the seeds' mean, and their standard deviation if there are several."""
    mean, deviation = f"{fmean(seeds):.{decimals}f}", ""
    if len(seeds) > 1:
        deviation = f"{stdev(seeds):.{decimals}f}"
    return Numbers(" ± ".join(filter(None, (mean, deviation))), value=mean, deviation=deviation)


def interval_cell(interval: Sequence[float] | None, style: str = ".2f") -> Numbers:
    """Writes an interval's ends in that format."""
    low, high = (format(end, style) for end in interval) if interval else ("", "")
    return Numbers(f"{low} to {high}" if interval else "", low=low, high=high)


def p_cell(lead: Estimate | None) -> str:
    """Writes a p-value. It is rounded down, so that one below 0.05 never reads as 0.050."""
    if lead is None:
        return ""
    text = "<0.001" if lead.p < 0.001 else f"{math.floor(lead.p * 1000) / 1000:.3f}"
    return Numbers(text, value=f"{lead.p:.6g}")


def with_emphasis(
    table: Table,
    columns: Iterable[int],
    leads: dict[Place, Estimate | None] | None = None,
    baseline: str | None = None,
    higher_is_better: bool = True,
    apart: Collection[int] = (),
) -> Table:
    """Returns the table with the best of each of `columns`, its marks and their legend.

    A lead of None stands for a test that could not be run. The rows `apart` are never the best.
    """
    best: set[Place] = set()
    for column in columns:
        # Numbers are compared as they are written, so that scores that look equal are all bold.
        cells = {i: row[column] for i, row in enumerate(table.rows) if i not in apart}
        values = {i: float(cell.split()[0]) for i, cell in cells.items() if cell}
        if len(values) > 1:
            top = (max if higher_is_better else min)(values.values())
            best |= {(i, column) for i, value in values.items() if value == top}
    tested = {place: lead for place, lead in (leads or {}).items() if lead}
    legend = ["The best score is in bold."] if best else []
    if tested:
        legend.append(
            f"A score that differs from that of {baseline} is marked † (p < 0.05) or "
            f"‡ (p < 0.01). {_CORRECTED}"
        )
    if not all(lead.samples_seeds for lead in tested.values()):
        legend.append("Where both systems have one seed, only the sentences were sampled.")
    if len(tested) < len(leads or {}):
        legend.append("Scores without their outputs are not tested for significance.")
    marks = {at: "‡" if each.p < 0.01 else "†" for at, each in tested.items() if each.p < LEVEL}
    return replace(table, best=frozenset(best), marks=marks, legend=" ".join(legend))


def summary_table(columns: list[Column]) -> Table:
    """Tabulates BLEU, with a row for each system and setting and a column for each test set."""
    by_column = [{(c.run.system, c.setting): c for c in column.full_depth} for column in columns]
    keys = list(dict.fromkeys(key for cells in by_column for key in cells))
    rows, leads, oracles = [], {}, set()
    for index, key in enumerate(keys):
        cells = [each.get(key) for each in by_column]
        seeds = "/".join(dict.fromkeys(str(len(cell.by_seed)) for cell in cells if cell))
        rows.append([*key, seeds, *(mean_cell(cell.values()) if cell else "" for cell in cells)])
        for place, (column, cell) in enumerate(zip(columns, cells, strict=True), 3):
            if cell and cell in column.bleu_leads:
                leads[index, place] = column.bleu_leads[cell]
            if cell and cell.is_oracle:
                oracles.add(index)
    headers = ["System", "Decoding", "Seeds", *(column.title for column in columns)]
    note = " ".join(explain_terms(cell for row in rows for cell in row))
    baselines = dict.fromkeys(column.baseline for column in columns if column.baseline)
    baseline = " or ".join(baselines)
    if sum(system in baselines for system, _ in keys) > len(baselines):
        baseline += " (with the same decoding, where it has it)"
    table = Table("bleu", "BLEU", headers, rows, note)
    return with_emphasis(table, range(3, len(headers)), leads, baseline, apart=oracles)


def detail_table(column: Column) -> Table:
    """Tabulates every score on one test set, with gain, p-value and speed-up over the baseline."""
    headers = [*_ABOUT, "BLEU", "Gain", "p", "chrF", "Repeats %", "Passes", "Sentences/s"]
    headers += ["Speed-up", "95% interval"]
    has_lengths = any(cell.row.get("length_accuracy") is not None for cell in column.cells)
    rows = []
    for cell in column.cells:
        gain = speed_up = ""
        if against := column.against(cell):
            gain = f"{cell.mean() - against.mean():+.2f}"
            if cell.platform and cell.platform == against.platform:
                speed_up = f"{fmean(cell.speeds) / fmean(against.speeds):.1f}"
        lengths = [row.get("length_accuracy") for _, row in cell.by_seed.values()]
        rows.append(
            [
                *(*_about(cell), mean_cell(cell.values()), gain),
                *(p_cell(column.bleu_leads.get(cell)), f"{cell.mean('chrf'):.1f}"),
                f"{100 * cell.mean('repeat_rate'):.1f}",
                "" if cell.run.is_external else f"{cell.mean('mean_passes'):.1f}",
                f"{fmean(cell.speeds):.0f}" if cell.platform else "",
                *(speed_up, interval_cell(cell.interval)),
                *["" if None in lengths else f"{100 * cell.mean('length_accuracy'):.1f}"]
                * has_lengths,
            ]
        )
    headers += ["Right length %"] * has_lengths
    notes = [f"BLEU is {column.cells[0].row['signature']}."]
    notes += explain_terms(cell for row in rows for cell in row)
    notes.append("Speed is of the batched translation that was scored.")
    if own := column.headline.get(column.baseline or ""):
        which = f", with the same decoding where it has it and otherwise {own.setting}"
        notes.append(
            f"Gain, p and speed-up are against {column.baseline}{which if own.setting else ''}."
        )
    title, note = f"Scores on {column.title}", " ".join(notes)
    table = Table("scores", title, headers, rows, note, subject=column.title)
    return _with_tests(table, column, column.bleu_leads, ["BLEU", "chrF"])


def _about(cell: Cell) -> list[str]:
    return [cell.run.system, cell.setting, str(cell.row["layers"] or ""), str(len(cell.by_seed))]


def _with_tests(
    table: Table,
    column: Column,
    leads: dict[Cell, Estimate | None],
    scores: list[str],
    higher_is_better: bool = True,
) -> Table:
    """Emphasises a table with a row for each of the column's cells. The first score is tested."""
    places = {(column.cells.index(cell), len(_ABOUT)): lead for cell, lead in leads.items()}
    oracles = [index for index, cell in enumerate(column.cells) if cell.is_oracle]
    best_of = map(table.headers.index, scores)
    return with_emphasis(table, best_of, places, column.baseline, higher_is_better, oracles)


def metric_tables(columns: list[Column]) -> Iterator[Table]:
    """Yields a table for each plug-in metric and test set. Other signatures never share one."""
    for column in columns:
        for metric in dict.fromkeys(each for cell in column.cells for each in _metrics_of(cell)):
            cells = [cell for cell in column.cells if metric in _metrics_of(cell)]
            yield _metric_table(replace(column, cells=cells), *metric)


def _metrics_of(cell: Cell) -> list[_Metric]:
    """Returns the metrics that all of the cell's seeds have."""
    first, *others = (
        [(name, result["signature"]) for name, result in row["metrics"].items()]
        for _, row in cell.by_seed.values()
    )
    return [metric for metric in first if all(metric in each for each in others)]


def _resampled_metric(cell: Cell, name: str) -> list[Resampled]:
    """Bootstraps each seed's sentence scores, or none if any seed's file is missing or changed."""
    found = []
    for run, row in cell.by_seed.values():
        try:
            values = np.array(run.scored_lines(row["metrics"][name]["sentence_scores"]), float)
        except ValueError:
            return []
        if len(values) != row["sentences"]:
            return []
        found.append(Resampled.of(values[:, None] / len(values), sum))
    return found


def _metric_table(column: Column, name: str, signature: str) -> Table:
    resampled = {cell: _resampled_metric(cell, name) for cell in column.cells}
    leads, rows = column.leads(resampled.__getitem__), []
    scores = {
        cell: [row["metrics"][name]["score"] for _, row in cell.by_seed.values()]
        for cell in column.cells
    }
    for cell, seeds in scores.items():
        decimals, against = metric_decimals(fmean(seeds)), column.against(cell)
        interval = Estimate(resampled[cell]).interval if resampled[cell] else None
        rows.append(
            [
                *(*_about(cell), mean_cell(seeds, decimals)),
                interval_cell(interval, f".{decimals}f"),
                f"{fmean(seeds) - fmean(scores[against]):+.4f}" if against else "",
                p_cell(leads.get(cell)),
            ]
        )
    is_rising = column.cells[0].row["metrics"][name]["higher_is_better"]
    note = f"{signature}. The mean over sentences; {'higher' if is_rising else 'lower'} is better."
    note += f" Gain and p are against {column.baseline}." * bool(leads)
    headers = [*_ABOUT, name, "95% interval", "Gain", "p"]
    title, subject = f"{name}: {column.title}", f"{name} {column.title}"
    table = Table("metric", title, headers, rows, note, subject=subject)
    return _with_tests(table, column, leads, [name], is_rising)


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


def speed_table(benchmark: dict[str, Any]) -> Table:
    """Tabulates each system's latency, throughput and speed-ups over the baseline."""
    results, protocol = benchmark["results"], benchmark["protocol"]
    # As in papers, the baseline is the first system with the widest beam, in its fastest runtime.
    first = max(results, key=lambda row: 0 if row["path"] else row["beam"] or 0)
    system, decoding = first["system"], decoding_label(first, results)
    alike = (r for r in results if (r["system"], decoding_label(r, results)) == (system, decoding))
    baseline = min(alike, key=lambda row: row["latency"]["median_ms"])
    rows = []
    for row in results:
        latency, throughput = row["latency"], row["throughput"]
        rate = throughput["sentences_per_second"]
        rows.append(
            [
                row["system"] + ("" if row["weights"] == "trained" else f" ({row['weights']})"),
                *(row["runtime"], row["device"], decoding_label(row, results)),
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
        f"S1 (one at a time) and Smax (batched) are speed-ups over {system} in "
        f"{baseline['runtime']} with {decoding}."
    )
    if any(row["runtime"] in ("PyTorch", "Transformers") for row in results):
        note += " PyTorch ran in {precision}.".format(**benchmark["pytorch"])
    if len({row["device"] for row in results}) > 1:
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
