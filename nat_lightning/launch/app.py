"""Runs a task as a Hydra application: one job, or a sweep with a folder for each job."""

import os
import signal
import sys
import traceback
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import hydra
from hydra._internal.utils import compute_search_path_dir, get_args_parser
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from nat_lightning.base.errors import Interrupted, UserError
from nat_lightning.base.plugins import use_config_dir
from nat_lightning.base.terminal import describe, reporting_errors, say
from nat_lightning.config.composition import CONFIGS, HYDRA_VERSION, Composer, UserConfigs
from nat_lightning.config.earlier_defaults import keep_earlier_defaults
from nat_lightning.config.overrides import (
    as_typed,
    overrides_in,
    quoted,
    sweep_name,
    typed_values,
    with_keys_added,
)
from nat_lightning.config.reference import help_page
from nat_lightning.config.schema import COMMANDS
from nat_lightning.launch.ranks import stop_workers
from nat_lightning.launch.sweeps import (
    SweepJob,
    check_jobs,
    optimiser_defaults,
    summarised,
    swept_mark,
)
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
        options, unknown = get_args_parser().parse_known_args(flags)
        _refuse_strays([*unknown, *options.overrides])
        composer, keys = _composer(command, options), COMMANDS[command].keys
        with composer.explaining_errors():
            hydra_config = _hydra_config(composer, typed)
            is_sweep = options.multirun or hydra_config.mode == RunMode.MULTIRUN
            arguments = [as_typed(each, keys, is_sweep) for each in typed]
            # A sweeper knows that an argument replaces one of its own only if they are spelt alike.
            swept = dict(hydra_config.sweeper.get("params") or {})
            arguments = with_keys_added(arguments, keys, left_alone=swept)
            if options.help:
                return print(help_page(composer, arguments))
            if options.cfg:
                _check_if_complete(composer, arguments)
            is_shown = options.cfg or options.info or options.hydra_help or options.shell_completion
            if is_shown or not is_sweep:
                return _run_hydra(composer, _single_job(composer, task), [*arguments, *flags])
            check_jobs(composer, [*(f"{key}={value}" for key, value in swept.items()), *arguments])
            sweep, ours = _sweep_overrides(command, typed, arguments, shared_by_jobs)
            typed_keys = [each.partition("=")[0] for each in typed]
            ours += optimiser_defaults(hydra_config.sweeper, typed_keys)
            with summarised(command, sweep) as outcomes:
                job = _sweep_job(composer, task, typed_keys, outcomes)
                return _run_hydra(composer, job, [*ours, *arguments, *flags])


def _composer(command: str, options: Namespace) -> Composer:
    if options.config_dir:
        use_config_dir(options.config_dir)
        _warn_of_shadowed_configs(Path(options.config_dir))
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


def _sweep_overrides(
    command: str, typed: list[str], arguments: list[str], shared_by_jobs: tuple[str, ...]
) -> tuple[Path, list[str]]:
    """Return the sweep's folder, and the overrides that tell its jobs how to name their own."""
    overrides = (each for each in overrides_in(arguments) if not each.is_sweep_override())
    fixed = {each.key_or_group: each.value() for each in overrides}
    given = fixed.get("hydra.sweep.dir", fixed.get("run_dir"))
    default = f"runs/{command}_{sweep_name(overrides_in(map(quoted, typed)))}"
    sweep = Path(default if given in (None, "") else str(given)).expanduser()
    ours = [] if "hydra.sweep.dir" in fixed else [as_typed(f"hydra.sweep.dir={sweep}", {}, False)]
    # A key that this folder's jobs were once named by stays in their names.
    unnamed = [key for key in fixed if not swept_mark(sweep, key).exists()]
    ours.append(f"hydra.job.config.override_dirname.exclude_keys={[*unnamed, *shared_by_jobs]}")
    return sweep, ours


def _run_hydra(
    composer: Composer, job: Callable[[DictConfig], float | None], arguments: list[str]
) -> None:
    Plugins.instance().register(UserConfigs)
    sys.argv[1:] = arguments
    try:
        hydra.main(f"pkg://{CONFIGS}", composer.command, HYDRA_VERSION)(job)()
    except RuntimeError as fault:
        if "submitit" not in traceback.extract_tb(fault.__traceback__)[-1].filename:
            raise
        raise UserError(f"The launcher failed: {' '.join(str(fault).split())}") from None


def _single_job(composer: Composer, task: Task) -> Callable[[DictConfig], float | None]:
    def run(composed: DictConfig) -> float | None:
        # Errors are reported here, before Hydra can add a line of its own.
        with reporting_errors(), composer.explaining_errors():
            return task(_invocation(composer, composed, None))

    return run


def _sweep_job(
    composer: Composer, task: Task, typed_keys: list[str], outcomes: Path
) -> Callable[[DictConfig], float | None]:
    def run(composed: DictConfig) -> float | None:
        job = SweepJob.current(typed_keys)
        say(f"Job {job.number}: {job.sweep / job.name}")
        job.record(outcomes, "interrupted")  # unless it gets further
        try:
            invocation = _invocation(composer, composed, job)
            score = task(invocation)
        except Exception as fault:
            # Hydra would show nothing until the whole sweep is over.
            say(f"error: job {job.name or job.number} failed: {describe(fault)}")
            job.record(outcomes, "failed")
            raise UserError(
                f"Not every job in {job.sweep} finished. Rerun the sweep to retry those."
            ) from None
        metric = invocation.config.get("trainer", invocation.config).get("best_by")
        job.record(outcomes, "finished", score, metric)
        return score

    return run


def _invocation(composer: Composer, composed: DictConfig, job: SweepJob | None) -> Invocation:
    overrides, config = HydraConfig.get().overrides, composer.checked(composed)
    if job is not None:
        config["run_dir"] = str(job.sweep / job.name)
    if composer.command == "train":
        keep_earlier_defaults(config, composer, [*overrides.hydra, *overrides.task])
    return Invocation(config, typed_values(overrides.task), None if job is None else job.sweep.name)


def _interrupt(number: int, _: object) -> None:
    stop_workers()  # a launcher would kill them before they could save
    name = signal.Signals(number).name
    raise Interrupted(f"Stopped by {name}. Rerun the command to go on.", number)


def _refuse_strays(strays: list[str]) -> None:
    if strays:
        raise UserError(
            f"{strays[0]} is not understood. This command takes key=value, with no dashes or "
            "spaces. See --help for examples and the keys."
        )


def _warn_of_shadowed_configs(folder: Path) -> None:
    for path in folder.rglob("*.yaml"):
        if (files(CONFIGS) / str(path.relative_to(folder))).is_file():
            say(f"warning: {path} is ignored, because a built-in config has its name. Rename it.")
