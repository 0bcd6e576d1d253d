"""Finds runs, and names each system by what sets it apart from the others."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nat_lightning.errors import UserError
from nat_lightning.run_folder import RunFolder, flatten, read_metrics

# They do not change the model, or they are shown in another way.
_NOT_A_DIFFERENCE = (
    *("seed", "model.reported.", "data.micro_batch_tokens", "trainer.log_every"),
    *("trainer.save_every", "trainer.accelerator", "trainer.devices", "trainer.num_nodes"),
    "trainer.compile",
)
# They usually follow from a key with a shorter name.
_DERIVED = ("model.objective.", "model.trained_for.", "model.network.", "data.fingerprint")
_PAPER_ORDER = (
    *("at", "nat", "glat", "dslp", "glat_dslp", "cmlm", "disco", "layerglat"),
    *("ctc", "glat_ctc", "layerglat_ctc", "cmlmc", "dat"),
)


@dataclass
class Run:
    name: str
    folder: RunFolder
    state: str = "finished"  # or unfinished, interrupted, failed, unreadable
    error: str = ""
    document: dict[str, Any] = field(default_factory=dict)  # results.json, once finished
    settings: dict[str, Any] = field(default_factory=dict)  # flat, of the training
    curves: dict[int, dict[str, float]] = field(default_factory=dict)
    samples: list[dict[str, Any]] = field(default_factory=list)
    differences: dict[str, Any] = field(default_factory=dict)

    @property
    def model(self) -> str:
        return str(self.document.get("model") or self.settings.get("model.name") or "unknown")

    @property
    def family(self) -> str:
        """The model, and whether it learned from a teacher or was exported."""
        data = self.settings.get("data.name") or ""
        is_distilled = self.settings.get("data.distilled") or data.endswith("_distilled")
        name = f"{self.model} + KD" if is_distilled else self.model
        if self.document.get("exported"):
            name += " [ONNX {precision}, {decoder_layers} layers]".format(**self.document)
        return name

    @property
    def corpus(self) -> str:
        name = (self.settings.get("data.name") or "").removesuffix("_distilled")
        direction = "{}-{}".format(*(self.settings.get(f"data.{side}") for side in ("src", "tgt")))
        return f"{name} {self.document.get('direction', direction)}".strip()

    @property
    def system(self) -> str:
        return self.system_without()

    def system_without(self, *keys: str) -> str:
        shown = [
            f"{key.rpartition('.')[2]}={value}"
            for key, value in self.differences.items()
            if key not in keys
        ]
        return f"{self.family} ({', '.join(shown)})" if shown else self.family


def find_runs(paths: list[Path]) -> list[Run]:
    runs: dict[Path, Run] = {}
    for given in paths:
        path = given.expanduser().resolve()
        names = "status.json", "results.json", "benchmark.json"
        marks = [mark for name in names for mark in path.rglob(name)]
        if not marks:
            fault = "holds no run" if path.exists() else "does not exist"
            raise UserError(f"{given} {fault}. Give folders written by nat-train or nat-evaluate.")
        for folder in sorted({mark.parent for mark in marks} - runs.keys()):
            run = RunFolder(folder)
            if not run.benchmark.exists() and run.results_kind not in ("analysis", "comparison"):
                runs[folder] = _read(Run(str(folder.relative_to(path.parent)), run))
    order = {name: index for index, name in enumerate(_PAPER_ORDER)}
    found = sorted(runs.values(), key=lambda run: (order.get(run.model, len(order)), run.family))
    _note_differences(found)
    return found


def find_benchmarks(paths: list[Path]) -> list[dict[str, Any]]:
    return [folder.read_benchmark() for folder in _holding("benchmark.json", paths)]


def find_analyses(paths: list[Path]) -> list[tuple[dict[str, Any], list[dict[str, Any]]]]:
    folders = _holding("results.json", paths)
    return [folder.read_analysis() for folder in folders if folder.results_kind == "analysis"]


def _holding(name: str, paths: list[Path]) -> list[RunFolder]:
    marks = (mark for path in paths for mark in sorted(path.expanduser().resolve().rglob(name)))
    return [RunFolder(mark.parent) for mark in dict.fromkeys(marks)]


def _read(run: Run) -> Run:
    folder = run.folder
    try:
        status = folder.read_status()
        state = status.get("state", "finished")
        run.state, run.error = (
            "unfinished" if state == "running" else state,
            status.get("error") or "",
        )
        if state == "finished":
            run.document, run.samples = folder.read_results(), folder.read_samples()
            run.settings = run.document["trained_with"] or {}
        elif folder.config.exists():
            run.settings = flatten(folder.read_config())
        if folder.metrics.exists():
            run.curves = read_metrics(folder.metrics)
    except UserError as fault:
        return Run(run.name, folder, "unreadable", str(fault))
    return run


def _note_differences(runs: list[Run]) -> None:
    alike = defaultdict(list)
    for run in runs:
        if run.document and not run.settings:
            run.differences = {"run": run.name}  # nothing says what else it could be averaged with
        elif run.document:
            alike[run.family, run.corpus].append(run)
    for group in alike.values():
        keys = dict.fromkeys(key for run in group for key in run.settings)
        differing = [
            key
            for key in keys
            if not key.startswith(_NOT_A_DIFFERENCE) and _variants(group, [key]) > 1
        ]
        shown = [key for key in differing if not key.startswith(_DERIVED)]
        for key in differing:
            if _variants(group, [*shown, key]) > _variants(group, shown):
                shown.append(key)
        for run in group:
            run.differences = {key: run.settings.get(key) for key in shown}


def _variants(runs: list[Run], keys: list[str]) -> int:
    return len({repr([run.settings.get(key) for key in keys]) for run in runs})
