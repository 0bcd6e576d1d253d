"""Turns the config of `nat-train` into a checked training job."""

from pathlib import Path
from typing import Any

from nat_lightning.config.composition import compose_config
from nat_lightning.config.instantiate import instantiate
from nat_lightning.config.overrides import typed_values
from nat_lightning.config.run_config import complete_config
from nat_lightning.config.schema import section
from nat_lightning.data.settings import DataSettings
from nat_lightning.inference.model import Model
from nat_lightning.training.datamodule import TranslationDataModule
from nat_lightning.training.job import Job
from nat_lightning.training.model_section import describe_model
from nat_lightning.training.module import TranslationModule
from nat_lightning.training.settings import (
    EvaluateSettings,
    LoggerSettings,
    OptimiserSettings,
    TrainerSettings,
)
from nat_lightning.training.warm_start import fitted_to


def build(*overrides: str) -> tuple[TranslationModule, TranslationDataModule]:
    """Make the module and datamodule that `nat-train` would train with these overrides.

    The corpus is prepared, or found in the cache. Of the `trainer.` keys only `trainer.compile`
    applies: the length, devices and precision are your Trainer's.
    """
    config = compose_config("train", overrides)
    complete_config(config, typed_values(overrides))
    job = build_job(config)
    data = job.datamodule()
    return job.module(data), data


def build_job(config: dict[str, Any]) -> Job:
    """Build everything that needs no corpus, from a checked config."""
    model, data = config["model"], section(DataSettings, config, "data")
    architecture, card = describe_model(config, data.max_length)
    parent = Model.load(Path(config["init_from"])) if config["init_from"] else None
    if parent is not None:
        architecture = fitted_to(parent.network.architecture, architecture)
    return Job(
        config=config,
        folder=Path(config["run_dir"]),
        seed=config["seed"],
        card=card,
        architecture=architecture,
        trim_output=model["trim_output"],
        parent=parent,
        objective=instantiate(model["objective"], "model.objective"),
        data=data,
        optimiser=section(OptimiserSettings, config, "optim"),
        trainer=section(TrainerSettings, config, "trainer"),
        logger=section(LoggerSettings, config, "logger"),
        evaluate=section(EvaluateSettings, config, "evaluate"),
        callbacks=[
            instantiate(callback, f"callbacks.{name}")
            for name, callback in (config.get("callbacks") or {}).items()
            if callback is not None
        ],
    )
