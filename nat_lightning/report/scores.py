"""Groups scores into systems and test sets, and decides which of them are compared."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any

from numpy.typing import NDArray
from sacrebleu.metrics.bleu import BLEU

from nat_lightning.base.errors import UserError, warn
from nat_lightning.evaluation.scores import Bleu
from nat_lightning.report.names import listed, setting_label, system_called
from nat_lightning.report.runs import Run
from nat_lightning.report.significance import Estimate, Resampled

Row = dict[str, Any]


class Output(Bleu):
    """One run's translation of a test set."""

    @cached_property
    def sentence_scores(self) -> list[float]:
        """Each sentence's BLEU, smoothed as by `sacrebleu.sentence_bleu`."""
        return [
            BLEU.compute_bleu(row[2:6], row[6:], row[0], row[1], "exp", effective_order=True).score
            for row in self._statistics.tolist()
        ]

    def resample(self, sentences: NDArray[Any] | slice = slice(None)) -> Resampled:
        """Bootstraps the BLEU of these sentences."""
        score = self._references.metric._compute_score_from_stats
        return Resampled.of(self._statistics[sentences], lambda sums: score(sums).score)


@dataclass(eq=False)
class Cell:
    """The results of one system, decoding setting and exit layer on one test set, by seed."""

    setting: str  # as in "T=4 m=3"
    by_seed: dict[object, tuple[Run, Row]] = field(default_factory=dict)

    def add(self, run: Run, row: Row) -> None:
        """Adds a row. A run that was also evaluated separately counts once, with most metrics."""
        kept, theirs = self.by_seed.setdefault(run.seed_key, (run, row))
        if kept.document.get("external") != run.document.get("external"):
            raise UserError(
                f"{kept.name} and {run.name} are both the system {run.system}, and "
                "differ. Score them with another --system or --seed each."
            )
        if not math.isclose(theirs["bleu"], row["bleu"]):
            run.notices.setdefault(
                kept.name,
                f"It repeats {kept.name} with other scores, such as {row['bleu']:.2f} BLEU for "
                f"{theirs['bleu']:.2f}. They are left out. To see both, give each a --name.",
            )
        elif len(row["metrics"]) > len(theirs["metrics"]):
            self.by_seed[run.seed_key] = run, row

    @property
    def runs(self) -> list[Run]:
        """Each seed's run."""
        return [run for run, _ in self.by_seed.values()]

    @property
    def run(self) -> Run:
        """The first seed's run."""
        return self.runs[0]

    @property
    def row(self) -> Row:
        """The first seed's row of results."""
        return next(iter(self.by_seed.values()))[1]

    @property
    def label(self) -> str:
        """The system with its decoding setting and any early exit, such as "cmlm T=4 m=3"."""
        early_exit = "" if self.is_full_depth else f" L={self.row['layers']}"
        return f"{self.run.system} {self.setting}{early_exit}".strip()

    @property
    def is_full_depth(self) -> bool:
        """Whether decoding exited at the model's last layer."""
        return bool(self.row["layers"] == self.run.document["decoder_layers"])

    @property
    def is_oracle(self) -> bool:
        """Whether decoding was given the references' lengths."""
        return bool(self.row.get("oracle_length"))

    @property
    def effort(self) -> tuple[int, int]:
        """The numbers of passes and of lengths."""
        return self.row["iterations"] or 1, self.row["length_beam"] or 1

    @property
    def kind(self) -> tuple[Any, ...]:
        """The settings that make two models' decodings alike, whatever else each has of its own."""
        return self.row["iterations"], self.row["length_beam"], self.row["remove_repeats"]

    @property
    def speeds(self) -> list[float]:
        """Each seed's sentences a second, in the batched translation that was scored."""
        return [self.row["sentences"] / max(1e-3, each) for each in self.values("seconds")]

    @property
    def platform(self) -> str | None:
        """The machine and precision, or None if the seeds differ in them and so in speed."""
        if self.row["seconds"] is None:  # a file of hypotheses
            return None
        found = {"{machine}, {precision}".format(**run.document) for run in self.runs}
        return found.pop() if len(found) == 1 else None

    def values(self, key: str = "bleu") -> list[float]:
        """Lists one key of the results for each seed."""
        return [row[key] for _, row in self.by_seed.values()]

    def mean(self, key: str = "bleu") -> float:
        """Averages one key of the results over the seeds."""
        return fmean(self.values(key))

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% interval of the mean BLEU. With several seeds it needs their text."""
        if len(self.by_seed) == 1:
            low, high = self.row["bleu_interval"]
            return low, high
        return Estimate(self.resampled).interval if self.resampled else None

    @cached_property
    def resampled(self) -> list[Resampled]:
        """The bootstrap of each of `outputs`."""
        return [output.resample() for output in self.outputs]

    @cached_property
    def outputs(self) -> list[Output]:
        """Each seed's translations, or an empty list if any seed's are missing or changed."""
        found = [_output(run, row) for run, row in self.by_seed.values()]
        return [*filter(None, found)] if all(found) else []


def _output(run: Run, row: Row) -> Output | None:
    hypotheses, references = (run.scored_lines(row[key]) for key in ("hypotheses", "references"))
    if not (hypotheses and references):
        return None
    rules = row["convention"], run.document["target_language"], run.document["lowercase"]
    if len(hypotheses) == len(references) == row["sentences"]:
        output = Output(hypotheses, references, *rules)
        # A folder that was copied without its hidden files has no checksums.
        if math.isclose(output.score, row["bleu"], abs_tol=1e-4):
            return output
    run.distrust(row["hypotheses"], "does not give the BLEU in results.json")
    return None


@dataclass
class Column:
    """The cells that are comparable, because they share references and a way of scoring."""

    title: str
    cells: list[Cell]
    baseline: str | None = None
    decoding: str = ""  # the setting at which the user wants the systems compared

    @property
    def full_depth(self) -> list[Cell]:
        """The cells that exit at their model's last layer."""
        return [cell for cell in self.cells if cell.is_full_depth]

    @property
    def fair(self) -> list[Cell]:
        """The cells that may stand for a system: at full depth, and with no oracle."""
        return [cell for cell in self.full_depth if not cell.is_oracle]

    @cached_property
    def headline(self) -> dict[str, Cell]:
        """The cell that stands for each system. No score has a part in the choice.

        It has the setting that most systems share, and of those the fewest passes and lengths.
        """
        fair = self.fair
        alike = Counter(kind for kind, _ in {(cell.kind, cell.run.system) for cell in fair})
        same = Counter(cell.setting for cell in fair)

        def rank(cell: Cell) -> tuple[Any, ...]:
            words = cell.setting.split()
            is_unwanted = not {*self.decoding.split()} <= {*words}
            return is_unwanted, -alike[cell.kind], -same[cell.setting], *cell.effort, len(words)

        return {
            system: min((cell for cell in fair if cell.run.system == system), key=rank)
            for system in dict.fromkeys(cell.run.system for cell in fair)
        }

    def against(self, cell: Cell) -> Cell | None:
        """Finds the baseline's cell that `cell` is tested against: one decoded alike, if it can."""
        found = self.headline.get(self.baseline or "")
        if found and cell not in self.headline.values():
            theirs = [found, *(each for each in self.fair if each.run.system == self.baseline)]
            found = max(theirs, key=lambda c: (c.setting == cell.setting, c.kind == cell.kind))
        return None if found is cell or cell.is_oracle else found

    def leads(self, seeds_of: Callable[[Cell], Sequence[Resampled]]) -> dict[Cell, Estimate | None]:
        """Estimates each cell's lead over the baseline. It is None where their text is missing.

        The headline's tests are corrected for their own number, and the others for all tests.
        """
        pairs = {cell: against for cell in self.cells if (against := self.against(cell))}
        return {
            cell: lead(
                seeds_of(cell),
                seeds_of(against),
                len(self.headline) - 1 if cell in self.headline.values() else len(pairs),
            )
            for cell, against in pairs.items()
        }

    @cached_property
    def bleu_leads(self) -> dict[Cell, Estimate | None]:
        """The `leads` in BLEU."""
        return self.leads(lambda cell: cell.resampled)


