"""A whole run of nat-train: find where it starts, train, average and evaluate."""

from contextlib import suppress

from pytorch_lightning.loggers import Logger, TensorBoardLogger

from nat_lightning.base.errors import UserError, import_extra, warn
from nat_lightning.base.terminal import say
from nat_lightning.data.prepared import describe
from nat_lightning.evaluation.grid import expand_grid
from nat_lightning.store.results import keep_earlier, updates_of, whole_weights
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.training.cluster import is_first_process
from nat_lightning.training.finishing import evaluate, finalise_model
from nat_lightning.training.fitting import fast_dev_run, fit
from nat_lightning.training.job import Job
from nat_lightning.training.metrics_file import MetricsFile
from nat_lightning.training.restart import StartingPoint, is_finished, starting_point
from nat_lightning.training.unalignable import count_unalignable
from nat_lightning.training.wandb_run import WandbRun


def train(job: Job) -> None:
    """Do one device's part in a job. The first process alone writes to the run folder."""
    run = RunFolder(job.folder)
    job.precision  # noqa: B018 - refuses a missing GPU before the corpus is prepared
    job.metrics  # noqa: B018 - and a metric that is not installed
    if job.logger.tensorboard:
        import_extra("tensorboard", "tensorboard")
    if job.trainer.fast_dev_run:
        fast_dev_run(job, job.datamodule())
    elif is_first_process():
        with run.claimed("nat-train"):
            start = starting_point(job, run)
            if start is None or is_finished(job, run, start):
                say(f"{run.path} is already finished.")
            else:
                _train_and_evaluate(job, run, start)
    elif (start := starting_point(job, run)) and not start.is_trained:
        fit(job, start, job.module(start.data), loggers=[])


def needs_no_work(job: Job) -> bool:
    """Tell whether `train` would find the job finished. This changes nothing in its folder."""
    run = RunFolder(job.folder)
    with suppress(UserError):  # which `train` will report
        if run.read_status().get("state") == "finished" and not job.trainer.fast_dev_run:
            start = starting_point(job, run)
            return start is None or is_finished(job, run, start)
    return False


def _was_scored_here(run: RunFolder, start: StartingPoint) -> bool:
    results = run.readable_results()
    return results is not None and updates_of(results) == start.state.step


def _train_and_evaluate(job: Job, run: RunFolder, start: StartingPoint) -> None:
    module = job.module(start.data)
    model = module.engine.model
    grid = expand_grid(model, job.config["decode"])  # now, so that a wrong key costs no training
    if not start.is_trained:
        if _was_scored_here(run, start) and not whole_weights(run):
            finalise_model(run, model, start)  # rebuilds it, while its checkpoints are still there
        keep_earlier(run)
    _record_start(job, run, start)
    unalignable = count_unalignable(model.module, start.data.prepared)
    wandb, succeeded = WandbRun(job.logger, run, job.config), False
    try:
        if not start.is_trained:
            fit(job, start, module, [*_file_loggers(job, run, start.state.step), wandb])
        steps = finalise_model(run, model, start)
        rows = evaluate(
            job, start, model, grid, unalignable_pairs=unalignable, averaged_steps=steps
        )
        wandb.log_outcome(rows, run.model)
        run.write_config(job.config)
        run.update_status(state="finished")
        run.log_line(f"Finished, with the model in {run.model}")
        succeeded = True
    finally:
        wandb.close(succeeded)


def _record_start(job: Job, run: RunFolder, start: StartingPoint) -> None:
    """Write what the run trains on into its folder, and tell the user what is doubtful."""
    data, optim = start.data.prepared, job.optimiser
    run.update_status(state="running", error=None, data_fingerprint=data.fingerprint)
    # A run that is only scored again gets its config after the results, to match those kept.
    if not (start.is_trained and _was_scored_here(run, start)):
        run.write_config(job.config)
    with run.held_out_files.replacing(set_aside=True) as partial:
        for split, held_out in data.held_out.items():
            held_out.save(RunFolder(partial).held_out(split))
    say(describe(data.report))
    start.data.scorers["test"].warn_of_doubtful_references()
    if optim.schedule == "inverse_sqrt" and optim.warmup_steps > start.schedule.max_steps:
        warn(
            f"The run ends before its optim.warmup_steps={optim.warmup_steps} do, "
            "so it never reaches its peak rate."
        )


def _file_loggers(job: Job, run: RunFolder, resumed_step: int) -> list[Logger]:
    loggers: list[Logger] = [MetricsFile(run.metrics, resumed_step)]
    if job.logger.tensorboard:
        # Points after the checkpoint are purged, since those updates are made again.
        options = {"default_hp_metric": False, "purge_step": resumed_step + 1}
        loggers.append(TensorBoardLogger(run.path, "tensorboard", "", **options))  # type: ignore[arg-type]
    return loggers
