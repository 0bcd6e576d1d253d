"""What a job is given, what a run records of that, and the replay of a stored run."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from nat_lightning.base.errors import UserError, warn
from nat_lightning.base.plugins import plugin_versions
from nat_lightning.base.terminal import copying_notes
from nat_lightning.config.composition import Composer
from nat_lightning.config.overrides import typed_values
from nat_lightning.config.schema import MODEL_ALIASES
from nat_lightning.store.files import read_versioned, write_bytes, write_versioned
from nat_lightning.store.identity import MadeFrom, Source
from nat_lightning.store.ownership import OwnFiles
from nat_lightning.store.run_folder import RunFolder, flatten
from nat_lightning.version import __version__

COMMAND = "command.json"
TEACHERS = "teachers.json"  # in the folder that holds teacher/ and distilled/


@dataclass(frozen=True)
class Invocation:
    """What a task is given for one job."""

    composer: Composer
    config: dict[str, Any]  # checked and resolved, with run_dir set to this job's own folder
    composed: DictConfig  # the same with its interpolations
    hydra: Any  # Hydra's own settings for the job
    sweep_folder: Path | None = None
    swept: dict[str, str] = field(default_factory=dict)  # what sets it apart in its sweep

    @classmethod
    def of(cls, composer: Composer, composed: DictConfig) -> Self:
        """Check the config that Hydra has just composed."""
        return cls(composer, composer.checked(composed), composed, HydraConfig.get())

    @property
    def typed(self) -> dict[str, str]:
        """What the user, or the sweep, set by name."""
        return typed_values(self.hydra.overrides.task)

    @property
    def sweep(self) -> str | None:
        """The name of the sweep's folder."""
        return None if self.sweep_folder is None else self.sweep_folder.name

    def record(self, is_teacher: bool = False) -> dict[str, Any]:
        """Return what a run keeps of how it was started, as plain values for `recording`."""
        command = {
            "command": self.composer.command_line,
            "working_folder": self.hydra.runtime.cwd,
            "groups": dict(self.hydra.runtime.choices),
            "is_teacher": is_teacher,
            "release": __version__,
            "plugins": plugin_versions(targets_in(self.config)),
        }
        files = {"config": self.composed, "hydra": {"hydra": self.hydra}}
        files["overrides"] = self.hydra.overrides.task
        return {"command": command, "hydra": {k: OmegaConf.to_yaml(v) for k, v in files.items()}}


@contextmanager
def recording(run: RunFolder, record: dict[str, Any]) -> Iterator[None]:
    """Write command.json and .hydra/, and copy the block's warnings and log lines to train.log."""
    with OwnFiles(run.path, "command").replacing(set_aside=True) as partial:
        write_versioned(partial / COMMAND, "command", record["command"])
        for name, text in record["hydra"].items():
            write_bytes(partial / ".hydra" / f"{name}.yaml", text.encode())
    run.log_line(f"Command: {record['command']['command']}")
    with copying_notes(run.log_line):
        yield


def recorded_command(run: Path) -> dict[str, Any] | None:
    """Read a run's command.json, or return None if it is missing or damaged."""
    with suppress(UserError):
        return read_versioned(run / COMMAND, "command")
    return None


def replayed_config(folder: Path, typed: list[str]) -> dict[str, Any] | None:
    """Read config.yaml to make its run again, or return None if it is not a run's."""
    run = RunFolder(folder.parent if folder.name == ".hydra" else folder)
    config = run.read_config() if run.config.is_file() else {}
    values = flatten(config)
    if "defaults" in config or not {"run_dir", "model.objective._target_"} <= values.keys():
        return None
    if run.config_file.changed([run.config]):
        _refuse_edited_short_names(run, values)
    old_folder, config["run_dir"] = Path(config["run_dir"]), str(run.path)
    config["init_from"] = _moved(config["init_from"], old_folder, run.path)
    for key in ("dir", "distilled", "codes"):
        config["data"][key] = _moved(config["data"][key], old_folder, run.path)
    _refuse_other_inputs(run, config, typed_values(typed))
    now = plugin_versions(targets_in(config))
    for name, version in (recorded_command(run.path) or {}).get("plugins", {}).items():
        if now.get(name, version) != version:
            warn(f"{run.path} was made with {name} {version}, and this is {now[name]}.")
    return config


def _refuse_other_inputs(run: RunFolder, config: dict[str, Any], typed: Collection[str]) -> None:
    """Refuse a parent or a distilled corpus that is of other weights than the run was made from."""
    was, now = (run.readable_results() or {}).get("made_from") or {}, {}
    with suppress(UserError):  # the job says what is wrong with a distilled corpus
        now = MadeFrom.of(config, data_fingerprint="").stored()
    for role, key in (("parent", "init_from"), ("teacher", "data.distilled")):
        old, new = was.get(role), now.get(role)
        if old and new and key not in typed and not Source(**old).may_be(Source(**new)):
            raise UserError(
                f"{run.path} had a {role} with other weights than that of {flatten(config)[key]} "
                f"now. Say where its own is with {key}=DIR."
            )


def _refuse_edited_short_names(run: RunFolder, values: dict[str, Any]) -> None:
    """A stored config has no interpolations, so a short name's value must be there in full too."""
    acting = ("model.objective.", "model.network.", "model.trained_for.")
    passed_on = [value for key, value in values.items() if key.startswith(acting)]
    for key in (key for key in MODEL_ALIASES if key in values and values[key] not in passed_on):
        raise UserError(
            f"{key} in {run.config} has no effect. Remove it, and change the key under "
            "model.objective or model.network that has the run's value."
        )


def _moved(path: str | None, old_run: Path, run: Path) -> str | None:
    """Find an input that has moved with its run, as a sweep's teacher does."""
    if path is None:
        return None
    beside = (run / os.path.relpath(path, old_run)).resolve()
    is_ours = (beside.parent / TEACHERS).exists()
    return str(beside) if beside.exists() and (is_ours or not Path(path).exists()) else path


def targets_in(config: dict[str, Any]) -> list[str]:
    """Return the classes that a config instantiates."""
    return [str(value) for key, value in flatten(config).items() if key.endswith("._target_")]
