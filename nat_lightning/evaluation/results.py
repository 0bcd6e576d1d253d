"""The results file that nat-train and nat-evaluate both write."""

import platform
import sys
from pathlib import Path
from types import MappingProxyType
from typing import Any

import torch

from nat_lightning.inference.checkpoint import OURS, read_checkpoint
from nat_lightning.inference.engine import Engine
from nat_lightning.inference.model_paths import model_hash, source_of
from nat_lightning.store.files import write_versioned
from nat_lightning.store.identity import describe_run
from nat_lightning.store.results import results_for
from nat_lightning.store.run_folder import LENGTH_KEYS, RunFolder
from nat_lightning.version import __version__

_UNKNOWN = MappingProxyType(dict.fromkeys(("trained_with", "made_from", "published")))
_COSTS = "updates", "target_tokens", "seconds"


def of_stored_model(path: Path, run: RunFolder | None) -> dict[str, Any]:
    """Describe the model at `path`. `run` is the run behind it, if known.

    A run's config.yaml is that of its latest start, which need not be the one that made the model.
    """
    source = source_of(path)
    if source is not None and source.is_file():
        return _of_checkpoint(read_checkpoint(source), run)
    if source is None or run is None:
        return dict(_UNKNOWN)
    if results := results_for(run, model_hash(source)):
        cost = {key: value for key, value in results.get("training", {}).items() if key in _COSTS}
        return {key: results[key] for key in _UNKNOWN} | {"training_cost": cost}
    # Results of other weights mean that the config is of those weights too.
    if run.readable_results() is not None or not run.config.exists():
        return dict(_UNKNOWN)
    return _of_run(run)


def _of_run(run: RunFolder) -> dict[str, Any]:
    status = run.read_status()  # a pruned model's folder has a config and no status
    fingerprint, made_from = status.get("data_fingerprint", ""), status.get("made_from")
    return describe_run(run.read_config(), fingerprint, made_from)


def _of_checkpoint(checkpoint: dict[str, Any], run: RunFolder | None) -> dict[str, Any]:
    if "config" in (ours := checkpoint[OURS]):
        described = describe_run(ours["config"], ours["data_fingerprint"], ours["made_from"])
    elif run is not None:
        # A best checkpoint holds no config, and the run's length may have changed since.
        described = _of_run(run)
        described["trained_with"] |= dict.fromkeys(LENGTH_KEYS)
    else:
        return dict(_UNKNOWN)
    described["trained_with"]["checkpoint"] = checkpoint["global_step"]
    return described


def write_results(
    run: RunFolder, engine: Engine, rows: list[dict[str, Any]], weights: str, **context: Any
) -> None:
    """Write the results file of `run`. `weights` is the checksum of those that were scored."""
    document = {
        **_UNKNOWN,
        **engine.model.described,
        "weights_sha256": weights,
        **context,
        "machine": describe_machine(torch.device(engine.model.device_name)),
        "software": software_versions("onnxruntime", "transformers", "ctranslate2"),
        "results": rows,
    }
    write_versioned(run.results, "results", document)


def software_versions(*optional: str) -> dict[str, str]:
    """Return our version, torch's, and those of the `optional` packages that were used."""
    used = {
        name: str(sys.modules[name].__version__)
        for name in ("torch", *optional)
        if name in sys.modules
    }
    return {"nat-lightning": __version__, **used}


def describe_machine(device: torch.device) -> str:
    """Name the GPU, or the processor and its number of threads."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{next(names, platform.machine())}, {torch.get_num_threads()} threads"