def lead(ours: Sequence[Resampled], theirs: Sequence[Resampled], tests: int) -> Estimate | None:
    """Estimates one system's lead over another, if both have sentences to resample."""
    return Estimate(ours, theirs, tests) if ours and theirs and ours[0].sentences > 1 else None


def gather(runs: list[Run], baseline: str | None = None, decoding: str = "") -> list[Column]:
    """Groups the runs' results into one column for each test set and BLEU convention."""
    grouped: dict[tuple[str, ...], dict[tuple[str, str, int], Cell]] = defaultdict(dict)
    every_row = [row for run in runs for row in run.document.get("results", [])]
    # Our own runs name the columns, and files without a direction come last of all.
    for run in sorted(runs, key=lambda run: (run.is_external, not run.document.get("direction"))):
        for row in run.document.get("results", []):
            method = re.sub(r"version:[^|]*", "", row["signature"])
            test_set = row["split"], row["test_set"], run.document["direction"]
            key: tuple[str, ...] = (*test_set, row["convention"], method)
            if run.is_external and key not in grouped:
                key = _column_with_the_references(grouped, key, run, row)
            cell = Cell(setting_label(row, every_row))
            grouped[key].setdefault((run.system, cell.setting, row["layers"]), cell).add(run, row)
    columns = []
    for (split, _, _, convention, _), cells in sorted(grouped.items(), key=lambda item: item[0][0]):
        first = next(iter(cells.values()))
        origin = ", data-bin references" if first.row["reference_origin"] == "data-bin" else ""
        corpus = first.run.document.get("held_out_of") or first.run.corpus
        name = first.run.document.get("corpus") or f"{corpus} {split}"
        columns.append(Column(f"{name} ({convention}{origin})", [*cells.values()], None, decoding))
    titles = Counter(column.title for column in columns)
    for number, column in enumerate(columns, 1):
        column.title += f" #{number}" * (titles[column.title] > 1)
    if columns:
        _require_decoding(columns, decoding)
        _choose_baselines(columns, baseline)
    return columns


