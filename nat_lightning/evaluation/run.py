"""Scores a stored model over a grid of decoding settings, and writes the results folder."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from nat_lightning.base.errors import UserError
from nat_lightning.base.settings import listed
from nat_lightning.data.held_out import HeldOutSet
from nat_lightning.evaluation.external_results import (
    HeldOutOfRun,
    languages_of,
    write_external_results,
)
from nat_lightning.evaluation.grid import evaluate_grid, expand_grid
from nat_lightning.evaluation.metrics import named_metrics
from nat_lightning.evaluation.results import (
    describe_machine,
    of_stored_model,
    software_versions,
    write_results,
)
from nat_lightning.evaluation.scorer import BleuScorer
from nat_lightning.evaluation.settings import EvaluationSettings
from nat_lightning.inference.backends.pytorch import Engine
from nat_lightning.inference.external import ExternalName, ExternalSettings, external_grid, is_ours
from nat_lightning.inference.external_model import ExternalModel
from nat_lightning.inference.loading import load_engine
from nat_lightning.inference.model_paths import model_hash, run_behind
from nat_lightning.search.decoding import Decoding
from nat_lightning.store.results import replacing_results
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.text.words import WordRules


@dataclass(frozen=True)
class _Evaluation:
    """A loaded model, with what it is scored on and how its results are written."""

    system: Engine | ExternalModel
    grid: list[Decoding]
    rules: WordRules
    sets: dict[str, HeldOutSet]
    write: Callable[..., None]  # takes the folder, `rows`, and more keys of the results


def evaluate(
    settings: EvaluationSettings,
    external: ExternalSettings,
    decode: dict[str, Any],
    record: dict[str, Any],
) -> RunFolder:
    """Score each setting in the `decode` grid. `record` is stored as the folder's config.yaml."""
    metrics = named_metrics(settings.metrics, settings.best_by)
    other = HeldOutOfRun.open(settings.held_out) if settings.held_out else None
    load = _our_model if is_ours(settings.run) else _external_model
    evaluation = load(settings, external, decode, other)
    scorers = {
        split: BleuScorer(held_out, evaluation.rules, settings.convention)
        for split, held_out in evaluation.sets.items()
    }
    for scorer in scorers.values():
        scorer.warn_of_doubtful_references()
    # Published scores belong to the corpus's own test set.
    context: dict[str, Any] = {}
    if settings.reference:
        context = {"published": None, "corpus": Path(settings.reference).name}
    elif other is not None:
        context = {"published": None, "held_out_of": other.corpus}
    run = RunFolder(Path(settings.run_dir).expanduser())
    with run.claimed("nat-evaluate"):
        run.update_status(state="running", error=None)
        with replacing_results(run) as new:
            work = evaluation.system, scorers, evaluation.grid, new.path
            evaluation.write(new, rows=evaluate_grid(*work, settings.ter, metrics), **context)
        run.write_config(record)
        run.update_status(state="finished")
    return run


def _our_model(
    settings: EvaluationSettings,
    external: ExternalSettings,
    decode: dict[str, Any],
    other: HeldOutOfRun | None,
) -> _Evaluation:
    path = Path(settings.run)
    weights = model_hash(path)
    running = settings.device, settings.precision, settings.batch_tokens
    # Each set's scorer says what form its text is in.
    engine = load_engine(
        path, *running, reranker=settings.reranker, text="tokenized", external=external
    )
    grid = expand_grid(engine.model, decode, engine.reranker)
    training = run_behind(path, engine.model)
    context = of_stored_model(path, engine.model, training)
    if model_hash(path) != weights:
        raise UserError(f"{path} was replaced while it was being read. Rerun the command.")
    wanted = "-".join(other.languages if other else settings.languages or ())
    if wanted not in ("", engine.model.direction):
        raise UserError(f"{path} translates {engine.model.direction}, and the text is {wanted}.")
    sets = _held_out_sets(settings, other.run if other else training)
    write = partial(write_results, engine=engine, weights=weights, **context)
    return _Evaluation(engine, grid, engine.model.tokenizer.rules, sets, write)


def _external_model(
    settings: EvaluationSettings,
    external: ExternalSettings,
    decode: dict[str, Any],
    other: HeldOutOfRun | None,
) -> _Evaluation:
    if other is None and settings.source is None:
        lacking = "is not ours" if Path(settings.run).expanduser().exists() else "does not exist"
        raise UserError(
            f"{settings.run} {lacking}. To score it as a Hugging Face or CTranslate2 model, name "
            "a test set: held_out=RUN, or source=FILE reference=FILE."
        )
    if settings.reranker is not None:
        raise UserError(f"{settings.run} has no length candidates to rerank.")
    grid, sets = external_grid(decode), _held_out_sets(settings, other.run if other else None)
    if not all(each.has_raw_references for each in sets.values()):
        raise UserError(
            f"{settings.run} reads raw text, and this test set is tokenised. Give the raw text "
            "with source=FILE reference=FILE."
        )
    if other is None:
        rules = WordRules(*languages_of(settings.source, settings.reference, settings.languages))
    else:
        rules = other.rules
    named = ExternalName(settings.run, (rules.source_language, rules.target_language), external)
    model = named.open(settings.device, settings.precision, settings.batch_tokens)
    write = partial(
        write_external_results,
        name=model.name,
        rules=rules,
        external={"runtime": model.runtime, **model.identity},
        # A report names two systems of one name by their differences in these.
        trained_with={"runtime": model.runtime, **model.identity, "revision": model.revision[:8]},
        machine=describe_machine(model.device),
        precision=model.precision,
        software=software_versions("transformers", "ctranslate2"),
    )
    return _Evaluation(model, grid, rules, sets, write)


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
