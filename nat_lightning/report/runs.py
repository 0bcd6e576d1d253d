"""Finds and reads what a report is made from, and tells its systems apart."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from nat_lightning.base.errors import UserError
from nat_lightning.store.files import file_hash
from nat_lightning.store.identity import Identity, system_settings
from nat_lightning.store.results import current_files, last_scored, updates_of
from nat_lightning.store.run_folder import RunFolder, flatten, read_metrics
from nat_lightning.text.lines import read_lines

_PAPER_ORDER = (
    *("at", "nat", "glat", "dslp", "glat_dslp", "cmlm", "disco", "layerglat"),
    *("ctc", "glat_ctc", "layerglat_ctc", "cmlmc", "dat", "layerglat_dat"),
)
# These keys usually follow from a shorter one, and name a system only if nothing else does.
_DERIVED = ("model.objective.", "model.trained_for.", "model.network.", "data.fingerprint")


@dataclass
class Run:
    """What the report knows of one folder written by nat-train or nat-evaluate."""

    name: str
    folder: RunFolder
    state: str = "finished"  # or unfinished, interrupted, failed, unreadable
    error: str = ""
    document: dict[str, Any] = field(default_factory=dict)  # results.json, once scored
    settings: dict[str, Any] = field(default_factory=dict)  # training config, by dotted key
    curves: dict[int, dict[str, float]] = field(default_factory=dict)
    samples: list[dict[str, Any]] = field(default_factory=list)
    differences: dict[str, Any] = field(default_factory=dict)  # from other runs of its model
    given_name: str = ""  # the user's name for its system
    given_model_name: str = ""  # the user's name for its model, in all of that model's systems
    is_teacher: bool = False  # of a sweep, which makes it neither a baseline nor a rival
    training: dict[str, Any] = field(default_factory=dict)  # what its weights cost
    notices: dict[str, str] = field(default_factory=dict)  # on what was left out, by its cause

    @cached_property
    def identity(self) -> Identity | None:
        """What the model was made from, if that is known."""
        return Identity.of(self.document)

    @cached_property
    def seed_key(self) -> object:
        """What tells a system's seeds apart. Students of a teacher's seeds may share `seed`."""
        return self.identity.key if self.identity else self.settings.get("seed")

    @property
    def model(self) -> str:
        """The name of the model's config, such as "layerglat"."""
        return str(self.document.get("model") or self.settings.get("model.name") or "unknown")

    @property
    def model_suffix(self) -> str:
        """What follows the model's name if it is a student, a sweep's teacher or an export."""
        data = self.settings.get("data.name") or ""
        is_distilled = self.settings.get("data.distilled") or data.endswith("_distilled")
        suffix = " + KD" if is_distilled else " (teacher)" if self.is_teacher else ""
        if self.document.get("exported"):
            suffix += " [ONNX {precision}, {decoder_layers} layers]".format(**self.document)
        return suffix

    @property
    def model_label(self) -> str:
        """The model's name with its suffix, such as "layerglat + KD"."""
        return (self.given_model_name or self.model) + self.model_suffix

    @property
    def corpus(self) -> str:
        """The corpus and direction, such as "multi30k de-en"."""
        name = (self.settings.get("data.name") or "").removesuffix("_distilled")
        direction = "{}-{}".format(*(self.settings.get(f"data.{side}") for side in ("src", "tgt")))
        return f"{name} {self.document.get('direction', direction) or ''}".strip()

    @property
    def is_external(self) -> bool:
        """Whether the system is a file of hypotheses, or another toolkit's model."""
        return "external" in self.document

    @property
    def system(self) -> str:
        """The model's label and the settings that set it apart. Seeds of one system share it."""
        return self.system_without()

    @property
    def default_system(self) -> str:
        """The system's name if the user gives none."""
        return replace(self, given_name="", given_model_name="").system

    def system_without(self, *keys: str) -> str:
        """Returns the system's name without those settings, for a plot that varies them."""
        if self.given_name and self.differences.keys().isdisjoint(keys):
            return self.given_name
        shown = [
            f"{key.rpartition('.')[2]}={value}"
            for key, value in self.differences.items()
            if key not in keys
        ]
        return f"{self.model_label} ({', '.join(shown)})" if shown else self.model_label

    def scored_lines(self, name: str) -> list[str]:
        """Reads a file that the results name. It gives no lines if it is missing or has changed."""
        path = self.folder.path / name
        if not path.is_file():
            return []
        if name in self._checksums and file_hash(path) != self._checksums[name]:
            self.distrust(name, "has changed since it was scored")
            return []
        try:
            return list(read_lines(path))
        except UserError:
            self.distrust(name, "cannot be read as text")
            return []

    def distrust(self, name: str, reason: str) -> None:
        """Notes that one of the run's files is not used."""
        self.notices[name] = f"{name} {reason}, so its score is not tested. Score the model again."

    @cached_property
    def _checksums(self) -> dict[str, str]:
        files = self.folder.result_files
        return files.listed() if files.is_listed else {}


