"""Builds the report: one self-contained page, and its figures and tables as files."""

from __future__ import annotations

import base64
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import jinja2

from nat_lightning.base.errors import UserError, warn
from nat_lightning.report import tables
from nat_lightning.report.figures import frontier_chart, score_charts
from nat_lightning.report.head_figures import (
    HeadMaps,
    HeadShares,
    attention_picture,
    pruning_chart,
    shares_across_models,
    shares_of_model,
)
from nat_lightning.report.head_tables import COMPARISONS, Analysis, head_tables
from nat_lightning.report.plotting import Chart, render_figure
from nat_lightning.report.runs import find_analyses, find_benchmarks, find_runs
from nat_lightning.report.scores import gather
from nat_lightning.report.systems import choose_baseline, give_names
from nat_lightning.report.table_files import Table, as_csv, as_latex, as_markdown
from nat_lightning.report.tables import metric_tables, speed_table
from nat_lightning.report.training_figures import training_charts
from nat_lightning.report.viewers import Comparison, attention_data, comparisons, sample_data
from nat_lightning.store.files import write_bytes
from nat_lightning.store.ownership import OwnFiles
from nat_lightning.text.lines import read_lines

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
    scores += [speed_table(each) for each in benchmarks]
    frontiers = [frontier_chart(each) for each in benchmarks]
    details = [tables.detail_table(column, baseline) for column in columns]
    details.append(tables.runs_table(runs))
    head_comparisons: list[Table] = []
    for table in head_tables([analysis for analysis, _ in analyses]):
        (head_comparisons if table.name in COMPARISONS else details).append(table)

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
        files.add(stem, {**_plain_formats(table), "tex": latex.encode()})
        added.append((table, stem))
    return added


def _add_comparison(files: ReportFiles, pair: Comparison) -> dict[str, Any]:
    """Adds the files of two outputs side by side, and returns the data of their viewer."""
    table = pair.table()
    stem = files.new_stem(TABLES, table.name, table.subject)
    files.add(stem, _plain_formats(table))
    return {**pair.viewer_data(), "stem": stem}


def _add_figures(files: ReportFiles, charts: Iterable[_Drawn]) -> list[tuple[_Drawn, str, str]]:
    """Adds the files of each figure that has data, and returns it with their stem and its PNG."""
    added = []
    for chart in charts:
        if not (isinstance(chart, Chart) and chart.is_empty):
            stem, drawn = files.new_stem(FIGURES, chart.name, chart.subject), chart.render()
            files.add(stem, drawn)
            added.append((chart, stem, base64.b64encode(drawn["png"]).decode()))
    return added


def _add_head_figures(
    files: ReportFiles, analyses: list[tuple[Analysis, list[dict[str, Any]]]]
) -> list[tuple[_Drawn, str, str]]:
    """Adds each analysis's figures. The page has a viewer in place of the pictures of attention."""
    charts: list[_Drawn] = [*shares_across_models([analysis for analysis, _ in analyses])]
    for analysis, sentences in analyses:
        charts += [shares_of_model(analysis), HeadMaps("head_maps", analysis)]
        charts.append(pruning_chart(analysis))
        for (place, sentence), kind in product(enumerate(sentences, 1), ("encoder", "cross")):
            stem = files.new_stem(
                FIGURES, "attention", f"{analysis['name']} {kind} sentence {place}"
            )
            files.add(stem, render_figure(attention_picture(sentence, kind), ("png",)))
    return _add_figures(files, charts)


_LONGEST_SUBJECT = 80
_SIGNATURE = b'<meta name="generator" content="nat-report">'
_SECONDS_TO_COPY = 0.1  # a copied folder's files get new times, in any order
TABLES, FIGURES = "tables", "figures"


class ReportFiles:
    """Collects the contents of a report's files, by their paths within its folder."""

    def __init__(self, out: Path) -> None:
        self._index = out / "index.html"
        if self._index.exists() and _SIGNATURE not in self._index.read_bytes():
            raise UserError(f"{self._index} exists and is not a report. Choose another --out.")
        for folder in (out / TABLES, out / FIGURES):
            if folder.is_file():
                raise UserError(f"{folder} is a file, where the report needs a folder. Move it.")
        self._contents: dict[str, bytes] = {}
        self._stems: set[str] = set()

    def new_stem(self, folder: str, name: str, subject: str) -> str:
        """Returns an unused path without a suffix, such as "tables/scores_toy-de-en-test"."""
        words = [_plain(name), _plain(subject.replace("_", "-"))]
        stem = first = f"{folder}/{'_'.join(filter(None, words))}"
        copies = 1
        while stem in self._stems:
            copies += 1
            stem = f"{first}-{copies}"
        self._stems.add(stem)
        return stem

    def add(self, stem: str, by_suffix: dict[str, bytes]) -> None:
        """Adds the files of one table or figure."""
        self._contents |= {f"{stem}.{suffix}": each for suffix, each in by_suffix.items()}

    def write(self, page: str) -> Path:
        """Writes the page and all the files, and returns the page's path.

        The last report's other files are deleted, so that no stale score gets into a paper.
        """
        own = OwnFiles(self._index.parent, "report", partial(_files_of_old_report, self._index))
        with own.replacing() as new:
            for name, content in {self._index.name: page.encode(), **self._contents}.items():
                write_bytes(new / name, content)
        return self._index


def _files_of_old_report(index: Path) -> Iterator[Path]:
    """Yields the unedited files of a report of release 0.1.0, which listed no checksums.

    That release wrote the page last, so a newer file has been edited.
    """
    listing = index.with_name(".report-files")
    if listing.is_file() and index.is_file():
        yield listing
        latest = index.stat().st_mtime + _SECONDS_TO_COPY
        paths = (index.with_name(Path(name).name) for name in read_lines(listing) if name)
        yield from (path for path in paths if path.is_file() and path.stat().st_mtime <= latest)


def _plain(text: str) -> str:
    """Keeps only what every file system and LaTeX's \\includegraphics take."""
    letters = unicodedata.normalize("NFKD", text.replace("λ", "lambda")).encode("ascii", "ignore")
    return "-".join(re.findall(r"\w+", letters.decode().lower()))[:_LONGEST_SUBJECT]
