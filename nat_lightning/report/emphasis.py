"""Picks a table's best scores for bold type, and marks those that differ from the baseline's."""

from collections.abc import Iterable
from dataclasses import replace

from nat_lightning.report.table_files import Place, Table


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
