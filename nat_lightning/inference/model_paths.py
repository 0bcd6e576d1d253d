"""Finds the models of a sweep, the source of an export, and the run behind either.

Translating needs none of this, and the small install cannot read a run.
"""

import os
from contextlib import suppress
from pathlib import Path

from nat_lightning.base.errors import UserError
from nat_lightning.inference.folder import WEIGHTS, Origin, choose_example, is_export, model_folder
from nat_lightning.store.files import read_versioned
from nat_lightning.store.identity import weights_hash
from nat_lightning.store.results import as_trained, copy_with
from nat_lightning.store.run_folder import RunFolder, run_of_model


def sweep_jobs(path: Path) -> list[Path]:
    """List the run folders of the sweep at `path`, its teacher's too. Any other path has none."""
    is_sweep = (path / ".swept").is_dir() or (path / "multirun.yaml").is_file()
    folders = sorted(path.glob("[!.]*/")) if is_sweep and not RunFolder(path).model.exists() else []
    return [job for job in folders if (job / "model").is_dir() or (job / "checkpoints").is_dir()]


def named_models(paths: list[str]) -> dict[str, Path]:
    """Model folders, by the shortest paths that tell them apart. A sweep gives all its jobs'."""
    folders = []
    for path in (Path(each).expanduser() for each in paths):
        jobs = [job / "model" for job in sweep_jobs(path) if (job / "model/model.json").is_file()]
        folders += [job.resolve() for job in jobs] or [model_folder(path).resolve()]
    named = {folder.parent if folder.name == "model" else folder: folder for folder in folders}
    root = os.path.commonpath([path.parent for path in named]) if named else ""
    return {os.path.relpath(path, root): folder for path, folder in named.items()}


def model_hash(path: Path) -> str:
    """Compute a checksum that changes with the weights of our model at `path`."""
    return weights_hash(model_folder(path))


def source_of(path: Path) -> Path | None:
    """Find the model folder or checkpoint at `path`. For an export, find the one it came from."""
    folder = model_folder(path)
    if not is_export(folder):
        return folder
    origin = Origin(**read_versioned(folder / "export.json", "export")["origin"])
    source = (folder.resolve() / origin.path).resolve()
    is_there = source.is_file() or (source / WEIGHTS).is_file()
    if is_there and model_hash(source) == origin.sha256:
        return source
    copy = copy_with(RunFolder(source.parent), origin.sha256)  # the run has been extended
    return copy.model if copy else None


def run_behind(path: Path) -> RunFolder | None:
    """Find the run that trained the model at `path`, if it is still where it was."""
    if (folder := source_of(path)) is None:
        return None
    if folder.is_file() and (holder := folder.resolve().parent).name == "checkpoints":
        return run_of_model(holder.with_name("model"))
    run = run_of_model(folder)
    return as_trained(run) if run else None


def example_of_run(path: Path) -> str | None:
    """Choose an example for the model at `path` from its run, if that can still be read."""
    with suppress(UserError, OSError):
        if run := run_behind(path):
            valid = read_versioned(run.held_out("valid"), "held-out-set")
            return None if valid["form"] == "segmented" else choose_example(valid["sources"])
    return None
