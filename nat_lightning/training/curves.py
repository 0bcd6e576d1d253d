"""Logs the training curves, throughput and memory, and shows the progress bar."""

import time
from contextlib import ExitStack
from typing import Any

import psutil
import pytorch_lightning as pl
import torch

from nat_lightning.data.batching import Update
from nat_lightning.progress import ProgressBar
from nat_lightning.training.module import TranslationModule


class Curves(pl.Callback):
    def __init__(self) -> None:
        self._tokens, self._seconds = 0, 0.0
        self._started = self._lap_started = time.perf_counter()
        self._bar: ProgressBar | None = None
        self._open = ExitStack()
        self._detail = self._bleu = ""

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        self.lap()
        if trainer.is_global_zero:
            bar = ProgressBar("Training", module.schedule.max_steps, module.global_step)
            self._bar = self._open.enter_context(bar)

    def on_train_batch_start(self, *_: Any) -> None:
        self._started = time.perf_counter()

    def on_train_batch_end(
        self, trainer: pl.Trainer, module: Any, outputs: Any, update: Update, _: int
    ) -> None:
        self._tokens += update.tokens
        self._seconds += time.perf_counter() - self._started
        step, schedule = module.global_step, module.schedule
        # Before a save too, so that no other callback meets a diverged network.
        if step == 1 or step % schedule.log_every == 0 or schedule.saves_at(step):
            self.flush(module)
        if self._bar is not None:
            self._bar.update(step, self._detail + self._bleu)

    def flush(self, module: TranslationModule) -> None:
        if not self._tokens:
            return
        means = module.take_means()
        module.require_finite(means["loss"])
        speed = self._tokens / self._seconds
        self._tokens, self._seconds = 0, 0.0
        self._detail = f"loss {means['loss']:.3f}  {speed:,.0f} tokens/s"
        module.record(
            {
                **{f"train/{name}": mean for name, mean in means.items()},
                "train/lr": module.learning_rate,
                "speed/tokens_per_second": speed,
                "speed/memory_gb": _memory_bytes(module.device) / 1e9,
            }
        )

    def show_bleu(self, bleu: float) -> None:
        self._bleu = f"  BLEU {bleu:.1f}"

    def lap(self) -> float:
        """Seconds since the last call."""
        started, self._lap_started = self._lap_started, time.perf_counter()
        return self._lap_started - started

    def on_train_end(self, *_: Any) -> None:
        self._open.close()

    def on_exception(self, *_: Any) -> None:
        self._open.close()


def _memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return int(psutil.Process().memory_info().rss)
