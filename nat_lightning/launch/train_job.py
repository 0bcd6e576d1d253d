"""Runs one job of `nat-train`, in this process or in one for each device."""

import math
from pathlib import Path
from typing import Any

from nat_lightning.base.terminal import say
from nat_lightning.config.launchers import own_gpus
from nat_lightning.config.training import complete_config
from nat_lightning.launch.app import Invocation
from nat_lightning.launch.ranks import is_one_process, run_in_processes, started_by_launcher
from nat_lightning.store.run_folder import RunFolder


def run_job(invocation: Invocation) -> float:
    """Run one job, and return its validation score for a sweeper to maximise."""
    from nat_lightning.evaluation.metrics import validation_merit

    config = invocation.config
    complete_config(config, invocation.typed)
    config["logger"]["group"] = config["logger"]["group"] or invocation.sweep
    run = RunFolder(Path(config["run_dir"]))
    if invocation.sweep is None and (is_one_process(config) or started_by_launcher()):
        from nat_lightning.launch.worker import work_here

        work_here(config)
    elif run.results.exists() and _needs_no_work(config):
        say(f"{run.path} is already finished.")
    else:
        # A sweep's jobs get fresh processes too, so that they share no state and fail alone.
        with own_gpus(config):
            run_in_processes(config)
    trainer = config["trainer"]
    return math.nan if trainer.get("fast_dev_run") else validation_merit(run, trainer["best_by"])


def _needs_no_work(config: dict[str, Any]) -> bool:
    """Check a job in this process, so that a sweep imports torch once for all its finished jobs."""
    from nat_lightning.config.training import build_job
    from nat_lightning.training.run import needs_no_work

    return needs_no_work(build_job(config))
