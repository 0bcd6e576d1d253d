"""Groups scores over seeds, and keeps different test sets and BLEU conventions apart."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, stdev
from typing import Any

from numpy.typing import NDArray
from sacrebleu.metrics.bleu import BLEU

from nat_lightning.base.errors import UserError, warn
from nat_lightning.evaluation.scores import Bleu, CorpusScore, mean_interval, p_value
from nat_lightning.report.runs import Run
from nat_lightning.text.lines import read_lines

# A model's name implies these. Results of format version 1 name no search.
_OUR_SEARCHES = (None, "mask_predict", "easy_first", "ctc", "dag", "beam", "threshold", "dag_beam")


def setting_label(row: dict[str, Any]) -> str:
    """Describes a row's decoding without its exit layer, as "T=4 m=3" or "beam=5"."""
    short = {"iterations": "T", "length_beam": "m", "beam": "beam", "path": "path"}
    usual: dict[str, object] = {
        "length_candidates": "window",
        "kept_scores": "recompute",
        "remove_repeats": row["path"] is not None,
        "blank_penalty": 0,
        "length_penalty": 1.0,
        "threshold": None,
        "reranker": None,
    }
    words = [f"{letter}={row[key]}" for key, letter in short.items() if row[key] is not None]
    words += [
        f"{key}={row[key]}" for key, value in usual.items() if row.get(key) not in (None, value)
    ]
    if row.get("search") not in _OUR_SEARCHES:
        words.insert(0, row["search"])
    words += [f"{key}={value}" for key, value in row.get("search_settings", {}).items()]
    return " ".join(words)


def decoding_label(row: dict[str, Any]) -> str:
    """Describes a row's decoding with its exit layer, which a teacher does not choose."""
    is_teacher = row["beam"] and not row["path"]
    return setting_label(row) + ("" if is_teacher else f" L={row['layers']}")


def exit_layer(row: dict[str, Any]) -> str:
    """Writes a row's exit layer. A system from elsewhere has none."""
    return str(row["layers"] or "")


def metric_label(score: float) -> str:
    """Writes a metric's score, whose scale may end at 1 or at 100."""
    return f"{score:.4f}" if abs(score) < 10 else f"{score:.2f}"


class Output(Bleu):
    """One run's translation of a test set."""

    @cached_property
    def sentence_scores(self) -> list[float]:
        """Each sentence's BLEU, smoothed as by `sacrebleu.sentence_bleu`."""
        return [
            BLEU.compute_bleu(row[2:6], row[6:], row[0], row[1], "exp", effective_order=True).score
            for row in self._statistics.tolist()
        ]


@dataclass(frozen=True)
class Subset(CorpusScore):
    """The score of some of an output's sentences, with a bootstrap of its own."""

    whole: CorpusScore
    indices: NDArray[Any]

    def __len__(self) -> int:
        return len(self.indices)

    def of(self, sentences: NDArray[Any] | slice) -> float:
        """Returns the score of these sentences of the subset."""
        return self.whole.of(self.indices[sentences])


