"""Reads a fairseq checkpoint's weights and options, without running any of its code."""

import argparse
import pickle
import pickletools
import re
import warnings
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

from nat_lightning.base.errors import UserError

# Checkpoints hold configs, their type annotations, meters and NumPy numbers. None of these classes
# is imported or called: each is read as a `_Record`.
_RECORDED_MODULES = re.compile(r"(omegaconf|fairseq|typing|numpy)(\.\w+)*|fairseq_plugin\..*")
_RECORDED = (
    *(f"builtins.{name}" for name in ("bool", "dict", "float", "int", "list", "str", "tuple")),
    *("builtins.getattr", "builtins.type", "_operator.getitem", "pathlib.PosixPath"),
)
_LEGACY_PICKLES = 4  # before torch 1.6, a file was three small pickles and then the object's


class _Record:
    """Stands in for an object, and only keeps what it would have been made from."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


@dataclass(frozen=True)
class Checkpoint:
    """What an import needs of a checkpoint."""

    weights: dict[str, Tensor]
    options: dict[str, Any]  # the model's, named as flags are, with `task` and the languages
    # The keys of the other sections of `cfg`. None if the model's own options cannot be told.
    other_keys: set[str] | None

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        """Read a checkpoint that holds `cfg` or the older `args`."""
        stored = _load(path)
        try:
            weights = {name: each.detach() for name, each in stored["model"].items()}
            if stored.get("args") is not None:
                return cls(weights, dict(_plain(stored["args"])), None)
            cfg = _plain(stored["cfg"])
            model, task = _resolved(_flat(cfg["model"]), cfg), cfg.get("task") or {}
            options = {key: task.get(key) for key in ("source_lang", "target_lang")}
            options |= {"task": task.get("_name"), "arch": model.get("_name")}
            options |= {key: value for key, value in model.items() if value is not None}
            others = [each for key, each in cfg.items() if key != "model" and type(each) is dict]
            keys = set(cfg).union(*others)
            # `model` often repeats every flag, and only the other sections say whose each is.
            return cls(weights, options, None if "lr" in model.keys() - keys else keys)
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
            raise UserError(
                f"{path} is not a fairseq checkpoint, which holds the weights as `model` and "
                "their options as `cfg` or `args`."
            ) from None


def _load(path: Path) -> Any:
    if not path.is_file():
        raise UserError(f"There is no checkpoint file at {path}.")
    is_archive = zipfile.is_zipfile(path)
    try:
        allowed: list[Any] = [argparse.Namespace, (lambda *_: {}, "collections.defaultdict")]
        allowed += [(_Record, name) for name in (*_RECORDED, *_recorded_names(path, is_archive))]
        with torch.serialization.safe_globals(allowed), warnings.catch_warnings(action="ignore"):
            return torch.load(path, "cpu", weights_only=True, mmap=is_archive)
    except PermissionError as fault:
        raise UserError(f"Cannot read {path}: {fault.strerror}.") from None
    except Exception as fault:  # a damaged pickle can raise nearly anything
        refused = isinstance(fault, pickle.UnpicklingError) and re.search(
            r"GLOBAL (\S+)", str(fault)
        )
        if refused:
            raise UserError(
                f"{path} holds a {refused[1]}, which could run code, so it is not loaded. If you "
                "trust the file, save it again with only its `model` and its `cfg` or `args`."
            ) from None
        raise UserError(f"{path} is truncated, damaged or not a PyTorch checkpoint.") from None


def _recorded_names(path: Path, is_archive: bool) -> set[str]:
    """Find the classes of `_RECORDED_MODULES` that the file names, without unpickling it."""

    def scan(stream: IO[bytes]) -> set[str]:
        named = (str(name) for code, name, _ in pickletools.genops(stream) if code.name == "GLOBAL")
        return {n.replace(" ", ".") for n in named if _RECORDED_MODULES.fullmatch(n.split(" ")[0])}

    if not is_archive:
        with path.open("rb") as stream:
            return {name for _ in range(_LEGACY_PICKLES) for name in scan(stream)}
    with zipfile.ZipFile(path) as archive:
        (member,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
        with archive.open(member) as packed:
            return scan(packed)


def _plain(value: Any) -> Any:
    """Turn namespaces and the records of OmegaConf's nodes into dicts, lists and values."""
    if isinstance(value, argparse.Namespace):
        value = vars(value)
    if isinstance(value, _Record):
        if isinstance(value.state, dict):
            return _plain(value.state.get("_content", value.state.get("_val", value.state)))
        return _plain(value.arguments[-1]) if value.arguments else None  # as an enum's value
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _flat(model: dict[str, Any]) -> dict[str, Any]:
    """Name the options of a nested config as flags are: encoder.layers is encoder_layers."""
    groups = [key for key in ("encoder", "decoder", "quant_noise") if type(model.get(key)) is dict]
    flat = {key: value for key, value in model.items() if key not in groups}
    return flat | {f"{group}_{key}": each for group in groups for key, each in model[group].items()}


def _resolved(options: dict[str, Any], cfg: dict[str, Any]) -> dict[str, Any]:
    """Replace each value like ${model.decoder.embed_dim} by the one that it names."""

    def resolve(value: Any) -> Any:
        if not (isinstance(value, str) and (match := re.fullmatch(r"\$\{([\w.]+)\}", value))):
            return value
        found: Any = cfg
        for key in match[1].split("."):
            found = found.get(key) if isinstance(found, dict) else None
        return resolve(found)

    return {key: resolve(value) for key, value in options.items()}
