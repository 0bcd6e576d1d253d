"""Rebuilds the manual's marked tables, and the study's figures: python study/pages.py"""

import re
from dataclasses import replace

from head_study import head_study
from kept import RESULTS, Kept
from tables import charts, tables

from nat_lightning.report.plotting import Chart
from nat_lightning.report.table_files import as_markdown

PAGES = [RESULTS.parent / name for name in ("results.md", "analysis.md")]


def rebuilt(page: str, kept: Kept) -> str:
    """Each table or figure stands between `<!-- its name -->` and `<!-- end -->`."""
    every = *tables(kept), *head_study(kept.folder / "slides")
    by_name = {table.name: as_markdown(replace(table, note="")).strip() for table in every}
    for chart in charts(kept):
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
        path.write_text(rebuilt(path.read_text(encoding="utf-8"), Kept()), encoding="utf-8")
    for chart in filter(_is_drawn, charts(Kept())):
        (RESULTS / f"{chart.name}.png").write_bytes(chart.render()["png"])
