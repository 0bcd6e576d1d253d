"""Finds and reads the runs, benchmarks and analyses that a report is made from."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nat_lightning.base.errors import UserError
from nat_lightning.store.results import current_files, last_scored, updates_of
from nat_lightning.store.run_folder import RunFolder, flatten, read_metrics

_PAPER_ORDER = (
    *("at", "nat", "glat", "dslp", "glat_dslp", "cmlm", "disco", "layerglat"),
    *("ctc", "glat_ctc", "layerglat_ctc", "cmlmc", "dat", "layerglat_dat"),
)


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

    @property
    def model(self) -> str:
        """The name of the model's config, such as "layerglat"."""
        return str(self.document.get("model") or self.settings.get("model.name") or "unknown")

    @property
    def model_suffix(self) -> str:
        """What follows the model's name if it was trained on distilled data or exported."""
        data = self.settings.get("data.name") or ""
        is_distilled = self.settings.get("data.distilled") or data.endswith("_distilled")
        suffix = " + KD" if is_distilled else ""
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
    order = {name: index for index, name in enumerate(_PAPER_ORDER)}
    found = sorted(
        runs.values(), key=lambda run: (order.get(run.model, len(order)), run.model_label)
    )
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
        run.state, run.error = (
            "unfinished" if state == "running" else state,
            status.get("error") or "",
        )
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


def _note_differences(runs: list[Run]) -> None:
    """Gives each run the settings that tell it from other runs of its model and corpus."""
    groups = defaultdict(list)
    for run in runs:
        if run.document and not run.settings:
            run.differences = {"run": run.name}  # nothing says what else it could be averaged with
        elif run.document:
            groups[run.model_label, run.corpus].append(run)
    for group in groups.values():
        keys = distinguishing_keys([run.settings for run in group])
        for run in group:
            run.differences = {key: run.settings.get(key) for key in keys}


# These keys never name a system: they do not change the model, or are shown elsewhere.
_NOT_A_DIFFERENCE = (
    *("seed", "model.reported.", "data.micro_batch_tokens", "trainer.log_every"),
    *("trainer.save_every", "trainer.accelerator", "trainer.devices", "trainer.num_nodes"),
    *("trainer.compile", "trainer.diagnose_every"),
)
# These keys usually follow from a shorter one, and name a system only if nothing else does.
_DERIVED = ("model.objective.", "model.trained_for.", "model.network.", "data.fingerprint")


def distinguishing_keys(configs: list[dict[str, Any]]) -> list[str]:
    """Returns the dotted keys that are needed to tell these configs apart."""

    def count_distinct(keys: list[str]) -> int:
        return len({repr([config.get(key) for key in keys]) for config in configs})

    differing = [
        key
        for key in dict.fromkeys(key for config in configs for key in config)
        if not key.startswith(_NOT_A_DIFFERENCE) and count_distinct([key]) > 1
    ]
    shown = [key for key in differing if not key.startswith(_DERIVED)]
    for key in differing:
        if count_distinct([*shown, key]) > count_distinct(shown):
            shown.append(key)
    return shown
