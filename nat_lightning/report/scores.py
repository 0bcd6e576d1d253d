"""Results gathered over seeds, and kept apart by test set and convention."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, stdev
from typing import Any

from nat_lightning.evaluation.scores import Bleu
from nat_lightning.report.labels import setting_label
from nat_lightning.report.runs import Run
from nat_lightning.text.lines import read_lines


@dataclass
class Cell:
    """One system, setting and exit layer on one test set."""

    by_seed: dict[object, tuple[Run, dict[str, Any]]] = field(default_factory=dict)

    @property
    def run(self) -> Run:
        return next(iter(self.by_seed.values()))[0]

    @property
    def row(self) -> dict[str, Any]:
        return next(iter(self.by_seed.values()))[1]

    @property
    def setting(self) -> str:
        return setting_label(self.row)

    @property
    def is_full_depth(self) -> bool:
        return bool(self.row["layers"] == self.run.document["decoder_layers"])

    @property
    def parameters(self) -> int:
        return int(self.run.document["parameters_by_layer"][self.row["layers"] - 1])

    @property
    def speed(self) -> float:
        """Sentences a second, in the batched translation that was scored."""
        return self.row["sentences"] / max(1e-3, self.mean("seconds"))  # type: ignore[no-any-return]

    @property
    def platform(self) -> str | None:
        """The machine and precision, unless the seeds differ in them and so have no one speed."""
        found = {
            "{machine}, {precision}".format(**run.document) for run, _ in self.by_seed.values()
        }
        return found.pop() if len(found) == 1 else None

    def mean(self, key: str = "bleu") -> float:
        return fmean(row[key] for _, row in self.by_seed.values())

    @property
    def spread(self) -> float | None:
        """The standard deviation of BLEU over seeds."""
        scores = [row["bleu"] for _, row in self.by_seed.values()]
        return stdev(scores) if len(scores) > 1 else None

    @cached_property
    def outputs(self) -> list[Bleu]:
        """One for each seed, or none if any of their text is gone."""
        found = []
        for run, row in self.by_seed.values():
            paths = [run.folder.path / row[key] for key in ("hypotheses", "references")]
            texts = [list(read_lines(path)) if path.is_file() else [] for path in paths]
            if {len(lines) for lines in texts} != {row["sentences"]}:
                return []
            language = run.document["target_language"]
            found.append(
                Bleu(texts[0], texts[1], row["convention"], language, run.document["lowercase"])
            )
        return found


@dataclass
class Column:
    """Scores that compare: the same references, scored in the same way."""

    title: str
    signature: str
    cells: list[Cell]

    @property
    def full_depth(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.is_full_depth]


def gather(runs: list[Run]) -> list[Column]:
    grouped: dict[tuple[str, ...], dict[tuple[str, str, int], Cell]] = defaultdict(
        lambda: defaultdict(Cell)
    )
    for run in runs:
        for row in run.document.get("results", []):
            method = row["signature"].replace(f"version:{_version(row['signature'])}", "")
            test_set = row["split"], row["test_set"], run.document["direction"]
            cells = grouped[*test_set, row["convention"], method]
            # A run that was also evaluated separately counts once.
            cell = cells[run.system, setting_label(row), row["layers"]]
            cell.by_seed[run.corpus, run.settings.get("seed")] = run, row
    columns = []
    for (split, _, _, convention, _), cells in sorted(grouped.items(), key=lambda item: item[0][0]):
        first = next(iter(cells.values()))
        origin = ", data-bin references" if first.row["reference_origin"] == "data-bin" else ""
        name = first.run.document.get("corpus") or f"{first.run.corpus} {split}"
        title = f"{name} ({convention}{origin})"
        columns.append(Column(title, first.row["signature"], list(cells.values())))
    titles = Counter(column.title for column in columns)
    for number, column in enumerate(columns, 1):
        if titles[column.title] > 1:
            column.title += f" #{number}"
    return columns


def _version(signature: str) -> str:
    return signature.partition("version:")[2].partition("|")[0]
