"""Finding families and searches by name, and checking their own settings."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import ROOT, nat, write

from nat_lightning import Translator, UserError
from nat_lightning.base.plugins import use_config_dir
from nat_lightning.distillation.settings import DistillationSettings
from nat_lightning.distillation.teacher import Teacher
from nat_lightning.evaluation.grid import expand_grid
from nat_lightning.extend import Decoding, IncrementalDecoder, ParallelDecoder, register_search
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.inference.external import ExternalSettings
from nat_lightning.models.families import build_network, describe_network

pytestmark = pytest.mark.usefixtures("isolated_plugins")

STORED = ROOT / "tests/released/0.1.0"
LINE = "Der Hund sieht die Katze."
LOCAL = """
from nat_lightning.extend import *

@register_family("wide")
class Wide(ParallelNetwork):
    @settings("model.network")
    class Settings:
        spread: int = setting(1, "Unused.", ge=1)

@settings()
class Own:
    keep: int = setting(1, "Tokens to keep.", ge=1)

@register_search("first", decoder=ParallelDecoder, reads=LENGTH_BEAM_SETTINGS, settings=Own)
def first(network, source, decoding, own):
    def fill(memory, masks):
        best, scores = network.predict(memory, masks, masks == MASK)
        return Filled(best[:, : 1 + own.keep], scores[:, : 1 + own.keep], 1)

    return search_lengths(network, source, decoding, fill)
"""


@pytest.fixture
def local():
    write(Path("mine/plugins/my_idea.py"), [LOCAL])
    return Path("mine")


def test_a_forgotten_folder_or_decorator_is_named(local):
    nat("train", "model=wide").refused("--config-dir", "model/wide.yaml")
    plain = ["class Plain(MaskedObjective):", "    pull: float = setting(1.0, 'Unused.')"]
    write(local / "plugins/my_idea.py", [LOCAL, *plain])
    target = "model.objective._target_=my_idea.Plain"
    nat("train", "--config-dir", local, target).refused("pull", '@settings("model.objective")')


def test_a_searchs_own_setting_is_a_flag_and_a_keyword(local):
    flags = "--config-dir", local, "--text", "segmented", "--search", "first"
    printed = nat("translate", STORED / "run", *flags, "--keep", 2, stdin="▁Der ▁Hund").ok().out
    assert len(printed.split()) == 2
    translator = Translator.load(STORED / "run", text="segmented")
    assert translator.translate(["▁Der ▁Hund"], search="first", keep=2) == [printed.strip()]
    nat("translate", STORED / "run", *flags, "--keep", 0, stdin=LINE).refused("keep", "at least 1")


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("run", {"keep": 2}, "cannot honour keep=2"),
        ("run", {"search": "first", "iterations": 3}, "cannot honour iterations=3"),
        ("run", {"search": "first", "kep": 2}, "Did you mean keep"),
        ("run", {"search": "frist"}, "no search named frist.*first"),
        ("models/at", {"search": "first"}, "does not suit the autoregressive family.*beam"),
        ("models/dat", {"beam": 4}, "cannot honour beam=4"),
        ("models/dat", {"threshold": 0.5}, "cannot honour threshold"),
    ],
)
def test_no_setting_is_accepted_and_ignored(model, settings, message, local):
    use_config_dir(local)
    with pytest.raises(UserError, match=message):
        Translator.load(STORED / model).translate([LINE], **settings)


def test_each_search_in_a_grid_takes_the_settings_that_it_honours(local):
    use_config_dir(local)
    grid = {"search": ["mask_predict", "first"], "iterations": [1, 4], "keep": [1, 2]}
    found = [
        (d.search, d.iterations, d.options) for d in expand_grid(Model.load(STORED / "run"), grid)
    ]
    assert found == [
        (None, 1, {}),
        (None, 4, {}),
        ("first", 1, {"keep": 1}),
        ("first", 1, {"keep": 2}),
    ]
    paths = expand_grid(Model.load(STORED / "models/dat"), {"path": ["greedy", "beam"], "beam": 3})
    assert [(each.path, each.beam) for each in paths] == [("greedy", 1), ("beam", 3)]


def test_a_teacher_whose_own_search_has_no_beam_is_given_none():
    register_search("beamless", decoder=IncrementalDecoder)(lambda *_: None)
    model = Model.load(STORED / "models/at")
    replace(model, card=replace(model.card, decoding=Decoding(search="beamless"))).save(Path("at"))

    def beam(**decode):
        return Teacher(
            DistillationSettings("at", "out"), ExternalSettings(), ("de", "en"), "raw", decode
        ).record["beam"]

    assert (beam(), beam(search="beam"), beam(search="beam", beam=2)) == (1, 5, 2)


def test_a_familys_settings_are_checked_and_stored_with_their_defaults(local):
    use_config_dir(local)
    assert describe_network({}, {"family": "wide"}, 0).options == {"spread": 1}
    for network, message in [
        ({"family": "wide", "spraed": 2}, "Did you mean model.network.spread"),
        ({"family": "wide", "spread": 0}, "model.network.spread must be"),
        ({"spread": 2}, "model.network.spread is not a setting"),
        ({"family": "disco", "feedback": "held"}, "disco family has no model.network.feedback"),
    ]:
        with pytest.raises(UserError, match=message):
            describe_network({}, network, 0)


def test_a_model_says_which_file_it_needs(local, isolated_plugins):
    use_config_dir(local)
    stored = Model.load(STORED / "run")
    wide = build_network(replace(stored.network.architecture, family="wide"))
    replace(stored, network=wide).save(Path("wide"))
    isolated_plugins()
    nat("translate", "wide", stdin=LINE).refused("wide", "plugins/my_idea.py", "--config-dir")
    nat("translate", "wide", "--config-dir", local, stdin=LINE).ok()


def test_a_stored_name_is_never_imported(monkeypatch):
    write(Path("trap.py"), ["open('sprung', 'w')"])
    monkeypatch.syspath_prepend(".")
    path = shutil.copytree(STORED / "run/model", Path("model")) / "model.json"
    description = json.loads(path.read_text())
    description["architecture"] |= {"family": "trap", "provider": "trap"}
    path.write_text(json.dumps(description))
    with pytest.raises(UserError, match="package trap"):
        Translator.load("model")
    assert not Path("sprung").exists()


def test_a_name_that_is_taken_is_refused():
    with pytest.raises(UserError, match="has that name"):
        register_search("beam", decoder=ParallelDecoder)(test_a_name_that_is_taken_is_refused)
    write(Path("mine/plugins/json.py"), [""])
    with pytest.raises(UserError, match="Rename it"):
        use_config_dir("mine")
