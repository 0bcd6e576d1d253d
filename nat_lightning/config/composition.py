"""Composes a command's config from the schema's defaults, YAML files and overrides."""

import difflib
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml
from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins import file_config_source
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.config_source import ConfigResult
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from nat_lightning.base.errors import UserError, missing_extra
from nat_lightning.base.plugins import config_dirs, config_packages
from nat_lightning.base.settings import checked_argument, settings_of
from nat_lightning.config.checking import check_config, interpolated_keys, not_a_setting
from nat_lightning.config.launchers import parallel_jobs, slurm_gpus
from nat_lightning.config.overrides import as_typed, with_keys_added
from nat_lightning.config.schema import COMMANDS
from nat_lightning.search.decoding import Decoding
from nat_lightning.store.run_folder import flatten

CONFIGS = "nat_lightning.conf"
HYDRA_VERSION = "1.3"
_EXTRAS = {"hydra/launcher": "launchers", "hydra/sweeper": "optuna"}


def compose_config(command: str, overrides: Iterable[str] = ()) -> dict[str, Any]:
    """Compose, resolve and check the config of a command such as "train", from its overrides.

    It leaves Hydra's global state as it was, so it can be called within another Hydra application.
    """
    keys = COMMANDS[command].keys
    arguments = with_keys_added([as_typed(each, keys, False) for each in overrides], keys)
    composer = Composer(command, command)
    with composer.explaining_errors(), composer.composed(arguments) as config:
        return composer.checked(config)


@contextmanager
def keeping_hydras_state() -> Iterator[None]:
    """Set up Hydra for the block, and then restore its globals."""
    setup_globals()
    base = version.VersionBase.instance()
    before = HydraConfig.instance().cfg, base.version_base
    version.setbase(HYDRA_VERSION)
    try:
        yield
    finally:
        HydraConfig.instance().cfg, base.version_base = before


