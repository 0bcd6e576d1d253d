"""Shows how a run is going: its speed and memory, a progress bar, and a line a validation."""

import time
from contextlib import ExitStack
from typing import Any

import psutil
import pytorch_lightning as pl
import torch

from nat_lightning.base.terminal import ProgressBar
from nat_lightning.data.batching import Update
from nat_lightning.store.run_folder import RunFolder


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
