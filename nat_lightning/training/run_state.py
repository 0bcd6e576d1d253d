"""How far a run of nat-train has come. It is saved in the checkpoint that the run resumes from."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any

from nat_lightning.training.checkpoint_files import best_name


@dataclass
class RunState:
    """The run's config and corpus, its progress, and its best validations."""

    config: dict[str, Any]
    data_fingerprint: str
    tokenizer: dict[str, bytes]  # its files
    step: int = 0
    seconds: float = 0.0  # spent training and validating, over all of the run's starts
    best: list[tuple[float, int]] = field(default_factory=list)  # (merit, step), best first
    validated_step: int = 0
    validations_since_best: int = 0
    stopped_by_callback: bool = False

    @classmethod
    def stored_in(cls, ours: dict[str, Any]) -> RunState:
        """Read the state from our own part of a checkpoint."""
        return cls(**{each.name: ours[each.name] for each in fields(cls) if each.name in ours})

    @property
    def is_validated(self) -> bool:
        """Whether the weights after the latest update have been validated."""
        return bool(self.best) and self.validated_step == self.step

    def note_validation(self, merit: float, keep: int) -> None:
        """Record the latest update's score, where higher is better, and keep the `keep` best."""
        improved = not self.best or merit > self.best[0][0]
        self.validations_since_best = 0 if improved else self.validations_since_best + 1
        self.validated_step = self.step
        self.best = sorted([*self.best, (merit, self.step)], reverse=True)[:keep]

    def best_names(self) -> list[str]:
        """Return the file names of the checkpoints to average."""
        return [best_name(step) for _, step in self.best]
