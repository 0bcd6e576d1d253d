"""Builds the report's tables of scores and runs."""

from nat_lightning.report.emphasis import with_emphasis
from nat_lightning.report.labels import exit_layer
from nat_lightning.report.runs import Run
from nat_lightning.report.scores import Cell, Column, baseline_for
from nat_lightning.report.table_files import Place, Table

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


def detail_table(column: Column, number: int, baseline: str | None) -> Table:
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
    table = Table(f"details_{number}", title, headers, rows, note, subject=column.title)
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
