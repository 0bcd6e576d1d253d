"""Checkpoint files: written atomically, checked when read, and never able to run code."""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.plugins.io import TorchCheckpointIO
from torch import Tensor

from nat_lightning.errors import UserError
from nat_lightning.progress import say
from nat_lightning.storage import require_version, write_bytes

VERSION = 1
OURS = "nat_lightning"  # the checkpoint's key for what Lightning does not keep itself
LAST, PREVIOUS, NEXT = "last.ckpt", "previous.ckpt", ".next.ckpt"


class DamagedCheckpointError(UserError):
    pass


def best_name(step: int) -> str:
    return f"step-{step:07d}.ckpt"


class AtomicCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        content = io.BytesIO()  # torch reports a full disk as an obscure RuntimeError
        torch.save(checkpoint, content)
        write_bytes(Path(path), content.getvalue())

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))


def read_checkpoint(path: Path) -> dict[str, Any]:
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


_UNREADABLE = (
    zipfile.BadZipFile,
    pickle.UnpicklingError,
    RuntimeError,
    LookupError,
    TypeError,
    ValueError,
    EOFError,
    OSError,
)


def newest_checkpoint(folder: Path) -> tuple[Path, dict[str, Any]] | None:
    """The path and our own state of the newest checkpoint that opens, if there is any."""
    faults = []
    for path in (folder / LAST, folder / PREVIOUS):
        if path.exists():
            try:
                state = read_checkpoint(path)[OURS]
            except DamagedCheckpointError as fault:
                faults.append(str(fault))
                continue
            if faults:
                say(f"warning: {faults[0]} Going on from {path}, at update {state['step']}.")
            return path, state
    if faults:
        raise UserError(f"{' '.join(faults)} Restore it, or start again in another run_dir.")
    return None


def average_weights(paths: list[Path]) -> dict[str, Tensor]:
    """The mean of the networks in these checkpoints."""
    sums: dict[str, Tensor] = {}
    for path in paths:
        for name, weight in read_checkpoint(path)["state_dict"].items():
            sums[name] = weight.double() + sums.get(name, 0)
    return {
        name.removeprefix("network."): (total / len(paths)).float() for name, total in sums.items()
    }