class UserConfigs(SearchPathPlugin):
    """Puts plug-in packages and the user's config folders on Hydra's search path, after ours."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        places = [f"pkg://{name}" for name in config_packages()]
        places += [f"file://{path}" for path in config_dirs()]
        present = {each.path for each in search_path.get_path()}
        for place in (place for place in places if place not in present):
            if any(each.provider == "schema" for each in search_path.get_path()):
                search_path.prepend("user", place, SearchPathQuery(provider="schema"))
            else:
                search_path.append("user", place)


class FileConfigSource(file_config_source.FileConfigSource):
    """Reads users' YAML files, whose `# @package` line Hydra misses behind a byte-order mark.

    Hydra lets a source be replaced only by a class of the same name.
    """

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        try:
            result = super().load_config(config_path)
        except UnicodeDecodeError:
            raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        result.header = self._get_header_dict(path.read_text(encoding="utf-8-sig"))
        return result


@dataclass(frozen=True)
class Composer:
    """Composes and checks the configs of one command. A launcher can pickle it."""

    command: str
    config_name: str
    config_path: str = f"pkg://{CONFIGS}"
    replayed: dict[str, Any] | None = None  # a run's config, in place of our YAML files
    command_line: str = ""  # as the user typed it

    @classmethod
    def replaying(cls, stored: dict[str, Any]) -> Self:
        """Compose nat-train's config from a run's own. No text in it is interpolated."""
        below = ["shared/hydra", "nat_schema/train", "_self_", {"logger": None}, {"launcher": None}]
        text = json.dumps({key: stored[key] for key in stored if key != "hydra"}, default=str)
        values = json.loads(text.replace("${", "\\\\${"))
        ConfigStore.instance().store("nat_replay", {"defaults": below, **values})
        return cls("train", "nat_replay", replayed=stored)

    def loader(self) -> ConfigLoaderImpl:
        search_path = create_config_search_path(self.config_path)
        UserConfigs().manipulate_search_path(search_path)
        return ConfigLoaderImpl(search_path)

    @contextmanager
    def composed(self, overrides: list[str], mode: RunMode = RunMode.RUN) -> Iterator[DictConfig]:
        """Yield the unresolved config. In the block, `HydraConfig` describes it, as in a job."""
        with keeping_hydras_state():
            config = self.loader().load_configuration(self.config_name, overrides, mode)
            HydraConfig.instance().set_config(config)
            yield OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])

    def checked(self, composed: DictConfig) -> dict[str, Any]:
        """Resolve the config of the current job, and refuse an unknown key or a wrong value."""
        config, typed = resolved(composed), list(HydraConfig.get().overrides.task)
        unresolved: Any = OmegaConf.to_container(composed)
        check_config(self.command, config, unresolved, typed, self._read_in_files)
        return config

    def groups(self) -> dict[str, tuple[str | None, list[str]]]:
        """Return the current job's groups, each with its chosen option and all its options."""
        chosen, loader = HydraConfig.get().runtime.choices, self.loader()
        hidden = ("hydra/", "budget", "tuned", "trainer")
        names = [name for name in chosen if not name.startswith(hidden)]
        return {name: (chosen[name], loader.get_group_options(name)) for name in reversed(names)}

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Turn the errors of Hydra, OmegaConf and YAML into a `UserError`."""
        try:
            yield
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as fault:
            raise UserError(self._explain(fault)) from None

    def _read_in_files(self) -> set[str]:
        """Find the keys that the job's files read, even where a later file replaces the reader."""
        if self.replayed is not None:  # whose short names were read when it was first composed
            return {*flatten(self.replayed)}
        loader, overrides = self.loader(), HydraConfig.get().overrides
        arguments = [*overrides.hydra, *overrides.task]
        _, files = loader._parse_overrides_and_create_caching_repo(self.config_name, arguments)
        read: set[str] = set()
        for each in loader.compute_defaults_list(self.config_name, arguments, RunMode.RUN).defaults:
            if (found := files.load_config(str(each.config_path))) is not None:
                read |= interpolated_keys(OmegaConf.to_container(found.config), each.package or "")
        return read

    def _explain(self, fault: Exception) -> str:
        text = str(fault).strip()
        if isinstance(fault, MissingConfigException) and fault.options:
            group, _, name = str(fault.missing_cfg_file).rpartition("/")
            nearest = difflib.get_close_matches(name, fault.options, 1, 0.75)
            if group in _EXTRAS and not nearest:
                return missing_extra(f"the {name} {group.partition('/')[2]}", _EXTRAS[group])
            return (
                f"There is no {group}={name}. Choose from: {', '.join(fault.options)}. For a file "
                f"of your own, add --config-dir with the folder that holds {group}/{name}.yaml."
            )
        if unknown := re.match(r"Could not override '(.+?)'\.", text):
            with self.composed([]) as usual:
                values: Any = OmegaConf.to_container(usual)
                return not_a_setting(unknown[1], self.command, [*flatten(values), *self.groups()])
        return " ".join(text.partition("Config search path")[0].split())


def resolved(composed: DictConfig) -> dict[str, Any]:
    """Turn a composed config into plain values, with its interpolations filled in."""
    if missing := sorted(OmegaConf.missing_keys(composed)):
        raise UserError(f"{missing[0]}=... is required. See --help.")
    config: Any = OmegaConf.to_container(composed, resolve=True)
    return dict(config)


def _defaults(command: str) -> DictConfig:
    """Return the schema's defaults, without the size and network switches that YAML files set."""
    node = OmegaConf.create()
    for key, each in COMMANDS[command].keys.items():
        if not key.startswith(("size.", "model.network.")) or key.endswith(
            (".family", ".feedback")
        ):
            OmegaConf.update(node, key, "???" if each.default is ... else each.default)
    return node


def _choose(switch: object, if_true: object, if_false: object) -> object:
    return if_true if checked_argument("A switch", switch, bool) else if_false


def _register() -> None:
    OmegaConf.register_new_resolver("nat.if", _choose, replace=True)
    OmegaConf.register_new_resolver("nat.parallel_jobs", parallel_jobs, replace=True)
    OmegaConf.register_new_resolver("nat.slurm_gpus", slurm_gpus, replace=True)
    SourcesRegistry.instance().types["file"] = FileConfigSource
    store = ConfigStore.instance()
    for command in COMMANDS:
        store.store(command, _defaults(command), "nat_schema", package="_global_")
    store.store("decode", dict.fromkeys(settings_of(Decoding)), "nat_schema", package="decode")


_register()
