"""What a run records of how it was made, and making it again."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
import yaml
from helpers import QUICK, ROOT, nat, snapshot, weights, write

from nat_lightning.store.run_folder import RunFolder

PLUGIN = """\
import logging, warnings
import pytorch_lightning as pl

class Chatty(pl.Callback):
    def on_train_start(self, *_):
        logging.getLogger(__name__).info("%d sheep", 3)
        logging.getLogger("some_library").info("chatter")
        warnings.warn("a wolf")
"""


def replay(run, *overrides):
    return nat("train", "--config-path", run, "--config-name", "config", *overrides)


@pytest.mark.filterwarnings("always:a wolf")
def test_a_run_records_its_making_and_is_made_again(isolated_plugins):
    plugin = write(Path("mine/plugins/chatty.py"), [PLUGIN])
    arguments = ["--config-dir", "mine", *QUICK, "model.glance_ratio=0.25", "hydra.run.dir=my run"]
    arguments += ["+callbacks.chatty._target_=chatty.Chatty"]
    first, run = nat("train", *arguments).ok(), Path("my run")
    command, log = json.loads((run / "command.json").read_text()), (run / "train.log").read_text()
    assert shlex.split(command["command"]) == ["nat-train", *arguments]
    assert command["plugins"]["chatty.py"].startswith("sha256:")
    hydras = {path.stem: yaml.safe_load(path.read_text()) for path in run.glob(".hydra/*")}
    assert hydras["config"]["model"]["glance_ratio"] == 0.25
    assert hydras["hydra"]["hydra"]["runtime"]["choices"]["size"] == "tiny"
    assert "size=tiny" in hydras["overrides"]
    assert "chatty: 3 sheep" in first.err
    assert all(line in log for line in (command["command"], "chatty: 3 sheep", "a wolf"))
    assert "chatter" not in first.err + log

    before = snapshot(run)
    nat("train", *arguments, "seed=2").refused("Cannot resume")
    plugin.write_text(f"{PLUGIN}# changed\n")
    again = replay(run, "run_dir=again").ok()
    assert weights(Path("again")) == weights(run)
    assert "was made with chatty.py sha256:" in again.err
    assert snapshot(run) == before


def test_a_fine_tuning_is_made_again_with_what_was_typed_against_its_parent(trained):
    typed = "model.network.rotary=false", "size.decoder_layers=2", "trainer.max_epochs=1"
    nat("train", *QUICK, *typed, f"init_from={trained()}", "run_dir=run").ok()
    assert "no effect" not in replay("run", "run_dir=again").ok().err
    assert weights(Path("again")) == weights(Path("run"))


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_an_earlier_releases_config_replays_with_its_own_values(release):
    run = RunFolder(shutil.copytree(ROOT / "tests/released" / release / "run", Path("run")))
    shown = yaml.safe_load(replay("run", "seed=4", "--cfg", "job").ok().out)
    assert shown["seed"] == 4
    for section in ("model", "size", "optim"):
        assert shown[section].items() >= run.read_config()[section].items()


def test_a_replay_refuses_a_short_name_that_would_have_no_effect():
    config = Path(shutil.copytree(ROOT / "tests/released/0.2.0/run", "run"), "config.yaml")
    replay("run", "model.glance_ratio=0.2", "run_dir=new").refused("nothing in its config reads it")
    config.write_text(config.read_text().replace(" glance_ratio: 0.5", " glance_ratio: 0.2"))
    replay("run", "run_dir=new").refused("model.glance_ratio", "has no effect")


def test_stored_text_is_never_interpolated():
    run = RunFolder(shutil.copytree(ROOT / "tests/released/0.2.0/run", Path("run")))
    run.write_config(run.read_config() | {"published": {"source": "${oc.env:HOME}"}})
    assert "${oc.env:HOME}" in replay("run", "--cfg", "job", "--resolve").ok().out


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_preset_with_a_byte_order_mark_is_read(newline, isolated_plugins):
    text = newline.join(["# @package _global_", "seed: 7", "hydra: {run: {dir: out/0.10}}", ""])
    preset, command = write(Path("mine/experiment/e.yaml"), []), ("--config-dir", "mine")
    preset.write_bytes(text.encode("utf-8-sig"))
    shown = yaml.safe_load(nat("train", *command, "experiment=e", "--cfg", "job").ok().out)
    assert (shown["seed"], shown["run_dir"]) == (7, "out/0.10")
    preset.write_text(f"---{newline}{text}")
    nat("train", *command, "experiment=e").refused("first line", "# @package _global_")
    preset.write_bytes(text.encode("utf-16"))
    nat("train", *command, "experiment=e").refused("e.yaml is not UTF-8")


def test_two_names_for_the_run_folder_must_agree():
    nat("train", "run_dir=a", "hydra.run.dir=b").refused("Give only one")
    assert not list(Path().iterdir())
