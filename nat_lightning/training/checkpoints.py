"""The checkpoints of a run: the best, which are averaged, and the last, which it resumes from."""

import io
import re
from collections.abc import Collection, Iterator
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.io import TorchCheckpointIO
from pytorch_lightning.utilities import rank_zero_only
from torch import Tensor

from nat_lightning.base.errors import UserError
from nat_lightning.base.terminal import say
from nat_lightning.evaluation.metrics import named_metrics
from nat_lightning.inference.checkpoint import (
    OURS,
    DamagedCheckpointError,
    network_weights,
    read_checkpoint,
)
from nat_lightning.store.files import write_bytes
from nat_lightning.store.ownership import OwnFiles, finish_replacing, move_aside
from nat_lightning.training.monitor import Pacer
from nat_lightning.training.schedule import RunState, Schedule, best_name

LAST, PREVIOUS, NEXT = "last.ckpt", "previous.ckpt", ".next.ckpt"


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


def newest_checkpoint(folder: Path) -> tuple[Path | None, RunState | None, str | None]:
    """Return the newest checkpoint that opens, its state, and what is wrong with any newer one."""
    damage = None
    for path in filter(Path.exists, (folder / LAST, folder / PREVIOUS)):
        try:
            ours = read_checkpoint(path)[OURS]
        except DamagedCheckpointError as fault:
            damage = f"{damage} {fault}" if damage else str(fault)
            continue
        if "config" not in ours:
            raise UserError(f"{path} was not written by nat-train. Choose another run_dir.")
        return path, RunState(**{each.name: ours[each.name] for each in fields(RunState)}), damage
    return None, None, damage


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
        else:
            rank_zero_only(say)(
                f"warning: {path} is missing or damaged, so it is skipped in the average."
            )
    return whole


def average_weights(paths: list[Path]) -> dict[str, Tensor]:
    """Average the networks' weights in these checkpoints."""
    sums: dict[str, Tensor] = {}
    for path in paths:
        for name, weight in network_weights(read_checkpoint(path)).items():
            sums[name] = weight.double() + sums.get(name, 0)
    return {name: (total / len(paths)).float() for name, total in sums.items()}


class Checkpointer(pl.Callback):
    """Saves after each validation, at `trainer.save_every` and before stopping.

    It saves only once the loggers have an update's curves, so a resumed run leaves no gap in them.
    """

    def __init__(self, folder: Path, schedule: Schedule, state: RunState, pacer: Pacer) -> None:
        self._folder, self._schedule, self._state, self._pacer = folder, schedule, state, pacer
        self._is_first_save = True
        self._best_at_last_save = state.best_names()
        self._is_due = False
        self._metrics = named_metrics((), schedule.settings.best_by)  # none for BLEU
        self._merit = 0.0

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        self._is_due = trainer.should_stop or self._schedule.saves_at(trainer.global_step)

    def on_validation_epoch_end(self, trainer: pl.Trainer, module: Any) -> None:
        self._merit = module.held_out_bleu()
        for metric in self._metrics:
            score = module.held_out_pass.score_by(metric)
            module.log_scores({f"val/{metric.name}": score})
            self._merit = metric.merit(score)

    def on_validation_end(self, trainer: pl.Trainer, module: Any) -> None:
        state, schedule = self._state, self._schedule
        state.note_validation(self._merit, schedule.settings.keep_best)
        state.seconds = trainer.strategy.broadcast(self._pacer.seconds)
        has_own_reason = schedule.is_complete(state) or self._pacer.stopped_by is not None
        state.stopped_by_callback = trainer.should_stop and not has_own_reason
        trainer.should_stop = trainer.should_stop or schedule.early_end(state) is not None
        if best_name(state.step) in state.best_names():
            trainer.save_checkpoint(self._folder / NEXT, weights_only=True)
            if trainer.is_global_zero:
                best = _best_files(self._folder)
                with best.replacing(set_aside=True, keep=best.listed()) as partial:
                    (self._folder / NEXT).rename(partial / best_name(state.step))
        self._save_last(trainer)

    # Without a validation, the first hook after an update's logging is one of these two.
    def on_train_batch_start(self, trainer: pl.Trainer, *_: Any) -> None:
        self._save_if_due(trainer)

    def on_train_epoch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        self._save_if_due(trainer)

    def on_save_checkpoint(
        self, trainer: pl.Trainer, module: pl.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint[OURS] = asdict(self._state)

    def _save_if_due(self, trainer: pl.Trainer) -> None:
        if self._is_due:
            self._state.seconds = self._pacer.seconds
            self._save_last(trainer)

    def _save_last(self, trainer: pl.Trainer) -> None:
        self._is_due = False
        trainer.save_checkpoint(self._folder / NEXT, weights_only=False)
        if not trainer.is_global_zero:
            return
        last, previous = self._folder / LAST, self._folder / PREVIOUS
        for path in (last, previous) if self._is_first_save else ():
            if path.exists() and not _opens(path):
                move_aside(path)
        if last.exists():
            last.replace(previous)
        (self._folder / NEXT).replace(last)
        # The previous checkpoint's best stay too, in case the run has to fall back on it.
        remove_unlisted(self._folder, [*self._state.best_names(), *self._best_at_last_save])
        self._is_first_save, self._best_at_last_save = False, self._state.best_names()
