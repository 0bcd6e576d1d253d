"""Reads a Lightning checkpoint of ours, without Lightning and without running code from it.

Beside Lightning's own keys, a checkpoint holds the tokenizer's files and the description that a
model folder keeps in model.json, so it opens by being unpacked into such a folder.
"""

import json
import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from nat_lightning.base.errors import UserError
from nat_lightning.store.files import file_hash, write_versioned
from nat_lightning.store.migrate import OURS as OURS
from nat_lightning.store.migrate import upgrade_checkpoint

_MALFORMED = (AttributeError, LookupError, TypeError, ValueError, RuntimeError)
_UNREADABLE = (*_MALFORMED, zipfile.BadZipFile, pickle.UnpicklingError, EOFError, OSError)


class DamagedCheckpointError(UserError):
    """The file is not a whole checkpoint of ours."""


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Load a checkpoint onto the CPU, in today's layout, after checking that it is intact."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:  # torch.load does not check the checksums
                raise zipfile.BadZipFile
        checkpoint: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
        upgrade_checkpoint(checkpoint, path)
    except UserError:
        raise
    except _UNREADABLE:
        raise DamagedCheckpointError(
            f"{path} is missing, truncated, damaged or not a nat-lightning checkpoint."
        ) from None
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
        description = {key: value for key, value in ours["model"].items() if key != "version"}
        files = {**ours["tokenizer"], "model.safetensors": safetensors.torch.save(weights)}
        if ours["source_counts"] is not None:
            files["source_counts.json"] = json.dumps(ours["source_counts"]).encode()
    except _MALFORMED as fault:
        raise DamagedCheckpointError(f"{path} does not describe its model: {fault!r}") from None
    with unpacked(files) as folder:
        description["sha256"] = {each.name: file_hash(each) for each in folder.iterdir()}
        write_versioned(folder / "model.json", "model", description)
        yield folder
