"""What nat-train does with a run folder: one snapshot of it, and a plan made from that alone."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path
from typing import Self

from nat_lightning.store.files import DamagedFileError
from nat_lightning.store.identity import MadeFrom, Source
from nat_lightning.store.results import (
    as_trained,
    changed_files,
    config_as_scored,
    earlier_copies,
    results_for,
    updates_of,
    whole_weights,
)
from nat_lightning.store.run_folder import LENGTH_KEYS, RunFolder
from nat_lightning.training.checkpoints import newest_checkpoint
from nat_lightning.training.resuming import (
    SPLIT_KEYS,
    Config,
    differences,
    forbidden_changes,
    is_under,
)
from nat_lightning.training.schedule import RunState, Schedule

_SCORING = ("decode", "evaluate")


@dataclass(frozen=True)
class Snapshot:
    """What a run folder holds. The defaults describe an empty one."""

    path: Path
    is_finished: bool = False  # by its status
    config: Config | None = None  # config.yaml, if it can be read
    made_from: MadeFrom | None = None
    checkpoint: Path | None = None  # the newest that opens
    state: RunState | None = None  # from that checkpoint
    damage: str | None = None  # what is wrong with any newer one
    has_model: bool = False
    weights: str | None = None  # the model's checksum, if it is whole
    results_update: int | None = None  # the update that results.json is of
    scored_config: Config | None = None  # what made and scored the model, if those results are its
    faulty: Path | None = None  # a file of a finished run that is missing, damaged or edited
    scored_models: dict[int, Path] = field(default_factory=dict)  # by update, with earlier copies

    @classmethod
    def of(cls, run: RunFolder) -> Self:
        """Read the folder, and change nothing in it."""
        status, weights, results = run.read_status(), whole_weights(run), run.readable_results()
        checkpoint, state, damage = newest_checkpoint(run.checkpoints)
        config = scored_config = None
        with suppress(DamagedFileError):
            config = run.read_config()
        if scored := results_for(run, weights):
            with suppress(DamagedFileError):
                scored_config = config_as_scored(as_trained(run), scored)
        is_finished = status.get("state") == "finished"
        faulty = (changed_files(run) if weights else [run.model]) if is_finished else []
        models = {run.path: scored} | {
            each.path: results_for(each, whole_weights(each)) for each in earlier_copies(run)
        }
        made_from = state.made_from if state else status.get("made_from")
        parent = (state.config if state else config or {}).get("init_from")
        return cls(
            path=run.path,
            is_finished=is_finished,
            config=config,
            made_from=_with_parent(MadeFrom.read(made_from), parent) if made_from else None,
            checkpoint=checkpoint,
            state=state,
            damage=damage,
            has_model=run.model.exists(),
            weights=weights,
            results_update=updates_of(results) if results else None,
            scored_config=scored_config,
            faulty=next(iter(faulty), None),
            scored_models={updates_of(each): path for path, each in models.items() if each},
        )

    @property
    def trained_config(self) -> Config | None:
        """The config that binds a command, once the run has a checkpoint or a model to lose."""
        if self.state is not None:
            return self.state.config
        return self.config if self.has_model else None

    @property
    def has_current_results(self) -> bool:
        """Whether results.json is of the newest checkpoint's update."""
        return self.state is not None and self.results_update == self.state.step


def _with_parent(made_from: MadeFrom, path: str | None) -> MadeFrom:
    """If a run has not recorded its parent's weights, take those that lie where it found them."""
    if made_from.parent and not made_from.parent.weights and path and Path(path).exists():
        return replace(made_from, parent=Source.at(path))
    return made_from


@dataclass(frozen=True)
class Request:
    """What a command asks of a folder."""

    config: Config
    made_from: MadeFrom | None = None  # what its `init_from` and `data.distilled` hold now
    # For the corpus that the run began with. It is None if that corpus is no longer to be had.
    schedule: Schedule | None = None


class Action(Enum):
    START = auto()
    RESUME = auto()
    EXTEND = auto()  # resume a run that has been scored at its newest update
    RESCORE = auto()  # no update remains, but the model or its results are to be made
    NOTHING = auto()
    REFUSE = auto()


@dataclass(frozen=True)
class Plan:
    """What to do, what to tell the user, and the state to go on from."""

    action: Action
    message: str = ""
    state: RunState | None = None


