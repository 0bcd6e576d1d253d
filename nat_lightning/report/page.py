"""Builds the report: one self-contained page, and its figures and tables as files."""

import base64
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import jinja2

from nat_lightning.base.errors import warn
from nat_lightning.report import tables
from nat_lightning.report.figures import frontier_chart, score_charts
from nat_lightning.report.files import FIGURES, TABLES, ReportFiles
from nat_lightning.report.head_figures import HeadMaps, attention_picture, pruning_chart
from nat_lightning.report.head_shares import HeadShares, shares_across_models, shares_of_model
from nat_lightning.report.head_tables import Analysis, head_tables
from nat_lightning.report.latex import as_latex
from nat_lightning.report.metric_tables import metric_tables
from nat_lightning.report.plotting import Chart, render_figure
from nat_lightning.report.runs import find_analyses, find_benchmarks, find_runs
from nat_lightning.report.scores import gather
from nat_lightning.report.side_by_side import Comparison, comparisons
from nat_lightning.report.speed_table import speed_table
from nat_lightning.report.systems import choose_baseline, give_names
from nat_lightning.report.table_files import Table, as_csv, as_markdown
from nat_lightning.report.training_figures import training_charts
from nat_lightning.report.viewers import attention_data, sample_data

_Drawn = Chart | HeadMaps | HeadShares


def write_report(
    paths: list[Path],
    out: Path,
    baseline: str | None = None,
    names: Sequence[tuple[str, str]] = (),
    compared: Sequence[str] | None = None,
) -> Path:
    """Reports on everything found under `paths`, and returns the path of the page.

    `baseline`, `names` and `compared` are nat-report's `--baseline`, `--name` and `--compare`.
    """
    files = ReportFiles(out)
    runs, benchmarks, analyses = find_runs(paths), find_benchmarks(paths), find_analyses(paths)
    for run in runs:
        if run.state == "unreadable":
            warn(f"{run.name} is left out. {run.error}")
    give_names(runs, benchmarks, [analysis for analysis, _ in analyses], names)
    columns = gather(runs)
    baseline = choose_baseline(columns, baseline)
    pairs = comparisons(columns, baseline, compared)

    scores = [tables.summary_table(columns, baseline), tables.published_table(runs)]
    scores += metric_tables(columns, baseline)
    scores += [speed_table(each, f"speed_{n}") for n, each in enumerate(benchmarks, 1)]
    frontiers = [frontier_chart(each, f"frontier_{n}") for n, each in enumerate(benchmarks, 1)]
    details = [tables.detail_table(column, n, baseline) for n, column in enumerate(columns, 1)]
    details.append(tables.runs_table(runs))
    head_comparisons: list[Table] = []
    for table in head_tables([analysis for analysis, _ in analyses]):
        (head_comparisons if table.name.startswith("slides") else details).append(table)

    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
    page = templates.get_template("page.html").render(
        runs=runs,
        unfinished=[run for run in runs if run.state != "finished"],
        scores=_add_tables(files, scores),
        score_figures=_add_figures(files, [*frontiers, *score_charts(columns)]),
        comparisons=[_add_comparison(files, pair) for pair in pairs],
        traces=[{"run": run.name, "sentences": sample_data(run)} for run in runs if run.samples],
        training_figures=_add_figures(files, training_charts(runs)),
        head_comparisons=_add_tables(files, head_comparisons),
        attention=[attention_data(*each) for each in analyses if each[1]],
        head_figures=_add_head_figures(files, analyses),
        details=_add_tables(files, details),
    )
    return files.write(page)


def _plain_formats(table: Table) -> dict[str, bytes]:
    return {"md": as_markdown(table).encode(), "csv": as_csv(table).encode()}


def _add_tables(files: ReportFiles, found: Iterable[Table]) -> list[tuple[Table, str]]:
    """Adds the files of each table that has rows, and returns it with the stem of their paths."""
    added = []
    for table in (table for table in found if table.rows):
        stem = files.new_stem(TABLES, table.name, table.subject)
        latex = as_latex(table, label=Path(stem).name)
        files.add(stem, table.name, {**_plain_formats(table), "tex": latex.encode()})
        added.append((table, stem))
    return added


def _add_comparison(files: ReportFiles, pair: Comparison) -> dict[str, Any]:
    """Adds the files of two outputs side by side, and returns the data of their viewer."""
    table = pair.table()
    stem = files.new_stem(TABLES, table.name, table.subject)
    files.add(stem, table.name, _plain_formats(table))
    return {**pair.viewer_data(), "stem": stem}


def _add_figures(files: ReportFiles, charts: Iterable[_Drawn]) -> list[tuple[_Drawn, str, str]]:
    """Adds the files of each figure that has data, and returns it with their stem and its PNG."""
    added = []
    for chart in charts:
        if not (isinstance(chart, Chart) and chart.is_empty):
            stem, drawn = files.new_stem(FIGURES, chart.name, chart.subject), chart.render()
            files.add(stem, chart.name, drawn)
            added.append((chart, stem, base64.b64encode(drawn["png"]).decode()))
    return added


def _add_head_figures(
    files: ReportFiles, analyses: list[tuple[Analysis, list[dict[str, Any]]]]
) -> list[tuple[_Drawn, str, str]]:
    """Adds each analysis's figures. The page has a viewer in place of the pictures of attention."""
    charts: list[_Drawn] = [*shares_across_models([analysis for analysis, _ in analyses])]
    for number, (analysis, sentences) in enumerate(analyses, 1):
        charts += [shares_of_model(analysis), HeadMaps(f"heads_{number}", analysis)]
        charts.append(pruning_chart(analysis, f"pruning_{number}"))
        for (place, sentence), kind in product(enumerate(sentences, 1), ("encoder", "cross")):
            name = f"attention_{number}_{kind}_{place}"
            stem = files.new_stem(FIGURES, name, f"{analysis['name']} {kind} sentence {place}")
            files.add(stem, name, render_figure(attention_picture(sentence, kind), ("png",)))
    return _add_figures(files, charts)
