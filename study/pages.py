"""Rebuilds the manual's marked tables, and the study's figures: python study/pages.py"""

import re
from dataclasses import replace

from figures import charts
from head_study import head_study
from study_results import RESULTS, StudyResults
from tables import tables

from nat_lightning.report.plotting import Chart
from nat_lightning.report.table_files import as_markdown

PAGES = [RESULTS.parent / name for name in ("results.md", "analysis.md")]


def rebuild_page(page: str, results: StudyResults) -> str:
    """Replaces each table or figure between `<!-- its name -->` and `<!-- end -->`."""
    every = *tables(results), *head_study(results.folder / "slides")
    by_name = {table.name: as_markdown(replace(table, note="")).strip() for table in every}
    for chart in charts(results):
        image = f"![{chart.title}](results/{chart.name}.png)"
        by_name[chart.name] = image if _is_drawn(chart) else "Not run."
    return re.sub(
        r"<!-- (\w+) -->\n.*?<!-- end -->",
        lambda match: f"<!-- {match[1]} -->\n{by_name[match[1]]}\n<!-- end -->",
        page,
        flags=re.DOTALL,
    )


def _is_drawn(chart: Chart) -> bool:
    return len(chart.panels[0].lines) > 1


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(
            rebuild_page(path.read_text(encoding="utf-8"), StudyResults()), encoding="utf-8"
        )
    for chart in filter(_is_drawn, charts(StudyResults())):
        (RESULTS / f"{chart.name}.png").write_bytes(chart.render()["png"])
