"""Everything that a training run is told, as checked plain values."""

from dataclasses import asdict, dataclass, replace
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
from nat_lightning.inference.checkpoint import unpacked
from nat_lightning.inference.devices import choose_precision
from nat_lightning.inference.folder import ModelCard
from nat_lightning.layers.architecture import Architecture
from nat_lightning.objectives.losses import Objective
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.text.tokenizer import Tokenizer
from nat_lightning.training.datamodule import TranslationDataModule
from nat_lightning.training.initialisation import initial_model
from nat_lightning.training.module import TranslationModule
from nat_lightning.training.schedule import RunState, Schedule
from nat_lightning.training.settings import (
    EvaluateSettings,
    LoggerSettings,
    OptimiserSettings,
    TrainerSettings,
)


@dataclass(frozen=True)
class Job:
    """One training run's settings, from which its datamodule and module are made."""

    config: dict[str, Any]  # resolved; what the rest was made from
    folder: Path
    seed: int
    card: ModelCard
    architecture: Architecture  # its vocab_size is set once the data is prepared
    trim_output: bool  # predict only the tokens that the training targets hold
    parent: Model | None  # to fine-tune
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
        """Refuse a missing GPU, metric or logger now, before the corpus is prepared."""
        choose_precision(self.trainer.precision, self.trainer.device)
        named_metrics(self.evaluate.metrics, self.trainer.best_by)
        if self.logger.tensorboard:
            import_extra("tensorboard", "tensorboard")

    @cached_property
    def precision(self) -> str:
        """The precision that `trainer.precision` comes to on the job's device."""
        return choose_precision(self.trainer.precision, self.trainer.device)

    @cached_property
    def metrics(self) -> list[Metric]:
        """The plug-in metrics that the finished model is scored with."""
        return named_metrics(self.evaluate.metrics, self.trainer.best_by)

    def datamodule(self, vocabulary: Tokenizer | None = None) -> TranslationDataModule:
        """Make the job's datamodule, with this vocabulary, or its parent's, or else a new one."""
        inherited = self.parent.tokenizer if self.parent else None
        data = TranslationDataModule(self.data, vocabulary=vocabulary or inherited, seed=self.seed)
        data.renumbers = vocabulary is None and self.renumbers
        return data

    def data_of(self, state: RunState) -> TranslationDataModule | None:
        """Make the datamodule that a stored run began with, or None if its corpus has changed."""
        with unpacked(state.tokenizer) as folder:
            stored = Tokenizer.load(folder)
        inherited = self.parent.tokenizer if self.parent else None
        fingerprint = state.data_fingerprint
        if not (
            prepared := prepare_again(self.data, inherited, stored, fingerprint, self.renumbers)
        ):
            return None
        data = self.datamodule()
        data.prepared = prepared
        return data

    def schedule(self, data: TranslationDataModule) -> Schedule:
        """Make the job's schedule for this corpus."""
        return Schedule.of(self.trainer, data.plan.updates_per_epoch)

    @property
    def renumbers(self) -> bool:
        """Whether a teacher's pieces get new ids, with those of the distilled targets first.

        A teacher's misspelt word can be cut into a piece that only sources had. In the teacher's
        order, one such piece would double the output layer.
        """
        is_teacher = self.parent is not None and not self.parent.network.is_parallel
        return bool(is_teacher and self.data.distilled and self.trim_output)

    def module(self, data: TranslationDataModule, like: Path | None = None) -> TranslationModule:
        """Make the job's module as it is before its first update, in a checkpoint's shape."""
        job = self
        if like and self.parent:  # the config alone does not fix that shape
            job = replace(self, architecture=Model.load(like).network.architecture)
        return TranslationModule(
            job.initial_model(data.prepared),
            self.objective,
            optim=asdict(self.optimiser),
            seed=self.seed,
            compile=self.trainer.compile,
        )

    def initial_model(self, data: PreparedData) -> Model:
        """Make the model that this job's first update starts from."""
        return initial_model(
            data, self.architecture, self.card, self.seed, self.trim_output, self.parent
        )
