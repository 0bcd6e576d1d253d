"""Scores a stored model over a grid of decoding settings, and writes the results folder."""

from pathlib import Path
from typing import Any

from nat_lightning.base.errors import UserError
from nat_lightning.base.settings import listed
from nat_lightning.data.held_out import HeldOutSet
from nat_lightning.evaluation.external_results import HeldOutOfRun, languages_of
from nat_lightning.evaluation.grid import evaluate_grid, expand_grid
from nat_lightning.evaluation.metrics import named_metrics
from nat_lightning.evaluation.results import of_stored_model, write_results
from nat_lightning.evaluation.scorer import BleuScorer
from nat_lightning.evaluation.settings import EvaluationSettings
from nat_lightning.inference.external import ExternalSettings, is_ours
from nat_lightning.inference.folder import model_hash, run_behind
from nat_lightning.inference.loading import open_engine
from nat_lightning.store.results import replacing_results
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.text.words import WordRules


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
        rules = _rules_of_files(settings)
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
    grid = expand_grid(model, decode, engine.reranker)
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
            rows = evaluate_grid(engine, scorers, grid, new.path, settings.ter, metrics)
            write_results(new, engine, rows, model.checksum, **context)
        run.write_config(record)
        run.update_status(state="finished")
    return run


def _rules_of_files(settings: EvaluationSettings) -> WordRules:
    """Find the languages that an external model is to translate between."""
    if settings.source is None:
        lacking = "is not ours" if Path(settings.run).expanduser().exists() else "does not exist"
        raise UserError(
            f"{settings.run} {lacking}. To score it as a Hugging Face or CTranslate2 model, name "
            "a test set: held_out=RUN, or source=FILE reference=FILE."
        )
    return WordRules(*languages_of(settings.source, settings.reference, settings.languages))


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
