"""The files in a run's checkpoints folder: their names, atomic writing, and averaging."""

import io
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.plugins.io import TorchCheckpointIO
from torch import Tensor

from nat_lightning.base.errors import UserError
from nat_lightning.base.terminal import say
from nat_lightning.inference.checkpoint import (
    OURS,
    DamagedCheckpointError,
    network_weights,
    read_checkpoint,
)
from nat_lightning.store.files import write_bytes
from nat_lightning.store.ownership import OwnFiles, finish_replacing, move_aside
from nat_lightning.training.cluster import is_first_process

LAST, PREVIOUS, NEXT = "last.ckpt", "previous.ckpt", ".next.ckpt"


def best_name(step: int) -> str:
    """Return the name under which the weights after this update are kept for averaging."""
    return f"step-{step:07d}.ckpt"


class AtomicCheckpointIO(TorchCheckpointIO):
    """Writes a checkpoint whole or not at all, and checks it when it is read."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        content = io.BytesIO()  # torch reports a full disk as an obscure RuntimeError
        torch.save(checkpoint, content)
        write_bytes(Path(path), content.getvalue())

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))


def newest_checkpoint(folder: Path) -> tuple[Path, dict[str, Any]] | None:
    """Return the path and our own state of the newest checkpoint that opens, if there is any."""
    faults = []
    for path in (folder / LAST, folder / PREVIOUS):
        if path.exists():
            try:
                state = read_checkpoint(path)[OURS]
            except DamagedCheckpointError as fault:
                faults.append(str(fault))
                continue
            if "config" not in state:
                raise UserError(f"{path} was not written by nat-train. Choose another run_dir.")
            if faults:
                say(f"warning: {faults[0]} Going on from {path}, at update {state['step']}.")
            return path, state
    if faults:
        advice = "Restore it, or start again in another run_dir."
        raise DamagedCheckpointError(" ".join([*faults, advice]))
    return None


def _opens(path: Path) -> bool:
    try:
        read_checkpoint(path)
    except DamagedCheckpointError:
        return False
    return True


def _best_files(folder: Path) -> OwnFiles:
    def recognise() -> Iterator[Path]:
        named = (p for p in folder.glob("*.ckpt") if re.fullmatch(r"step-\d{7,}", p.stem))
        return filter(_opens, named)

    return OwnFiles(folder, "best", recognise)


def keep_as_best(folder: Path, step: int) -> None:
    """Add the checkpoint that was just saved as `NEXT` to those that are kept for averaging."""
    best = _best_files(folder)
    with best.replacing(set_aside=True, keep=best.listed()) as partial:
        (folder / NEXT).rename(partial / best_name(step))


def keep_as_last(folder: Path, is_first_save: bool) -> None:
    """Make the checkpoint that was just saved as `NEXT` the last, and the last the previous."""
    for path in (folder / LAST, folder / PREVIOUS) if is_first_save else ():
        if path.exists() and not _opens(path):
            move_aside(path)
    if (folder / LAST).exists():
        (folder / LAST).replace(folder / PREVIOUS)
    (folder / NEXT).replace(folder / LAST)


def remove_unlisted(folder: Path, names: Collection[str]) -> None:
    """Delete the checkpoints that we kept for averaging, except those with these names."""
    if (best := _best_files(folder)).listed().keys() - names:
        with best.replacing(keep=names):
            pass


def readable_best(folder: Path, best: list[tuple[float, int]]) -> list[tuple[float, int]]:
    """Keep the (score, step) pairs whose checkpoints open, and warn of the others."""
    finish_replacing(folder)
    whole = []
    for score, step in best:
        if _opens(path := folder / best_name(step)):
            whole.append((score, step))
        elif is_first_process():
            say(f"warning: {path} is missing or damaged, so it is skipped in the average.")
    return whole


def average_weights(paths: list[Path]) -> dict[str, Tensor]:
    """Average the networks' weights in these checkpoints."""
    sums: dict[str, Tensor] = {}
    for path in paths:
        for name, weight in network_weights(read_checkpoint(path)).items():
            sums[name] = weight.double() + sums.get(name, 0)
    return {name: (total / len(paths)).float() for name, total in sums.items()}
