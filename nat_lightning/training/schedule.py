"""How far a run has come, and at which updates it logs, validates, saves and ends."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from nat_lightning.training.settings import TrainerSettings

_USUAL_EPOCHS, _LEAST_UPDATES = 6, 1000  # of a run that is given no length


def best_name(step: int) -> str:
    """Return the name under which the weights after this update are kept for averaging."""
    return f"step-{step:07d}.ckpt"


@dataclass
class RunState:
    """The run's config and corpus, its progress, and its best validations."""

    config: dict[str, Any]
    data_fingerprint: str
    tokenizer: dict[str, bytes]  # its files
    made_from: dict[str, Any]  # a stored `MadeFrom`
    release: str | None  # the one that started the run
    step: int = 0
    target_tokens: int | None = 0  # in all its updates; None if they were not counted
    seconds: float = 0.0  # spent training and validating, over all of the run's starts
    best: list[tuple[float, int]] = field(default_factory=list)  # (merit, step), best first
    validated_step: int = 0
    validations_since_best: int = 0
    stopped_by_callback: bool = False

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


@dataclass(frozen=True)
class Schedule:
    """The `trainer` settings, for a corpus whose length is known. Updates count from 1."""

    settings: TrainerSettings
    max_steps: int

    @classmethod
    def of(cls, settings: TrainerSettings, updates_per_epoch: int) -> Schedule:
        """Make the schedule that ends at `max_steps` or `max_epochs`, whichever comes first."""
        by_epochs = settings.max_epochs and settings.max_epochs * updates_per_epoch
        suited = max(_LEAST_UPDATES, _USUAL_EPOCHS * updates_per_epoch)
        return cls(settings, min(filter(None, (settings.max_steps, by_epochs)), default=suited))

    @property
    def _validate_every(self) -> int:
        return self.settings.validate_every or max(1, min(1000, self.max_steps // 5))

    def is_regular_validation(self, step: int) -> bool:
        """Tell whether the run validates here because of `validate_every`, or because it ends."""
        return step % self._validate_every == 0 or step == self.max_steps

    def diagnoses_at(self, step: int) -> bool:
        """Tell whether diagnostics run: at the first validation once they are due, and the last."""
        is_due = step % (self.settings.diagnose_every or 1) < self._validate_every
        return self.is_regular_validation(step) and (is_due or step == self.max_steps)

    def validates_at(self, step: int) -> bool:
        """Tell whether there is a regular validation here, or a closing one."""
        # Closing validations, 2% apart, give a decaying run late checkpoints to average.
        gaps, remainder = divmod(self.max_steps - step, max(1, self.max_steps // 50))
        is_closing = remainder == 0 and gaps <= self.settings.closing_validations
        return is_closing or self.is_regular_validation(step)

    def saves_at(self, step: int) -> bool:
        """Tell whether a checkpoint is written here."""
        every = self.settings.save_every
        return self.validates_at(step) or bool(every and step % every == 0)

    def logs_at(self, step: int) -> bool:
        """Tell whether the curves get a point here. Every checkpoint has one."""
        return step == 1 or step % self.settings.log_every == 0 or self.saves_at(step)

    def is_out_of_time(self, seconds: float) -> bool:
        """Tell whether a run that has trained for this long has reached `max_time`."""
        return seconds >= self.settings.max_seconds

    def early_end(self, state: RunState) -> str | None:
        """Say why a run ends at its latest validation, if that is before its last update."""
        patience = self.settings.patience
        if not state.is_validated or state.step == self.max_steps:
            return None
        if patience is not None and state.validations_since_best >= patience:
            return f"no better {self.settings.best_by or 'BLEU'} in {patience} validations"
        if self.is_out_of_time(state.seconds):
            return f"trainer.max_time={self.settings.max_time} has passed"
        return "a callback asked to stop" if state.stopped_by_callback else None

    def is_complete(self, state: RunState) -> bool:
        """Tell whether no update remains to be made."""
        return state.step == self.max_steps or self.early_end(state) is not None
