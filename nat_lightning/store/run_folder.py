"""A run folder's files, its status, and the lock that keeps a second process out."""

from __future__ import annotations

import contextlib
import csv
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from nat_lightning.base.errors import UserError
from nat_lightning.base.terminal import say
from nat_lightning.store.files import (
    DamagedFileError,
    read_versioned,
    stored_kind,
    write_bytes,
    write_versioned,
)
from nat_lightning.store.migrate import upgrade_config
from nat_lightning.store.ownership import (
    LISTING,
    OwnFiles,
    described_files,
    finish_replacing,
    move_aside,
)
from nat_lightning.text.lines import read_lines
from nat_lightning.version import __version__

LENGTH_KEYS = {"trainer.max_steps", "trainer.max_epochs", "trainer.max_time"}


@dataclass(unsafe_hash=True)
class RunFolder:
    """The folder of a training run, an evaluation, a benchmark or an analysis."""

    path: Path

    def __post_init__(self) -> None:
        self.config = self.path / "config.yaml"
        self.status = self.path / "status.json"
        self.log = self.path / "train.log"
        self.metrics = self.path / "metrics.csv"
        self.checkpoints = self.path / "checkpoints"
        self.model = self.path / "model"
        self.results = self.path / "results.json"
        self.samples = self.path / "samples.json"
        self.benchmark = self.path / "benchmark.json"
        self.attention = self.path / "attention.json"
        self.pruned = self.path / "pruned"
        self.earlier = self.path / "earlier"

    @property
    def result_files(self) -> OwnFiles:
        """The results with all that is written with them, such as the scored text."""
        return OwnFiles(self.path, "results", self._recognised_results)

    @property
    def held_out_files(self) -> OwnFiles:
        paths = [self.held_out("valid"), self.held_out("test")]
        return OwnFiles(self.path, "held-out", lambda: filter(stored_kind, paths))

    @property
    def config_file(self) -> OwnFiles:
        return OwnFiles(self.path, "config", self._recognised_config)

    @property
    def results_kind(self) -> str | None:
        finish_replacing(self.path)
        return stored_kind(self.results)

    def held_out(self, split: str) -> Path:
        return self.path / "held_out" / f"{split}.json"

    def read_status(self) -> dict[str, Any]:
        """Read the run's status, or infer it from the other files if status.json is lost."""
        try:
            return read_versioned(self.status, "status")
        except DamagedFileError:
            evidence = self.status, self.path / LISTING, self.checkpoints / "last.ckpt"
            return self._inferred_status() if any(map(Path.exists, evidence)) else {}

    def _inferred_status(self) -> dict[str, Any]:
        results = self.readable_results() or {}
        resumable = (self.checkpoints / name for name in ("last.ckpt", "previous.ckpt"))
        if "training" in results or any(map(Path.exists, resumable)):
            scored, config = results.get("trained_with") or {}, {}
            with contextlib.suppress(DamagedFileError):
                config = flatten(self.read_config())
            is_finished = scored and all(scored.get(key) == config.get(key) for key in LENGTH_KEYS)
            return {
                "command": "nat-train",
                "state": "finished" if is_finished else "interrupted",
                "data_fingerprint": scored.get("data.fingerprint", ""),
                "made_from": results.get("made_from"),
                "release": results.get("software", {}).get("nat-lightning"),
            }
        kind = self.results_kind or stored_kind(self.benchmark)
        writers = {"results": "nat-evaluate", "benchmark": "nat-benchmark"}
        return {"command": writers.get(kind, "nat-analyze"), "state": "finished"} if kind else {}

    def update_status(self, **changes: Any) -> None:
        write_versioned(self.status, "status", {**self.read_status(), **changes})

    def log_line(self, message: str) -> None:
        """Add a line to train.log, after the local time."""
        with self.log.open("a", encoding="utf-8") as stream:
            stream.write(f"{datetime.now():%Y-%m-%d %H:%M:%S}  {message}\n")

    def read_results(self) -> dict[str, Any]:
        finish_replacing(self.path)
        return read_versioned(self.results, "results")

    def readable_results(self) -> dict[str, Any] | None:
        """Read the results, or return None if they are missing, damaged or of another kind."""
        try:
            return self.read_results()
        except DamagedFileError:
            return None

    def read_benchmark(self) -> dict[str, Any]:
        finish_replacing(self.path)
        return read_versioned(self.benchmark, "benchmark")

    def write_benchmark(self, document: dict[str, Any]) -> None:
        write_versioned(self.benchmark, "benchmark", document)

    def read_analysis(self) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """Read the findings, and the sentences whose attention was kept."""
        document = read_versioned(self.results, "analysis")
        if not self.attention.exists():
            return document, []
        return document, read_versioned(self.attention, "attention")["sentences"]

    def write_analysis(self, document: dict[str, Any], sentences: list[dict[str, Any]]) -> None:
        write_versioned(self.attention, "attention", {"sentences": sentences})
        write_versioned(self.results, "analysis", document)

    def write_comparison(self, names: list[str]) -> None:
        runs = {name: f"{name}/{self.results.name}" for name in names}
        write_versioned(self.results, "comparison", {"runs": runs})

    def read_samples(self) -> list[dict[str, Any]]:
        if not self.samples.exists():
            return []
        return list(read_versioned(self.samples, "samples")["samples"])

    def read_config(self) -> dict[str, Any]:
        """Read config.yaml as plain values. Nothing in it is resolved or instantiated."""
        finish_replacing(self.path)
        try:
            config = yaml.safe_load(self.config.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError, yaml.YAMLError) as fault:
            cause = " ".join(str(fault).split())
            raise DamagedFileError(f"Cannot read {self.config}: {cause}") from None
        if not isinstance(config, dict):
            raise DamagedFileError(f"{self.config} is not a run's config.")
        upgrade_config(config)
        return config

    def write_config(self, config: dict[str, Any]) -> None:
        with self.config_file.replacing(set_aside=True) as partial:
            write_bytes(RunFolder(partial).config, _as_yaml(config))

    def _recognised_config(self) -> Iterator[Path]:
        with contextlib.suppress(OSError, ValueError, yaml.YAMLError):
            stored = self.config.read_bytes()
            if _as_yaml(yaml.safe_load(stored)) == stored:
                yield self.config

    def _recognised_results(self) -> Iterator[Path]:
        yield from filter(stored_kind, (self.results, self.benchmark, self.samples, self.attention))
        for row in (self.readable_results() or {}).get("results", []):
            for path in (self.path / row[key] for key in ("hypotheses", "references")):
                if path.is_file() and path.read_bytes().count(b"\n") == row["sentences"]:
                    yield path
        if self.results_kind == "analysis":
            pruned = RunFolder(self.pruned)
            model = described_files(pruned.model, "model")
            for own in (model, pruned.config_file, pruned.held_out_files):
                yield from own.recognise()

    @contextlib.contextmanager
    def claimed(self, command: str) -> Iterator[None]:
        """Hold the folder for `command`. If a started run ends early, record why."""
        self.require_own(command)
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock", timeout=0).acquire()
        except Timeout:
            raise UserError(
                f"Another process is using {self.path}. Wait, or choose another run_dir."
            ) from None
        with lock:
            if stored_kind(self.status) != "status":
                self._write_first_status(command)
            try:
                yield
            except BaseException as fault:
                # A command that is refused before it starts leaves the status as it was.
                with contextlib.suppress(UserError):
                    if self.read_status().get("state") == "running":
                        state = "failed" if isinstance(fault, Exception) else "interrupted"
                        self.update_status(state=state, error=str(fault) or type(fault).__name__)
                raise

    def _write_first_status(self, command: str) -> None:
        status = {"command": command, "state": "running", "release": __version__}
        status |= self.read_status()
        if self.status.exists():
            say(f"warning: {self.status} is empty or damaged. Going on from the other files.")
            if self.status.read_bytes().strip():
                move_aside(self.status)
        write_versioned(self.status, "status", status)

    def require_own(self, command: str) -> None:
        """Refuse the folder of another command, or one with the user's files under our names."""
        owner = self.read_status().get("command")
        if owner not in (None, command):
            raise UserError(f"{self.path} holds the output of {owner}. Choose another run_dir.")
        if owner is None and not self.config_file.is_listed:
            taken = [self.config, self.metrics, self.results, self.benchmark, self.samples]
            taken += [self.attention, self.model, self.checkpoints, self.pruned]
            for split in ("valid", "test"):
                taken.append(self.held_out(split))
                for name in ("hypotheses", "references"):
                    taken += self.path.glob(f"{name}/{split}.*txt")
            if self.status.exists() and self.status.read_bytes().strip():
                taken.append(self.status)
            if path := next(filter(Path.exists, taken), None):
                raise UserError(f"{path} exists and would be overwritten. Choose another run_dir.")


def _as_yaml(config: dict[str, Any]) -> bytes:
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True).encode()


def run_of_model(folder: Path) -> RunFolder | None:
    """Return the run that a model folder lies in, if it has not been moved out."""
    run = RunFolder(folder.resolve().parent)
    return run if run.config.is_file() and run.model == folder.resolve() else None


def flatten(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested keys into the dotted names that users type."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def read_metrics(path: Path) -> dict[int, dict[str, float]]:
    """Read metrics.csv by step, without its empty cells."""
    reader = csv.DictReader(read_lines(path))
    try:
        whole = [*reader]
        if whole and None in whole[-1].values():  # a kill cut the last row short
            whole.pop()
        rows = [{name: float(cell) for name, cell in row.items() if cell} for row in whole]
        return {int(row.pop("step")): row for row in rows if row}
    except (KeyError, TypeError, ValueError, csv.Error):
        raise UserError(
            f"{path}, line {reader.line_num}: expected comma-separated numbers under a header "
            "with a step column. Restore the file or delete it."
        ) from None
