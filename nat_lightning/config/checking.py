"""Checks every key of a resolved config against the schema, before any work is done."""

import difflib
import inspect
import re
from collections.abc import Callable, Iterable
from dataclasses import Field, dataclass, replace
from functools import cache
from typing import Any

from hydra._internal.utils import _locate

from nat_lightning.base.errors import UserError
from nat_lightning.base.plugins import import_local_plugins
from nat_lightning.base.settings import Setting, settings_of
from nat_lightning.config.schema import COMMANDS, DECODE_KEYS, MODEL_ALIASES
from nat_lightning.store.run_folder import flatten

_BATCH = (
    "Batches are counted in tokens: data.tokens_per_update sets an update's size, and "
    "data.micro_batch_tokens a forward pass's. Gradients are accumulated to match."
)
_RESUME = "Rerun the command with the same run_dir to resume, or start from a model with init_from."
_DEVICES = "Use trainer.devices and trainer.num_nodes. More than one device trains with DDP."
_VALIDATE = "Use trainer.validate_every, which counts updates."
# By the last part of the key, for nat-train.
_OUR_NAMES = {
    **dict.fromkeys(("val_check_interval", "check_val_every_n_epoch"), _VALIDATE),
    **dict.fromkeys(("gradient_clip_val", "gradient_clip_algorithm"), "Use optim.clip_norm."),
    **dict.fromkeys(("accumulate_grad_batches", "batch_size", "max_tokens", "update_freq"), _BATCH),
    **dict.fromkeys(("ckpt_path", "resume_from_checkpoint"), _RESUME),
    **dict.fromkeys(("strategy", "gpus"), _DEVICES),
    **dict.fromkeys(("early_stopping", "EarlyStopping"), "Use trainer.patience."),
    "log_every_n_steps": "Use trainer.log_every.",
    "every_n_train_steps": "Use trainer.save_every.",
    "save_top_k": "Use trainer.keep_best.",
    "default_root_dir": "Use run_dir.",
    "learning_rate": "Use optim.lr, and optim.muon_lr for the matrices that Muon trains.",
    "max_update": "Use trainer.max_steps.",
    "seed_everything": "Use seed.",
    "logger": "Choose a logger with logger=NAME.",
    "num_workers": "Batches are cut from prepared data, without worker processes.",
    "precision": "Use trainer.precision, which is auto, bf16, fp16 or fp32.",
}
_PRECISIONS = {
    "bf16-mixed": "bf16",
    "16-mixed": "fp16",
    "16": "fp16",
    "32": "fp32",
    "32-true": "fp32",
}


def not_a_setting(key: str, command: str, others: Iterable[str] = ()) -> str:
    """Write the message for an unknown key. It may suggest one of the schema's, or of `others`."""
    refusal, name = f"{key} is not a setting.", key.rpartition(".")[2]
    if f"{key}.".startswith("model.search."):
        return (
            f"{refusal} Choose a search with decode.search=NAME, or make it the model's default "
            "with model.decoding.search=NAME."
        )
    if key.startswith(("experiment.", "sweep.", "recipe.")):
        return f"{refusal} The first line of its file must be: # @package _global_"
    if command == "train" and key in MODEL_ALIASES:
        return f"{key} is not a setting of this model: nothing in its config reads it."
    if command == "train" and name in _OUR_NAMES:
        return f"{refusal} {_OUR_NAMES[name]}"
    aliases = MODEL_ALIASES if command == "train" else ()
    known = [each for each in (*COMMANDS[command].keys, *aliases, *others) if each != key]
    nearest = _nearest(key, known)
    return (
        f"{refusal} Did you mean {nearest}?" if nearest else f"{refusal} See --help for the keys."
    )


def value_hint(key: str, value: object) -> str:
    """Return a sentence to add to the refusal of a value that Lightning would take, or nothing."""
    if key.rpartition(".")[2] == "precision" and str(value) in _PRECISIONS:
        return f" Lightning's {value} is {key}={_PRECISIONS[str(value)]} here."
    if key == "trainer.accelerator" and str(value).startswith("cuda:"):
        return f" To choose a GPU, use 'trainer.devices=[{str(value).removeprefix('cuda:')}]'."
    return ""


