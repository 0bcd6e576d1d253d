"""Gives the report's answer: which system is best, by how much, and how sure that is."""

import math
from collections.abc import Iterator
from statistics import fmean

from nat_lightning.report.plotting import Chart, Panel, Point
from nat_lightning.report.scores import Cell, Column, lead
from nat_lightning.report.significance import LEVEL, Estimate
from nat_lightning.report.table_files import Numbers, Table
from nat_lightning.report.tables import (
    explain_terms,
    interval_cell,
    mean_cell,
    p_cell,
    with_emphasis,
)

# For each cost of training: the ratio between two systems that is worth a remark, and the remark.
_COSTS = {
    "target_tokens": (1.03, "{} saw {:.2f} times as many target tokens as {}."),
    "updates": (1.03, "{} had {:.2f} times as many updates as {}."),
    "seconds": (1.2, "{} trained {:.1f} times as long as {}."),
}


class Answer:
    """The systems on one test set, each at its headline decoding, from the best down."""

    def __init__(self, column: Column) -> None:
        self.column = column
        self.cells = sorted(column.headline.values(), key=Cell.mean, reverse=True)
        self._rivals = [cell for cell in self.cells if not cell.run.is_teacher] or self.cells

    @property
    def headline(self) -> str:
        """The winner, or else the system with the highest score and those that may match it."""
        best, *others = self._rivals
        name, score = best.run.system, f"{best.mean():.2f} BLEU"
        if not others:
            return f"{name} scores {score}."
        kind = "system" if self._rivals == self.cells else "student"
        if not (unbeaten := self._unbeaten()):
            return f"{name} is the best {kind}, with {score}."
        text = f"{name} scores highest{' of the students' * (kind == 'student')}, with {score}"
        if any(self._lead_over(cell) is None for cell in unbeaten):
            return f"{text}, but that could not be tested."
        return f"{text}, but cannot be told from {_names(unbeaten)}."

    @property
    def evidence(self) -> list[str]:
        """The lead over the runner-up, and what its test sampled."""
        if len(self._rivals) < 2:
            return []
        best, second = self._rivals[:2]
        text = f"It leads {second.run.system} by {best.mean() - second.mean():.2f}"
        if (found := self._lead_over(second)) is None:
            return [f"{text}."]
        interval, p = interval_cell(found.interval, "+.2f"), p_cell(found)
        text += f" (95% interval {interval}, p {p.replace('<', '< ') if '<' in p else f'= {p}'})."
        if found.p >= LEVEL:
            return [text, f"Their difference is {_verdict(found)} BLEU."]
        return [text]

    def _lead_over(self, cell: Cell) -> Estimate | None:
        return lead(self._rivals[0].resampled, cell.resampled, len(self.cells) - 1)

    def _unbeaten(self) -> list[Cell]:
        leads = {cell: self._lead_over(cell) for cell in self._rivals[1:]}
        return [cell for cell, found in leads.items() if found is None or found.p >= LEVEL]

    @property
    def caveats(self) -> list[str]:
        """Sentences on how the systems were decoded, on too few seeds, and on unequal training."""
        return [*self._decoding(), *self._seeds(), *self._training()]

    def _decoding(self) -> Iterator[str]:
        groups: dict[str, list[Cell]] = {}
        for cell in sorted(self.cells, key=lambda cell: cell.run.is_teacher):
            if cell.setting:
                groups.setdefault(cell.setting, []).append(cell)
        if groups:
            usual, *others = sorted(groups, key=lambda setting: -len(groups[setting]))
            rest = "".join(f"; {setting} for {_names(groups[setting])}" for setting in others)
            merging = {True: ", with repeats merged", False: ", with repeats kept", None: ""}
            yield f"Decoding is {usual}{merging[groups[usual][0].row['remove_repeats']]}{rest}."
        by_system = {cell.run.system: cell for cell in self.column.cells}
        if absent := [cell for name, cell in by_system.items() if name not in self.column.headline]:
            yield f"Not ranked, with only oracle lengths or early exits: {_names(absent)}."

    def _seeds(self) -> Iterator[str]:
        lone = [cell for cell in self.cells if len(cell.by_seed) == 1]
        if lone == self.cells:
            yield "With one seed, only the sentences were sampled. Other seeds may differ."
        elif lone:
            yield f"With one seed, only the sentences were sampled for {_names(lone)}."
            yield "Such a test takes the spread over seeds from the other system."
        if len(self.cells) > 1 and any(len(cell.by_seed) == 2 for cell in self.cells):
            yield "Two seeds give wide intervals, which a third narrows a lot."

    def _training(self) -> Iterator[str]:
        has_tokens = all(_cost(cell, "target_tokens") for cell in self._rivals if cell.run.training)
        for key in ("target_tokens" if has_tokens else "updates", "seconds"):
            costs = {cell.run.system: cost for cell in self._rivals if (cost := _cost(cell, key))}
            if costs:
                least, most = (end(costs, key=costs.__getitem__) for end in (min, max))
                limit, remark = _COSTS[key]
                if (ratio := costs[most] / costs[least]) > limit:
                    yield remark.format(most, ratio, least)

    def table(self) -> Table:
        """Tabulates each system's score and cost, and its verdict against the baseline."""
        column, rows, leads = self.column, [], {}
        for index, cell in enumerate(self.cells):
            found, gain = column.bleu_leads.get(cell), ""
            verdict = "baseline" if cell.run.system == column.baseline else _verdict(found)
            if against := column.against(cell):
                gain, leads[index, 2] = f"{cell.mean() - against.mean():+.2f}", found
            interval = interval_cell(found.interval if found else None, "+.2f")
            about = cell.run.system, str(len(cell.by_seed)), mean_cell(cell.values())
            costs = _tokens(_cost(cell, "target_tokens")), _time(_cost(cell, "seconds"))
            rows.append([*about, gain, interval, p_cell(found), verdict, *costs])
        headers = ["System", "Seeds", "BLEU", "Gain", "95% interval", "p", "Verdict"]
        headers += ["Tokens", "Time"]
        texts = [*(text for row in rows for text in row), *(cell.setting for cell in self.cells)]
        notes = [*self.caveats, *explain_terms(texts), "Tokens and time are those of training."]
        notes += ["The teacher does not compete."] * (self._rivals != self.cells)
        title, note = f"Systems on {column.title}", " ".join(notes)
        table = Table("systems", title, headers, rows, note, 1, column.title)
        teachers = [i for i, cell in enumerate(self.cells) if cell not in self._rivals]
        return with_emphasis(table, [2], leads, column.baseline, apart=teachers)

    def chart(self) -> Chart:
        """Plots each system's gain over the baseline, with its interval."""
        panel = Panel(f"BLEU above {self.column.baseline}", "", is_ranking=True)
        for cell in self.cells:
            if found := self.column.bleu_leads.get(cell):
                point = Point(found.value, len(panel.lines), x_interval=found.interval)
                panel.add(cell.run.system, point)
        note = "Bars are the table's 95% intervals. A bar that crosses zero is an open verdict."
        return Chart("gains", f"Gains: {self.column.title}", [panel], note, self.column.title)


