"""Where curves go: metrics.csv, and Weights & Biases."""

import csv
import io
import os
import secrets
import shlex
import time
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec

from pytorch_lightning.loggers import Logger

from nat_lightning.base.errors import UserError
from nat_lightning.base.terminal import say
from nat_lightning.store.files import write_bytes, writing_to
from nat_lightning.store.ownership import move_aside
from nat_lightning.store.run_folder import RunFolder, flatten, read_metrics
from nat_lightning.training.settings import LoggerSettings

STEP = "update"
# Seconds to wait for W&B's server. What has not been uploaded by then stays in the run folder.
_CONNECT_SECONDS, _FINISH_SECONDS, _FINISH_WITH_MODEL_SECONDS = 30, 20, 300
_TABLE_SECONDS = 10
_P = ParamSpec("_P")


class MetricsFile(Logger):
    """Keeps metrics.csv at one row a step, with no gap or duplicate however often a run is killed.

    A point is appended. The whole file is written only at the start, and for a new column.
    """

    name, version = "csv", 1

    def __init__(self, path: Path, resumed_step: int) -> None:
        super().__init__()
        self._path = path
        # Rows after the checkpoint belong to updates that are about to be made again.
        self._rows = {step: row for step, row in self._stored().items() if step <= resumed_step}
        self._columns: dict[str, None] = {}
        self._last_step, self._last_row_at, self._size = 0, 0, -1  # as the file was last written

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """Do nothing, since the run's config.yaml holds them."""

    def log_metrics(self, metrics: dict[str, float], step: int | None = None) -> None:
        step = step or 0
        self._rows.setdefault(step, {}).update(metrics)
        line = self._line(step)
        is_as_written = self._path.is_file() and self._path.stat().st_size == self._size
        if is_as_written and step >= self._last_step and metrics.keys() <= self._columns.keys():
            # An update's validation scores come after its losses, and join their row.
            self._write_at(self._last_row_at if step == self._last_step else self._size, line)
            self._last_step = step
        else:
            self._write_whole()

    def _stored(self) -> dict[int, dict[str, float]]:
        """Read the file's rows. One that cannot be read may be the user's, and is set aside."""
        try:
            return read_metrics(self._path) if self._path.exists() else {}
        except UserError:
            move_aside(self._path)
            return {}

    def _line(self, step: int) -> bytes:
        row = self._rows[step]
        return _csv([step, *(f"{row[name]:.6g}" if name in row else "" for name in self._columns)])

    def _write_at(self, offset: int, line: bytes) -> None:
        with writing_to(self._path), self._path.open("r+b") as stream:
            stream.seek(offset)
            stream.write(line)
            stream.truncate()
            os.fsync(stream.fileno())  # a checkpoint may follow, and relies on this row
        self._last_row_at, self._size = offset, offset + len(line)

    def _write_whole(self) -> None:
        self._stored()  # in case something else has been saved there
        self._columns = dict.fromkeys(name for row in self._rows.values() for name in row)
        lines = [_csv(["step", *self._columns]), *map(self._line, sorted(self._rows))]
        write_bytes(self._path, b"".join(lines))
        self._last_step, self._size = max(self._rows), sum(map(len, lines))
        self._last_row_at = self._size - len(lines[-1])


