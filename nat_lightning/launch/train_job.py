"""Runs nat-train: a job with its teacher's stages, and what comes before and after a sweep."""

import math
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nat_lightning.base.errors import UserError, warn
from nat_lightning.base.terminal import describe, say, take_notes
from nat_lightning.config.launchers import own_gpus
from nat_lightning.config.schema import section
from nat_lightning.config.training import build_job, complete_config
from nat_lightning.evaluation.metrics import validation_merit
from nat_lightning.launch.invocation import Invocation
from nat_lightning.launch.ranks import Order, is_one_process, run_in_processes, started_by_launcher
from nat_lightning.launch.sweeps import Sweep
from nat_lightning.launch.teachers import STAGE_KEYS, Stages
from nat_lightning.launch.worker import work_here
from nat_lightning.report.console_tables import print_table
from nat_lightning.store.files import lines_hash
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.training.loggers import WandbRun
from nat_lightning.training.run import needs_no_work
from nat_lightning.training.settings import LoggerSettings


def run_job(job: Invocation) -> float:
    """Run one job, and return its validation score for a sweeper to maximise."""
    typed: Collection[str] = job.typed
    if job.sweep is None:
        job.config["run_dir"] = _folder_of_trial(job.config["run_dir"], "run_dir" in typed)
    if stages := Stages.of(job):
        if job.sweep is None:
            stages.say_if_kept()
        # A sweep has done these already, except for a corpus that an optimiser draws.
        _teach(stages)
        _distil(stages)
        typed = stages.hand_to_student()
    order, trainer = _order(job, typed), job.config["trainer"]
    if job.sweep is None and (is_one_process(job.config) or started_by_launcher()):
        work_here(order)
    else:
        _train_apart(order)
    if job.config["trainer"].get("fast_dev_run"):
        return math.nan
    return validation_merit(RunFolder(Path(job.config["run_dir"])), trainer["best_by"])


def _folder_of_trial(run_dir: str, is_typed: bool) -> str:
    """Give each trial of `wandb agent` a folder of its own, named by the id that W&B chose."""
    trial = os.environ.get("WANDB_RUN_ID")
    if not (trial and run_dir) or Path(run_dir).name == trial:
        return run_dir
    if not is_typed:
        return f"{run_dir}-trials/{trial}"
    return f"{run_dir}/{trial}" if "WANDB_SWEEP_ID" in os.environ else run_dir


@contextmanager
def experiment(sweep: Sweep) -> Iterator[None]:
    """Launch a sweep's teachers and then its distillations before the block, and report after."""
    found = [(each, sweep.invocation_of(each)) for each in sweep.combinations(STAGE_KEYS)]
    staged = [(overrides, stages) for overrides, job in found if (stages := Stages.of(job))]
    for stages in {each.teacher: each for _, each in staged}.values():
        stages.say_if_kept()
    _launch(sweep, _teach, [(s.teacher, keys) for keys, s in staged if s.needs_teacher()])
    _launch(sweep, _distil, [(s.distilled, keys) for keys, s in staged if s.needs_distilling()])
    try:
        yield
    except UserError:  # some jobs failed, and the others are still worth comparing
        _report(sweep, found[0][1].config)
        raise
    _report(sweep, found[0][1].config)


def _launch(
    sweep: Sweep, stage: Callable[[Stages], None], needed: list[tuple[Any, list[str]]]
) -> None:
    """Do a stage as jobs of the launcher: one for each folder, with a student's overrides."""

    def task(student: Invocation) -> None:
        if stages := Stages.of(student):
            stage(stages)

    jobs: dict[Any, list[str]] = {}
    for folder, overrides in needed:
        jobs.setdefault(folder, overrides)
    sweep.launch(task, list(jobs.values()))


def _teach(stages: Stages) -> None:
    def train(teacher: Invocation) -> None:
        if started_by_launcher():
            raise UserError("teacher=auto starts its own processes, so run it without torchrun.")
        _train_apart(_order(teacher, teacher.typed, is_teacher=True))

    stages.train_teacher(train)


def _distil(stages: Stages) -> None:
    def translate(config: dict[str, Any], keys: dict[str, Any]) -> None:
        with own_gpus(config):
            run_in_processes(Order(config, distillation=keys))

    stages.distil(translate)


def _order(job: Invocation, typed: Collection[str], is_teacher: bool = False) -> Order:
    """Settle a job's config, whose data.distilled and init_from now stand for its teacher."""
    config = job.config
    del config["teacher"], config["monolingual"]
    complete_config(config, typed, is_replay=job.command_line.composer.replayed is not None)
    config["logger"]["group"] = config["logger"]["group"] or job.sweep
    return Order(config, job.record(is_teacher), take_notes())


def _train_apart(order: Order) -> None:
    """Train in fresh processes, so that jobs share no state and fail alone."""
    run = RunFolder(Path(order.config["run_dir"]))
    # Checked here, so that a sweep imports torch once for all its finished jobs.
    if run.results.exists() and needs_no_work(build_job(order.config)):
        say(f"{run.path} is already finished.")
    else:
        with own_gpus(order.config):
            run_in_processes(order)


def _report(sweep: Sweep, config: dict[str, Any]) -> None:
    """Write the sweep's report, and show its table by system on the terminal and in W&B."""
    from nat_lightning.report.page import write_sweep_report  # which imports matplotlib

    try:
        table = write_sweep_report(sweep.given)
    except (UserError, OSError) as fault:
        return warn(f"The sweep has no report: {describe(fault)}")
    if table is not None:
        print_table(table)
        config["logger"]["group"] = group = config["logger"]["group"] or sweep.folder.name
        logger = section(LoggerSettings, config, "logger")
        # The id is the group's, so that a sweep which grows keeps one summary.
        wandb = WandbRun(logger, RunFolder(sweep.folder), {}, f"sweep-{lines_hash([group])[:12]}")
        wandb.log_table("systems", *table.data(), step=0)
        wandb.close(succeeded=True)
