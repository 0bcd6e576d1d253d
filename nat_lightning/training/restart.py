"""Finds where a run of nat-train starts: at its newest checkpoint, or at the beginning."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nat_lightning.base.errors import UserError
from nat_lightning.base.terminal import say
from nat_lightning.data.preparation import prepare_again
from nat_lightning.inference.checkpoint import DamagedCheckpointError, unpacked
from nat_lightning.store.files import DamagedFileError
from nat_lightning.store.results import (
    as_trained,
    changed_files,
    earlier_copies,
    results_for,
    updates_of,
    whole_weights,
)
from nat_lightning.store.run_folder import LENGTH_KEYS, RunFolder
from nat_lightning.text.tokenizer import Tokenizer
from nat_lightning.training.checkpoints import newest_checkpoint, readable_best
from nat_lightning.training.datamodule import TranslationDataModule
from nat_lightning.training.job import Job
from nat_lightning.training.resuming import differing_keys, require_same_run
from nat_lightning.training.schedule import RunState, Schedule

_SCORING = ("decode.", "evaluate.")


@dataclass(frozen=True)
class StartingPoint:
    """A run's corpus and schedule, and how far it has come."""

    data: TranslationDataModule
    schedule: Schedule
    state: RunState
    checkpoint: Path | None

    @property
    def is_trained(self) -> bool:
        """Whether no update remains to be made."""
        return self.schedule.is_complete(self.state)


def starting_point(job: Job, run: RunFolder) -> StartingPoint | None:
    """Find where the job goes on, or return None if the run's model is already what it asks for.

    Raises `UserError` if the folder holds a run that this job would not continue.
    """
    try:
        checkpoint, stored = newest_checkpoint(run.checkpoints) or (None, None)
    except DamagedCheckpointError as fault:
        if not _is_scored_as_asked(job, run):
            raise
        say(f"warning: {fault} The finished model is whole.")
        checkpoint, stored = None, None
    if stored is not None:
        state = _resumed_state(job, run, RunState.stored_in(stored))
        data = _data_as_before(job, state)
    elif run.model.exists():
        _require_nothing_to_do(job, run)
        return None
    else:
        data = job.datamodule()
        state = RunState(job.config, data.prepared.fingerprint, data.prepared.tokenizer.files())
    schedule = Schedule.of(job.trainer, data.plan.updates_per_epoch)
    if state.step > schedule.max_steps and _is_scored_as_asked(job, run):
        say(
            f"An extension of {run.path} stopped at update {state.step}, and can still be resumed. "
            "Its model is the one from before."
        )
        return None
    _require_reachable_end(run, state, schedule)
    if not schedule.is_complete(state):
        state.best = readable_best(run.checkpoints, state.best)
    return StartingPoint(data, schedule, state, checkpoint)


def is_finished(job: Job, run: RunFolder, start: StartingPoint) -> bool:
    """Tell whether no update remains, and the model and results are whole and as the job asks."""
    if not start.is_trained or run.read_status().get("state") != "finished":
        return False
    weights = whole_weights(run)
    if faulty := changed_files(run) if weights else [run.model]:
        say(f"warning: {faulty[0]} is missing, damaged or edited, so it is made again.")
        return False
    results = results_for(run, weights)
    if results is None or updates_of(results) != start.state.step:
        return False
    return not any(
        key.startswith(_SCORING) for key in differing_keys(run.read_config(), job.config)
    )


def _is_scored_as_asked(job: Job, run: RunFolder) -> bool:
    """Tell whether the run's model is whole, and has results for this job's length and decoding."""
    if results := results_for(run, whole_weights(run)):
        with suppress(DamagedFileError):
            stored = as_trained(run).read_config()
            # config.yaml has an extension's length from its start.
            for key in LENGTH_KEYS:
                stored["trainer"][key.removeprefix("trainer.")] = results["trained_with"].get(key)
            changed = differing_keys(stored, job.config)
            return not any(key.startswith((*_SCORING, *LENGTH_KEYS)) for key in changed)
    return False


def _resumed_state(job: Job, run: RunFolder, state: RunState) -> RunState:
    require_same_run(run.path, state.config, job.config)
    changed = differing_keys(state.config, job.config)
    if any(key.startswith("callbacks.") or key in LENGTH_KEYS for key in changed):
        state.stopped_by_callback = False
    state.config = job.config
    return state


def _require_reachable_end(run: RunFolder, state: RunState, schedule: Schedule) -> None:
    if state.step > schedule.max_steps:
        key = "max_steps" if schedule.max_steps == schedule.settings.max_steps else "max_epochs"
        advice = "To train a shorter run, choose another run_dir."
        if earlier_copies(run):
            advice += f" Its earlier models are in {run.earlier}."
        for each in (run, *earlier_copies(run)):
            results = results_for(each, whole_weights(each))
            if results and updates_of(results) == schedule.max_steps:
                advice = (
                    f"The model and results of update {schedule.max_steps} are in {each.path}, "
                    "which every command takes as a run."
                )
        raise UserError(
            f"{run.path} has already made {state.step} updates, more than "
            f"trainer.{key}={getattr(schedule.settings, key)}. {advice}"
        )
    if state.step == schedule.max_steps != state.validated_step:
        raise UserError(
            f"{run.path} stopped at update {state.step}, between validations. To finish it "
            f"there, use trainer.max_steps={state.step + 1}."
        )


def _require_nothing_to_do(job: Job, run: RunFolder) -> None:
    """Refuse any change to a run whose checkpoints are gone: training would replace its model."""
    stored = run.read_config()
    require_same_run(run.path, stored, job.config)
    # The corpus is not read here, so one in another place may be another corpus.
    fixed = {"data.dir", "data.distilled", "data.codes"}
    if whole_weights(run) is None:
        raise UserError(
            f"{run.model} is truncated or damaged, and there is no last.ckpt to rebuild it from. "
            "Restore it, or start again in another run_dir."
        )
    if fixed & {*differing_keys(stored, job.config)} or not _is_scored_as_asked(job, run):
        raise UserError(
            f"{run.path} has a model but no checkpoint to resume from. Use nat-evaluate to score "
            "it again, or init_from with a new run_dir to train it further."
        )


def _data_as_before(job: Job, state: RunState) -> TranslationDataModule:
    with unpacked(state.tokenizer) as folder:
        stored = Tokenizer.load(folder)
    inherited = job.parent.tokenizer if job.parent else None
    prepared = prepare_again(job.data, inherited, stored, state.data_fingerprint, job.renumbers)
    if prepared is None:
        raise UserError(
            f"Cannot resume {job.folder}: the text of its corpus has changed (data.dir, "
            "data.distilled or data.codes). Restore it, or train on the new text with init_from "
            "and a new run_dir."
        )
    data = job.datamodule()
    data.prepared = prepared
    return data
