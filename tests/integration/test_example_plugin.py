"""examples/plugin, installed as a user would, in every command."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import QUICK, ROOT, nat, results, text_data, train

from nat_lightning import Translator
from nat_lightning.base import plugins
from nat_lightning.data.toy import toy_pairs

LINES = [source for source, _ in toy_pairs("test")][:6]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(ROOT / "examples/plugin", folder / "source")
    flags = "--no-deps", "--no-index", "--no-build-isolation", "--target", folder / "site"
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, source], check=True)
    return folder / "site"


@pytest.fixture
def uninstall(site, isolated_plugins):
    sys.path.append(str(site))
    plugins._entry_points.cache_clear()
    return isolated_plugins


def test_it_works_in_every_command_and_is_named_when_it_is_missing(uninstall, corpus):
    own = "model=conv_glat", "model.network.reach=3", "decode.window=[1,2]"
    train("run", *text_data(corpus), *own, "callbacks=default").ok()
    rows = results(Path("run"))["results"]
    assert [(row["search"], row["search_settings"]) for row in rows] == [
        ("repair_repeats", {"window": window}) for window in (1, 2)
    ]
    eager = Translator.load("run").translate(LINES, window=2)
    assert eager == [Translator.load("run").translate([line], window=2)[0] for line in LINES]
    nat("export", "run", "exported").ok()
    printed = nat("translate", "exported", "--window", 2, stdin="\n".join(LINES)).ok().out
    assert printed.splitlines() == eager

    searches = "decode.search=[mask_predict,repair_repeats]", "decode.window=3"
    nat("evaluate", "run=run", "run_dir=scored", "ter=false", *searches).ok()
    quick = "protocol.sentences=3", "protocol.repeats=1", "protocol.threads=1", "runtime=pytorch"
    nat("benchmark", "run=run", "run_dir=timed", "protocol.batch_tokens=512", *quick).ok()
    assert (
        json.loads(Path("timed/benchmark.json").read_text())["results"][0]["search"]
        == "repair_repeats"
    )
    nat("report", "run", "scored", "timed", "--out", "report").ok()
    assert "repair_repeats T=2 m=1 window=3" in Path("report/index.html").read_text()

    uninstall()
    for model in ("run", "exported", "run/checkpoints/last.ckpt"):
        nat("translate", model, stdin=LINES[0]).refused("nat-conv-glat", "Install")
    nat("report", "run", "--out", "again").ok()


def test_it_trains_in_a_sweep_on_two_devices(uninstall, corpus):
    devices = "trainer.devices=2", "trainer.accelerator=cpu", "hydra.sweep.dir=sweep"
    nat("train", "-m", *QUICK, *text_data(corpus), "model=conv_glat", *devices).ok()
    assert results(Path("sweep"))["results"][0]["search"] == "repair_repeats"


def test_the_package_does_not_know_of_it():
    files = [*ROOT.glob("nat_lightning/**/*.py"), *ROOT.glob("conf/**/*.yaml")]
    assert [path for path in files if "conv_glat" in path.read_text()] == []
