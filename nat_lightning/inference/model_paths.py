"""Finds models on disk: those of a sweep, the source of an export, and the run behind either."""

import os
from pathlib import Path

from nat_lightning.inference.folder import is_export, model_folder
from nat_lightning.inference.model import WEIGHTS, Model
from nat_lightning.store.files import file_hash
from nat_lightning.store.results import as_trained, copy_with
from nat_lightning.store.run_folder import RunFolder, run_of_model


def named_models(paths: list[str]) -> dict[str, Path]:
    """Model folders, by the shortest paths that tell them apart. A sweep gives all its jobs'."""
    folders = []
    for path in (Path(each).expanduser() for each in paths):
        jobs = sorted(path.glob("*/model/model.json")) if (path / ".swept").is_dir() else []
        folders += [job.parent.resolve() for job in jobs] or [model_folder(path).resolve()]
    named = {folder.parent if folder.name == "model" else folder: folder for folder in folders}
    root = os.path.commonpath([path.parent for path in named]) if named else ""
    return {os.path.relpath(path, root): folder for path, folder in named.items()}


def model_hash(path: Path) -> str:
    """Compute a checksum that changes with the weights of the model at `path`."""
    folder = model_folder(path)
    if folder.is_file():
        return file_hash(folder)
    return file_hash(folder / ("export.json" if is_export(folder) else WEIGHTS))


def source_of(path: Path, model: Model) -> Path | None:
    """Find the model folder or checkpoint at `path`. For an export, find the one it came from."""
    folder = model_folder(path)
    if model.origin is None:
        return folder
    source = (folder.resolve() / model.origin.path).resolve()
    is_there = source.is_file() or (source / WEIGHTS).is_file()
    if is_there and model_hash(source) == model.origin.sha256:
        return source
    copy = copy_with(RunFolder(source.parent), model.origin.sha256)  # the run has been extended
    return copy.model if copy else None


def run_behind(path: Path, model: Model) -> RunFolder | None:
    """Find the run that trained the model loaded from `path`, if it is still where it was."""
    if (folder := source_of(path, model)) is None:
        return None
    if folder.is_file() and (holder := folder.resolve().parent).name == "checkpoints":
        return run_of_model(holder.with_name("model"))
    run = run_of_model(folder)
    return as_trained(run) if run else None
