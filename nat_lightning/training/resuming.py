"""Compares a stored run's config with that of the command which resumes it."""

from collections.abc import Collection, Iterable
from copy import deepcopy
from pathlib import Path
from typing import Any

from nat_lightning.base.settings import keys_of, listed
from nat_lightning.store.run_folder import flatten
from nat_lightning.training.settings import SECTIONS

Config = dict[str, Any]

# How the same updates are computed and logged. These belong to a command, and not to its run.
_OF_THE_COMMAND = (
    *("run_dir", "logger", "callbacks", "data.micro_batch_tokens", "data.cache_dir"),
    *("trainer.accelerator", "trainer.devices", "trainer.num_nodes", "trainer.precision"),
    *("trainer.compile", "trainer.profiler", "trainer.fast_dev_run"),
    *("trainer.log_every", "trainer.save_every", "trainer.diagnose_every"),
)
# What these paths hold is compared by its fingerprint.
_CORPUS_PLACES = ("data.dir", "data.mirror", "data.where_to_get", "data.layouts")
MAY_CHANGE = (
    *(*_OF_THE_COMMAND, *_CORPUS_PLACES, "decode", "evaluate", "published"),
    *("trainer.max_steps", "trainer.max_epochs", "trainer.max_time"),
)
# These are compared by content too, but a run that had one cannot drop it.
_MAY_MOVE = ("data.distilled", "data.codes", "init_from")
SPLIT_KEYS = ("data.train", "data.valid", "data.test")  # their files may move, under their names

_CORPUS = ("data.name", *_CORPUS_PLACES)
_DEPTHS = ("size.encoder_layers", "size.decoder_layers")
# The keys that a typed group asks for. The rest of its file may differ between releases.
_ASKED_BY_GROUP = {
    "model": ("model.name",),
    "data": _CORPUS,
    "experiment": (*_CORPUS, "data.src", "data.tgt", "published"),
    "recipe": ("model.trim_output", "model.network.pre_norm", "optim.schedule"),
    "depth": _DEPTHS,
    "system": ("model.name", *_DEPTHS),
    "sweep": ("decode", "evaluate"),
    "teacher": ("data.distilled", "init_from"),
    "trainer": (),
}


def is_under(key: str, sections: Collection[str]) -> bool:
    """Tell whether a dotted key is one of these, or lies within one."""
    return any(f"{key}.".startswith(f"{each}.") for each in sections)


def with_defaults(config: Config) -> Config:
    """Copy a run's config, and fill in every declared key that it lacks."""
    config = deepcopy(config)
    for key, each in keys_of(*SECTIONS).items():
        *sections, name = key.split(".")
        node = config
        for section in sections:
            if not isinstance(node.get(section), dict):
                node[section] = {}
            node = node[section]
        node.setdefault(name, deepcopy(each.default))
    return config


def differences(stored: Config, requested: Config) -> dict[str, tuple[Any, Any]]:
    """Return both values of each dotted key that differs. An absent key counts as null."""
    before, now = flatten(with_defaults(stored)), flatten(with_defaults(requested))
    pairs = {key: (before.get(key), now.get(key)) for key in {**before, **now}}
    # A short name such as model.glance_ratio acts only through the keys that read it.
    acting = ("model.network", "model.objective", "model.decoding")
    return {
        key: (old, new)
        for key, (old, new) in pairs.items()
        if old != new and (key in now or not key.startswith("model.") or is_under(key, acting))
    }


def forbidden_changes(stored: Config, requested: Config) -> list[str]:
    """Describe each change by which the command would train something other than the stored run."""
    changed = {
        key: values
        for key, values in differences(stored, requested).items()
        if not is_under(key, MAY_CHANGE) and not _may_have_moved(key, *values)
    }
    # Another model or corpus differs in many keys, and its name says it all.
    keys = [key for key in changed if key.endswith(".name")] or changed
    return [f"{key} was {changed[key][0]} and is now {changed[key][1]}" for key in keys]


def _may_have_moved(key: str, old: Any, new: Any) -> bool:
    if key in SPLIT_KEYS:
        old, new = ([Path(path).name for path in listed(each)] for each in (old, new))
        return bool(old == new)
    return key in _MAY_MOVE and bool(old and new)


def stored_plus_typed(stored: Config, requested: Config, typed: Collection[str]) -> Config:
    """Return the stored config, with the requested values of the keys and groups that were typed.

    A run of an earlier release goes on with this, since the presets may have changed.
    """
    asked = [key for each in typed for key in _ASKED_BY_GROUP.get(each, [each.lstrip("~")])]
    if "trainer.max_epochs" in asked:  # which clears a preset's max_steps
        asked.append("trainer.max_steps")
    return overlaid(stored, requested, (*_OF_THE_COMMAND, *asked))


def overlaid(below: Config, above: Config, keys: Iterable[str]) -> Config:
    """Copy one config, with these dotted keys or sections as another has them."""
    merged = with_defaults(below)
    for key in keys:
        _copy_key(above, merged, key)
    return merged


def _copy_key(source: Config, target: Config, key: str) -> None:
    name, _, rest = key.partition(".")
    if rest and isinstance(source.get(name), dict) and isinstance(target.get(name), dict):
        _copy_key(source[name], target[name], rest)
    elif name in source:
        target[name] = deepcopy(source[name])
    else:
        target.pop(name, None)
