"""Keys are checked against the schema, text is taken as typed, and the reference is current."""

import random
import re

import pytest
from helpers import ROOT, nat, write
from hydra import initialize
from hydra.core.global_hydra import GlobalHydra

from nat_lightning import UserError, __version__
from nat_lightning.base.plugins import CONFIG_DIRS
from nat_lightning.config.composition import compose_config
from nat_lightning.config.overrides import as_typed, overrides_in
from nat_lightning.config.reference import with_current_tables
from nat_lightning.config.schema import COMMANDS, MODEL_ALIASES

KEYS = COMMANDS["train"].keys


@pytest.fixture
def my_model(tmp_path, monkeypatch):
    def compose(*lines):
        write(tmp_path / "mine/model/mine.yaml", lines)
        monkeypatch.setenv(CONFIG_DIRS, str(tmp_path / "mine"))
        return compose_config("train", ["model=mine"])["model"]

    return compose


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("sead=2", "sead is not a setting. Did you mean seed?"),
        ("+trainr.max_steps=2", "Did you mean trainer.max_steps?"),
        ("max_steps=2", "Did you mean trainer.max_steps?"),
        ("+model.glance_raito=0.1", "Did you mean model.glance_ratio?"),
        ("model=cmlm model.glance_ratio=0.1", "not a setting of this model"),
        ("model.network.rotery=false", "Did you mean model.network.rotary?"),
        ("+model.trained_for.iteration=true", "Did you mean model.trained_for.iterations?"),
        ("+model.decoding.iteration=2", "Did you mean model.decoding.iterations?"),
        ("+model.objective.reveal.raito=0.1", "Did you mean model.objective.reveal.ratio?"),
        ("model.glance_ratio=2", "model.glance_ratio must be a number from 0 to 1"),
        ("model.objective.reveal.ratio=2", "model.objective.reveal.ratio must be a number"),
        ("model=dat model.objective.glance.ratio=2", "model.objective.glance.ratio must be"),
        ("model=ctc model.bigram_share=2", "model.bigram_share must be a number from 0 to 1"),
        ("+model.search._target_=mine", "decode.search=NAME"),
        ("+callbacks.sample=null", "Did you mean callbacks.samples?"),
        ("decode.bean=2", "Did you mean decode.beam?"),
        ("decode.iterations=[1,0]", "decode.iterations must be a whole number from 1"),
        ("+data.layouts=[{train:a,valid:b,test:c,txt:raw}]", "data.layouts.0.txt is not a setting"),
        ("trainer.val_check_interval=5", "trainer.validate_every"),
        ("+trainer.gradient_clip_val=1", "optim.clip_norm"),
        ("data.batch_size=8", "data.tokens_per_update"),
        ("ckpt_path=last.ckpt", "same run_dir"),
        ("trainer.precision=bf16-mixed", "trainer.precision=bf16 here"),
    ],
)
def test_a_wrong_key_or_value_is_refused_with_advice(arguments, advice):
    with pytest.raises(UserError, match=re.escape(advice)):
        compose_config("train", arguments.split())


def test_another_commands_key_is_refused_but_a_corpus_may_bring_it():
    required = ["teacher=t", "run_dir=d", "data=toy"]
    assert compose_config("distill", required)["data"]["name"] == "toy"
    with pytest.raises(UserError, match="not a setting of nat-distill"):
        compose_config("distill", [*required, "+model.network.rotary=false"])


def test_a_users_file_may_have_short_names_but_no_stray_key(my_model):
    base = "defaults: [glat, _self_]"
    model = my_model(base, "weight: 0.5", "objective:", "  length_weight: ${..weight}")
    assert model["objective"]["length_weight"] == 0.5
    # glat's own glance_ratio is left without a reader here.
    assert (
        my_model(base, "objective: {reveal: {ratio: 0.2}}")["objective"]["reveal"]["ratio"] == 0.2
    )
    with pytest.raises(UserError, match=r"model\.weight is not a setting"):
        my_model(base, "weight: 0.5")


@pytest.mark.parametrize("plus", ["", "+", "++"])
def test_a_declared_key_is_set_with_or_without_a_plus(plus):
    keys = ["model.network.fused_positions=true", "model.decoding.iterations=3", "optim.lr=0.5"]
    config = compose_config("train", [plus + key for key in keys])
    assert config["model"]["network"]["fused_positions"] is True
    assert (config["model"]["decoding"]["iterations"], config["optim"]["lr"]) == (3, 0.5)


def test_no_is_false_for_a_flag_and_text_for_a_language():
    config = compose_config("train", ["model.trim_output=no", "data.src=no", "data.dir=2024_01"])
    assert config["model"]["trim_output"] is False
    assert (config["data"]["src"], config["data"]["dir"]) == ("no", "2024_01")


def value_of(argument, is_sweep=False):
    (override,) = overrides_in([as_typed(argument, KEYS, is_sweep)])
    return (
        list(override.sweep_iterator(lambda v: str(getattr(v, "text", v))))
        if is_sweep
        else override.value()
    )


@pytest.mark.parametrize(
    "path",
    ["1e-3", "0.10", "2024_01", "007", "True", "[v2]", "a, b", "my corpus (2)", "{a:b}", "~/é"],
)
def test_a_path_is_taken_as_typed(path):
    assert value_of(f"run_dir={path}") == path


def test_any_text_is_taken_as_typed():
    draw = random.Random(0)
    for _ in range(150):
        text = draw.choice("a0.[(") + "".join(
            draw.choices("ae01._-,:[](){} '\"é=/*", k=draw.randrange(7))
        )
        assert str(value_of(f"data.dir={text}")) == text


def test_lists_sweeps_and_null_keep_their_meaning():
    assert value_of("data.test=[0.10,b [2]/c]") == ["0.10", "b [2]/c"]
    assert value_of("data.test=[v2]/test.{lang}") == "[v2]/test.{lang}"
    assert value_of("data.dir=0.10,1e-3,x [1,2]", True) == ["0.10", "1e-3", "x [1,2]"]
    assert value_of("data.dir='a,b',c", True) == ["a,b", "c"]
    assert value_of("data.dir=null") is None
    assert value_of("optim.lr=1e-3") == 0.001


def test_composing_leaves_another_hydra_application_alone():
    with initialize(version_base="1.3"):
        theirs = GlobalHydra.instance().hydra
        assert compose_config("train", ["model=cmlm"])["run_dir"] == "runs/toy-cmlm"
        assert GlobalHydra.instance().hydra is theirs


@pytest.mark.parametrize("command", COMMANDS)
def test_help_lists_every_key_and_version_is_ours(command):
    page = nat(command, "--help").ok().out
    assert [key for key in COMMANDS[command].keys if f"\n  {key}=" not in page] == []
    assert nat(command, "--version").ok().out == f"nat-lightning {__version__}\n"


def test_the_reference_is_current_and_whole():
    page = (ROOT / "docs/config.md").read_text()
    assert page == with_current_tables(page), "Run `make reference`."
    keys = {key for command in COMMANDS.values() for key in command.keys}
    assert [key for key in keys if f"| `{key}` |" not in page] == []


def test_each_short_name_in_our_models_files_has_its_help():
    files = "".join(path.read_text() for path in ROOT.glob("conf/model/*.yaml"))
    assert {*re.findall(r"\$\{(model\.\w+)\}", files)} - {*KEYS} == {*MODEL_ALIASES}


def test_printing_the_config_refuses_a_misspelt_key_too():
    nat("train", "trainer.max_step=5", "--cfg", "job").refused("Did you mean trainer.max_steps?")