def _nearest(key: str, known: list[str]) -> str | None:
    """Find the key that was meant: a similar name in its section, or the same name in another."""
    section, dot, name = key.rpartition(".")
    siblings = [each.rpartition(".")[2] for each in known if each.rpartition(".")[0] == section]
    namesakes = [each for each in known if each.rpartition(".")[2] == name]
    found = (
        [section + dot + each for each in difflib.get_close_matches(name, siblings, 1, 0.8)]
        or difflib.get_close_matches(key, namesakes, 1, 0)
        or [section + dot + each for each in difflib.get_close_matches(name, siblings, 1, 0.6)]
        or difflib.get_close_matches(key, known, 1, 0.85)
    )
    return found[0] if found else None


_INTERPOLATION = re.compile(r"""\$\{\s*(?:oc\.[a-z.]+:\s*['"]?)?(\.*)([\w.-]+)""")
_HYDRA_ARGUMENTS = ("_target_", "_partial_", "_recursive_", "_convert_", "_args_")


def check_config(
    command: str,
    config: dict[str, Any],
    unresolved: dict[str, Any],
    overrides: list[str],
    read_in_files: Callable[[], set[str]],
) -> None:
    """Raise `UserError` for the first unknown key or wrong value. Text for a flag becomes a bool.

    `unresolved` is the same config with its interpolations. `read_in_files` gives the keys that
    any of its files interpolates, even where that was overridden. It is slow, so it is called last.
    """
    keys, ignored = COMMANDS[command].keys, COMMANDS[command].ignored
    typed = [each.partition("=")[0] for each in overrides]
    for key in typed:
        if key.startswith("+") and key.lstrip("+").partition(".")[0] in ignored:
            raise UserError(f"{key.lstrip('+')} is not a setting of nat-{command}.")
    named = {key.lstrip("+") for key in typed}
    by_reference = {f"${{{alias}}}": alias for alias in MODEL_ALIASES}
    values = flatten(unresolved).items()
    aliases = {key: alias for key, value in values if (alias := by_reference.get(str(value)))}
    read = interpolated_keys(unresolved)
    checker = _Checker(command, keys, config, named, aliases, read, cache(read_in_files))
    for_training = replace(checker, command="train", keys=COMMANDS["train"].keys)
    for name in config:
        if name not in ignored:
            checker.check(config, name, str(name))
        elif name != "model":  # `model` is incomplete without a model's file
            for_training.check(config, name, name)


def interpolated_keys(node: Any, key: str = "") -> set[str]:
    """Return the dotted keys that are read by the interpolations in `node`, which lies at `key`."""
    if isinstance(node, dict | list):
        children = node.items() if isinstance(node, dict) else enumerate(node)
        prefix = f"{key}." if key else ""
        return set().union(*(interpolated_keys(v, f"{prefix}{name}") for name, v in children))
    # Each leading dot of a relative key goes up one level.
    return {
        ".".join([*(key.split(".")[: -len(dots)] if dots else []), name])
        for dots, name in _INTERPOLATION.findall(str(node))
    }


@dataclass(frozen=True)
class _Checker:
    command: str
    keys: dict[str, Setting]
    config: dict[str, Any]
    typed: set[str]
    aliases: dict[str, str]  # the short name, such as model.glance_ratio, that a key is read from
    read: set[str]  # the keys that interpolations read
    read_in_files: Callable[[], set[str]]

    def check(self, parent: dict[str, Any], name: str, key: str) -> None:
        value, section = parent[name], key.rpartition(".")[0]
        if section in ("decode", "model.decoding"):
            return self._check_decoding(parent, name, key)
        if declared := self.keys.get(key) or self._family_setting(key):
            parent[name] = _checked(declared, value)
            if key == "model.objective":
                _check_instance(value, key, self.aliases)
            elif key == "callbacks":
                _check_callbacks(value or {})
            if key != "model.decoding":
                return None
        elif not any(each.startswith(f"{key}.") for each in self.keys):
            return self._check_alias(key, value)
        if not isinstance(value, dict):
            raise UserError(f"{key} must be a group of settings, not {value!r}.")
        for inner in value:
            self.check(value, inner, f"{key}.{inner}")
        return None

    def _family_setting(self, key: str) -> Setting | None:
        section, _, name = key.rpartition(".")
        if section != "model.network":
            return None
        from nat_lightning.models.families import own_settings

        own = own_settings(str(self.config["model"]["network"].get("family")))
        if name not in own:
            raise UserError(not_a_setting(key, self.command, (f"{section}.{each}" for each in own)))
        return replace(own[name], key=key)

    def _check_decoding(self, parent: dict[str, Any], name: str, key: str) -> None:
        value, section = parent[name], key.rpartition(".")[0]
        if (declared := COMMANDS[self.command].keys.get(f"decode.{name}")) is None:
            from nat_lightning.search.registry import own_settings

            if (declared := own_settings().get(name)) is None:
                names = [*(each.partition(".")[2] for each in DECODE_KEYS), *own_settings()]
                raise UserError(not_a_setting(key, self.command, (f"{section}.{n}" for n in names)))
        declared = replace(declared, key=key)
        if value is None or (key, value) == ("decode.layers", "all"):
            return
        if section == "decode" and isinstance(value, list):  # a grid
            parent[name] = [each if each is None else _checked(declared, each) for each in value]
        else:
            parent[name] = _checked(declared, value)

    def _check_alias(self, key: str, value: Any) -> None:
        """Refuse a key that the schema lacks, unless it is under `model` and is interpolated."""
        for leaf in (flatten(value, f"{key}.") if isinstance(value, dict) else None) or [key]:
            is_known = key.startswith("model.") and (
                _is_among(leaf, self.read)
                or (leaf not in self.typed and _is_among(leaf, self.read_in_files()))
            )
            if not is_known:
                raise UserError(not_a_setting(leaf, self.command, self.read))


