"""Where curves go: metrics.csv, and Weights & Biases."""

import csv
import io
import os
import secrets
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger

from nat_lightning.base.errors import UserError
from nat_lightning.base.terminal import say
from nat_lightning.store.files import write_bytes
from nat_lightning.store.ownership import OwnFiles
from nat_lightning.store.run_folder import RunFolder, flatten, read_metrics
from nat_lightning.training.settings import LoggerSettings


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


STEP = "update"
# Seconds to wait for W&B's server. What has not been uploaded by then stays in the run folder.
_CONNECT_SECONDS, _FINISH_SECONDS, _FINISH_WITH_MODEL_SECONDS = 30, 20, 300
_TABLE_SECONDS = 10


class WandbRun(Logger):
    """Logs a run to W&B. Every method does nothing once W&B is off, absent or has failed."""

    def __init__(self, settings: LoggerSettings, run: RunFolder, config: dict[str, Any]) -> None:
        super().__init__()
        self._settings, self._folder = settings, run.path
        self._wandb: Any = None
        self._run: Any = None
        self._sends_tables = True
        if not settings.wandb or settings.mode == "disabled":
            return
        run_id = run.read_status().get("wandb_id") or secrets.token_hex(6)
        run.update_status(wandb_id=run_id)
        with self._guard():
            self._start(run_id, config)

    def _start(self, run_id: str, config: dict[str, Any]) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        self._wandb, mode = wandb, self._settings.mode
        wanted = os.environ.get("WANDB_MODE", "auto") if mode == "auto" else mode
        if wanted in ("auto", "online") and wandb.login(prompt=False, verify=False):
            try:
                self._run = self._init(run_id, config, "online")
            except wandb.Error as fault:
                self._say_offline(f"W&B's server did not take the run ({fault})")
                wandb.teardown()  # or its service would still hold this run's id
        elif wanted == "online":
            self._say_offline("You are not logged in to W&B")
        if self._run is None:
            self._run = self._init(
                run_id, config, "offline" if wanted in ("auto", "online") else wanted
            )
        # Our own axis, since W&B's step may never go back and a resumed run's does.
        self._run.define_metric("*", step_metric=STEP)

    def _init(self, run_id: str, config: dict[str, Any], mode: str) -> Any:
        settings = self._settings
        return self._wandb.init(
            id=run_id,
            name=self._folder.name,
            dir=self._folder,
            project=settings.project,
            entity=settings.entity,
            group=settings.group,
            config={key: value for key, value in flatten(config).items() if key != "data.layouts"},
            mode=mode,
            resume="allow",  # offline too, or syncing a requeued job's parts would keep the last
            reinit="create_new",
            settings=self._wandb.Settings(
                console="off",
                silent=mode != "online",
                init_timeout=_CONNECT_SECONDS,
                finish_timeout=_FINISH_WITH_MODEL_SECONDS
                if settings.log_model
                else _FINISH_SECONDS,
                finish_timeout_raises=True,
            ),
        )

    def _say_offline(self, cause: str) -> None:
        parts = shlex.quote(str(self._folder / "wandb"))
        say(
            f"warning: {cause}, so this run is logged offline. To upload it, run on a machine "
            f"with a network: wandb sync {parts}/offline-run-*"
        )

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as fault:
            self._run = None
            say(f"warning: W&B failed ({fault!r}). Training goes on, and metrics.csv is complete.")

    def _log_as_table(self, key: str, table: Any, step: int) -> None:
        """Log a table. Unlike a curve's point it waits for the server, so an outage ends tables."""
        started = time.monotonic()
        with suppress(self._wandb.Error):
            self._run.log({key: table, STEP: step})
            if time.monotonic() - started < _TABLE_SECONDS:
                return
        self._sends_tables = False
        say("warning: W&B's server is not answering, so it gets no more tables. Curves go on.")

    @property
    def name(self) -> str:
        return "wandb"

    @property
    def version(self) -> int:
        return 1

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """Do nothing, since W&B was given the whole config when the run started."""

    def log_metrics(self, metrics: dict[str, float], step: int | None = None) -> None:
        if self._run is not None:
            with self._guard():
                self._run.log({**metrics, STEP: step})

    def log_table(self, key: str, columns: list[str], rows: list[list[Any]], step: int) -> None:
        """Log a table at this update."""
        if self._run is not None and self._sends_tables:
            with self._guard():
                self._log_as_table(key, self._wandb.Table(columns=columns, data=rows), step)

    def log_lines(
        self, key: str, x_name: str, xs: list[float], lines: dict[str, list[float]], step: int
    ) -> None:
        """Log a plot with one line over `xs` for each entry of `lines`."""
        if self._run is not None and self._sends_tables:
            with self._guard():
                plot = self._wandb.plot.line_series(
                    xs, list(lines.values()), list(lines), key, x_name
                )
                self._log_as_table(key, plot, step)

    def log_images(self, images: dict[str, Path]) -> None:
        """Log image files under their keys."""
        if self._run is not None:
            with self._guard():
                self._run.log({key: self._wandb.Image(str(path)) for key, path in images.items()})

    def log_outcome(self, rows: list[dict[str, Any]], model: Path) -> None:
        """Put the final scores in the summary, as `test/bleu` and `test/bleu/T4.m1.L3`.

        The shorter key has the split's first decoding setting.
        """
        if self._run is None:
            return
        with self._guard():
            for row in reversed(rows):
                setting = Path(row["hypotheses"]).stem.partition(".")[2]
                scores = {name: each["score"] for name, each in row["metrics"].items()}
                for name, score in ({"bleu": row["bleu"], "chrf": row["chrf"]} | scores).items():
                    key = f"{row['split']}/{name}"
                    self._run.summary.update({key: score, f"{key}/{setting}": score})
            if self._settings.log_model:
                self._run.log_artifact(str(model), name=f"model-{self._run.id}", type="model")

    def close(self, succeeded: bool) -> None:
        """End the W&B run, so that a sweep's next job does not add to it."""
        if self._run is not None:
            with self._guard():
                part = shlex.quote(str(Path(self._run.dir).parent))
                try:
                    self._run.finish(exit_code=0 if succeeded else 1)
                except TimeoutError:
                    say(
                        "warning: W&B's server stopped answering. To upload the rest, run: "
                        f"wandb sync --include-online {part}"
                    )