def answers(columns: list[Column]) -> list[Answer]:
    """Answers for each test set, or for the validation sets if no test set was scored."""
    found = [Answer(column) for column in columns if column.headline]
    return [each for each in found if each.cells[0].row["split"] != "valid"] or found


def comparisons_table(found: list[Answer]) -> Table:
    """Tabulates each system against the baseline, for scripts to read."""
    headers = ["system", "baseline", "difference", "low", "high", "p", "seeds", "baseline_seeds"]
    headers += ["sampled", "comparisons", "verdict", "decoding", "baseline_decoding", "test_set"]
    rows = []
    for column in (answer.column for answer in found):
        for cell in column.headline.values():
            if against := column.against(cell):
                test, seeds = column.bleu_leads[cell], (len(cell.by_seed), len(against.by_seed))
                numbers = [f"{x:.6g}" for x in (*test.interval, test.p)] if test else ["", "", ""]
                sampled = "seeds and sentences" if max(seeds) > 1 else "sentences"
                rows.append(
                    [
                        *(cell.run.system, against.run.system),
                        *(f"{cell.mean() - against.mean():.6g}", *numbers, *map(str, seeds)),
                        *((sampled, str(test.comparisons)) if test else ("", "")),
                        *(_verdict(test), cell.setting, against.setting, column.title),
                    ]
                )
    return Table("comparisons", "Each system against the baseline", headers, rows)


def _verdict(found: Estimate | None) -> str:
    """Says how a system stands to another. An open verdict gives the difference it rules out."""
    if found is None:
        return "not tested"
    if found.p < LEVEL:
        return "better" if found.value > 0 else "worse"
    return f"within ±{math.ceil(round(10 * max(map(abs, found.interval)), 6)) / 10:.1f}"


def _names(cells: list[Cell]) -> str:
    *first, last = (cell.run.system for cell in cells)
    if len(first) > 3:
        first, last = first[:3], f"{len(cells) - 3} others"
    return f"{', '.join(first)} and {last}" if first else last


def _cost(cell: Cell, key: str) -> float | None:
    """Averages a cost of training over the seeds, if all of them recorded it."""
    costs = [run.training.get(key) for run in cell.runs]
    return fmean(filter(None, costs)) if all(costs) else None


def _tokens(count: float | None) -> str:
    if count is None:
        return ""
    size, unit = (1e9, "G") if count >= 1e9 else (1e6, "M") if count >= 1e6 else (1e3, "k")
    return Numbers(f"{count / size:.4g}{unit}", value=f"{count:.0f}")


def _time(seconds: float | None) -> str:
    if seconds is None:
        return ""
    size, unit = (3600, "h") if seconds > 5400 else (60, "min") if seconds > 100 else (1, "s")
    return Numbers(f"{seconds / size:.1f} {unit}", seconds=f"{seconds:.1f}")
