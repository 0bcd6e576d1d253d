"""When a diagnostic runs, and where its tables and plots go."""

from abc import ABC, abstractmethod
from typing import Any

import pytorch_lightning as pl

from nat_lightning.training.module import TranslationModule
from nat_lightning.training.wandb_run import WandbRun


class Diagnostic(pl.Callback, ABC):
    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, *_: Any) -> None:
        if module.schedule.is_milestone(module.global_step):
            self.diagnose(module)

    @abstractmethod
    def diagnose(self, module: TranslationModule) -> None:
        """Called on every device, since the work is shared out."""


def wandb_runs(module: TranslationModule) -> list[WandbRun]:
    """The run's one W&B logger on the first device, and none on the others."""
    return [logger for logger in module.loggers if isinstance(logger, WandbRun)]
