"""Reads the study's results from docs/results, and gives their differences an interval."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np

from nat_lightning.store.run_folder import RunFolder

RESULTS = Path(__file__).resolve().parent.parent / "docs" / "results"

Row = dict[str, Any]

_STUDENTS_T = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45)  # for 95%, with 1 to 6 degrees of freedom


@dataclass(frozen=True)
class Setting:
    """Selects one system's results under one decoding setting, over all of its seeds."""

    run: str
    passes: int = 1
    length_beam: int = 1
    layers: int | None = None  # None is the last; only the first seed has the other exits
    split: str = "test"
    corpus: str = "multi30k"
    is_greedy: bool = False  # a teacher's search, in place of its beam

    def matches(self, row: Row, depth: int) -> bool:
        """Whether a row of results has this decoding. A setting that it lacks counts as 1."""
        found = row["iterations"] or 1, row["length_beam"] or 1, row["layers"], row["beam"] == 1
        return found == (self.passes, self.length_beam, self.layers or depth, self.is_greedy)


class StudyResults:
    """The results and benchmarks that the study has stored."""

    def __init__(self, folder: Path = RESULTS) -> None:
        self.folder = folder

    def documents(self, setting: Setting) -> list[dict[str, Any]]:
        """Returns the results.json of each seed of the setting's run."""
        place = self.folder / setting.corpus
        seeds = [*place.glob(setting.run), *sorted(place.glob(f"{setting.run}_seed*"))]
        return [RunFolder(each).read_results() for each in seeds[: 1 if setting.layers else None]]

    def rows(self, setting: Setting) -> list[Row]:
        """Returns the setting's row of scores for each seed."""
        return [
            row
            for document in self.documents(setting)
            for row in document["results"]
            if row["split"] == setting.split and setting.matches(row, document["decoder_layers"])
        ]

    def bleu(self, setting: Setting) -> float | None:
        """Returns the mean BLEU over seeds, or None if the run is missing."""
        rows = self.rows(setting)
        return fmean(row["bleu"] for row in rows) if rows else None

    def seed_radius(self) -> float | None:
        """Returns the half-width of a 95% interval for one seed's BLEU, or None without seeds.

        The variance is pooled over the one-pass scores of every run that has several seeds.
        """
        runs = (path.name.removesuffix("_seed2") for path in self.folder.glob("multi30k/*_seed2"))
        seeded = [[row["bleu"] for row in self.rows(Setting(run))] for run in runs]
        seeded = [scores for scores in seeded if len(scores) > 1]
        if not (freedom := sum(len(scores) - 1 for scores in seeded)):
            return None
        variance = sum(len(scores) * np.var(scores) for scores in seeded) / freedom
        return _STUDENTS_T[:freedom][-1] * float(variance) ** 0.5

    def difference(self, better: Setting, worse: Setting) -> tuple[float, float] | None:
        """Returns the BLEU of `better` less that of `worse`, and its 95% interval's half-width.

        The interval covers both the test sentences and the seeds. The result is None if a run is
        missing.
        """
        sides, seed_radius = (self.rows(better), self.rows(worse)), self.seed_radius()
        if seed_radius is None or not all(sides):
            return None
        scores = [fmean(row["bleu"] for row in rows) for rows in sides]
        samples = [
            np.array([row["bleu_resampled"].split() for row in rows], dtype=float).mean(0) / 100
            for rows in sides
        ]
        seeds = seed_radius**2 * sum(1 / len(rows) for rows in sides)
        sentences = 1.96**2 * (samples[0] - samples[1]).var(ddof=1)
        return scores[0] - scores[1], float(np.sqrt(sentences + seeds))

    def latencies(self, setting: Setting, is_int8: bool) -> tuple[list[float], list[float]] | None:
        """Returns the milliseconds in each repeat, for the setting and for the teacher's beam.

        Both are from one benchmark and one kind of runtime. The result is None if none timed it.
        """
        for path in sorted(self.folder.glob(f"{setting.corpus}/speed/*")):
            rows = RunFolder(path).read_benchmark()["results"]
            rows = [row for row in rows if ("int8" in row["runtime"]) == is_int8]
            if own := _timed(rows, setting):
                return own, _timed(rows, Setting("at"))
        return None

    def speed_ups(self, setting: Setting, is_int8: bool = False) -> list[float]:
        """Returns the speed-up over the teacher's beam search at batch size 1, in each repeat."""
        found = self.latencies(setting, is_int8)
        return np.divide(found[1], found[0]).tolist() if found else []

    def speed_up(self, setting: Setting, is_int8: bool = False) -> float | None:
        """Returns the median speed-up over the teacher, or None if the run was not timed."""
        ratios = self.speed_ups(setting, is_int8)
        return median(ratios) if ratios else None


def _timed(rows: list[Row], setting: Setting) -> list[float]:
    own = [row for row in rows if row["system"].removeprefix("short/") == setting.run]
    depth = max((row["layers"] for row in own), default=0)
    matching = (row for row in own if setting.matches(row, depth))
    return next((row["latency"]["median_ms_by_repeat"] for row in matching), [])
