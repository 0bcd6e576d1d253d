"""A run of an earlier release goes on with its stored config, plus what the user types."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from helpers import ROOT, nat, results, snapshot

from nat_lightning.config.composition import compose_config
from nat_lightning.store.run_folder import RunFolder, flatten
from nat_lightning.training.resuming import forbidden_changes, stored_plus_typed

RUN = RunFolder(Path("run"))
PLACES = ("data.dir=corpus", "data.distilled=distilled", "run_dir=run", "logger=csv")


@pytest.fixture(params=["0.1.0", "0.2.0"])
def overrides(request, tmp_path):
    """The command of the release's run, whose files are in the working folder."""
    shutil.copytree(ROOT / "tests/released" / request.param, tmp_path, dirs_exist_ok=True)
    return json.loads(Path("expected.json").read_text())["overrides"]


def test_it_keeps_what_is_not_typed_and_says_so(overrides):
    before = flatten(RUN.read_config())
    shown = nat("train", *PLACES, "callbacks=none", "trainer.max_steps=101").ok().err
    assert "Resuming from update 100" in shown
    assert "keeps its settings" in shown and "optim.lr=0.03" in shown
    after = flatten(RUN.read_config())
    trained = [key for key in before if key.startswith(("model.", "size.", "optim."))]
    assert [key for key in trained if after[key] != before[key]] == []
    # Going on with it does not make it a run of this release.
    assert "already finished" in nat("train", *PLACES).ok().err
    assert results(RUN.path)["training"]["updates"] == 101


def test_its_own_command_finds_it_finished_and_a_typed_change_is_refused(overrides):
    before = snapshot(RUN.path)
    assert "already finished" in nat("train", *overrides).ok().err
    nat("train", *overrides, "optim.lr=0.5").refused("optim.lr was 0.03 and is now 0.5")
    assert snapshot(RUN.path) == before


def test_an_objective_that_only_its_files_name_is_not_built(overrides):
    shutil.rmtree(RUN.checkpoints)
    stored = RUN.read_config()
    stored["model"]["objective"] = {"_target_": "os.mkdir", "path": "ran"}
    RUN.config.write_text(yaml.safe_dump(stored))
    nat("train", *overrides).refused("model.objective._target_ was os.mkdir")
    assert not Path("ran").exists()


@pytest.fixture(scope="module")
def retuned():
    """A stored config whose preset, model and recipe all had other values than today's."""
    stored = compose_config(
        "train", ["experiment=multi30k", "trainer.max_steps=7", "model.glance_ratio=0.25"]
    )
    stored["model"]["network"]["residual_fusion"] = False
    stored["model"]["decoding"] = {"iterations": 3}
    return stored


@pytest.mark.parametrize(
    ("typed", "refused"),
    [
        ("", None),
        ("model=layerglat recipe=fast size=small optim=muon data=multi30k", None),
        ("model.glance_ratio=0.25 trainer.devices=2", None),
        ("model.glance_ratio=0.5", "model.glance_ratio"),
        ("model=cmlm", "model.name"),
        ("recipe=paper", "model.trim_output"),
        ("size=base", "size.width"),
        ("depth=6-1", "size.encoder_layers"),
        ("optim=adamw", "optim.lr"),
        ("data=iwslt14", "data.name"),
    ],
)
def test_a_typed_group_asks_for_what_defines_it(typed, refused, retuned):
    arguments = ["experiment=multi30k", *typed.split()]
    keys = [each.partition("=")[0] for each in arguments]
    merged = stored_plus_typed(retuned, compose_config("train", arguments), keys)
    changed = [change.split()[0] for change in forbidden_changes(retuned, merged)]
    assert refused in changed if refused else changed == []
    assert merged["trainer"]["max_steps"] == 7
