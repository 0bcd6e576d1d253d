"""Builds the head study's tables from the stored results."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from nat_lightning.report.head_tables import Analysis, head_tables, model_and_depth
from nat_lightning.report.runs import find_analyses
from nat_lightning.report.table_files import Table
from nat_lightning.store.run_folder import RunFolder

_RELATIONS = ("nsubj", "obj", "amod", "advmod")
_MARKERS = {
    "coreference_heads": "slides_coreference_1",
    "svo_heads": "slides_svo_1",
    "head_functions": "slides_functions_1",
}


def head_study(folder: Path) -> Iterator[Table]:
    """Yields the tables of probes and pruning that docs/analysis.md shows."""
    if probed := _analyses(folder / "heads"):
        yield _dependencies(probed, folder / "models")
    for table in head_tables(probed):
        if table.name in _MARKERS:
            rows = [row[1:] for row in table.rows]  # a run's name repeats its model
            name = _MARKERS[table.name]
            yield replace(table, name=name, headers=table.headers[1:], rows=rows, text_columns=1)
    for method in ("gradient", "l0"):
        for table in head_tables(_analyses(folder / method)):
            if table.name == "pruning":
                # Speeds are from nat-benchmark, on a quiet machine.
                rows = [row[:-1] for row in table.rows]
                yield replace(table, name=method, headers=table.headers[:-1], rows=rows)


def _analyses(folder: Path) -> list[Analysis]:
    return [analysis for analysis, _ in find_analyses([folder])]


def _dependencies(analyses: list[Analysis], models: Path) -> Table:
    rows = []
    for analysis in analyses:
        scores = RunFolder(models / analysis["name"]).read_results()["results"]
        bleu = max(scores, key=lambda row: (row["split"] == "test", row["iterations"] or 0))["bleu"]
        found = [analysis["relations"][name]["held_out"] for name in _RELATIONS]
        cells = [
            f"{each['best']['accuracy']:.2f} ({each['untrained']['accuracy']:.2f})"
            for each in found
        ]
        near = fmean(head["diagonal_share"] for head in analysis["heads"])
        rows.append([model_and_depth(analysis), f"{bleu:.1f}", f"{near:.2f}", *cells])
    offsets = ["{accuracy:.2f} at {offset:+}".format(**each["baseline"]) for each in found]
    rows.append(["fixed offset", "", "", *offsets])
    return Table("dependencies", "", ["Model", "BLEU", "Near", *_RELATIONS], rows, text_columns=1)
