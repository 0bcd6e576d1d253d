"""Finds and reads what a report is made from, groups runs into systems, and names them."""

from __future__ import annotations

import os.path
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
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
# A model's name implies these.
_OUR_SEARCHES = (None, "mask_predict", "easy_first", "ctc", "dag", "beam", "threshold", "dag_beam")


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


def _share_training(runs: list[Run], given: list[Path]) -> None:
    """Tells all runs of the same weights how those were trained, and if they taught a sweep."""
    sources = (run.identity.made_from.teacher for run in runs if run.identity)
    taught = {source.weights for source in sources if source and source.weights}
    by_weights = defaultdict(list)
    for run in runs:
        by_weights[run.document.get("weights_sha256") or id(run)].append(run)
    for weights, same in by_weights.items():
        training: dict[str, Any] = next(
            (run.document["training"] for run in same if "training" in run.document), {}
        )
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


def give_names(
    runs: list[Run],
    benchmarks: list[dict[str, Any]],
    analyses: list[dict[str, Any]],
    names: Sequence[tuple[str, str]],
) -> None:
    """Renames systems in place. Each of `names` is a model, system or folder, and its new name."""
    others = [(row, "system") for each in benchmarks for row in each["results"]]
    others += [(analysis, "name") for analysis in analyses]
    _name_runs(runs, names, [entry[key] for entry, key in others])
    # Benchmarks and analyses call a model after its folder.
    by_folder = {run.folder.path.name: run.given_name for run in runs if run.given_name}
    renamed = by_folder | dict(names)
    for entry, key in others:
        entry[key] = renamed.get(entry[key], entry[key])


def _name_runs(runs: list[Run], names: Sequence[tuple[str, str]], others: list[str]) -> None:
    own: list[tuple[Run, str]] = []
    for which, name in names:
        if not name.strip():
            raise UserError(f"--name {which} needs a name that is not blank.")
        if of_model := [run for run in runs if run.model == which]:
            for run in of_model:
                run.given_model_name = name
            continue
        meant = _runs_called(runs, which)
        if not meant and which not in others:
            raise UserError(f"--name {which} is not among the systems: {listed(runs, others)}.")
        _require_one_system(meant, f"--name {which}")
        own += [(run, name) for run in meant]
    # A system's other seeds take the name too, unless they have one of their own.
    for named, name in own:
        for run in runs:
            if (run.default_system, run.corpus) == (named.default_system, named.corpus):
                run.given_name = name
    for named, name in own:
        named.given_name = name
    _require_distinct([run for run in runs if run.document])


def system_called(runs: list[Run], which: str) -> str | None:
    """Finds the system that the user means by a name, a folder or a model."""
    if any(run.system == which for run in runs):
        return which
    if meant := _runs_called(runs, which):
        _require_one_system(meant, which)
        return meant[0].system
    # Among one model's systems, prefer one without distillation, and then the deepest decoder.
    of_model = sorted(
        (run for run in runs if which in (run.model, run.given_model_name)),
        key=lambda run: (bool(run.model_suffix), -(run.document["decoder_layers"] or 0)),
    )
    return of_model[0].system if of_model else None


def _runs_called(runs: list[Run], which: str) -> list[Run]:
    """Returns the runs whose system has this name by default, or else those in this folder."""
    named = [run for run in runs if run.default_system == which]
    if named or not which or any(run.model == which for run in runs):
        return named
    # Unlike Path's method, this leaves a name such as "~best" alone.
    folder = Path(os.path.expanduser(which)).resolve()  # noqa: PTH111
    inside = [run for run in runs if run.folder.path.is_relative_to(folder)]
    return [run for run in inside if run.folder.path == folder] or inside


def _require_one_system(runs: list[Run], which: str) -> None:
    scored = [run for run in runs if run.document]
    if len({run.default_system for run in scored}) > 1:
        raise UserError(f"{which} holds several systems. Give one of them: {listed(scored)}.")


def _require_distinct(runs: list[Run]) -> None:
    """Refuses one name for two systems, whose scores would be averaged as if they were seeds."""
    for first, second in combinations(runs, 2):
        may_meet = first.corpus == second.corpus or first.is_external or second.is_external
        is_shared = first.system == second.system and first.default_system != second.default_system
        if may_meet and is_shared:
            raise UserError(
                f"{first.default_system} and {second.default_system} would both be called "
                f"{first.system}. Give each a --name of its own."
            )


def listed(runs: list[Run], others: Sequence[str] = ()) -> str:
    """Lists the systems that an option may name."""
    return "; ".join(dict.fromkeys([*(run.default_system for run in runs), *others]))


def setting_label(row: dict[str, Any], beside: Iterable[dict[str, Any]] = ()) -> str:
    """Describes a row's decoding without its exit layer, as "T=4 m=3" or "beam=5".

    It says that repeats were kept only if a graph kept them, or a row `beside` it merged them.
    """
    short = {"iterations": "T", "length_beam": "m", "beam": "beam", "path": "path"}
    merging = (each["remove_repeats"] and not each["path"] for each in beside)
    usual: dict[str, object] = {
        "length_candidates": "window",
        "kept_scores": "recompute",
        "remove_repeats": bool(row["remove_repeats"] or row["path"] or any(merging)),
        "blank_penalty": 0,
        "length_penalty": 1.0,
        "threshold": None,
        "reranker": None,
    }
    words = [row["search"]] * (row["search"] not in _OUR_SEARCHES)
    words += [f"{letter}={row[key]}" for key, letter in short.items() if row[key] is not None]
    words += [
        f"{key}={row[key]}" for key, value in usual.items() if row.get(key) not in (None, value)
    ]
    words += [f"{key}={value}" for key, value in row["search_settings"].items()]
    return " ".join(words + ["oracle-length"] * bool(row.get("oracle_length")))


def decoding_label(row: dict[str, Any], beside: Iterable[dict[str, Any]] = ()) -> str:
    """Describes a row's decoding with its exit layer, which a teacher does not choose."""
    is_teacher = row["beam"] and not row["path"]
    return setting_label(row, beside) + ("" if is_teacher else f" L={row['layers']}")
