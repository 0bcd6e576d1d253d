"""A run resumes under the values that it was started with, whatever the presets say today."""

import shutil
from copy import deepcopy
from pathlib import Path

import pytest
from helpers import ROOT, nat, write

from nat_lightning import UserError, __version__
from nat_lightning.base.settings import setting, settings
from nat_lightning.cli import train as train_command
from nat_lightning.config.composition import Composer
from nat_lightning.config.earlier_defaults import RELEASES, keep_earlier_defaults, released_config
from nat_lightning.launch.app import run_app
from nat_lightning.store.run_folder import RunFolder, flatten
from nat_lightning.training import resuming
from nat_lightning.training.resuming import require_same_run

RELEASED = Composer("train", "train")


def stored_run(folder, config):
    (folder / "model").mkdir(parents=True, exist_ok=True)
    RunFolder(folder).write_config(config)
    return config


def resumed(composer, arguments):
    with composer.composed(arguments) as composed:
        config = composer.checked(composed)
    keep_earlier_defaults(config, composer, arguments)
    return config


@pytest.fixture
def retuned(tmp_path):
    """Today's configs, with a preset of each kind changed."""
    conf = shutil.copytree(ROOT / "conf", tmp_path / "conf")
    lines = ["# @package _global_", "trainer: {max_steps: 7}", "size: {width: 32}"]
    model = "{glance_ratio: 0.25, network: {fused_positions: true}, decoding: {iterations: 3}}"
    write(conf / "tuned/multi30k/layerglat.yaml", [*lines, f"model: {model}"])
    return Composer("train", "train", f"file://{conf}")


def test_every_release_has_its_presets():
    assert {path.name for path in ROOT.glob("tests/released/*.*.*")} == {*RELEASES}
    assert __version__ in RELEASES or "dev" in __version__


@pytest.mark.parametrize("release", RELEASES)
def test_the_released_presets_give_what_the_release_stored(release):
    stored = RunFolder(ROOT / f"tests/released/{release}/run").read_config()
    config = released_config(RELEASED, ["data=text", "model.dropout=0"], release)
    assert config["model"] == stored["model"]
    for name in ("data", "optim", "trainer", "decode"):
        assert config[name].keys() == stored[name].keys()


@pytest.mark.parametrize(
    "command",
    [
        "",
        "data=text data.src=de data.tgt=en model=cmlm logger=csv trainer=default",
        "experiment=multi30k model=ctc",
        "experiment=multi30k model=dat recipe=paper depth=6-1",
        "experiment=wmt14_en_de model=at +model.decoding.remove_repeats=false",
    ],
)
@pytest.mark.parametrize("release", RELEASES)
def test_a_command_of_the_release_resumes_its_run(command, release, tmp_path):
    arguments = [*command.split(), f"run_dir={tmp_path}"]
    stored = stored_run(tmp_path, released_config(RELEASED, arguments, release))
    config = resumed(RELEASED, arguments)
    require_same_run(tmp_path, stored, config)
    assert config["trainer"]["max_steps"] == stored["trainer"]["max_steps"]


@pytest.mark.parametrize("release", RELEASES)
def test_a_retuned_preset_applies_to_new_runs_only(retuned, release, tmp_path):
    run, arguments = tmp_path / "run", ["experiment=multi30k", f"run_dir={tmp_path}/run"]
    fresh = flatten(resumed(retuned, arguments))
    assert (fresh["trainer.max_steps"], fresh["model.objective.reveal.ratio"]) == (7, 0.25)
    stored = stored_run(run, released_config(RELEASED, arguments, release))
    for _ in range(2):  # the second time, from the config that the first has stored
        config = stored_run(run, resumed(retuned, arguments))
        require_same_run(run, stored, config)
        assert config["trainer"]["max_steps"] == 1400
        assert config["model"]["decoding"] == {}
    assert resumed(retuned, [*arguments, "trainer.max_steps=7"])["trainer"]["max_steps"] == 7
    for change in ("size.width=32", "model=cmlm", "recipe=paper"):
        with pytest.raises(UserError, match="Cannot resume"):
            require_same_run(run, stored, resumed(retuned, [*arguments, change]))


def test_a_key_that_a_stored_config_lacks_has_its_earlier_value(tmp_path, monkeypatch):
    @settings("optim")
    class Later:
        average: float = setting(0.99, "An improved default.", before=0.0)

    stored = stored_run(tmp_path, released_config(RELEASED, [], "0.1.0"))
    monkeypatch.setattr(resuming, "SECTIONS", (*resuming.SECTIONS, Later))
    assert resumed(RELEASED, [f"run_dir={tmp_path}"])["optim"]["average"] == 0
    with pytest.raises(UserError, match=r"optim\.average was 0\.0 and is now 0\.99"):
        require_same_run(tmp_path, stored, stored)


def test_a_run_that_holds_an_ignored_key_resumes_once_it_is_dropped(tmp_path, monkeypatch):
    stored = released_config(
        RELEASED, ["+model.glance_raito=0.1", "+model.search._target_=mine"], "0.1.0"
    )
    stored_run(tmp_path / "run", deepcopy(stored))

    def check(invocation):
        require_same_run(Path("run"), stored, invocation.config)

    monkeypatch.setattr(train_command, "main", lambda: run_app("train", check))
    nat("train", "run_dir=run", "+model.glance_raito=0.1").refused("glance_raito is not a setting")
    nat("train", "run_dir=run").ok()
