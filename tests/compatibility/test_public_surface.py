"""What a released manual shows stays: commands, flags, keys, groups, Python names and results.

tests/released/surface.txt lists it. Anything may be added, and anything else may change.
"""

import inspect
import pkgutil
import re
import tomllib
from contextlib import suppress
from functools import cache

from helpers import ROOT, nat, results
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf

from nat_lightning import Translator
from nat_lightning.config.composition import CONFIGS
from nat_lightning.config.schema import COMMANDS
from nat_lightning.store.run_folder import flatten

LISTED = (ROOT / "tests/released/surface.txt").read_text().splitlines()


def missing(prefixes, found):
    listed = {line for line in LISTED if line.startswith(prefixes)}
    assert listed
    return sorted(listed - {*found})


def python_name(name):
    """The name, and a line for each way to pass an argument. One that ends in = is optional."""
    try:
        named = pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return
    yield name
    with suppress(TypeError, ValueError):  # a constant or a property has no signature
        found = inspect.signature(named).parameters.values()
        for place, each in enumerate(each for each in found if each.name != "self"):
            stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
            positions = ["", f" at {place}"] if each.kind is each.POSITIONAL_OR_KEYWORD else [""]
            marks = [""] if each.default is each.empty else ["", "="]
            yield from (f"{name} {stars}{each.name}{m}{at}" for m in marks for at in positions)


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
    yield from (f"argument at {place}" for place in range(len(positional)))


def commands():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    yield from (f"extra {name}" for name in project["optional-dependencies"])
    for command in project["scripts"]:
        app = command.removeprefix("nat-")
        text = nat(app, "--help").ok().out
        assert command in text
        if app in COMMANDS:
            yield from (f"{command} {key}=" for key in (*config_keys(app), *COMMANDS[app].keys))
        else:
            usage = " ".join(text.partition("\n\n")[0].split())
            yield from (f"{command} {argument}" for argument in arguments(usage))
    yield from (f"nat-train model={model} {key}=" for model, key in model_keys())
    yield from (f"group {path.parent.name}={path.stem}" for path in ROOT.glob("conf/*/*.yaml"))


def test_every_line_of_the_list_is_checked():
    kinds = ("nat-", "group ", "extra ", "nat_lightning.", "translate_scored ", "results.json ")
    assert [line for line in LISTED if not line.startswith(kinds)] == []


def test_no_command_flag_key_or_group_is_gone():
    assert missing(("nat-", "group ", "extra "), commands()) == []


def test_no_python_name_or_argument_is_gone():
    names = {line.split()[0] for line in LISTED if line.startswith("nat_lightning.")}
    assert missing("nat_lightning.", (line for name in names for line in python_name(name))) == []


def test_no_key_of_a_result_is_gone(trained):
    document = results(trained())
    (translation,) = Translator.load(trained()).translate_scored(["Der Hund."], length_beam=2)
    found = [f"results.json {key}" for key in document]
    found += [f"results.json row {key}" for key in document["results"][0]]
    found += [f"translate_scored Translation.{name}" for name in dir(translation)]
    found += [f"translate_scored Candidate.{name}" for name in dir(translation.candidates[0])]
    assert missing(("results.json ", "translate_scored "), found) == []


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
