"""Lightning's keys in nat-train, the ways in which a run ends early, and what a job returns."""

import math
from pathlib import Path

import pytest
import pytorch_lightning as pl
from helpers import QUICK, nat, results, text_data, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from nat_lightning.config.composition import Composer
from nat_lightning.launch.invocation import Invocation
from nat_lightning.launch.train_job import run_job
from nat_lightning.store.run_folder import read_metrics
from nat_lightning.training.monitor import Pacer

RUN = Path("run")


def updates():
    return results(RUN)["training"]["updates"]


def test_epochs_replace_the_presets_length_but_not_one_that_is_typed(corpus):
    untyped = [each for each in QUICK if not each.startswith("trainer.max_steps")]
    one_update = (*text_data(corpus), "data.tokens_per_update=100000", "trainer.max_epochs=2")
    nat("train", *untyped, *one_update, "run_dir=run").ok()
    assert updates() == 2
    assert "max_steps: null" in (RUN / "config.yaml").read_text()
    train(RUN, *one_update, "trainer.max_epochs=1").refused("trainer.max_epochs=1")
    train(RUN, *one_update, "trainer.max_epochs=5", "trainer.max_steps=3").ok()
    assert updates() == 3


def test_a_run_out_of_time_finishes_with_a_model_and_can_be_given_more(
    monkeypatch, always_averaging
):
    monkeypatch.setattr(Pacer, "seconds", property(lambda pacer: 25.0 * pacer._state.step))
    limited = ("trainer.max_steps=8", "trainer.max_time=00:00:01:00")
    assert "update 3: trainer.max_time=00:00:01:00 has passed" in train(RUN, *limited).ok().err
    assert results(RUN)["training"]["averaged_steps"] == [2, 3]
    assert "already finished" in train(RUN, *limited).ok().err
    train(RUN, *limited, "trainer.max_time=00:00:02:00").ok()
    assert updates() == 5
    train(RUN, "trainer.max_time=90").refused("00:01:30:00")


class StopAt(pl.Callback):
    def __init__(self, hook):
        setattr(self, hook, lambda trainer, *_: setattr(trainer, "should_stop", True))


@pytest.mark.parametrize(
    ("hook", "step"),
    [("on_train_batch_end", 1), ("on_validation_end", 2), ("on_train_epoch_end", 1)],
)
def test_a_callbacks_stop_is_kept_and_the_run_gets_a_model(hook, step, corpus):
    command = (*text_data(corpus), "data.tokens_per_update=100000")
    stopper = (f"+callbacks.stop._target_={__name__}.StopAt", f"+callbacks.stop.hook={hook}")
    assert "a callback asked to stop" in train(RUN, *command, *stopper).ok().err
    assert results(RUN)["training"]["averaged_steps"] == [step]
    assert "already finished" in train(RUN, *command, *stopper).ok().err
    train(RUN, *command).ok()
    assert updates() == 4


def test_a_fast_dev_run_leaves_the_folder_to_the_real_run():
    assert "fast_dev_run passed" in train(RUN, "trainer.fast_dev_run=true").ok().err
    assert not RUN.exists()


def test_the_profile_the_log_and_tensorboard():
    shown = train(RUN, "trainer.profiler=simple", "logger=tensorboard", "trainer.save_every=3").ok()
    assert "run_training_batch" in shown.err
    assert "validation_step" in (RUN / "fit-profile.txt").read_text()
    curves = read_metrics(RUN / "metrics.csv")
    assert list(curves) == [1, 2, 3, 4]
    lines = [line for line in (RUN / "train.log").read_text().splitlines() if "  BLEU" in line]
    for line, step in zip(lines, (2, 4), strict=True):
        assert f"Update {step}: loss {curves[step]['train/loss']:.3f}" in line
    points = EventAccumulator(str(RUN / "tensorboard")).Reload().Scalars("train/loss")
    assert {point.step: point.value for point in points} == pytest.approx(
        {step: row["train/loss"] for step, row in curves.items()}, rel=1e-5
    )


def test_a_job_returns_its_validation_bleu(monkeypatch):
    def job(*overrides):
        composer = Composer("train", "train")
        with composer.composed([*QUICK, "run_dir=run", *overrides]) as composed:
            return run_job(Invocation.of(composer, composed))

    monkeypatch.setattr(
        "nat_lightning.TranslationModule.held_out_bleu", lambda m: 9 / m.global_step
    )
    assert math.isnan(job("trainer.fast_dev_run=true"))
    assert job() == 4.5
    assert job("evaluate.splits=[test,valid]") == results(RUN)["results"][1]["bleu"] != 4.5
    assert job("evaluate.splits=[test,valid]") == results(RUN)["results"][1]["bleu"]
