"""The commands, flags, config keys and Python names that programs may rely on."""

import inspect
import re
import tomllib
from dataclasses import fields
from functools import cache

from helpers import ROOT, nat
from hydra import compose, initialize_config_module
from hydra.utils import get_object
from omegaconf import OmegaConf

import nat_lightning
from nat_lightning import extend
from nat_lightning.config.composition import CONFIGS
from nat_lightning.config.schema import COMMANDS
from nat_lightning.inference.backends.pytorch import Candidate, Translation
from nat_lightning.store.run_folder import flatten

EXTENDED = [
    f"nat_lightning.{name}"
    for name in (
        *("extend.register_search", "extend.search_lengths", "extend.DecoderLayer.forward"),
        *("extend.ParallelNetwork.decoder_layer", "extend.ParallelNetwork.predict"),
        *("objectives.losses.Term", "objectives.losses.Step", "objectives.losses.Step.generator"),
        *("objectives.reveal.Peek.__call__", "objectives.masked.MaskedObjective.__call__"),
        *("objectives.losses.Step.progress.fget", "extend.Batch"),
        "extend.register_metric",
        *("build", "TranslationDataModule", "TranslationModule.for_data", "TranslationModule.save"),
        *("TranslationModule.load_from_checkpoint", "TranslationModule.forward"),
    )
]


def parameters(name):
    """A line for each, so that adding one leaves the others' lines as they are."""
    yield name
    found = inspect.signature(get_object(name)).parameters.values()
    for place, each in enumerate(each for each in found if each.name != "self"):
        position = f" at {place}" * (each.kind is each.POSITIONAL_OR_KEYWORD)
        yield f"{name} {each.replace(annotation=each.empty)}{position}"


@cache
def config_keys(app, *overrides):
    with initialize_config_module(CONFIGS, version_base="1.3"):
        return set(flatten(OmegaConf.to_container(compose(app, list(overrides)))))


def model_keys():
    for path in ROOT.glob("conf/model/*.yaml"):
        keys = config_keys("train", f"model={path.stem}")
        yield from ((path.stem, key) for key in keys if key.startswith("model."))


def arguments(usage):
    for flag, choices in re.findall(r"(--[\w-]+)(?: \{(.*?)\})?", usage):
        yield from (f"{flag} {choice}".strip() for choice in choices.split(","))
    positional = re.sub(r"\[.*?\]|--\S+ \S+", "", usage).split()[2:]
    yield from (f"{name} at {place}" for place, name in enumerate(positional))


def surface():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    yield from (f"extra {name}" for name in project["optional-dependencies"] if name != "dev")
    for command in project["scripts"]:
        app = command.removeprefix("nat-")
        text = nat(app, "--help").ok().out
        assert command in text
        if (ROOT / f"conf/{app}.yaml").exists():
            keys = (key for key in config_keys(app) if not key.startswith("model."))
            yield from (f"{command} {key}=" for key in keys)
        else:
            usage = " ".join(text.partition("\n\n")[0].split())
            yield from (f"{command} {argument}" for argument in arguments(usage))
    yield from (f"nat-train model={model} {key}=" for model, key in model_keys())
    for path in ROOT.glob("conf/*/*.yaml"):
        if path.parent.name not in ("shared", "trainer"):
            yield f"group {path.parent.name}={path.stem}"
    yield from (f"nat_lightning.{name}" for name in nat_lightning.__all__)
    yield from (f"nat_lightning.extend.{name}" for name in extend.__all__)
    configs = "".join(path.read_text() for path in ROOT.glob("conf/*/*.yaml"))
    methods = [
        f"nat_lightning.Translator.{m}" for m in vars(nat_lightning.Translator) if m[0] != "_"
    ]
    for name in (*re.findall(r"_target_: (\S+)", configs), *methods, *EXTENDED):
        yield from parameters(name)
    for kind in (Translation, Candidate):
        yield from (f"translate_scored {kind.__name__}.{field.name}" for field in fields(kind))


def test_nothing_released_is_gone_and_nothing_is_added_by_accident():
    listed, found = (
        set((ROOT / "tests/released/surface.txt").read_text().splitlines()),
        {*surface()},
    )
    # An argument that was required may have gained a default.
    without_defaults = {re.sub(r"=.* at ", " at ", line) for line in found}
    assert not listed - found - without_defaults, "Programs rely on these."
    assert not found - listed, "If these are meant to last, add them to surface.txt."


@cache
def all_keys():
    keys = {key for path in ROOT.glob("conf/*.yaml") for key in config_keys(path.stem)}
    declared = {key for command in COMMANDS.values() for key in command.keys}
    return keys | declared | {key for _, key in model_keys()}


def below(name):
    return {key for key in all_keys() if f"{key}.".startswith(f"{name}.")}


def test_every_key_that_the_manual_names_exists():
    text = "".join(path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    sections = "model|size|data|optim|trainer|logger|decode|evaluate|pruning|protocol"
    named = set(re.findall(rf"[` ']((?:{sections})\.[a-z_.]*[a-z])[`=]", text))
    assert len(named) > 50
    of_the_example = {"model.network.scale", "model.objective.centring", "decode.stride"}
    assert {name for name in named - of_the_example if not below(name)} == {"model.json"}
