"""Builds the report: one self-contained page, and its figures and tables as files."""

import base64
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, product
from pathlib import Path
from typing import Any

import jinja2

from nat_lightning.base.errors import UserError, warn
from nat_lightning.report import tables
from nat_lightning.report.answer import answers, comparisons_table
from nat_lightning.report.figures import frontier_chart, score_charts
from nat_lightning.report.head_figures import attention_picture, head_figures
from nat_lightning.report.head_tables import COMPARISONS, Analysis, head_tables
from nat_lightning.report.names import give_names
from nat_lightning.report.plotting import Chart, Palette, Picture
from nat_lightning.report.runs import find_analyses, find_benchmarks, find_runs
from nat_lightning.report.scores import Column, gather
from nat_lightning.report.table_files import Table, as_csv, as_latex, as_markdown
from nat_lightning.report.training_figures import training_charts
from nat_lightning.report.viewers import attention_data, comparisons, sample_data
from nat_lightning.store.files import write_bytes
from nat_lightning.store.migrate import unlisted_report_files
from nat_lightning.store.ownership import OwnFiles

_LONGEST_SUBJECT = 80
_SIGNATURE = b'<meta name="generator" content="nat-report">'
PAGE, _TABLES, _FIGURES = "index.html", "tables", "figures"

_Shown = dict[str, Any]  # a table or a figure for the page, with the paths of its `files`


def write_sweep_report(sweep: Path, baseline: str | None = None) -> Table | None:
    """Writes a sweep's report into its folder, and returns its table by system, if it has scores.

    The table's note has the answer in words, and the path of the page.
    """
    if not (columns := write_report([sweep], sweep / "report", baseline)):
        return None
    table, notes = tables.detail_table(columns[0]), []  # oracle lengths alone give no answer
    if found := answers(columns):
        first = found[0]
        table, notes = first.table(), [first.headline, *first.evidence, *first.caveats]
    if len(found) > 1:
        notes.append(f"This is the first of {len(found)} test sets.")
    return replace(table, note="\n".join([*notes, f"The report is in {sweep / 'report' / PAGE}"]))


def write_report(
    paths: list[Path],
    out: Path,
    baseline: str | None = None,
    names: Sequence[tuple[str, str]] = (),
    compared: Sequence[str] | None = None,
    decoding: str = "",
) -> list[Column]:
    """Reports on everything found under `paths`, and returns the scores by test set.

    The other arguments are nat-report's `--baseline`, `--name`, `--compare` and `--decoding`.
    """
    _require_room(out)
    runs, benchmarks, analyses = find_runs(paths), find_benchmarks(paths), find_analyses(paths)
    findings = [analysis for analysis, _ in analyses]
    give_names(runs, benchmarks, findings, names)
    columns = gather(runs, baseline, decoding)
    found, pairs = answers(columns), comparisons(columns, compared)

    palette = Palette(run.system for run in runs if run.document)
    files = _Files(palette)
    scores = [tables.summary_table(columns), tables.published_table(runs)]
    scores += [*tables.metric_tables(columns), *map(tables.speed_table, benchmarks)]
    heads = list(head_tables(findings))
    details = [*map(tables.detail_table, columns), tables.runs_table(runs)]
    details += [table for table in heads if table.name not in COMPARISONS]
    content = {
        "answers": [(a, files.add_table(a.table()), files.add_figures([a.chart()])) for a in found],
        "tests": found and files.add_table(comparisons_table(found), has_latex=False),
        "scores": files.add_tables(scores),
        "score_figures": files.add_figures(
            [*map(frontier_chart, benchmarks), *score_charts(columns)]
        ),
        "comparisons": [
            pair.viewer_data() | {"files": files.add_table(pair.table(), has_latex=False)["files"]}
            for pair in pairs
        ],
        "traces": [{"run": run.name, "sentences": sample_data(run)} for run in runs if run.samples],
        "training_figures": files.add_figures(training_charts(runs)),
        "head_comparisons": files.add_tables(each for each in heads if each.name in COMPARISONS),
        "head_figures": files.add_figures(head_figures(findings)),
        "attention": [_add_attention(files, *each) for each in analyses if each[1]],
        "details": files.add_tables(details),
    }
    for run in runs:
        if run.state == "unreadable":
            warn(f"{run.name} is left out. {run.error}")
        for notice in run.notices.values():
            warn(f"{run.name}: {notice}")
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
    page = templates.get_template("page.html").render(content, runs=runs, palette=palette)
    # The last report's other files are deleted, so that no stale score gets into a paper.
    with OwnFiles(out, "report", partial(unlisted_report_files, out / PAGE)).replacing() as new:
        for name, data in {PAGE: page.encode(), **files.contents}.items():
            write_bytes(new / name, data)
    return columns