def plan(found: Snapshot, request: Request) -> Plan:
    """Decide what a command does with its folder."""
    if changes := conflicts(found, request):
        advice = "Undo that, or start a new run with run_dir=DIR."
        return Plan(Action.REFUSE, f"Cannot resume {found.path}: {'; '.join(changes)}. {advice}")
    if found.state is None:
        return _without_checkpoint(found, request)
    if (schedule := request.schedule) is None:
        return Plan(
            Action.REFUSE,
            f"Cannot resume {found.path}: the text of its corpus has changed (data.dir, "
            "data.distilled or data.codes), or is now read differently. Restore it, or train on "
            "the new text with init_from and a new run_dir.",
        )
    state = replace(found.state, config=request.config)
    changed = differences(found.state.config, request.config)
    if any(is_under(key, ("callbacks", *LENGTH_KEYS)) for key in changed):
        state.stopped_by_callback = False
    if state.step > schedule.max_steps:
        return _past_the_end(found, request, state.step, schedule)
    if state.step == schedule.max_steps != state.validated_step:
        return Plan(
            Action.REFUSE,
            f"{found.path} stopped at update {state.step}, between validations. To finish it "
            f"there, use trainer.max_steps={state.step + 1}.",
        )
    notes = []
    if found.damage:
        notes.append(f"{found.damage} Going on from {found.checkpoint}, at update {state.step}.")
    if not schedule.is_complete(state):
        action = Action.EXTEND if found.has_current_results else Action.RESUME
    elif found.faulty:
        action = Action.RESCORE
        notes.append(f"{found.faulty} is missing, damaged or edited, so it is made again.")
    else:
        is_scored = found.has_current_results and _is_scored_as(found, request, _SCORING)
        action = Action.NOTHING if found.is_finished and is_scored else Action.RESCORE
    return Plan(action, "\n".join(f"warning: {note}" for note in notes), state)


def conflicts(found: Snapshot, request: Request) -> list[str]:
    """Describe how the request differs from the stored run, as far as shows without the corpus."""
    if found.trained_config is None:
        return []
    changes = forbidden_changes(found.trained_config, request.config)
    old, new = (each.parent if each else None for each in (found.made_from, request.made_from))
    if old and new and not old.may_be(new):
        path = request.config["init_from"]
        changes.append(f"init_from={path} holds other weights than those that the run started from")
    return changes


def _is_scored_as(found: Snapshot, request: Request, sections: tuple[str, ...]) -> bool:
    """Tell whether the model is whole and has results, made with the request's keys in these."""
    return found.scored_config is not None and not any(
        is_under(key, sections) for key in differences(found.scored_config, request.config)
    )


def _is_same_corpus(found: Snapshot, request: Request) -> bool:
    """Tell without reading it, so that a corpus in another place counts as another."""
    moved = differences(found.config or {}, request.config).keys()
    old, new = found.made_from, request.made_from
    is_same_teaching = bool(old and new and (old.corpus, old.teacher) == (new.corpus, new.teacher))
    return not moved & {"data.dir", "data.codes", *SPLIT_KEYS} and (
        "data.distilled" not in moved or is_same_teaching
    )


def _without_checkpoint(found: Snapshot, request: Request) -> Plan:
    """Start a new run, but never one that would replace a model."""
    if _is_scored_as(found, request, (*_SCORING, *LENGTH_KEYS)) and _is_same_corpus(found, request):
        note = f"warning: {found.damage} The finished model is whole." if found.damage else ""
        return Plan(Action.NOTHING, note)
    if found.damage:
        return Plan(Action.REFUSE, f"{found.damage} Restore it, or start again in another run_dir.")
    if not found.has_model:
        return Plan(Action.START)
    if found.weights is None:
        return Plan(
            Action.REFUSE,
            f"{RunFolder(found.path).model} is truncated or damaged, and there is no last.ckpt to "
            "rebuild it from. Restore it, or start again in another run_dir.",
        )
    return Plan(
        Action.REFUSE,
        f"{found.path} has a model but no checkpoint to resume from. Use nat-evaluate to score "
        "it again, or init_from with a new run_dir to train it further.",
    )


def _past_the_end(found: Snapshot, request: Request, step: int, schedule: Schedule) -> Plan:
    """Answer a request for fewer updates than the run has made."""
    if _is_scored_as(found, request, (*_SCORING, *LENGTH_KEYS)):
        return Plan(
            Action.NOTHING,
            f"An extension of {found.path} stopped at update {step}, and can still be resumed. "
            "Its model is the one from before.",
        )
    advice = "To train a shorter run, choose another run_dir."
    if holder := found.scored_models.get(schedule.max_steps):
        advice = (
            f"The model and results of update {schedule.max_steps} are in {holder}, "
            "which every command takes as a run."
        )
    elif {*found.scored_models.values()} - {found.path}:
        advice += f" Its earlier models are in {RunFolder(found.path).earlier}."
    asked, epochs = f"trainer.max_steps={schedule.max_steps}", schedule.settings.max_epochs
    if epochs and schedule.max_steps != schedule.settings.max_steps:
        asked = f"trainer.max_epochs={epochs}"
    return Plan(
        Action.REFUSE, f"{found.path} has already made {step} updates, more than {asked}. {advice}"
    )