def find_runs(paths: list[Path]) -> list[Run]:
    """Reads every training and evaluation run under `paths`, sorted by model."""
    runs: dict[Path, Run] = {}
    for given in paths:
        path = given.expanduser().resolve()
        names = "status.json", "results.json", "benchmark.json"
        files = [file for name in names for file in current_files(path, name)]
        if not files:
            fault = "holds no run" if path.exists() else "does not exist"
            raise UserError(f"{given} {fault}. Give folders written by nat-train or nat-evaluate.")
        for folder in sorted({file.parent for file in files} - runs.keys()):
            run = RunFolder(folder)
            if not run.benchmark.exists() and run.results_kind not in ("analysis", "comparison"):
                runs[folder] = _read(Run(str(folder.relative_to(path.parent)), run))
    found = list(runs.values())
    _share_training(found, [path.expanduser().resolve() for path in paths])
    order = {name: index for index, name in enumerate(_PAPER_ORDER)}
    # Of two evaluations of one model the first counts, so a run's own comes first.
    found.sort(key=lambda run: "training" not in run.document)
    found.sort(key=lambda run: (order.get(run.model, len(order)), run.model_label))
    _note_differences(found)
    return found


def find_benchmarks(paths: list[Path]) -> list[dict[str, Any]]:
    """Reads the results of every benchmark under `paths`, and names each after its folder."""
    folders = _folders_with("benchmark.json", paths)
    return [{"name": folder.path.name, **folder.read_benchmark()} for folder in folders]


def find_analyses(paths: list[Path]) -> list[tuple[dict[str, Any], list[dict[str, Any]]]]:
    """Reads the results and the attention maps of every head analysis under `paths`."""
    folders = _folders_with("results.json", paths)
    return [folder.read_analysis() for folder in folders if folder.results_kind == "analysis"]


def _folders_with(name: str, paths: list[Path]) -> list[RunFolder]:
    files = (file for path in paths for file in current_files(path.expanduser().resolve(), name))
    return [RunFolder(file.parent) for file in dict.fromkeys(files)]


def _read(run: Run) -> Run:
    folder = run.folder
    try:
        status = folder.read_status()
        state = status.get("state", "finished")
        run.state = "unfinished" if state == "running" else state
        run.error = status.get("error") or ""
        if scored := folder if state == "finished" else last_scored(folder):
            run.folder, run.document = scored, scored.read_results()
            run.samples = scored.read_samples()
            run.settings = run.document["trained_with"] or {}
        elif folder.config.exists():
            run.settings = flatten(folder.read_config())
        if folder.metrics.exists():
            run.curves = read_metrics(folder.metrics)
        if state != "finished" and (updates := updates_of(run.document)):
            run.error = f"{run.error} The scores are those of update {updates}.".strip()
            run.curves = {step: row for step, row in run.curves.items() if step <= updates}
    except UserError as fault:
        return Run(run.name, folder, "unreadable", str(fault))
    return run


def _share_training(runs: list[Run], given: list[Path]) -> None:
    """Tells all runs of the same weights how those were trained, and if they taught a sweep."""
    sources = (run.identity.made_from.teacher for run in runs if run.identity)
    taught = {source.weights for source in sources if source and source.weights}
    by_weights = defaultdict(list)
    for run in runs:
        by_weights[run.document.get("weights_sha256") or id(run)].append(run)
    for weights, same in by_weights.items():
        costs = (run.document.get(key) for key in ("training", "training_cost") for run in same)
        training: dict[str, Any] = next(filter(None, costs), {})
        is_teacher = any(
            re.fullmatch(r"teacher(-\d+)?", path.name)
            and path not in given
            and (weights in taught or path.with_name(".swept").exists())
            for path in (run.folder.path for run in same)
        )
        for run in same:
            run.training, run.is_teacher = training, is_teacher


def _note_differences(runs: list[Run]) -> None:
    """Gives each run the settings that tell it from other runs of its model and corpus."""
    for run in runs:
        if run.document and not run.identity and not (run.is_external and run.settings):
            run.differences = {"run": run.name}  # nothing says what else it could be averaged with
    known = [(run, run.identity) for run in runs if run.identity]
    groups = defaultdict(list)
    for (run, _), settings in zip(known, system_settings([each for _, each in known]), strict=True):
        groups[run.model_label, run.corpus].append((run, settings))
    for group in groups.values():
        keys = _distinguishing_keys([settings for _, settings in group])
        for run, settings in group:
            run.differences = {key: settings.get(key) for key in keys}


def _distinguishing_keys(configs: list[dict[str, Any]]) -> list[str]:
    """Returns the dotted keys that are needed to tell these configs apart."""

    def count_distinct(keys: list[str]) -> int:
        values = [[config.get(key) for key in keys] for config in configs]
        return len({*map(values.index, values)})

    every = dict.fromkeys(key for config in configs for key in config)
    differing = [key for key in every if count_distinct([key]) > 1]
    shown = [key for key in differing if not key.startswith(_DERIVED)]
    for key in differing:
        if count_distinct([*shown, key]) > count_distinct(shown):
            shown.append(key)
    return shown
