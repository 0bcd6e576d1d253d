"""The keys of a results file that say which weights were scored, and how they were trained."""

from pathlib import Path
from typing import Any

from nat_lightning.inference.checkpoint import OURS, read_checkpoint
from nat_lightning.inference.model import Model
from nat_lightning.inference.model_paths import model_hash, source_of
from nat_lightning.run_folder import LENGTH_KEYS, RunFolder, flatten
from nat_lightning.run_results import results_for
from nat_lightning.storage import lines_hash

_UNKNOWN = {"trained_with": None, "published": None}


def of_config(config: dict[str, Any], data_fingerprint: str) -> dict[str, Any]:
    """Describe a model by its run's config, with hashes in place of this machine's paths."""
    sections = ("seed", "init_from", "model", "size", "data", "optim", "trainer")
    flat = flatten({key: config.get(key) for key in sections})
    for key in ("dir", "cache_dir", "mirror", "layouts", "where_to_get", "train", "valid", "test"):
        flat.pop(f"data.{key}", None)
    for key in ("data.distilled", "data.codes"):
        flat[key] = flat.get(key) and Path(flat[key]).name
    if parent := flat["init_from"]:
        flat["init_from"] = f"{Path(parent).name}-{lines_hash([parent])[:6]}"
    flat["data.fingerprint"] = data_fingerprint[:8]
    return {"trained_with": flat, "published": config.get("published")}


def of_stored_model(path: Path, model: Model, run: RunFolder | None) -> dict[str, Any]:
    """Describe the model that was loaded from `path`. `run` is the run behind it, if known.

    A run's config.yaml is that of its latest start, which need not be the one that made the model.
    """
    source = source_of(path, model)
    if source is not None and source.is_file():
        return _of_checkpoint(read_checkpoint(source), run)
    if source is None or run is None:
        return _UNKNOWN
    if results := results_for(run, model_hash(source)):
        return {key: results.get(key) for key in _UNKNOWN}
    # Results of other weights mean that the config is of those weights too.
    if run.readable_results() is not None or not run.config.exists():
        return _UNKNOWN
    return of_config(run.read_config(), run.read_status().get("data_fingerprint", ""))


def _of_checkpoint(checkpoint: dict[str, Any], run: RunFolder | None) -> dict[str, Any]:
    if "config" in (ours := checkpoint[OURS]):
        described = of_config(ours["config"], ours.get("data_fingerprint", ""))
    elif run is not None:
        # A best checkpoint holds no config, and the run's length may have changed since.
        described = of_config(run.read_config(), run.read_status().get("data_fingerprint", ""))
        described["trained_with"] |= dict.fromkeys(LENGTH_KEYS)
    else:
        return _UNKNOWN
    described["trained_with"]["checkpoint"] = checkpoint["global_step"]
    return described
