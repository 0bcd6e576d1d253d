"""Runs a task as a Hydra application: one job, or a sweep with a folder for each job."""

import os
import re
import shlex
import signal
import sys
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

import hydra
from hydra._internal.utils import get_args_parser
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from nat_lightning.base.cores import keep_within_quota
from nat_lightning.base.errors import Interrupted, UserError
from nat_lightning.base.plugins import use_config_dir
from nat_lightning.base.terminal import reporting_errors, say, take_notes
from nat_lightning.config.composition import CONFIGS, HYDRA_VERSION, Composer, UserConfigs
from nat_lightning.config.overrides import (
    as_typed,
    in_quotes,
    quoted,
    typed_values,
    with_keys_added,
)
from nat_lightning.config.reference import help_page
from nat_lightning.config.schema import COMMANDS
from nat_lightning.launch.invocation import Invocation, replayed_config
from nat_lightning.launch.ranks import stop_workers
from nat_lightning.launch.sweeps import Sweep, Task
from nat_lightning.version import __version__

__all__ = ["Invocation", "run_app"]


def run_app(
    command: str,
    task: Task,
    shared_by_jobs: tuple[str, ...] = (),
    run_sweep: Callable[[Sweep, Task], None] = Sweep.run,
) -> None:
    """Run `task` on the command line. Jobs that differ only in `shared_by_jobs` share a folder."""
    # argparse wants the overrides in one run, with no flag between them.
    typed = [each for each in sys.argv[1:] if each[:1] != "-" and ("=" in each or each[:1] == "~")]
    flags = [each for each in sys.argv[1:] if each not in typed]
    if "--version" in flags:
        return print(f"nat-lightning {__version__}")
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises its errors, and we explain them
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, _interrupt)
    with reporting_errors():
        options = _parse_flags(flags)
        take_notes()  # of an earlier command in this process
        composer, keys = _composer(command, options, typed), COMMANDS[command].keys
        composer = replace(composer, command_line=shlex.join([f"nat-{command}", *sys.argv[1:]]))
        typed = _with_run_dir(typed)
        with composer.explaining_errors():
            hydras = _hydra_config(composer, typed)
            is_sweep = options.multirun or hydras.mode == RunMode.MULTIRUN
            if "BasicLauncher" in hydras.launcher._target_:
                keep_within_quota()
            arguments = [as_typed(each, keys, is_sweep) for each in typed]
            if not is_sweep:
                arguments += _run_dir_of_files(hydras, typed)
            # A sweeper knows that an argument replaces one of its own only if they are spelt alike.
            arguments = with_keys_added(arguments, keys, hydras.sweeper.get("params") or ())
            if options.help:
                return print(help_page(composer, arguments))
            if options.cfg:
                _check_if_complete(composer, arguments)
            is_shown = options.cfg or options.info or options.hydra_help or options.shell_completion
            if is_shown or not is_sweep:
                return _run_alone(composer, task, [*arguments, *flags])
            sweep = Sweep.of(composer, hydras.sweeper, typed, arguments, shared_by_jobs)
            sweep.check()
            run_sweep(sweep, task)


def _parse_flags(flags: list[str]) -> Namespace:
    options, unknown = get_args_parser().parse_known_args(flags)
    if strays := [*unknown, *options.overrides]:
        raise UserError(
            f"{strays[0]} is not understood. This command takes key=value, with no dashes or "
            "spaces. See --help for examples and the keys."
        )
    return options


def _with_run_dir(typed: list[str]) -> list[str]:
    """Take hydra.run.dir for run_dir. Hydra would make that folder before any check."""
    renamed = [re.sub(r"^\+*hydra\.run\.dir=", "run_dir=", each) for each in typed]
    if renamed != typed and len({each for each in renamed if each.startswith("run_dir=")}) > 1:
        raise UserError("hydra.run.dir is another name for run_dir. Give only one of them.")
    return renamed


def _run_dir_of_files(hydras: Any, typed: list[str]) -> list[str]:
    """Do the same for a hydra.run.dir that a YAML file sets."""
    given: Any = OmegaConf.to_container(hydras.run)
    if given["dir"] == ".":
        return []
    named = [] if "run_dir" in typed_values(typed) else [f"run_dir={in_quotes(given['dir'])}"]
    return [*named, "hydra.run.dir=."]


def _composer(command: str, options: Namespace, typed: list[str]) -> Composer:
    if folder := options.config_dir:
        use_config_dir(folder)
        for file in Path(folder).rglob("*.yaml"):
            if (files(CONFIGS) / str(file.relative_to(folder))).is_file():
                say(f"warning: {file} is ignored, since a built-in config has its name. Rename it.")
    path, name = options.config_path or f"pkg://{CONFIGS}", options.config_name or command
    if "://" not in path:
        path = Path(path).expanduser().resolve()
        is_stored = command == "train" and name.removesuffix(".yaml") == "config"
        if stored := is_stored and replayed_config(path, typed):
            return Composer.replaying(stored)
    return Composer(command, name, str(path))


def _hydra_config(composer: Composer, typed: list[str]) -> Any:
    """Compose Hydra's own settings, which a group such as sweep=table1 can change."""
    keys = COMMANDS[composer.command].keys
    names = (each.lstrip("+~").partition("=")[0] for each in typed)
    arguments = [
        quoted(each)
        for each, name in zip(typed, names, strict=True)
        if name not in (*keys, "hydra.sweep.dir") and ("." not in name or name.startswith("hydra."))
    ]
    with composer.composed(arguments, RunMode.MULTIRUN):
        return HydraConfig.get()


def _check_if_complete(composer: Composer, arguments: list[str]) -> None:
    """Keep --cfg from printing a misspelt key as if it counted. It may print missing ones."""
    with composer.composed(arguments) as composed:
        if not OmegaConf.missing_keys(composed):
            composer.checked(composed)


def _run_alone(composer: Composer, task: Task, arguments: list[str]) -> None:
    """Have Hydra run one job, or show what its flags ask for."""

    @hydra.main(version_base=HYDRA_VERSION)
    def job(composed: DictConfig) -> float | None:
        # Errors are reported here, before Hydra can add a line of its own.
        with reporting_errors(), composer.explaining_errors():
            return task(Invocation.of(composer, composed))

    Plugins.instance().register(UserConfigs)
    config = ["--config-path", composer.config_path, "--config-name", composer.config_name]
    sys.argv[1:] = [*arguments, *config]
    job()


def _interrupt(number: int, _: object) -> None:
    stop_workers()  # a launcher would kill them before they could save
    name = signal.Signals(number).name
    raise Interrupted(f"Stopped by {name}. Rerun the command to go on.", number)
