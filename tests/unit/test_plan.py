"""What nat-train does with a folder, for each state that the folder can be in."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import pytest

from nat_lightning.store.identity import MadeFrom, Source
from nat_lightning.training.plan import Action, Request, Snapshot, plan
from nat_lightning.training.resuming import with_defaults
from nat_lightning.training.schedule import RunState, Schedule
from nat_lightning.training.settings import TrainerSettings

RUN = Path("run")
STORED = {"init_from": "/a/parent", "trainer.max_steps": 100, "data.distilled": "/a/distilled"}


def config(changes=None):
    made = with_defaults({})
    for key, value in (STORED | (changes or {})).items():
        section, _, name = key.rpartition(".")
        node = made
        for part in filter(None, section.split(".")):
            node = node.setdefault(part, {})
        node[name] = value
    return made


def made_from(parent="p", teacher="t"):
    return MadeFrom("corpus", Source("teacher", teacher, None), Source("parent", parent, None))


def request(changes=None, has_corpus=True, **sources):
    asked = config(changes)
    schedule = Schedule.of(TrainerSettings(**asked["trainer"]), updates_per_epoch=10)
    return Request(asked, made_from(**sources), schedule if has_corpus else None)


def at(step, validated=None, **more):
    """A run that was stopped after this update."""
    validated = step if validated is None else validated
    state = RunState(config(), "corpus", {}, made_from().stored(), "release", step, **more)
    state = replace(state, best=[(1.0, validated)], validated_step=validated)
    return Snapshot(RUN, False, config(), made_from(), RUN / "last.ckpt", state)


def scored(found, step):
    model = {"has_model": True, "weights": "w", "scored_models": {step: RUN}}
    return replace(found, results_update=step, scored_config=config(), **model)


FINISHED = replace(scored(at(100), 100), is_finished=True)
STOPPED_BY_CALLBACK = replace(scored(at(40, stopped_by_callback=True), 40), is_finished=True)
IN_EXTENSION = scored(at(150), 100)
EXTENDED = replace(
    FINISHED,
    state=at(200).state,
    scored_config=config({"trainer.max_steps": 200}),
    scored_models={200: RUN, 100: RUN / "earlier"},
)
ONLY_MODEL = replace(FINISHED, checkpoint=None, state=None)
LONGER, SHORTER = {"trainer.max_steps": 200}, {"trainer.max_steps": 50}
MOVED = {"init_from": "/b/parent", "data.distilled": "/b/distilled", "run_dir": "/b/run"}
ELSEWHERE = {"data.micro_batch_tokens": 9, "trainer.devices": 2, "logger.wandb": False}
START, RESUME, EXTEND, RESCORE, NOTHING, REFUSE = Action

CASES = {
    "empty": (Snapshot(RUN), request(), START, ""),
    "killed before a save": (Snapshot(RUN, config=config()), request({"seed": 2}), START, ""),
    "stopped": (at(40), request(), RESUME, ""),
    "stopped, on other hardware": (at(40), request(ELSEWHERE), RESUME, ""),
    "stopped, moved": (at(40), request(MOVED), RESUME, ""),
    "stopped, shortened": (at(40), request(SHORTER), RESUME, ""),
    "stopped, another seed": (at(40), request({"seed": 2}), REFUSE, "seed was 1 and is now 2"),
    "stopped, another parent": (at(40), request(parent="q"), REFUSE, "holds other weights"),
    "stopped, no parent": (at(40), request({"init_from": None}), REFUSE, "init_from was"),
    "stopped, not distilled": (at(40), request({"data.distilled": None}), REFUSE, "distilled was"),
    "stopped, another corpus": (at(40), request(has_corpus=False), REFUSE, "init_from and a new"),
    "stopped, too far": (at(60), request(SHORTER), REFUSE, "more than trainer.max_steps=50"),
    "stopped, too many epochs": (at(60), request({"trainer.max_epochs": 5}), REFUSE, "epochs=5"),
    "stopped between validations": (at(50, 40), request(SHORTER), REFUSE, "max_steps=51"),
    "last damaged": (replace(at(40), damage="Torn."), request(), RESUME, "Torn. Going on"),
    "both damaged": (Snapshot(RUN, damage="Torn."), request(), REFUSE, "Torn. Restore it"),
    "killed while scoring": (at(100), request(), RESCORE, ""),
    "killed before its status": (scored(at(100), 100), request(), RESCORE, ""),
    "finished": (FINISHED, request(), NOTHING, ""),
    "finished, moved": (FINISHED, request(MOVED | ELSEWHERE), NOTHING, ""),
    "finished, longer": (FINISHED, request(LONGER), EXTEND, ""),
    "finished, shorter": (FINISHED, request(SHORTER), REFUSE, "another run_dir"),
    "finished, other decoding": (FINISHED, request({"decode.beam": 2}), RESCORE, ""),
    "finished, other metrics": (FINISHED, request({"evaluate.ter": True}), RESCORE, ""),
    "finished, another model": (FINISHED, request({"model.name": "x"}), REFUSE, "model.name was"),
    "finished, damaged": (replace(FINISHED, faulty=RUN / "x"), request(), RESCORE, "made again"),
    "ended by a callback": (STOPPED_BY_CALLBACK, request(), NOTHING, ""),
    "without that callback": (STOPPED_BY_CALLBACK, request({"callbacks.x": 1}), EXTEND, ""),
    "extending": (IN_EXTENSION, request(LONGER), RESUME, ""),
    "extending, first length": (IN_EXTENSION, request(), NOTHING, "stopped at update 150"),
    "extended, first length": (EXTENDED, request(), REFUSE, f"100 are in {RUN / 'earlier'}"),
    "extended, shorter": (EXTENDED, request(SHORTER), REFUSE, "Its earlier models are in"),
    "only a model": (ONLY_MODEL, request(), NOTHING, ""),
    "only a model, moved": (ONLY_MODEL, request(MOVED), NOTHING, ""),
    "only a model, another teacher": (ONLY_MODEL, request(MOVED, teacher="u"), REFUSE, "init_from"),
    "only a model, another folder": (ONLY_MODEL, request({"data.dir": "b"}), REFUSE, "init_from"),
    "only a model, longer": (ONLY_MODEL, request(LONGER), REFUSE, "init_from"),
    "only a model, other decoding": (ONLY_MODEL, request({"decode.beam": 2}), REFUSE, "evaluate"),
    "only a model, another seed": (ONLY_MODEL, request({"seed": 2}), REFUSE, "seed was"),
    "only a model is whole": (replace(ONLY_MODEL, damage="Torn."), request(), NOTHING, "is whole"),
    "only a damaged model": (Snapshot(RUN, has_model=True), request(), REFUSE, "truncated"),
}


@pytest.mark.parametrize(("found", "asked", "action", "words"), CASES.values(), ids=CASES)
def test_the_plan(found, asked, action, words):
    before = deepcopy((found, asked))
    decided = plan(found, asked)
    assert decided.action is action
    assert words in decided.message if words else not decided.message
    assert (found, asked) == before
    if action in (RESUME, EXTEND, RESCORE):
        assert (decided.state.step, decided.state.config) == (found.state.step, asked.config)