def _csv(cells: list[Any]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(cells)
    return text.getvalue().encode()


def _guarded(
    method: Callable[Concatenate["WandbRun", _P], None],
) -> Callable[Concatenate["WandbRun", _P], None]:
    """Make a method do nothing once W&B is off, and turn W&B off if the method fails."""

    @wraps(method)
    def guarded(self: "WandbRun", /, *arguments: _P.args, **named: _P.kwargs) -> None:
        try:
            if self._is_on:
                method(self, *arguments, **named)
        except Exception as fault:
            self._is_on = False
            say(f"warning: W&B failed ({fault!r}). Training goes on, and metrics.csv is complete.")

    return guarded


class WandbRun(Logger):
    """Logs a run to W&B, offline unless the user has logged in. It can never stop training."""

    name, version = "wandb", 1

    def __init__(
        self,
        settings: LoggerSettings,
        run: RunFolder,
        config: dict[str, Any],
        run_id: str | None = None,
    ) -> None:
        super().__init__()
        self._settings, self._folder = settings, run.path.absolute()  # for W&B's own process
        self._is_on = self._sends_tables = settings.wandb and settings.mode != "disabled"
        if self._is_on:
            self._start(run_id or _stored_id(run), config)

    @_guarded
    def _start(self, run_id: str, config: dict[str, Any]) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        self._wandb, mode = wandb, self._settings.mode
        self._run: Any = None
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
            fallback = "offline" if wanted in ("auto", "online") else wanted
            self._run = self._init(run_id, config, fallback)
        # Our own axis, since W&B's step may never go back and a resumed run's does.
        self._run.define_metric("*", step_metric=STEP)

    def _init(self, run_id: str, config: dict[str, Any], mode: Any) -> Any:
        settings = self._settings
        to_finish = _FINISH_WITH_MODEL_SECONDS if settings.log_model else _FINISH_SECONDS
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
                finish_timeout=to_finish,
                finish_timeout_raises=True,
            ),
        )

    def _say_offline(self, cause: str) -> None:
        parts = shlex.quote(str(self._folder / "wandb"))
        say(
            f"warning: {cause}, so this run is logged offline. To upload it, run on a machine "
            f"with a network: wandb sync {parts}/offline-run-*"
        )

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """Do nothing, since W&B was given the whole config when the run started."""

    @_guarded
    def log_metrics(self, metrics: dict[str, float], step: int | None = None) -> None:
        self._run.log({**metrics, STEP: step})

    @_guarded
    def log_table(self, key: str, columns: list[str], rows: list[list[Any]], step: int) -> None:
        """Log a table at this update."""
        self._send_table(key, self._wandb.Table(columns=[*columns], data=rows), step)

    @_guarded
    def log_lines(
        self, key: str, x_name: str, xs: list[float], lines: dict[str, list[float]], step: int
    ) -> None:
        """Log a plot with one line over `xs` for each entry of `lines`."""
        plot = self._wandb.plot.line_series(xs, list(lines.values()), list(lines), key, x_name)
        self._send_table(key, plot, step)

    def _send_table(self, key: str, table: Any, step: int) -> None:
        """Unlike a curve's point, a table waits for the server, so an outage ends tables."""
        if not self._sends_tables:
            return
        started = time.monotonic()
        with suppress(self._wandb.Error):
            self._run.log({key: table, STEP: step})
            if time.monotonic() - started < _TABLE_SECONDS:
                return
        self._sends_tables = False
        say("warning: W&B's server is not answering, so it gets no more tables. Curves go on.")

    @_guarded
    def log_images(self, images: dict[str, Path]) -> None:
        """Log image files under their keys."""
        self._run.log({key: self._wandb.Image(str(path)) for key, path in images.items()})

    @_guarded
    def log_outcome(self, rows: list[dict[str, Any]], model: Path) -> None:
        """Put the final scores in the summary, as `test/bleu` and `test/bleu/T4.m1.L3`.

        The shorter key has the split's first decoding setting, and never an oracle's.
        """
        for row in reversed(rows):
            setting = Path(row["hypotheses"]).stem.partition(".")[2]
            scores = {name: each["score"] for name, each in row["metrics"].items()}
            if row["length_accuracy"] is not None:
                self._run.summary[f"{row['split']}/length_accuracy"] = row["length_accuracy"]
            for name, score in ({"bleu": row["bleu"], "chrf": row["chrf"]} | scores).items():
                key = f"{row['split']}/{name}"
                self._run.summary[f"{key}/{setting}"] = score
                if not row["oracle_length"]:
                    self._run.summary[key] = score
        if self._settings.log_model:
            self._run.log_artifact(str(model), name=f"model-{self._run.id}", type="model")

    @_guarded
    def close(self, succeeded: bool) -> None:
        """End the W&B run, so that a sweep's next job does not add to it."""
        part = shlex.quote(str(Path(self._run.dir).parent))
        try:
            self._run.finish(exit_code=0 if succeeded else 1)
        except TimeoutError:
            say(
                "warning: W&B's server stopped answering. To upload the rest, run: "
                f"wandb sync --include-online {part}"
            )


def _stored_id(run: RunFolder) -> str:
    if run.path.name == os.environ.get("WANDB_RUN_ID"):  # a trial of `wandb agent`
        run_id = run.path.name
    else:
        run_id = run.read_status().get("wandb_id") or secrets.token_hex(6)
        os.environ.pop("WANDB_SWEEP_ID", None)  # or a trial's teacher would take the trial's id
    run.update_status(wandb_id=run_id)
    return run_id
