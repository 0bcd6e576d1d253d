"""An objective as plain values in a checkpoint. Only our own are rebuilt from them."""

import importlib
import inspect
import pkgutil
from functools import cache
from typing import Any

from nat_lightning import objectives
from nat_lightning.objectives.losses import Objective


def describe_objective(part: Any) -> Any:
    """Write an objective as nested plain values, like its config. A user's part is only named."""
    if part is None or type(part) in (bool, int, float, str):
        return part
    named = part if inspect.isroutine(part) else type(part)
    target = f"{named.__module__}.{named.__qualname__}"
    arguments = vars(part) if target in built_in_classes() else {}
    return {
        "_target_": target,
        **{name: describe_objective(value) for name, value in arguments.items()},
    }


def rebuild_objective(description: Any) -> Objective | None:
    """Make the described objective, or return None if any part of it is not built in."""
    try:
        return _rebuild(description)  # type: ignore[no-any-return]
    except (KeyError, TypeError):
        return None


def _rebuild(description: Any) -> Any:
    if not isinstance(description, dict):
        return description
    arguments = {name: _rebuild(each) for name, each in description.items() if name != "_target_"}
    return built_in_classes()[description["_target_"]](**arguments)


@cache
def built_in_classes() -> dict[str, type]:
    """Find our objectives and reveal rules by import path: their package's callable classes."""
    package = f"{objectives.__name__}."
    return {
        f"{module.name}.{name}": kind
        for module in pkgutil.iter_modules(objectives.__path__, package)
        for name, kind in inspect.getmembers(importlib.import_module(module.name), inspect.isclass)
        if kind.__module__.startswith(package) and "__call__" in vars(kind)
    }
