"""Scores a model, or each job of a sweep, over a grid of decoding settings."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from nat_lightning.base.errors import UserError, warn
from nat_lightning.base.settings import listed
from nat_lightning.base.terminal import say
from nat_lightning.data.held_out import HeldOutSet
from nat_lightning.evaluation.external_results import HeldOutOfRun, rules_of_files
from nat_lightning.evaluation.grid import evaluate_grid, expand_grid, own_grid, values_of
from nat_lightning.evaluation.metrics import named_metrics
from nat_lightning.evaluation.results import of_stored_model, write_results
from nat_lightning.evaluation.scorer import BleuScorer
from nat_lightning.evaluation.settings import EvaluationSettings
from nat_lightning.inference.backend import Backend
from nat_lightning.inference.external import ExternalSettings, is_ours
from nat_lightning.inference.loading import open_backend, open_engine
from nat_lightning.inference.model_paths import model_hash, run_behind, sweep_jobs
from nat_lightning.store.results import replacing_results
from nat_lightning.store.run_folder import RunFolder


def evaluate_sweep(
    settings: EvaluationSettings,
    external: ExternalSettings,
    decode: dict[str, Any],
    record: dict[str, Any],
) -> Iterator[RunFolder]:
    """Score each job of the sweep `settings.run` in a folder of its name, and yield that folder.

    A job takes those settings of the `decode` grid that its model honours.
    """
    sweep, out = Path(settings.run).expanduser(), Path(settings.run_dir).expanduser()
    if out.resolve() == sweep.resolve():
        raise UserError(f"{out} holds the sweep's own results. Choose another run_dir.")
    if settings.reranker is None:
        external.require_unused()
    grids = {}
    for job in sweep_jobs(sweep):
        if (job / "model/model.json").is_file():
            grids[job] = _grid_of_job(open_backend(job, "cpu", "fp32"), job, decode, settings)
        else:
            warn(f"{job} has no model yet, and is left out. Rerun its sweep to finish it.")
    if not grids:
        raise UserError(f"No job of {sweep} has a model yet.")
    for key, value in {**decode, "reranker": settings.reranker}.items():
        taken = [each for grid in grids.values() for each in values_of(grid.get(key))]
        for wanted in (x for x in values_of(value) if x not in (None, False, *taken)):
            raise UserError(f"No model in {sweep} can honour {key}={wanted}.")
    for job, grid in grids.items():
        say(f"Scoring {job}")
        own = {"run": str(job), "run_dir": str(out / job.name), "reranker": grid.pop("reranker")}
        told = external if own["reranker"] else ExternalSettings()
        stored = record | own | vars(told) | {"decode": grid}
        yield evaluate(replace(settings, **own), told, grid, stored)
        (out / ".swept").mkdir(exist_ok=True)


def _grid_of_job(
    model: Backend, job: Path, decode: dict[str, Any], settings: EvaluationSettings
) -> dict[str, Any]:
    """Cut the grid down for one job, and check it before any job is scored."""
    grid = own_grid(model, decode)
    reranker = settings.reranker if model.is_parallel else None
    try:
        expand_grid(model, grid, reranker)
    except UserError as fault:
        raise UserError(f"{job}: {fault}") from None
    oracle = decode.get("oracle_length") if model.predicts_length else None
    return grid | {"oracle_length": oracle, "reranker": reranker}


def evaluate(
    settings: EvaluationSettings,
    external: ExternalSettings,
    decode: dict[str, Any],
    record: dict[str, Any],
) -> RunFolder:
    """Score each setting in the `decode` grid. `record` is stored as the folder's config.yaml."""
    metrics = named_metrics(settings.metrics, settings.best_by)
    other = HeldOutOfRun.open(settings.held_out) if settings.held_out else None
    path, rules = Path(settings.run), other.rules if other else None
    is_stored = is_ours(settings.run)
    if other is None and not is_stored:
        files = settings.source, settings.reference, settings.languages
        rules = rules_of_files(settings.run, *files, "held_out=RUN, or source=FILE reference=FILE")
    running = settings.device, settings.precision, settings.batch_tokens
    # Each set's scorer says what form its text is in.
    engine = open_engine(
        settings.run,
        *running,
        reranker=settings.reranker,
        text="raw",
        rules=rules,
        external=external,
    )
    model = engine.model
    oracles = {bool(each) for each in values_of(decode.get("oracle_length"))}
    if not oracles:
        raise UserError("decode.oracle_length is an empty list.")
    if any(oracles) and not model.predicts_length:
        raise UserError(f"The {model.card.name} model predicts no length for an oracle to replace.")
    searched = {key: value for key, value in decode.items() if key != "oracle_length"}
    grid = expand_grid(model, searched, engine.reranker)
    training = run_behind(path) if is_stored else None
    context = of_stored_model(path, training) if is_stored else {}
    if is_stored and model_hash(path) != model.checksum:
        raise UserError(f"{path} was replaced while it was being read. Rerun the command.")
    wanted = "-".join(other.languages if other else settings.languages or ())
    if wanted not in ("", model.direction):
        raise UserError(f"{path} translates {model.direction}, and the text is {wanted}.")
    scorers = {
        split: BleuScorer(held_out, model.tokenizer.rules, settings.convention)
        for split, held_out in _held_out_sets(settings, other.run if other else training).items()
    }
    for scorer in scorers.values():
        scorer.reading(engine)  # refuses text in a form that the model cannot read
        scorer.warn_of_doubtful_references()
    # Published scores belong to the corpus's own test set.
    if settings.reference:
        context |= {"published": None, "corpus": Path(settings.reference).name}
    elif other is not None:
        context |= {"published": None, "held_out_of": other.corpus}
    run = RunFolder(Path(settings.run_dir).expanduser())
    with run.claimed("nat-evaluate"):
        run.update_status(state="running", error=None)
        with replacing_results(run) as new:
            rows = evaluate_grid(
                engine, scorers, grid, new.path, settings.ter, metrics, [*oracles], settings.seed
            )
            write_results(new, engine, rows, model.checksum, **context)
        run.write_config(record)
        run.update_status(state="finished")
    return run


def _held_out_sets(settings: EvaluationSettings, run: RunFolder | None) -> dict[str, HeldOutSet]:
    splits = listed(settings.split)
    if settings.source is not None and settings.reference is not None:
        return {
            splits[0]: HeldOutSet.of_files(
                settings.source, settings.reference, settings.text, settings.encoding
            )
        }
    if run is None:
        raise UserError(
            f"{settings.run} is a model without its run, which keeps the test set. "
            "Add source=FILE reference=FILE, or held_out=RUN."
        )
    return {split: HeldOutSet.load(run.held_out(split)) for split in splits}