def _column_with_the_references(
    grouped: dict[tuple[str, ...], dict[Any, Cell]], own: tuple[str, ...], run: Run, row: Row
) -> tuple[str, ...]:
    """Finds the one column that scores these references in this way, whatever it calls them."""
    _, test_set, direction, *scoring = own
    ours = run.scored_lines(row["references"])
    found = []
    for key, cells in grouped.items():
        first = next(iter(cells.values()))
        if direction in (None, key[2]) and [*key[3:]] == scoring:
            # A run with raw references keeps them tokenised if its convention is.
            is_same_text = ours and ours == first.run.scored_lines(first.row["references"])
            found += [key] * bool(key[1] == test_set or is_same_text)
    if len(found) > 1:
        warn(
            f"{run.name} has a column of its own, since several share its references. "
            "Score it with a run folder as REF."
        )
    return found[0] if len(found) == 1 else own


def _require_decoding(columns: list[Column], wanted: str) -> None:
    settings = dict.fromkeys(cell.setting for column in columns for cell in column.fair)
    if wanted and not any({*wanted.split()} <= {*each.split()} for each in settings):
        raise UserError(f"--decoding {wanted} is not among the settings: {'; '.join(settings)}.")


def _choose_baselines(columns: list[Column], requested: str | None) -> None:
    """Gives each column the `requested` system, or its first model that is no sweep's teacher."""
    scored = runs_of(cell for column in columns for cell in column.cells)
    chosen = requested and system_called(scored, requested)
    if requested and not chosen:
        raise UserError(
            f"--baseline {requested} is not among the finished systems: {listed(scored)}."
        )
    for column in columns:
        runs = runs_of(column.headline.values())
        if runs := [run for run in runs if not run.is_teacher] or runs:
            column.baseline = chosen or system_called(runs, runs[0].model)


def runs_of(cells: Iterable[Cell]) -> list[Run]:
    """Lists the runs of all these cells' seeds."""
    return [run for cell in cells for run in cell.runs]
