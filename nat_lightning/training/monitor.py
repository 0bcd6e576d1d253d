"""The callbacks that keep a run to its schedule, and show how it is going."""

import signal
import time
from contextlib import ExitStack
from typing import Any

import psutil
import pytorch_lightning as pl
import torch

from nat_lightning.base.terminal import ProgressBar
from nat_lightning.data.batching import Update
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.training.schedule import RunState, Schedule


class Pacer(pl.Callback):
    """Switches the Trainer's logging and validation on for the updates that are due.

    The Trainer's own options can only repeat at one interval, and a schedule is irregular. This
    callback must follow the user's, since it acts on their `should_stop`.
    """

    def __init__(self, schedule: Schedule, state: RunState) -> None:
        self.stopped_by: int | None = None  # a signal's number
        self._schedule, self._state = schedule, state
        self._signal_seen = 0
        self._clock_at_zero = time.perf_counter()

    @property
    def seconds(self) -> float:
        """How long the run has trained, with its earlier starts."""
        return time.perf_counter() - self._clock_at_zero

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self._clock_at_zero = time.perf_counter() - self._state.seconds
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

    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        trainer.log_every_n_steps = int(self._schedule.logs_at(trainer.global_step + 1))

    def on_train_batch_end(
        self, trainer: Any, module: Any, outputs: Any, update: Update, _: int
    ) -> None:
        step = self._state.step = trainer.global_step
        if self._state.target_tokens is not None:
            self._state.target_tokens += update.tokens
        validates = self._schedule.validates_at(step)
        # The first device's clock decides, since its time is the one that is saved.
        is_late = trainer.is_global_zero and self._schedule.is_out_of_time(self.seconds)
        on_any_device = trainer.strategy.reduce_boolean_decision
        if on_any_device(bool(self._signal_seen) or is_late or trainer.should_stop, all=False):
            if on_any_device(bool(self._signal_seen), all=False):
                # No extra validation, so that the resumed run averages the same checkpoints.
                self.stopped_by = self._signal_seen or signal.SIGTERM
            else:
                validates = True
            trainer.should_stop, trainer.log_every_n_steps = True, 1
        trainer.limit_val_batches = 1.0 if validates else 0
        module.runs_diagnostics = self._schedule.diagnoses_at(step)


class Progress(pl.Callback):
    """Shows our progress bar, which becomes an occasional plain line in a log file."""

    def __init__(self, label: str) -> None:
        self._label, self._detail = label, ""
        self._bar: ProgressBar | None = None
        self._open = ExitStack()

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if trainer.is_global_zero:
            bar = ProgressBar(self._label, trainer.max_steps, trainer.global_step)
            self._bar = self._open.enter_context(bar)

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        if not trainer.enable_validation:  # or else the update is shown with its BLEU
            self._show(trainer)

    def on_validation_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self._show(trainer)

    def _show(self, trainer: Any) -> None:
        if self._bar is not None:
            if trainer.log_every_n_steps:
                self._detail = summary(trainer)
            self._bar.update(trainer.global_step, self._detail)

    def on_train_end(self, *_: Any) -> None:
        self._open.close()
        self._bar = None

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()


class Monitor(pl.Callback):
    """Logs speed and memory, numbers the curves' points, and adds each validation to train.log."""

    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._tokens, self._seconds, self._started = 0, 0.0, 0.0

    def on_train_batch_start(self, *_: Any) -> None:
        self._started = time.perf_counter()

    def on_train_batch_end(
        self, trainer: Any, module: Any, outputs: Any, update: Update, _: int
    ) -> None:
        self._tokens += update.tokens
        self._seconds += time.perf_counter() - self._started + update.waited
        if trainer.log_every_n_steps:
            module.log("speed/tokens_per_second", self._tokens / self._seconds)
            module.log("speed/memory_gb", _memory_bytes(module.device) / 1e9)
            # Lightning gives a metric of this name to the loggers as the step; its own is from 0.
            module.log("step", float(trainer.global_step))
            self._tokens, self._seconds = 0, 0.0

    def on_validation_epoch_end(self, trainer: pl.Trainer, module: Any) -> None:
        module.log_scores({"step": float(trainer.global_step)})

    def on_validation_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if trainer.is_global_zero:
            self._run.log_line(f"Update {trainer.global_step}: {summary(trainer)}")


def summary(trainer: pl.Trainer) -> str:
    """Return the latest loss, speed and validation BLEU, as far as they have been logged."""
    formats = {
        "train/loss": "loss {:.3f}",
        "speed/tokens_per_second": "{:,.0f} tokens/s",
        "train/skipped_updates": "{:.0f} skipped",
        "val/bleu": "BLEU {:.2f}",
    }
    metrics = trainer.callback_metrics
    return "  ".join(form.format(metrics[key]) for key, form in formats.items() if key in metrics)


def _memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return int(psutil.Process().memory_info().rss)
