"""Runs a task as a Hydra application: one job, or a sweep with a folder for each job."""

import os
import signal
import sys
import traceback
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import hydra
from hydra._internal.utils import compute_search_path_dir, get_args_parser
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from nat_lightning.base.cores import keep_within_quota
from nat_lightning.base.errors import Interrupted, UserError
from nat_lightning.base.plugins import use_config_dir
from nat_lightning.base.terminal import describe, reporting_errors, say
from nat_lightning.config.composition import CONFIGS, HYDRA_VERSION, Composer, UserConfigs
from nat_lightning.config.overrides import as_typed, quoted, typed_values, with_keys_added
from nat_lightning.config.reference import help_page
from nat_lightning.config.schema import COMMANDS
from nat_lightning.launch.ranks import stop_workers
from nat_lightning.launch.sweeps import Sweep
from nat_lightning.version import __version__


@dataclass(frozen=True)
class Invocation:
    """What a task is given for one job."""

    config: dict[str, Any]  # checked and resolved, with run_dir set to this job's own folder
    typed: dict[str, str]  # what the user, or the sweep, set by name
    sweep: str | None  # the name of the sweep's folder


# A task may return a BLEU score, which Hydra's sweepers can optimise.
Task = Callable[[Invocation], float | None]


def run_app(command: str, task: Task, shared_by_jobs: tuple[str, ...] = ()) -> None:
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
        composer, keys = _composer(command, options), COMMANDS[command].keys
        with composer.explaining_errors():
            hydras = _hydra_config(composer, typed)
            is_sweep = options.multirun or hydras.mode == RunMode.MULTIRUN
            if "BasicLauncher" in hydras.launcher._target_:
                keep_within_quota()
            arguments = [as_typed(each, keys, is_sweep) for each in typed]
            # A sweeper knows that an argument replaces one of its own only if they are spelt alike.
            arguments = with_keys_added(arguments, keys, hydras.sweeper.get("params") or ())
            if options.help:
                return print(help_page(composer, arguments))
            if options.cfg:
                _check_if_complete(composer, arguments)
            is_shown = options.cfg or options.info or options.hydra_help or options.shell_completion
            if is_shown or not is_sweep:
                return _run_hydra(composer, partial(_alone, composer, task), [*arguments, *flags])
            sweep = Sweep.of(composer, hydras.sweeper, typed, arguments, shared_by_jobs)
            sweep.check()
            with sweep.summarised():
                _run_hydra(composer, partial(_in_sweep, sweep, task), [*sweep.arguments, *flags])


def _parse_flags(flags: list[str]) -> Namespace:
    options, unknown = get_args_parser().parse_known_args(flags)
    if strays := [*unknown, *options.overrides]:
        raise UserError(
            f"{strays[0]} is not understood. This command takes key=value, with no dashes or "
            "spaces. See --help for examples and the keys."
        )
    return options


def _composer(command: str, options: Namespace) -> Composer:
    if folder := options.config_dir:
        use_config_dir(folder)
        for file in Path(folder).rglob("*.yaml"):
            if (files(CONFIGS) / str(file.relative_to(folder))).is_file():
                say(f"warning: {file} is ignored, since a built-in config has its name. Rename it.")
    path = compute_search_path_dir(__file__, None, options.config_path or f"pkg://{CONFIGS}")
    return Composer(command, options.config_name or command, str(path))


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


def _run_hydra(
    composer: Composer, job: Callable[[DictConfig], float | None], arguments: list[str]
) -> None:
    Plugins.instance().register(UserConfigs)
    sys.argv[1:] = arguments
    try:
        # Hydra names the application after its function's file, which a partial lacks.
        hydra.main(f"pkg://{CONFIGS}", composer.command, HYDRA_VERSION)(lambda each: job(each))()
    except RuntimeError as fault:
        if "submitit" not in traceback.extract_tb(fault.__traceback__)[-1].filename:
            raise
        raise UserError(f"The launcher failed: {' '.join(str(fault).split())}") from None


def _alone(composer: Composer, task: Task, composed: DictConfig) -> float | None:
    # Errors are reported here, before Hydra can add a line of its own.
    with reporting_errors(), composer.explaining_errors():
        typed = typed_values(HydraConfig.get().overrides.task)
        return task(Invocation(composer.checked(composed), typed, None))


def _in_sweep(sweep: Sweep, task: Task, composed: DictConfig) -> float | None:
    job = sweep.current_job()
    say(f"Job {job.number}: {job.folder}")
    sweep.record(job, "interrupted")  # unless it gets further
    try:
        config = sweep.composer.checked(composed) | {"run_dir": str(job.folder)}
        typed = typed_values(HydraConfig.get().overrides.task)
        score = task(Invocation(config, typed, sweep.folder.name))
    except Exception as fault:
        # Hydra would show nothing until the whole sweep is over.
        say(f"error: job {job.name or job.number} failed: {describe(fault)}")
        sweep.record(job, "failed")
        raise UserError(
            f"Not every job in {sweep.folder} finished. Rerun the sweep to retry those."
        ) from None
    sweep.record(job, "finished", score, config.get("trainer", config).get("best_by"))
    return score


def _interrupt(number: int, _: object) -> None:
    stop_workers()  # a launcher would kill them before they could save
    name = signal.Signals(number).name
    raise Interrupted(f"Stopped by {name}. Rerun the command to go on.", number)