def _is_among(key: str, read: set[str]) -> bool:
    """Tell whether the key, a section that holds it or an element of its list is read."""
    return any(f"{key}.".startswith(f"{each}.") or each.startswith(f"{key}.") for each in read)


def _checked(declared: Setting, value: Any) -> Any:
    """Check a value and return it as given. A flag is converted, since the text `no` is truthy."""
    try:
        checked = declared.checked(value)
    except UserError as fault:
        raise UserError(f"{fault}{value_hint(declared.key, value)}") from None
    return checked if isinstance(checked, bool) and isinstance(value, str) else value


def _check_callbacks(callbacks: dict[str, Any]) -> None:
    running = [str(name) for name, callback in callbacks.items() if callback is not None]
    for name, callback in callbacks.items():
        is_whole = isinstance(callback, dict) and "_target_" in callback
        near = difflib.get_close_matches(str(name), {*running} - {name}, 1, 0.85)
        if near and not is_whole:
            raise UserError(f"callbacks.{name} is not a setting. Did you mean callbacks.{near[0]}?")
        if callback is not None:
            _check_instance(callback, f"callbacks.{name}", {})


def _check_instance(description: Any, key: str, aliases: dict[str, str]) -> None:
    if not isinstance(description, dict) or "_target_" not in description:
        raise UserError(f"{key} needs a _target_: the class to build it from.")
    _check_arguments(description, key, aliases)


def _check_arguments(node: Any, key: str, aliases: dict[str, str]) -> None:
    """Check the arguments beside each `_target_` against that class's signature and settings."""
    if not isinstance(node, dict | list):
        return
    if isinstance(node, dict) and "_target_" in node:
        target = _import_target(str(node["_target_"]), key)
        taken = _parameters(target)
        declared = settings_of(target) if "_section" in getattr(target, "__dict__", {}) else {}
        for name, value in node.items():
            if name in declared and not isinstance(value, dict | list):
                own_key = f"{key}.{name}"
                replace(declared[name], key=aliases.get(own_key, own_key)).checked(value)
            if taken is not None and name not in (*taken, *_HYDRA_ARGUMENTS):
                nearest = difflib.get_close_matches(str(name), taken, 1)
                raise UserError(
                    f"{key}.{name} is not a setting. "
                    + (f"Did you mean {key}.{nearest[0]}? " if nearest else "")
                    + f"{node['_target_']} takes {', '.join(taken) or 'no arguments'}."
                )
    for name, inner in node.items() if isinstance(node, dict) else enumerate(node):
        _check_arguments(inner, f"{key}.{name}", aliases)


def _import_target(target: str, key: str) -> Any:
    """Import a `_target_`, and refuse a class that has settings but lacks their decorator."""
    import_local_plugins()
    try:
        found = _locate(target)
    except (ImportError, ValueError) as fault:
        raise UserError(f"Cannot build {key}: {' '.join(str(fault).split())}") from None
    for name, value in getattr(found, "__dict__", {}).items():
        if isinstance(value, Field):
            raise UserError(
                f"{target} declares the setting {name}, so its class needs the decorator "
                f'@settings("{key}").'
            )
    return found


def _parameters(target: Any) -> list[str] | None:
    """Return the names of the target's parameters, or None if it may take any."""
    try:
        parameters = inspect.signature(target).parameters.values()
    except (TypeError, ValueError):  # some built-in classes have no signature
        return None
    if any(each.kind is each.VAR_KEYWORD for each in parameters):
        return None
    return [each.name for each in parameters]
