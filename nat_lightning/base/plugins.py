"""Finds families, searches and configs by name: ours, an installed package's, or a local file's.

Only code that the user has installed or pointed to is imported. A stored model holds names, and
never a path to import.
"""

from __future__ import annotations

import hashlib
import importlib
import logging
import os
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from nat_lightning.base.errors import UserError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

Item = TypeVar("Item")

# Lists config folders as PATH does. Child processes inherit it, and so find the same plug-ins.
CONFIG_DIRS = "NAT_CONFIG_DIR"
_OUR_PACKAGE = "nat-lightning"


class Registry(Generic[Item]):
    """The things of one kind. Each is imported through its entry point when first asked for."""

    def __init__(self, kind: str, group: str) -> None:
        self._kind, self._group = kind, group
        self._items: dict[str, Item] = {}
        self._modules: dict[str, str] = {}

    def add(self, name: str, item: Item, module: str) -> None:
        """Register `item`, which `module` defines. Refuses a name that belongs to another."""
        declared = _entry_points(self._group).get(name)
        owner = self._modules.get(name) or (declared.module if declared else module)
        if not f"{module}.".startswith(f"{owner}."):
            raise UserError(
                f"{module} registers a {self._kind} named {name}, but {owner} has that name. "
                "Choose another."
            )
        self._items[name], self._modules[name] = item, module

    def get(self, name: str, provider: str | None = None) -> Item:
        """Return the item of that name. `provider` is where a stored model says it came from."""
        if name not in self._items:
            if declared := _entry_points(self._group).get(name):
                show_log_of(declared.module)
                declared.load()
            else:
                import_local_plugins()
        if name not in self._items:
            raise UserError(self._missing(name, provider))
        return self._items[name]

    def names(self) -> list[str]:
        import_local_plugins()
        return sorted({*_entry_points(self._group), *self._items})

    def provider(self, name: str) -> str | None:
        """Return the package or the file that a user needs for `name`, or None if it is ours."""
        self.get(name)
        declared = _entry_points(self._group).get(name)
        if declared is None or declared.dist is None:
            return f"{self._modules[name]}.py"
        return None if declared.dist.name == _OUR_PACKAGE else declared.dist.name

    def _missing(self, name: str, provider: str | None) -> str:
        if declared := _entry_points(self._group).get(name):
            return f"The entry point {declared.value} registers no {self._kind} named {name}."
        if not _entry_points(self._group):
            return f"No {self._kind} is installed, not even ours. Install nat-lightning again."
        if provider is None:
            return (
                f"There is no {self._kind} named {name}. Choose from: {', '.join(self.names())}. "
                "For your own, install its package or add --config-dir."
            )
        needs = f"This model needs the {self._kind} {name}, from"
        if provider.endswith(".py"):
            return (
                f"{needs} the file {provider}. Give the folder that holds plugins/{provider} as "
                f"--config-dir or {CONFIG_DIRS}, or import the file first."
            )
        return f"{needs} the package {provider}. Install that package to load it."


def use_config_dir(folder: str | Path) -> None:
    """Use the plug-ins in `folder`/plugins, in this process and in those that it starts."""
    path = Path(folder).expanduser().resolve()
    if not path.is_dir():
        raise UserError(f"--config-dir {folder} is not a folder.")
    os.environ[CONFIG_DIRS] = os.pathsep.join(dict.fromkeys(map(str, [*config_dirs(), path])))
    import_local_plugins()


def config_dirs() -> list[Path]:
    """Return the user's config folders, from --config-dir and the environment."""
    folders = os.environ.get(CONFIG_DIRS, "").split(os.pathsep)
    return [Path(each).expanduser().resolve() for each in folders if each]


def config_packages() -> list[str]:
    """Return the installed packages that add YAML files to Hydra's search path."""
    return sorted(each.module for each in _entry_points("nat_lightning.configs").values())


def import_local_plugins() -> None:
    """Import each config folder's plugins/*.py under its own name, which `_target_` can use."""
    for path in _local_files("[!._]*.py"):
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        show_log_of(path.stem)
        module: Any = importlib.import_module(path.stem)
        if Path(getattr(module, "__file__", None) or "").resolve() != path.resolve():
            raise UserError(f"{path} has the name of another Python module. Rename it.")


def _local_files(pattern: str) -> list[Path]:
    return [path for folder in config_dirs() for path in sorted(folder.glob(f"plugins/{pattern}"))]


def show_log_of(module: str) -> None:
    """Let a plug-in's package log at the level INFO, unless it has been given another level."""
    logger = logging.getLogger(module.partition(".")[0])
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)


def plugin_versions(targets: Iterable[str] = ()) -> dict[str, str]:
    """Return the version of each installed plug-in, and a checksum of each local one.

    The packages that hold the classes `targets` count as plug-ins too.
    """
    from importlib.metadata import distributions, packages_distributions

    modules = {each.partition(".")[0] for each in targets} - {"nat_lightning"}
    owners = packages_distributions() if modules else {}
    named = {name for module in modules for name in owners.get(module, [])}
    versions = {
        each.name: each.version
        for each in distributions()
        if any(point.group.startswith("nat_lightning.") for point in each.entry_points)
        or (named and each.name in named)
    }
    versions.pop(_OUR_PACKAGE, None)
    for path in _local_files("*.py"):
        versions[path.name] = f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()[:16]}"
    return versions


@cache
def _entry_points(group: str) -> dict[str, EntryPoint]:
    from importlib.metadata import entry_points  # slow to import, and an export needs none

    found: dict[str, EntryPoint] = {}
    for each in entry_points(group=group):
        if found.setdefault(each.name, each).value != each.value:
            raise UserError(
                f"Both {found[each.name].value} and {each.value} are installed as {each.name} in "
                f"{group}. Rename or uninstall one of them."
            )
    return found
