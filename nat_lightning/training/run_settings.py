"""The top-level and `model` keys of a training run's config, and the list of all its sections."""

from typing import Any

from nat_lightning.base.settings import setting, settings
from nat_lightning.data.settings import DataSettings
from nat_lightning.layers.architecture import NetworkSettings, SizeSettings
from nat_lightning.training.settings import (
    EvaluateSettings,
    LoggerSettings,
    OptimiserSettings,
    TrainerSettings,
)


@settings()
class RunSettings:
    """Where a run is kept, and what it starts from."""

    run_dir: str = setting(
        "runs/${data.name}-${model.name}", "The run's folder. In a sweep it holds one for each job."
    )
    seed: int = setting(
        1, "Seeds the weights, the order of updates and every draw.", ge=0, le=2**32 - 1
    )
    init_from: str | None = setting(None, "A run or model folder to start from.")
    callbacks: dict[str, Any] | None = setting(
        {}, "Lightning callbacks by name, each with a `_target_`. Set one to null to turn it off."
    )
    published: dict[Any, Any] | None = setting(
        None, "A preset's published scores, which are printed beside yours."
    )


@settings("model")
class ModelSettings:
    """The method: a network, an objective and a default decoding."""

    name: str = setting("${hydra:runtime.choices.model}", "What results call the model.")
    dropout: float = setting(0.1, "On embeddings and on each sublayer's output.", ge=0, le=0.99)
    trim_output: bool = setting(
        False, "Whether pieces that no training target holds are left out of the output layer."
    )
    objective: dict[str, Any] = setting(
        {"label_smoothing": 0.1}, "The class that gives the loss, as `_target_`, and its arguments."
    )
    decoding: dict[str, Any] = setting({}, "Defaults for the `decode` keys, stored with the model.")


@settings("model.trained_for")
class TrainedFor:
    """Which decoding suits the model. Any other is allowed, but gets a warning."""

    iterations: bool | float | None = setting(
        False, "Whether it was trained for more than one pass. A number other than 0 is true."
    )
    early_exit: bool | float | None = setting(
        False, "Whether it was trained to translate from its lower layers."
    )


@settings("model.reported")
class ReportedGrid:
    """The decoding settings that the model's paper reports."""

    iterations: list[int] | None = setting(None, "The passes that are scored after training.")
    length_beam: list[int] | None = setting(None, "The length beams that `sweep=table1` scores.")


SECTIONS = (
    *(RunSettings, ModelSettings, NetworkSettings, TrainedFor, ReportedGrid, SizeSettings),
    *(DataSettings, OptimiserSettings, TrainerSettings, LoggerSettings, EvaluateSettings),
)
