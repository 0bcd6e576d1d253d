"""Reads the kept results, and gives differences between them an interval."""

from __future__ import annotations

from collections import Counter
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
    """One system's decoding, over all of its seeds. A model ignores what it has no use for."""

    run: str
    passes: int = 1
    lengths: int = 1
    layers: int | None = None  # the last; a number means the first seed, which alone has them all
    split: str = "test"
    corpus: str = "multi30k"

    def matches(self, row: Row, depth: int) -> bool:
        found = row["iterations"] or 1, row["length_beam"] or 1, row["layers"]
        return found == (self.passes, self.lengths, self.layers or depth)


class Kept:
    def __init__(self, folder: Path = RESULTS) -> None:
        self.folder = folder

    def documents(self, setting: Setting) -> list[dict[str, Any]]:
        place = self.folder / setting.corpus
        seeds = [*place.glob(setting.run), *sorted(place.glob(f"{setting.run}_seed*"))]
        return [RunFolder(each).read_results() for each in seeds[: 1 if setting.layers else None]]

    def rows(self, setting: Setting) -> list[Row]:
        return [
            row
            for document in self.documents(setting)
            for row in document["results"]
            if row["split"] == setting.split and setting.matches(row, document["decoder_layers"])
        ]

    def bleu(self, setting: Setting) -> float | None:
        rows = self.rows(setting)
        return fmean(row["bleu"] for row in rows) if rows else None

    def seed_variances(self) -> tuple[float, float] | None:
        """Of one pass's BLEU, and of what ten passes add to it, pooled over the seeded systems."""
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

    def difference(self, plus: list[Setting], minus: list[Setting]) -> tuple[float, float] | None:
        """Its value and the half-width of its 95% interval, or None until every run is there."""
        total, resampled, by_run = 0.0, np.zeros(1), Counter[tuple[str, int]]()
        for sign, setting in [*((1, each) for each in plus), *((-1, each) for each in minus)]:
            rows = self.rows(setting)
            if not rows or any("bleu_resampled" not in row for row in rows):
                return None
            total += sign * fmean(row["bleu"] for row in rows)
            samples = np.array([row["bleu_resampled"].split() for row in rows], dtype=float)
            resampled = resampled + sign * samples.mean(0) / 100
            by_run[setting.run, len(rows)] += sign
        if (variances := self.seed_variances()) is None:
            return None
        # Between two decodings of the same weights, a seed's level cancels and its gain remains.
        level, gain = _T_LEVEL**2 * variances[0], _T_GAIN**2 * variances[1]
        seeds = sum((level if net else gain) / count for (_, count), net in by_run.items())
        return total, float(np.sqrt(1.96**2 * resampled.var(ddof=1) + seeds))

    def speed_ups(self, setting: Setting, over: Setting | None = None) -> list[float]:
        """At batch 1, in each repeat of one benchmark: over the same run's other decoding, or else
        over the teacher's beam search."""
        folder = RunFolder(self.folder / "speed" / setting.run)
        if setting.corpus != "multi30k" or not folder.benchmark.exists():
            return []
        teacher, *rows = folder.read_benchmark()["results"]
        depth = max(row["layers"] for row in rows)
        slow = next(row for row in rows if over.matches(row, depth)) if over else teacher
        times = [
            row["latency"]["median_ms_by_repeat"]
            for row in (slow, *(row for row in rows if setting.matches(row, depth)))
        ]
        return np.divide(*times).tolist() if len(times) == 2 else []

    def speed_up(self, setting: Setting) -> float | None:
        ratios = self.speed_ups(setting)
        return median(ratios) if ratios else None
