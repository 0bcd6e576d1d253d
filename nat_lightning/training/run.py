"""A whole run of nat-train: plan it, train, choose the model and score it."""

import hashlib
from contextlib import suppress
from typing import Any

import safetensors.torch
from pytorch_lightning.loggers import Logger, TensorBoardLogger

from nat_lightning.base.errors import UserError, import_extra, warn
from nat_lightning.base.terminal import say
from nat_lightning.data.prepared import describe
from nat_lightning.evaluation.grid import evaluate_grid, expand_grid
from nat_lightning.evaluation.results import write_results
from nat_lightning.evaluation.samples import write_samples
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.inference.engine import Engine
from nat_lightning.inference.folder import model_hash
from nat_lightning.search.decoding import Decoding
from nat_lightning.store.identity import MadeFrom, describe_run
from nat_lightning.store.results import (
    keep_earlier,
    replacing_results,
    results_for,
    updates_of,
    whole_weights,
)
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.training import checkpoints as files
from nat_lightning.training.fitting import fast_dev_run, fit, is_first_process
from nat_lightning.training.initialisation import count_unalignable
from nat_lightning.training.job import Job
from nat_lightning.training.loggers import MetricsFile, WandbRun
from nat_lightning.training.restart import StartingPoint, is_finished, starting_point
from nat_lightning.training.schedule import best_name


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
    unalignable = count_unalignable(model.network, start.data.prepared)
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
    state = start.state
    state.made_from = state.made_from or MadeFrom.of(job.config, data.fingerprint).stored()
    inputs = {"data_fingerprint": data.fingerprint, "made_from": state.made_from}
    run.update_status(state="running", error=None, **inputs)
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


def finalise_model(run: RunFolder, model: Model, start: StartingPoint) -> list[int]:
    """Give `model` the weights that the run ends with, and return the updates averaged in them.

    A whole model that was scored at this update stays, whatever has become of the checkpoints.
    """
    state, stored = start.state, whole_weights(run)
    if (results := results_for(run, stored)) and updates_of(results) == state.step:
        model.network.load_state_dict(Model.load(run.model).network.state_dict())
        return list(results["training"]["averaged_steps"])
    steps = sorted(step for _, step in files.readable_best(run.checkpoints, state.best))
    paths = [run.checkpoints / best_name(step) for _, step in state.best if step in steps]
    if not paths:
        newest = files.newest_checkpoint(run.checkpoints)
        assert newest is not None  # the run has resumed from it, or has just saved it
        steps, paths = [state.step], [newest[0]]
        say(f"warning: no best checkpoint is whole, so the model is that of {paths[0]}.")
    weights = files.average_weights(paths)
    model.network.load_state_dict(weights)
    if (checksum := hashlib.sha256(safetensors.torch.save(weights)).hexdigest()) != stored:
        keep_earlier(run)
        if not results_for(run, checksum):
            # The old results are removed first, so that they never lie beside another model.
            with replacing_results(run):
                pass
        model.save(run.model, set_aside=True)
    files.remove_unlisted(run.checkpoints, state.best_names())
    return steps


def evaluate(
    job: Job, start: StartingPoint, model: Model, grid: list[Decoding], **training: Any
) -> list[dict[str, Any]]:
    """Write the run's samples and results, and return the rows. `training` is recorded too."""
    run, scorers, state = RunFolder(job.folder), start.data.scorers, start.state
    model.network.to(job.trainer.device).eval()
    engine = Engine(model, batch_tokens=job.data.micro_batch_tokens)
    chosen = {str(split): scorers[split] for split in job.evaluate.splits}
    context = describe_run(job.config, state.data_fingerprint, state.made_from)
    context["training"] = {
        "updates": state.step,
        "seconds": round(state.seconds, 1),
        "precision": job.precision,
        **training,
        "data": start.data.prepared.report,
    }
    with replacing_results(run) as new:
        write_samples(new, scorers["valid"].reading(engine), scorers["valid"].held_out)
        rows = evaluate_grid(engine, chosen, grid, new.path, job.evaluate.ter, job.metrics)
        write_results(new, engine, rows, model_hash(run.model), **context)
    return rows
