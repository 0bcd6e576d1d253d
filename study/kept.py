"""Reads the kept results, and gives differences between them an interval."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, variance
from typing import Any

import numpy as np

from nat_lightning.run_folder import RunFolder

RESULTS = Path(__file__).resolve().parent.parent / "docs" / "results"

Row = dict[str, Any]


@dataclass(frozen=True)
class Setting:
    """One system's decoding, over all of its seeds. A model ignores what it has no use for."""

    run: str
    passes: int = 1
    lengths: int = 1
    layers: int | None = None  # the last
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
        return [RunFolder(each).read_results() for each in seeds]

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

    def seed_variance(self) -> float:
        """Of one-pass test BLEU between seeds, pooled over the systems that have several."""
        names = (path.name.removesuffix("_seed2") for path in self.folder.glob("multi30k/*_seed2"))
        groups = [[row["bleu"] for row in self.rows(Setting(name))] for name in names]
        return fmean([variance(group) for group in groups if len(group) > 1] or [0])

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
        # Two decodings of the same weights share their seed's luck, which cancels.
        seeds = self.seed_variance() * sum(net**2 / count for (_, count), net in by_run.items())
        return total, 1.96 * float(np.sqrt(resampled.var(ddof=1) + seeds))

    def speed_up(self, system: str, setting: Setting, depth: int = 3) -> float | None:
        """At batch 1, over the teacher's beam search in the same benchmark."""
        for path in sorted(self.folder.glob("speed/*")):
            rows = RunFolder(path).read_benchmark()["results"]
            teacher = next(row for row in rows if row["system"] == "at")
            for row in rows:
                if row["system"] == system and setting.matches(row, depth):
                    return float(teacher["latency"]["median_ms"] / row["latency"]["median_ms"])
        return None
