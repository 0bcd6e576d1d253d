"""Rebuilds the manual's marked tables, and the study's figures: python study/pages.py"""

import re
from dataclasses import replace

from kept import RESULTS, Kept
from tables import charts, tables

from nat_lightning.report.table_files import as_markdown

PAGES = [RESULTS.parent / name for name in ("results.md", "analysis.md")]


def rebuilt(page: str, kept: Kept) -> str:
    """Each table stands between `<!-- its name -->` and `<!-- end -->`."""
    by_name = {table.name: as_markdown(replace(table, note="")).strip() for table in tables(kept)}
    return re.sub(
        r"<!-- (\w+) -->\n.*?<!-- end -->",
        lambda match: f"<!-- {match[1]} -->\n{by_name[match[1]]}\n<!-- end -->",
        page,
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(rebuilt(path.read_text(encoding="utf-8"), Kept()), encoding="utf-8")
    for chart in charts(Kept()):
        if len(chart.panels[0].lines) > 1:
            (RESULTS / f"{chart.name}.png").write_bytes(chart.render()["png"])
