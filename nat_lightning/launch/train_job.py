"""Runs nat-train: a job with its teacher's stages, and what comes before and after a sweep."""

import math
import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from nat_lightning.base.errors import UserError, warn
from nat_lightning.base.terminal import describe, say, take_notes
from nat_lightning.config.fine_tuning import told_to_teacher
from nat_lightning.config.launchers import own_gpus
from nat_lightning.config.schema import TEACHER_KEYS, section
from nat_lightning.config.training import build_job, complete_config
from nat_lightning.evaluation.beside_teacher import beside_teacher
from nat_lightning.evaluation.metrics import validation_merit
from nat_lightning.inference.external import ExternalSettings
from nat_lightning.launch.invocation import Invocation
from nat_lightning.launch.ranks import Order, is_one_process, run_in_processes, started_by_launcher
from nat_lightning.launch.sweeps import Sweep, Task
from nat_lightning.launch.teachers import STAGE_KEYS, Stages
from nat_lightning.launch.worker import work_here
from nat_lightning.report.console_tables import print_beside_teacher, print_table
from nat_lightning.store.files import lines_hash
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.training.fitting import is_first_process
from nat_lightning.training.loggers import WandbRun
from nat_lightning.training.run import needs_no_work
from nat_lightning.training.settings import LoggerSettings, TrainerSettings


def run_job(job: Invocation) -> float:
    """Run one job, and return its validation score for a sweeper to maximise."""
    if job.sweep is None:
        job.config["run_dir"] = _folder_of_trial(job.config["run_dir"], "run_dir" in job.typed)
    if stages := Stages.of(job):
        if job.sweep is None:
            stages.say_if_kept()
        # A sweep has done these already, except for a corpus that an optimiser draws.
        _teach(stages)
        _distil(stages)
    teacher, external = stages.teacher if stages else None, told_to_teacher(job.config)
    order = _order(job, stages.hand_to_student() if stages else job.typed)
    if job.sweep is None and (is_one_process(job.config) or started_by_launcher()):
        work_here(order)
    else:
        _train_apart(order)
    is_scored = job.config["evaluate"]["splits"] and job.sweep is None  # a sweep has its report
    if teacher and is_scored and is_first_process():
        _show_beside(teacher, external, job.config)
    return math.nan if job.config["trainer"]["fast_dev_run"] else _score(job)


def _show_beside(teacher: str, external: ExternalSettings, config: dict[str, Any]) -> None:
    run = RunFolder(Path(config["run_dir"]))
    device = str(section(TrainerSettings, config, "trainer").device)
    try:
        print_beside_teacher(*beside_teacher(run, teacher, external, device))
    except UserError as fault:
        warn(f"The student is finished, but its teacher could not be scored: {fault}")


def _score(job: Invocation) -> float:
    return validation_merit(
        RunFolder(Path(job.config["run_dir"])), job.config["trainer"]["best_by"]
    )


def _score_if_finished(job: Invocation) -> float | None:
    if not RunFolder(Path(job.config["run_dir"])).results.exists():
        return None
    stages = Stages.of(job)
    order = _order(job, stages.hand_to_student() if stages else job.typed)
    return _score(job) if needs_no_work(build_job(order.config)) else None


def _folder_of_trial(run_dir: str, is_typed: bool) -> str:
    """Give each trial of `wandb agent` a folder of its own, named by the id that W&B chose."""
    trial = os.environ.get("WANDB_RUN_ID")
    if not (trial and run_dir) or Path(run_dir).name == trial:
        return run_dir
    if not is_typed:
        return f"{run_dir}-trials/{trial}"
    return f"{run_dir}/{trial}" if "WANDB_SWEEP_ID" in os.environ else run_dir


def run_experiment(sweep: Sweep, task: Task) -> None:
    """Launch a sweep's teachers, then its distillations, then its jobs, and write its report."""
    jobs = [sweep.invocation_of(each) for each in sweep.combinations(STAGE_KEYS)]
    staged = [stages for job in jobs if (stages := Stages.of(job))]
    teachers = _one_for_each(staged, lambda each: each.teacher)
    for stages in teachers:
        stages.say_if_kept()
    _launch(sweep, _teach, [each for each in teachers if each.needs_teacher()])
    distillations = _one_for_each(staged, lambda each: each.distilled)
    _launch(sweep, _distil, [each for each in distillations if each.needs_distilling()])
    try:
        sweep.run(task, _score_if_finished)
    except UserError:  # some jobs failed, and the others are still worth comparing
        _report(sweep, jobs[0].config)
        raise
    _report(sweep, jobs[0].config)


def _one_for_each(staged: list[Stages], folder: Callable[[Stages], object]) -> list[Stages]:
    folders = [folder(each) for each in staged]
    return [staged[folders.index(each)] for each in dict.fromkeys(folders)]


def _launch(sweep: Sweep, stage: Callable[[Stages], None], needed: list[Stages]) -> None:
    """Do a stage as jobs of the launcher, each with its student's overrides."""

    def task(student: Invocation) -> None:
        if stages := Stages.of(student):
            stage(stages)

    sweep.launch(task, [list(each.student.hydra.overrides.task) for each in needed])


def _teach(stages: Stages) -> None:
    def train(teacher: Invocation) -> None:
        if started_by_launcher():
            raise UserError("teacher=auto starts its own processes, so run it without torchrun.")
        try:
            _train_apart(_order(teacher, teacher.typed, is_teacher=True))
        except UserError as fault:
            raise UserError(f"The teacher in {teacher.config['run_dir']} failed: {fault}") from None

    stages.train_teacher(train)


def _distil(stages: Stages) -> None:
    def translate(config: dict[str, Any], keys: dict[str, Any]) -> None:
        with own_gpus(config):
            run_in_processes(Order(config, distillation=keys))

    stages.distil(translate)


def _order(job: Invocation, typed: Collection[str], is_teacher: bool = False) -> Order:
    """Settle a job's config, whose data.distilled and init_from now stand for its teacher."""
    config = job.config
    for key in TEACHER_KEYS:
        del config[key]
    complete_config(config, typed, is_replay=job.composer.replayed is not None)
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
