"""The results file that nat-train and nat-evaluate both write."""

import platform
from pathlib import Path
from typing import Any

import torch

from nat_lightning import __version__
from nat_lightning.inference.engine import Engine
from nat_lightning.run_folder import RESULTS_VERSION, RunFolder, flatten
from nat_lightning.storage import write_versioned


def write_results(
    run: RunFolder,
    engine: Engine,
    rows: list[dict[str, Any]],
    trained_with: dict[str, Any] | None,
    **context: Any,
) -> None:
    """`trained_with` is the config of the run that trained the model, where it is known."""
    model = engine.model
    document = {
        "model": model.card.name,
        "direction": model.direction,
        "lowercase": model.tokenizer.rules.lowercase,
        "decoder_layers": model.network.depth,
        "parameters_by_layer": [
            model.network.parameter_count(k + 1) for k in range(model.network.depth)
        ],
        **context,
        "trained_with": trained_with and _settings(trained_with),
        "published": (trained_with or {}).get("published"),
        "machine": describe_machine(engine.device),
        "precision": engine.precision,
        "software": {"nat-lightning": __version__, "torch": str(torch.__version__)},
        "results": rows,
    }
    write_versioned(run.results, "results", RESULTS_VERSION, document)


def _settings(config: dict[str, Any]) -> dict[str, Any]:
    """What decides the model, without this machine's paths."""
    flat = flatten(
        {key: config.get(key) for key in ("seed", "model", "size", "data", "optim", "trainer")}
    )
    for key in ("dir", "cache_dir", "mirror", "layouts", "where_to_get", "train", "valid", "test"):
        flat.pop(f"data.{key}", None)
    paths = {
        "data.distilled": flat.get("data.distilled"),
        "data.codes": flat.get("data.codes"),
        "init_from": config.get("init_from"),
    }
    return flat | {key: path and Path(path).name for key, path in paths.items()}


def describe_machine(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{next(names, platform.machine())}, {torch.get_num_threads()} threads"
