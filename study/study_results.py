"""Reads the study's results from docs/results, and gives their differences an interval."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np

from nat_lightning.run_folder import RunFolder

RESULTS = Path(__file__).resolve().parent.parent / "docs" / "results"

Row = dict[str, Any]

_SEEDED = ("layerglat_kd", "glat_dslp_kd", "cmlm_kd")  # three seeds each; two of them iterate
_T_LEVEL, _T_GAIN = 2.45, 2.78  # Student's t for 95%, with 6 and 4 degrees of freedom


@dataclass(frozen=True)
class Setting:
    """Selects one system's results under one decoding setting, over all of its seeds."""

    run: str
    passes: int = 1
    length_beam: int = 1
    layers: int | None = None  # None is the last; only the first seed has the other exits
    split: str = "test"
    corpus: str = "multi30k"

    def matches(self, row: Row, depth: int) -> bool:
        """Whether a row of results has this decoding. A setting that it lacks counts as 1."""
        found = row["iterations"] or 1, row["length_beam"] or 1, row["layers"]
        return found == (self.passes, self.length_beam, self.layers or depth)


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

    def seed_variances(self) -> tuple[float, float] | None:
        """Returns the pooled variance over seeds of one-pass BLEU, and of the ten-pass gain."""
        scores = {
            (run, passes): np.array([row["bleu"] for row in self.rows(Setting(run, passes))])
            for run in _SEEDED
            for passes in (1, 10)
        }
        if any(len(scores[run, 1]) < 3 for run in _SEEDED):
            return None
        gains = [scores[run, 10] - scores[run, 1] for run in _SEEDED if len(scores[run, 10])]
        levels = [scores[run, 1] for run in _SEEDED]
        return float(np.var(levels, 1, ddof=1).mean()), float(np.var(gains, 1, ddof=1).mean())

    def difference(self, better: Setting, worse: Setting) -> tuple[float, float] | None:
        """Returns the BLEU of `better` less that of `worse`, and its 95% interval's half-width.

        The interval covers both the test sentences and the seeds. The result is None if a run is
        missing.
        """
        sides, variances = (self.rows(better), self.rows(worse)), self.seed_variances()
        if variances is None or not all(sides):
            return None
        scores = [fmean(row["bleu"] for row in rows) for rows in sides]
        samples = [
            np.array([row["bleu_resampled"].split() for row in rows], dtype=float).mean(0) / 100
            for rows in sides
        ]
        if better.run == worse.run:  # a seed's level cancels, and its gain from passes remains
            seeds = _T_GAIN**2 * variances[1] / len(sides[0])
        else:
            seeds = _T_LEVEL**2 * variances[0] * sum(1 / len(rows) for rows in sides)
        sentences = 1.96**2 * (samples[0] - samples[1]).var(ddof=1)
        return scores[0] - scores[1], float(np.sqrt(sentences + seeds))

    def speed_ups(self, setting: Setting) -> list[float]:
        """Returns the speed-up over the teacher's beam search at batch size 1, in each repeat."""
        folder = RunFolder(self.folder / "speed" / setting.run)
        if setting.corpus != "multi30k" or not folder.benchmark.exists():
            return []
        teacher, *rows = folder.read_benchmark()["results"]
        depth = max(row["layers"] for row in rows)
        times = [
            row["latency"]["median_ms_by_repeat"]
            for row in (teacher, *(row for row in rows if setting.matches(row, depth)))
        ]
        return np.divide(*times).tolist() if len(times) == 2 else []

    def speed_up(self, setting: Setting) -> float | None:
        """Returns the median speed-up over the teacher, or None if the run was not timed."""
        ratios = self.speed_ups(setting)
        return median(ratios) if ratios else None
