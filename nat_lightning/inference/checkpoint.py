"""Reads a Lightning checkpoint of ours, without Lightning and without running code from it.

Beside Lightning's own keys, a checkpoint holds the tokenizer's files and the description that a
model folder keeps in model.json, so it opens by being unpacked into such a folder.
"""

import json
import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from nat_lightning.base.errors import UserError
from nat_lightning.store.files import file_hash, require_version, write_versioned

VERSION = 2
OURS = "nat_lightning"  # the checkpoint's key for what Lightning does not keep itself

_MALFORMED = (AttributeError, LookupError, TypeError, ValueError, RuntimeError)
_UNREADABLE = (*_MALFORMED, zipfile.BadZipFile, pickle.UnpicklingError, EOFError, OSError)


class DamagedCheckpointError(UserError):
    """The file is not a whole checkpoint of ours."""


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Load a checkpoint onto the CPU, after checking that it is intact and not from the future."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:  # torch.load does not check the checksums
                raise zipfile.BadZipFile
        checkpoint: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
        version = checkpoint[OURS]["version"]
    except _UNREADABLE:
        raise DamagedCheckpointError(
            f"{path} is missing, truncated, damaged or not a nat-lightning checkpoint."
        ) from None
    require_version(path, version, VERSION)
    return checkpoint


def network_weights(checkpoint: dict[str, Any]) -> dict[str, Tensor]:
    """Return the checkpoint's weights, under the names that the network gives them."""
    return {
        name.removeprefix("network."): weight
        for name, weight in checkpoint["state_dict"].items()
        if name.startswith("network.")
    }


@contextmanager
def unpacked(files: dict[str, bytes]) -> Iterator[Path]:
    """Yield a temporary folder that holds these files."""
    with TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, Path(name).name).write_bytes(content)
        yield Path(folder)


@contextmanager
def as_model_folder(path: Path, checkpoint: dict[str, Any] | None = None) -> Iterator[Path]:
    """Unpack the checkpoint at `path`, which may have been read already, into a model folder."""
    checkpoint = checkpoint or read_checkpoint(path)
    try:
        ours, weights = checkpoint[OURS], network_weights(checkpoint)
        description = dict(ours["model"] if ours["version"] > 1 else _describe(path, ours, weights))
        version = description.pop("version")
        files = {**ours["tokenizer"], "model.safetensors": safetensors.torch.save(weights)}
        if ours.get("source_counts") is not None:
            files["source_counts.json"] = json.dumps(ours["source_counts"]).encode()
    except _MALFORMED as fault:
        raise DamagedCheckpointError(f"{path} does not describe its model: {fault!r}") from None
    with unpacked(files) as folder:
        description["sha256"] = {each.name: file_hash(each) for each in folder.iterdir()}
        write_versioned(folder / "model.json", "model", version, description)
        yield folder


def _describe(path: Path, ours: dict[str, Any], weights: dict[str, Tensor]) -> dict[str, Any]:
    """Build the model.json for a version 1 checkpoint, which kept only its run's config."""
    config = ours["config"]
    model, size, network = config["model"], config["size"], dict(config["model"]["network"])
    head_width = size["width"] // size["heads"]

    def heads(layers: str, count: int, attention: str) -> list[int]:
        # Counted in the weights, since a run that started from a pruned model has fewer.
        queries = (f"{layers}.{index}.{attention}.query.weight" for index in range(count))
        return [len(weights[name]) // head_width for name in queries if name in weights]

    network.pop("causal_attention", None)
    architecture = {
        **network,
        "vocab_size": len(weights["embedding.weight"]),
        "output_size": _output_size(path, ours) if model["trim_output"] else None,
        "width": size["width"],
        "ffn_width": size["ffn_width"],
        "head_width": head_width,
        "dropout": model["dropout"],
        "encoder_heads": heads("encoder.layers", size["encoder_layers"], "self_attention"),
        "decoder_heads": heads("layers", size["decoder_layers"], "self_attention"),
        "cross_heads": heads("layers", size["decoder_layers"], "cross_attention"),
        "causal_heads": heads("layers", size["decoder_layers"], "causal_attention"),
    }
    return {
        "version": 1,
        "name": str(model["name"]),
        "max_length": config["data"]["max_length"],
        "decoding": model["decoding"],
        "iterative": bool(model["trained_for"]["iterations"]),
        "early_exit": bool(model["trained_for"]["early_exit"]),
        "architecture": architecture,
    }


def _output_size(path: Path, ours: dict[str, Any]) -> int | None:
    """Count the pieces of a version 1 checkpoint's trimmed output, or return None if unknown."""
    if ours["config"]["init_from"]:  # it depends on the parent, so only the run's model records it
        stored = path.resolve().parent.parent / "model" / "model.json"
        architecture = json.loads(stored.read_bytes())["architecture"] if stored.exists() else {}
        return architecture.get("output_size")
    # The tokenizer lists the targets' pieces in rising order, and then the others.
    order = json.loads(ours["tokenizer"]["tokenizer.json"])["order"] or []
    return next((size for size, (a, b) in enumerate(pairwise(order), 1) if b < a), None)
