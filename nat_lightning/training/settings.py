"""The settings of a training run, by section.

`--help` reads this module, so it imports torch only inside the methods that need it.
"""

from __future__ import annotations

import math
import os
import re
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from nat_lightning.base.errors import UserError
from nat_lightning.base.settings import setting, settings
from nat_lightning.data.settings import DataSettings
from nat_lightning.layers.architecture import NetworkSettings, SizeSettings

if TYPE_CHECKING:
    import torch


@settings("optim")
class OptimiserSettings:
    """The optimiser and its learning-rate schedule."""

    lr: float = setting(0.01, "AdamW's peak learning rate.", ge=0)
    weight_decay: float = setting(0.01, "AdamW's weight decay.", ge=0)
    betas: list[Annotated[float, Field(ge=0, lt=1)]] = setting([0.9, 0.98], "AdamW's two betas.")
    muon_lr: float | None = setting(
        0.01, "Muon's peak rate, for the blocks' matrices. Null leaves them to AdamW.", ge=0
    )
    muon_weight_decay: float = setting(0.1, "Muon's weight decay.", ge=0)
    clip_norm: float = setting(
        1.0, "The gradient's greatest norm; 0 is no clipping.", ge=0, allow_inf_nan=True
    )
    schedule: Literal["linear", "inverse_sqrt"] = setting(
        "linear", "How the rate falls after the warm-up."
    )
    warmup_steps: int = setting(
        100, "Updates of warm-up; with `linear`, at most a tenth of the run.", ge=0
    )
    decay_fraction: float = setting(
        0.7, "The last part of a `linear` run, over which the rate falls to zero.", ge=0, le=1
    )

    def __post_init__(self) -> None:
        if len(self.betas) != 2:
            raise UserError(f"optim.betas must be two numbers from 0 to below 1, not {self.betas}.")

    def rate_factor(self, update: int, total: int) -> float:
        """Return the share of the peak rate at `update`, counted from 1."""
        warmup = max(1, self.warmup_steps)
        if self.schedule == "inverse_sqrt":
            return min(update / warmup, math.sqrt(warmup / update))
        remaining = max(0, total - update + 1) / max(1, self.decay_fraction * total)
        # A short run must not spend its whole length warming up.
        return min(update / max(1, min(warmup, total // 10)), 1, remaining)


@settings("trainer")
class TrainerSettings:
    """How long a run is, what it runs on, and when it validates and saves."""

    max_steps: int | None = setting(
        5000, "The number of updates. Null suits the corpus: six epochs, and at least 1000.", ge=1
    )
    max_epochs: int | None = setting(
        None, "Passes over the corpus, in place of `max_steps`. Type both for the shorter.", ge=1
    )
    max_time: str | None = setting(
        None, "Finish early after training for this long, as DD:HH:MM:SS."
    )
    accelerator: Literal["auto", "cpu", "gpu", "cuda"] = setting("auto", "What to train on.")
    devices: Annotated[int, Field(ge=1)] | list[Annotated[int, Field(ge=0)]] | Literal["auto"] = (
        setting(1, "How many devices on each node, or which GPUs, as `[2,3]`; `auto` is all.")
    )
    num_nodes: int = setting(1, "The number of nodes.", ge=1)
    precision: Literal["auto", "bf16", "fp16", "fp32"] = setting(
        "auto", "`auto` is bf16 where it is native, fp16 on older cards, and otherwise fp32."
    )
    compile: bool = setting(False, "Whether to compile the layers with `torch.compile`.")
    validate_every: int | None = setting(
        None, "Updates between validations; by default a fifth of the run, at most 1000.", ge=1
    )
    diagnose_every: int | None = setting(
        None, "Updates between diagnostics; by default they run at every validation.", ge=1
    )
    closing_validations: int = setting(
        4, "Extra validations near the end, 2% of the run apart.", ge=0
    )
    save_every: int | None = setting(
        None, "Updates between checkpoints. A run also saves at every validation.", ge=1
    )
    log_every: int = setting(25, "Updates between logged points.", ge=1)
    keep_best: int = setting(5, "How many of the best checkpoints are averaged.", ge=1)
    best_by: str | None = setting(
        None, "The metric that ranks checkpoints and a sweep's jobs; by default BLEU."
    )
    patience: int | None = setting(
        None, "Stop after this many validations without a better score.", ge=1
    )
    fast_dev_run: bool | Annotated[int, Field(ge=0)] | None = setting(
        None, "Train, validate and test on one batch, or on this many, and save nothing."
    )
    profiler: Literal["simple", "advanced", "pytorch"] | None = setting(
        None, "The Lightning profiler whose report is written to the run folder."
    )

    def __post_init__(self) -> None:
        if isinstance(self.devices, list) and not 0 < len(self.devices) == len({*self.devices}):
            raise UserError(f"trainer.devices must list different GPUs, not {self.devices}.")
        if self.max_time is not None and not re.fullmatch(r"\d+(:\d+){3}", self.max_time):
            raise UserError(
                "trainer.max_time must be days, hours, minutes and seconds, such as "
                f"00:01:30:00 (in quotes in a YAML file), not {self.max_time}."
            )

    @property
    def max_seconds(self) -> float:
        """`max_time` in seconds, which is infinite if it is not set."""
        if self.max_time is None:
            return math.inf
        days, hours, minutes, seconds = map(int, self.max_time.split(":"))
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds

    @property
    def requested_devices(self) -> int | None:
        """The number of devices on each node, or None if it depends on the machine."""
        if isinstance(self.devices, list):
            return len(self.devices)
        return None if self.devices == "auto" else self.devices

    @property
    def gpus(self) -> list[int]:
        """The GPUs of each node's ranks, in order. On the CPU there are none."""
        from nat_lightning.inference.devices import count_gpus

        if isinstance(self.devices, list) and self.accelerator != "cpu":
            count_gpus("gpu", least=max(self.devices) + 1)
            return self.devices
        found = count_gpus(self.accelerator, least=self.requested_devices or 1)
        return list(range(found))[: self.requested_devices]

    @property
    def device(self) -> torch.device:
        """This process's own device."""
        from nat_lightning.inference.devices import choose_device

        gpus, rank = self.gpus, int(os.environ.get("LOCAL_RANK", 0))
        return choose_device(f"cuda:{gpus[rank % len(gpus)]}" if gpus else "cpu")

    @property
    def device_count(self) -> int:
        """The number of devices on each node."""
        return len(self.gpus) or self.requested_devices or 1

    @property
    def process_count(self) -> int:
        """The number of devices on all nodes."""
        return self.device_count * self.num_nodes


@settings("logger")
class LoggerSettings:
    """Where curves and results are logged."""

    wandb: bool = setting(True, "Whether to log to W&B. `metrics.csv` is written either way.")
    tensorboard: bool = setting(False, "Whether to log to the run folder's `tensorboard/`.")
    mode: Literal["auto", "online", "offline", "disabled"] = setting(
        "auto", "W&B's mode; `auto` is online once you have logged in."
    )
    project: str = setting("nat-lightning", "The W&B project.")
    entity: str | None = setting(None, "The W&B user or team; by default your own.")
    group: str | None = setting(None, "The W&B group; in a sweep, by default its folder's name.")
    log_model: bool = setting(False, "Whether to upload the model as an artifact.")


@settings("evaluate")
class EvaluateSettings:
    """What is scored after training."""

    splits: list[Literal["valid", "test"]] = setting(["valid", "test"], "The sets to score.")
    ter: bool = setting(False, "Whether to compute TER too.")
    metrics: list[str] = setting([], "More metrics, by name, such as `sentence_chrf`.")


@settings()
class RunSettings:
    """Where a run is kept, and what it starts from."""

    run_dir: str = setting(
        "runs/${data.name}-${model.name}", "The run's folder. In a sweep it holds one for each job."
    )
    seed: int = setting(
        1, "Seeds the weights, the order of updates and every draw.", ge=0, le=2**32 - 1
    )
    init_from: str | None = setting(
        None, "A run or model folder to start from. With `model=at`, also a Hugging Face model."
    )
    prefix: str | None = setting(
        None,
        "Text before a Hugging Face model's sources. T5's, and a tag, are automatic.",
    )
    language_codes: list[str] | None = setting(
        None,
        "Such a model's own codes, as `[deu_Latn,eng_Latn]`, if they are not found.",
        min_length=2,
        max_length=2,
    )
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