def _require_room(out: Path) -> None:
    if (page := out / PAGE).exists() and _SIGNATURE not in page.read_bytes():
        raise UserError(f"{page} exists and is not a report. Choose another --out.")
    for folder in (out / _TABLES, out / _FIGURES):
        if folder.is_file():
            raise UserError(f"{folder} is a file, where the report needs a folder. Move it.")


class _Files:
    """Collects the contents of a report's files, by their paths within its folder."""

    def __init__(self, palette: Palette) -> None:
        self._palette = palette
        self.contents: dict[str, bytes] = {}

    def add_tables(self, found: Iterable[Table]) -> list[_Shown]:
        """Adds the files of each table that has rows."""
        return [self.add_table(table) for table in found if table.rows]

    def add_table(self, table: Table, has_latex: bool = True) -> _Shown:
        """Adds a table as CSV, Markdown and LaTeX."""
        stem = self._new_stem(_TABLES, table.name, table.subject)
        texts = {"csv": as_csv(table), "md": as_markdown(table)}
        if has_latex:
            texts["tex"] = as_latex(table, label=Path(stem).name)
        files = self._add(stem, {suffix: text.encode() for suffix, text in texts.items()})
        return {"table": table, "id": Path(stem).name, "files": files}

    def add_figures(self, found: Iterable[Chart | Picture]) -> list[_Shown]:
        """Adds the files of each figure that has data."""
        return [
            self.add_figure(each.picture(self._palette) if isinstance(each, Chart) else each)
            for each in found
            if not (isinstance(each, Chart) and each.is_empty)
        ]

    def add_figure(self, picture: Picture, suffixes: tuple[str, ...] = ("png", "pdf")) -> _Shown:
        """Adds a figure in these formats, and its data as CSV."""
        stem = self._new_stem(_FIGURES, picture.name, picture.subject)
        drawn = picture.render(suffixes)
        return {
            "picture": picture,
            "png": base64.b64encode(drawn["png"]).decode(),
            "width": int.from_bytes(drawn["png"][16:20], "big"),  # where PNG's header has it
            "files": self._add(stem, drawn | {"csv": as_csv(picture.data).encode()}),
        }

    def _new_stem(self, folder: str, name: str, subject: str) -> str:
        """Returns an unused path without a suffix, such as "tables/scores_toy-de-en-test"."""
        first = f"{folder}/{'_'.join(filter(None, (name, _plain(subject))))}"
        stems = (first if copy == 1 else f"{first}-{copy}" for copy in count(1))
        return next(stem for stem in stems if f"{stem}.csv" not in self.contents)

    def _add(self, stem: str, by_suffix: dict[str, bytes]) -> list[str]:
        added = {f"{stem}.{suffix}": data for suffix, data in by_suffix.items()}
        self.contents |= added
        return list(added)


def _plain(text: str) -> str:
    """Keeps only what every file system and LaTeX's \\includegraphics take."""
    letters = unicodedata.normalize("NFKD", text.replace("λ", "lambda")).encode("ascii", "ignore")
    return "-".join(re.findall("[a-z0-9]+", letters.decode().lower()))[:_LONGEST_SUBJECT]


def _add_attention(
    files: _Files, analysis: Analysis, sentences: list[dict[str, Any]]
) -> dict[str, Any]:
    """Adds the pictures of attention, and returns the data of the viewer that stands for them."""
    paths: list[list[str]] = [[] for _ in sentences]
    for (index, sentence), kind in product(enumerate(sentences), ("encoder", "cross")):
        subject = f"{analysis['name']} {kind} sentence {index + 1}"
        picture = attention_picture(sentence, kind, subject)
        paths[index] += files.add_figure(picture, ("png",))["files"]
    return attention_data(analysis, sentences) | {"files": paths}
