"""Validates, keeps the best checkpoints and the one to resume from, and stops the run."""

import signal
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pytorch_lightning as pl

from nat_lightning.progress import say
from nat_lightning.training import checkpoint_files as files
from nat_lightning.training.curves import Curves
from nat_lightning.training.module import TranslationModule


@dataclass
class RunState:
    config: dict[str, Any]
    data_fingerprint: str
    tokenizer: dict[str, bytes]  # its files
    step: int = 0
    seconds: float = 0.0
    best: list[tuple[float, int]] = field(default_factory=list)  # (BLEU, step), best first
    validated_step: int = 0
    validations_since_best: int = 0
    version: int = files.VERSION

    def note_validation(self, bleu: float, keep: int) -> None:
        improved = not self.best or bleu > self.best[0][0]
        self.validations_since_best = 0 if improved else self.validations_since_best + 1
        self.validated_step = self.step
        self.best = sorted([*self.best, (bleu, self.step)], reverse=True)[:keep]

    def is_out_of_patience(self, patience: int | None) -> bool:
        return patience is not None and self.validations_since_best >= patience

    def best_names(self) -> list[str]:
        return [files.best_name(step) for _, step in self.best]


class Checkpointer(pl.Callback):
    """Runs after every other callback, so a checkpoint is never ahead of the logged curves."""

    def __init__(
        self, folder: Path, state: RunState, curves: Curves, resumed_from: Path | None
    ) -> None:
        self.state, self._folder, self._curves = state, folder, curves
        self.stopped_by: int | None = None
        self._signal_seen = 0
        self._last_is_sound = resumed_from == folder / files.LAST
        self._best_at_last_save = state.best_names()

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        # In place of Lightning's handlers, which it restores: ours waits for the update to end.
        self._on_interrupt = signal.signal(signal.SIGINT, self._note_signal)
        signal.signal(signal.SIGTERM, self._note_signal)
        if hasattr(signal, "SIGUSR2"):  # submitit's warning, if SLURM sends it to every process
            signal.signal(signal.SIGUSR2, lambda *_: self._note_signal(signal.SIGTERM, None))

    def on_train_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        signal.signal(signal.SIGINT, self._on_interrupt)
        self.stopped_by = self.stopped_by or self._signal_seen or None  # during the last save

    def _note_signal(self, number: int, _: object) -> None:
        self._signal_seen = self._signal_seen or number  # after Ctrl-C, a sweep sends SIGTERM too
        if number == signal.SIGINT:  # a second Ctrl-C stops at once
            signal.signal(signal.SIGINT, signal.SIG_DFL)

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, *_: Any) -> None:
        assert isinstance(module, TranslationModule)
        schedule, state = module.schedule, self.state
        state.step = step = module.global_step
        if trainer.strategy.reduce_boolean_decision(bool(self._signal_seen), all=False):
            self.stopped_by = self._signal_seen or signal.SIGTERM
        elif not schedule.saves_at(step):
            return
        self._curves.flush(module)
        module.require_finite()
        if schedule.validates_at(step):
            bleu = module.validation_bleu()
            module.record({"val/bleu": bleu})
            self._curves.show_bleu(bleu)
            state.note_validation(bleu, schedule.keep_best)
        state.seconds += self._curves.lap()
        module.extra_state = {files.OURS: asdict(state)}
        if files.best_name(step) in state.best_names():
            trainer.save_checkpoint(self._folder / files.best_name(step), weights_only=True)
        trainer.save_checkpoint(self._folder / files.NEXT, weights_only=False)
        if trainer.is_global_zero:
            self._rotate()
        if state.is_out_of_patience(schedule.patience) and trainer.is_global_zero:
            say(f"Stopping early: no better BLEU in {schedule.patience} validations.")
        trainer.should_stop = bool(self.stopped_by) or state.is_out_of_patience(schedule.patience)

    def _rotate(self) -> None:
        if self._last_is_sound:
            (self._folder / files.LAST).replace(self._folder / files.PREVIOUS)
        (self._folder / files.NEXT).replace(self._folder / files.LAST)
        # The previous checkpoint's best stay too, in case the run has to fall back on it.
        remove_unlisted(self._folder, [*self.state.best_names(), *self._best_at_last_save])
        self._last_is_sound, self._best_at_last_save = True, self.state.best_names()


def remove_unlisted(folder: Path, names: list[str]) -> None:
    for path in folder.glob("step-*.ckpt"):
        if path.name not in names:
            path.unlink()