@dataclass(eq=False)
class Cell:
    """The results of one system, decoding setting and exit layer on one test set, by seed."""

    by_seed: dict[object, tuple[Run, dict[str, Any]]] = field(default_factory=dict)

    def add(self, run: Run, row: dict[str, Any]) -> None:
        """Adds a row. A run that was also evaluated separately counts once, with most metrics."""
        seed = "" if run.is_external else run.corpus, run.settings.get("seed")
        if earlier := self.by_seed.get(seed):
            if earlier[0].document.get("external") != run.document.get("external"):
                raise UserError(
                    f"{earlier[0].name} and {run.name} are both the system {run.system}, and "
                    "differ. Score them with another --system or --seed each."
                )
            if len(earlier[1].get("metrics", ())) > len(row.get("metrics", ())):
                return
        self.by_seed[seed] = run, row

    @property
    def run(self) -> Run:
        """The first seed's run."""
        return next(iter(self.by_seed.values()))[0]

    @property
    def row(self) -> dict[str, Any]:
        """The first seed's row of results."""
        return next(iter(self.by_seed.values()))[1]

    @property
    def setting(self) -> str:
        """The label of the decoding setting, such as "T=4 m=3"."""
        return setting_label(self.row)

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
    def parameters(self) -> int:
        """The number of parameters used up to the exit layer."""
        return int(self.run.document["parameters_by_layer"][self.row["layers"] - 1])

    @property
    def speed(self) -> float:
        """Sentences a second, in the batched translation that was scored."""
        return self.row["sentences"] / max(1e-3, self.mean("seconds"))  # type: ignore[no-any-return]

    @property
    def platform(self) -> str | None:
        """The machine and precision, or None if the seeds differ in them and so in speed."""
        if self.row["seconds"] is None:  # a file of hypotheses
            return None
        found = {
            "{machine}, {precision}".format(**run.document) for run, _ in self.by_seed.values()
        }
        return found.pop() if len(found) == 1 else None

    def values(self, key: str = "bleu") -> list[float]:
        """Lists one key of the results for each seed."""
        return [row[key] for _, row in self.by_seed.values()]

    def mean(self, key: str = "bleu") -> float:
        """Averages one key of the results over the seeds."""
        return fmean(self.values(key))

    @property
    def spread(self) -> float | None:
        """The standard deviation of BLEU over seeds."""
        return stdev(self.values()) if len(self.by_seed) > 1 else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% bootstrap interval of the mean BLEU. With several seeds it needs their text."""
        if len(self.by_seed) == 1:
            low, high = self.row["bleu_interval"]
            return low, high
        return mean_interval(self.outputs) if self.outputs else None

    def p_value(self, baseline: Cell) -> float | None:
        """Tests the difference in BLEU, or returns None if the text of either is missing."""
        has_text = self.outputs and baseline.outputs
        return p_value(self.outputs, baseline.outputs) if has_text else None

    @cached_property
    def outputs(self) -> list[Output]:
        """Each seed's scored translations, or an empty list if any seed's text is missing."""
        found = []
        for run, row in self.by_seed.values():
            paths = [run.folder.path / row[key] for key in ("hypotheses", "references")]
            texts = [list(read_lines(path)) if path.is_file() else [] for path in paths]
            if {len(lines) for lines in texts} != {row["sentences"]}:
                return []
            language = run.document["target_language"]
            found.append(
                Output(texts[0], texts[1], row["convention"], language, run.document["lowercase"])
            )
        return found


@dataclass
class Column:
    """The cells that are comparable, because they share references and a way of scoring."""

    title: str
    signature: str
    cells: list[Cell]

    @property
    def full_depth(self) -> list[Cell]:
        """The cells that exit at their model's last layer."""
        return [cell for cell in self.cells if cell.is_full_depth]

    @property
    def main_cells(self) -> list[Cell]:
        """Each system's first decoding setting, and the best of its others."""
        by_system = defaultdict(list)
        for cell in self.full_depth:
            by_system[cell.run.system].append(cell)
        return [
            cell
            for first, *others in by_system.values()
            for cell in ([first, max(others, key=Cell.mean)] if others else [first])
        ]


def gather(runs: list[Run]) -> list[Column]:
    """Groups the runs' results into one column for each test set and BLEU convention."""
    grouped: dict[tuple[str, ...], dict[tuple[str, str, int], Cell]] = defaultdict(
        lambda: defaultdict(Cell)
    )
    # Our own runs name the columns, and files without a direction come last of all.
    for run in sorted(runs, key=lambda run: (run.is_external, not run.document.get("direction"))):
        for row in run.document.get("results", []):
            method = re.sub(r"version:[^|]*", "", row["signature"])
            test_set = row["split"], row["test_set"], run.document["direction"]
            key: tuple[str, ...] = (*test_set, row["convention"], method)
            if run.is_external and key not in grouped:
                key = _column_with_the_references(grouped, key, run, row)
            grouped[key][run.system, setting_label(row), row["layers"]].add(run, row)
    columns = []
    for (split, _, _, convention, _), cells in sorted(grouped.items(), key=lambda item: item[0][0]):
        first = next(iter(cells.values()))
        origin = ", data-bin references" if first.row["reference_origin"] == "data-bin" else ""
        corpus = first.run.document.get("held_out_of") or first.run.corpus
        name = first.run.document.get("corpus") or f"{corpus} {split}"
        title = f"{name} ({convention}{origin})"
        columns.append(Column(title, first.row["signature"], list(cells.values())))
    titles = Counter(column.title for column in columns)
    for number, column in enumerate(columns, 1):
        if titles[column.title] > 1:
            column.title += f" #{number}"
    return columns


def _column_with_the_references(
    grouped: dict[tuple[str, ...], dict[Any, Cell]], own: tuple[str, ...], run: Run, row: Any
) -> tuple[str, ...]:
    """Finds the one column that scores these references in this way, whatever it calls them."""
    _, test_set, direction, *scoring = own
    ours = _scored_references(run, row)
    found = []
    for key, cells in grouped.items():
        first = next(iter(cells.values()))
        if direction in (None, key[2]) and [*key[3:]] == scoring:
            # A run with raw references keeps them tokenised if its convention is.
            is_same_text = ours and ours == _scored_references(first.run, first.row)
            found += [key] * bool(key[1] == test_set or is_same_text)
    if len(found) > 1:
        warn(
            f"{run.name} has a column of its own, since several share its references. "
            "Score it with a run folder as REF."
        )
    return found[0] if len(found) == 1 else own


def _scored_references(run: Run, row: dict[str, Any]) -> list[str]:
    path = run.folder.path / row["references"]
    return list(read_lines(path)) if path.is_file() else []


def baseline_for(cell: Cell, cells: list[Cell], baseline: str | None) -> Cell | None:
    """Finds the baseline's cell with the same decoding or else its first, unless that is `cell`."""
    own = [each for each in cells if each.is_full_depth and each.run.system == baseline]
    found = next((each for each in own if each.setting == cell.setting), own[0] if own else None)
    return None if found is cell else found
