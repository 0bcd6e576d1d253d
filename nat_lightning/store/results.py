"""Which weights a folder's results describe, and the copies that are kept of what they replace."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from nat_lightning.base.terminal import say
from nat_lightning.store.files import (
    DamagedFileError,
    file_hash,
    read_as_stored,
    stored_kind,
    unused_path,
    writing_file,
    writing_folder,
)
from nat_lightning.store.ownership import PREFIX, described_checksums
from nat_lightning.store.run_folder import LENGTH_KEYS, RunFolder

_KEPT_STATUS = ("command", "release", "data_fingerprint", "made_from")


def whole_weights(run: RunFolder) -> str | None:
    """Return the checksum of the run's weights, or None if its model is missing or damaged."""
    checksums = described_checksums(run.model, "model")
    files = ((run.model / name, checksum) for name, checksum in checksums.items())
    is_whole = all(path.is_file() and file_hash(path) == checksum for path, checksum in files)
    return checksums.get("model.safetensors") if is_whole else None


def results_for(run: RunFolder, weights: str | None) -> dict[str, Any] | None:
    """Return the run's results, if they can be read and are of the weights with this checksum."""
    document = run.readable_results()
    return document if weights and document and document["weights_sha256"] == weights else None


def changed_files(run: RunFolder) -> list[Path]:
    """Return the files of a finished training run that are missing, damaged or edited."""
    rows = (run.readable_results() or {}).get("results", [])
    texts = {run.path / row[key] for row in rows for key in ("hypotheses", "references")}
    return [
        *run.result_files.changed([run.results, run.samples, *sorted(texts)]),
        *run.held_out_files.changed(map(run.held_out, ("valid", "test"))),
        *run.config_file.changed([run.config]),
    ]


def earlier_copies(run: RunFolder) -> list[RunFolder]:
    """Return the folders that `keep_earlier` has made for this run."""
    found = sorted(run.earlier.glob(f"[!.]*/{run.status.name}"))
    return [RunFolder(path.parent) for path in found]


def copy_with(run: RunFolder, weights: str | None) -> RunFolder | None:
    """Return the earlier copy of the run whose model has the weights of this checksum."""
    copies = earlier_copies(run) if weights else []
    return next((each for each in copies if whole_weights(each) == weights), None)


def as_trained(run: RunFolder) -> RunFolder:
    """Return the folder whose config made the run's model: its copy, during an extension."""
    if run.read_status().get("state") == "finished" or not run.earlier.exists():
        return run
    return copy_with(run, whole_weights(run)) or run


def config_as_scored(run: RunFolder, results: dict[str, Any]) -> dict[str, Any]:
    """Read the run's config with the length of these results, in case an extension has begun."""
    config, scored = run.read_config(), results["trained_with"] or {}
    for key in LENGTH_KEYS & scored.keys():
        config["trainer"][key.removeprefix("trainer.")] = scored[key]
    return config


def last_scored(run: RunFolder) -> RunFolder | None:
    """Return the folder with an unfinished run's latest results that still have their model."""
    if run.read_status().get("command") != "nat-train":
        return run if run.readable_results() else None
    scored = (
        each for each in (run, *earlier_copies(run)) if results_for(each, whole_weights(each))
    )
    return max(scored, key=lambda each: updates_of(each.read_results()), default=None)


def updates_of(results: dict[str, Any]) -> int:
    """Return the number of updates behind these results, or 0 if nat-train did not write them."""
    return int(results.get("training", {}).get("updates", 0))


def current_files(folder: Path, name: str) -> Iterator[Path]:
    """Yield the files of this name at any depth, except in earlier copies and unfinished writes."""

    def is_skipped(part: Path) -> bool:
        run = RunFolder(part.parent)
        return part.name.startswith(PREFIX) or (part == run.earlier and run.status.exists())

    for path in sorted(folder.rglob(name)):
        if not any(is_skipped(folder / part) for part in path.relative_to(folder).parents[:-1]):
            yield path


@contextmanager
def replacing_results(run: RunFolder) -> Iterator[RunFolder]:
    """Yield a folder to write results in. They replace the run's, which are kept if they differ."""
    with run.result_files.replacing(set_aside=True) as partial:
        yield (new := RunFolder(partial))
        known = (_comparable_results(each) for each in (new, *earlier_copies(run)))
        if (old := _comparable_results(run)) is not None and old not in known:
            _copy(run, "results", with_results=True, with_model=False)


def keep_earlier(run: RunFolder) -> None:
    """Copy the run's model and its results into `earlier/`, unless they are there already."""
    if (weights := whole_weights(run)) is None:
        return
    results, copies = results_for(run, weights), earlier_copies(run)
    same = [each for each in copies if whole_weights(each) == weights]
    if results is None and not same:
        _copy(run, "unscored", with_results=False, with_model=True)
    elif results is not None and _comparable_results(run) not in map(_comparable_results, same):
        _copy(run, f"update-{updates_of(results)}", with_results=True, with_model=True)


def _comparable_results(run: RunFolder) -> dict[str, Any] | None:
    """Read the folder's results of any kind, without the times that differ on a rerun."""
    for path in (run.results, run.benchmark):
        if kind := stored_kind(path):
            with suppress(DamagedFileError):
                document = read_as_stored(path, kind)
                document.pop("version", None)
                for row in document.get("results", []) if kind == "results" else []:
                    row.pop("seconds", None)
                return document
    return None


def _copy(run: RunFolder, name: str, with_results: bool, with_model: bool) -> None:
    paths = [run.held_out("valid"), run.held_out("test")]
    if with_results:
        listed = (run.path / each for each in run.result_files.listed())
        paths += [run.results, run.benchmark, *listed]
    if with_results or run.readable_results() is None:  # or else it is another model's config
        paths.append(run.config)
    if with_model:
        listed = (run.model / each for each in described_checksums(run.model, "model"))
        paths += [run.model / "model.json", run.metrics, *listed]
    destination, status = unused_path(run.earlier / name), run.read_status()
    with writing_folder(destination) as partial:
        for path in filter(Path.is_file, dict.fromkeys(paths)):
            with path.open("rb") as old, writing_file(partial / path.relative_to(run.path)) as new:
                shutil.copyfileobj(old, new)
        copy = RunFolder(partial)
        with suppress(DamagedFileError, KeyError):
            if (config := config_as_scored(copy, copy.read_results())) != copy.read_config():
                copy.write_config(config)
        known = {key: status[key] for key in _KEPT_STATUS if key in status}
        copy.update_status(**known, state="finished")
    what = " and ".join(["model"] * with_model + ["results"] * with_results)
    say(f"Kept the earlier {what} in {destination}")
