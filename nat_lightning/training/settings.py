"""The `trainer`, `logger` and `evaluate` sections of a run's config."""

from dataclasses import dataclass
from typing import Any

import torch

from nat_lightning.errors import require_choice, require_whole_number
from nat_lightning.inference.devices import choose_device, require_gpus


@dataclass
class TrainerSettings:
    max_steps: int
    accelerator: str
    devices: Any
    num_nodes: int
    precision: str
    compile: bool
    validate_every: int | None
    closing_validations: int
    save_every: int | None
    log_every: int
    keep_best: int
    patience: int | None

    def __post_init__(self) -> None:
        require_choice("trainer.accelerator", self.accelerator, ("auto", "cpu", "gpu", "cuda"))
        for name in ("max_steps", "num_nodes", "log_every", "keep_best"):
            require_whole_number(f"trainer.{name}", getattr(self, name))
        for name in ("validate_every", "save_every", "patience"):
            if getattr(self, name) is not None:
                require_whole_number(f"trainer.{name}", getattr(self, name))
        require_whole_number("trainer.closing_validations", self.closing_validations, least=0)
        if self.devices != "auto":
            require_whole_number("trainer.devices", self.devices)

    @property
    def device(self) -> torch.device:
        return choose_device(self.accelerator)

    @property
    def device_count(self) -> int:
        """On each node."""
        if self.device.type == "cpu":
            return 1 if self.devices == "auto" else int(self.devices)
        count = torch.cuda.device_count() if self.devices == "auto" else int(self.devices)
        require_gpus(count)
        return count

    def is_milestone(self, step: int) -> bool:
        """A regular validation, at which the diagnostic callbacks run too."""
        every = self.validate_every or max(1, min(1000, self.max_steps // 5))
        return step % every == 0 or step == self.max_steps

    def validates_at(self, step: int) -> bool:
        # Closing validations, 2% apart, give a decaying run late checkpoints to average.
        gaps, remainder = divmod(self.max_steps - step, max(1, self.max_steps // 50))
        return self.is_milestone(step) or (remainder == 0 and gaps <= self.closing_validations)

    def saves_at(self, step: int) -> bool:
        return self.validates_at(step) or bool(self.save_every and step % self.save_every == 0)


@dataclass
class LoggerSettings:
    wandb: bool
    mode: str
    project: str
    entity: str | None
    group: str | None
    log_model: bool

    def __post_init__(self) -> None:
        require_choice("logger.mode", self.mode, ("auto", "online", "offline", "disabled"))


@dataclass
class EvaluateSettings:
    splits: list[str]
    ter: bool

    def __post_init__(self) -> None:
        for split in self.splits:
            require_choice("evaluate.splits", split, ("valid", "test"))
