"""metrics.csv: one row a step, with no gap or duplicate however often the run was killed."""

import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger

from nat_lightning.base.errors import UserError
from nat_lightning.base.terminal import say
from nat_lightning.store.files import write_bytes
from nat_lightning.store.ownership import OwnFiles
from nat_lightning.store.run_folder import read_metrics


class MetricsFile(Logger):
    """Rewrites metrics.csv atomically each time that something is logged."""

    def __init__(self, path: Path, resumed_step: int) -> None:
        super().__init__()
        self._path = path
        # Rows after the checkpoint belong to updates that are about to be made again.
        earlier = {}
        try:
            earlier = read_metrics(path) if resumed_step and path.exists() else {}
        except UserError:
            say(f"warning: {path} is damaged, so the curves start at update {resumed_step + 1}.")
        self._rows = {step: row for step, row in earlier.items() if step <= resumed_step}

    @property
    def name(self) -> str:
        return "csv"

    @property
    def version(self) -> int:
        return 1

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """Do nothing, since the run's config.yaml holds them."""

    def log_metrics(self, metrics: dict[str, float], step: int | None = None) -> None:
        self._rows.setdefault(step or 0, {}).update(metrics)
        columns = dict.fromkeys(name for row in self._rows.values() for name in row)
        text = io.StringIO()
        writer = csv.DictWriter(text, ["step", *columns], lineterminator="\n")
        writer.writeheader()
        for number, row in sorted(self._rows.items()):
            writer.writerow(
                {**{name: f"{value:.6g}" for name, value in row.items()}, "step": number}
            )
        own = OwnFiles(self._path.parent, "metrics", self._recognised)
        with own.replacing(set_aside=True) as partial:
            write_bytes(partial / self._path.name, text.getvalue().encode())

    def _recognised(self) -> Iterator[Path]:
        with suppress(UserError):
            if self._path.exists() and read_metrics(self._path):
                yield self._path
