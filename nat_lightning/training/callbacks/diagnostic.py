"""When a diagnostic runs, and where its tables and plots go."""

from abc import ABC, abstractmethod
from typing import Any

import pytorch_lightning as pl

from nat_lightning.training.module import TranslationModule
from nat_lightning.training.wandb_run import WandbRun


class Diagnostic(pl.Callback, ABC):
    """A callback that examines the model at the end of a validation, on the same sentences."""

    def on_validation_epoch_end(self, trainer: pl.Trainer, module: Any) -> None:
        if module.runs_diagnostics and not trainer.sanity_checking:
            self.diagnose(module)

    @abstractmethod
    def diagnose(self, module: TranslationModule) -> None:
        """Measure and log. Every device calls this, since they share the work."""


def wandb_runs(module: TranslationModule) -> list[WandbRun]:
    """Return nat-train's W&B logger on the first device, and nothing elsewhere."""
    return [logger for logger in module.loggers if isinstance(logger, WandbRun)]
