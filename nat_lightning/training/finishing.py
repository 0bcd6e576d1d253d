"""Ends a run: averages its best checkpoints into its model, and scores that model."""

import hashlib
from typing import Any

import safetensors.torch

from nat_lightning.base.terminal import say
from nat_lightning.evaluation.grid import evaluate_grid
from nat_lightning.evaluation.results import of_config, write_results
from nat_lightning.evaluation.samples import write_samples
from nat_lightning.inference.backends.pytorch import Engine
from nat_lightning.inference.model import Model
from nat_lightning.inference.model_paths import model_hash
from nat_lightning.search.decoding import Decoding
from nat_lightning.store.results import (
    keep_earlier,
    replacing_results,
    results_for,
    updates_of,
    whole_weights,
)
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.training import checkpoint_files as files
from nat_lightning.training.job import Job
from nat_lightning.training.restart import StartingPoint


def finalise_model(run: RunFolder, model: Model, start: StartingPoint) -> list[int]:
    """Give `model` the weights that the run ends with, and return the updates averaged in them.

    A whole model that was scored at this update stays, whatever has become of the checkpoints.
    """
    state, stored = start.state, whole_weights(run)
    if (results := results_for(run, stored)) and updates_of(results) == state.step:
        model.module.load_state_dict(Model.load(run.model).module.state_dict())
        return list(results["training"]["averaged_steps"])
    steps = sorted(step for _, step in files.readable_best(run.checkpoints, state.best))
    paths = [run.checkpoints / files.best_name(step) for _, step in state.best if step in steps]
    if not paths:
        newest = files.newest_checkpoint(run.checkpoints)
        assert newest is not None  # the run has resumed from it, or has just saved it
        steps, paths = [state.step], [newest[0]]
        say(f"warning: no best checkpoint is whole, so the model is that of {paths[0]}.")
    weights = files.average_weights(paths)
    model.module.load_state_dict(weights)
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
    model.module.to(job.trainer.device).eval()
    engine = Engine(model, batch_tokens=job.data.micro_batch_tokens)
    chosen = {str(split): scorers[split] for split in job.evaluate.splits}
    context = of_config(job.config, state.data_fingerprint)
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
