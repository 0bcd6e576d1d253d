"""Everything that a training run is told, as checked plain values."""

from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pytorch_lightning as pl

from nat_lightning.base.errors import import_extra
from nat_lightning.data.preparation import prepare_again
from nat_lightning.data.prepared import PreparedData
from nat_lightning.data.settings import DataSettings
from nat_lightning.evaluation.metrics import Metric, named_metrics
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.inference.folder import ModelCard
from nat_lightning.objectives.losses import Objective
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.training.datamodule import TranslationDataModule
from nat_lightning.training.module import TranslationModule
from nat_lightning.training.schedule import RunState, Schedule
from nat_lightning.training.settings import (
    EvaluateSettings,
    LoggerSettings,
    OptimiserSettings,
    TrainerSettings,
)
from nat_lightning.training.starts import Start


@dataclass(frozen=True)
class Job:
    """One training run's settings, from which its datamodule and module are made."""

    config: dict[str, Any]  # resolved; what the rest was made from
    folder: Path
    seed: int
    card: ModelCard
    start: Start
    objective: Objective
    data: DataSettings
    optimiser: OptimiserSettings
    trainer: TrainerSettings
    logger: LoggerSettings
    evaluate: EvaluateSettings
    callbacks: list[pl.Callback]

    @property
    def run(self) -> RunFolder:
        return RunFolder(self.folder)

    def require_installed(self) -> None:
        """Refuse a missing GPU, metric or logger, or too little memory, before any long work."""
        self.start.precision(self.trainer)
        self.start.require_room(self.trainer, self.data)
        named_metrics(self.evaluate.metrics, self.trainer.best_by)
        if self.logger.tensorboard:
            import_extra("tensorboard", "tensorboard")

    @cached_property
    def precision(self) -> str:
        """The precision that `trainer.precision` comes to on the job's device."""
        return self.start.precision(self.trainer)

    @cached_property
    def metrics(self) -> list[Metric]:
        """The plug-in metrics that the finished model is scored with."""
        return named_metrics(self.evaluate.metrics, self.trainer.best_by)

    def datamodule(self) -> TranslationDataModule:
        """Make the job's datamodule, with its parent's vocabulary, or else a new one."""
        data = TranslationDataModule(self.data, vocabulary=self.start.tokenizer, seed=self.seed)
        data.renumbers = self.start.renumbers(self.data)
        return data

    def data_of(self, state: RunState) -> TranslationDataModule | None:
        """Make the datamodule that a stored run began with, or None if its corpus has changed."""
        data, stored = self.datamodule(), self.start.stored_tokenizer(state.tokenizer)
        prepared = prepare_again(
            self.data, self.start.tokenizer, stored, state.data_fingerprint, data.renumbers
        )
        if prepared is None:
            return None
        data.prepared = prepared
        return data

    def schedule(self, data: TranslationDataModule) -> Schedule:
        """Make the job's schedule for this corpus."""
        return Schedule.of(self.trainer, data.plan.updates_per_epoch)

    def module(self, data: TranslationDataModule, like: Path | None = None) -> TranslationModule:
        """Make the job's module as it is before its first update, in a checkpoint's shape."""
        return TranslationModule(
            self.initial_model(data.prepared, like),
            self.objective,
            optim=asdict(self.optimiser),
            seed=self.seed,
            compile=self.trainer.compile,
        )

    def initial_model(self, data: PreparedData, like: Path | None = None) -> Model:
        """Make the model that this job's first update starts from."""
        return self.start.model(data, self.card, self.seed, like)
