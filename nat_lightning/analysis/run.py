"""Analyses one model or several, each into a folder of its own."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from nat_lightning.analysis.head_analysis import AnalyzedModel, HeadAnalysis
from nat_lightning.analysis.settings import AnalysisSettings, ImportanceSettings, PruningSettings
from nat_lightning.base.errors import UserError
from nat_lightning.base.settings import listed
from nat_lightning.base.terminal import say
from nat_lightning.inference.devices import choose_device, explaining_memory
from nat_lightning.inference.folder import named_models
from nat_lightning.store.results import current_files, replacing_results
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.training.loggers import WandbRun

_COLUMNS = ["layer", "head", "pattern", "confidence", "rare_word", "importance"]
_COLUMNS += ["diagonal_share", "vertical_share"]


def log_analysis(wandb: WandbRun, documents: list[dict[str, Any]], figures: list[Path]) -> None:
    """Logs each analysis's table of heads, probe accuracies and pruning curve, and the figures."""
    for document in documents:
        prefix = "analysis" if len(documents) == 1 else f"analysis/{document['name']}"
        relations = list(document["relations"])
        rows = [
            [*(head[name] for name in _COLUMNS), *head["accuracy"].values()]
            for head in document["heads"]
        ]
        wandb.log_table(f"{prefix}/heads", [*_COLUMNS, *relations], rows, 0)
        headline = {
            f"{prefix}/{relation}/{name}": summary["held_out"][name]["accuracy"]
            for relation, summary in document["relations"].items()
            for name in ("best", "baseline", "untrained")
            if summary["held_out"]
        }
        wandb.log_metrics(headline, 0)
        if pruning := document["pruning"]:
            removed, bleu = (
                [each[key] for each in pruning["curve"]] for key in ("removed", "bleu")
            )
            wandb.log_lines(f"{prefix}/pruning", "heads removed", removed, {"BLEU": bleu}, 0)
    wandb.log_images({f"figures/{path.stem}": path for path in figures})


def plan_analysis(
    settings: AnalysisSettings, importance: ImportanceSettings, pruning: PruningSettings
) -> HeadAnalysis:
    """Builds the analysis that these settings describe, once its files are known to exist."""
    treebanks, examples = (
        [Path(name).expanduser() for name in listed(names)]
        for names in (settings.treebank, settings.examples)
    )
    for path in (*treebanks, *examples):
        if not path.is_file():
            raise UserError(f"{path} is not a file.")
    return HeadAnalysis(
        treebanks,
        examples,
        listed(settings.relations),
        settings.language,
        listed(settings.show),
        settings.decoder_sentences,
        settings.pattern_share,
        importance,
        pruning,
        settings.seed,
    )


def model_folders(settings: AnalysisSettings, out: RunFolder) -> dict[str, Path]:
    """Finds the models to analyse, by name. None of them may lie in `out`."""
    folders = named_models(listed(settings.run))
    if not folders:
        raise UserError("Say what to analyse: run=DIR.")
    if any(folder.is_relative_to(out.path.resolve()) for folder in folders.values()):
        raise UserError(f"{out.path} holds a model that is being analysed. Choose another run_dir.")
    return folders


@contextmanager
def analysed(
    analysis: HeadAnalysis,
    models: list[AnalyzedModel],
    out: RunFolder,
    device: str,
    record: dict[str, Any],
) -> Iterator[dict[Path, dict[str, Any]]]:
    """Analyses each model, and yields the results by folder while `out` is still locked.

    `record` is stored as the folder's config.yaml.
    """
    names = [analyzed.name for analyzed in models]
    places = [out] if len(names) == 1 else [RunFolder(out.path / name) for name in names]
    _require_free(out, places, prunes=analysis.pruning.method is not None)
    with out.claimed("nat-analyze"), explaining_memory("Try device=cpu."):
        out.update_status(state="running", error=None)
        results = {}
        for analyzed, place in zip(models, places, strict=True):
            say(f"Analysing {analyzed.name}")
            analyzed.model.network.to(choose_device(device))
            with nullcontext() if place is out else place.claimed("nat-analyze"):
                with replacing_results(place) as new:
                    results[place.path] = analysis.analyse(analyzed, new)
                place.update_status(state="finished", error=None)
            analyzed.model.network.cpu()
        if len(models) > 1:
            with replacing_results(out) as new:
                new.write_comparison(names)
        out.write_config(record)
        out.update_status(state="finished")
        yield results


def _require_free(out: RunFolder, places: list[RunFolder], prunes: bool) -> None:
    """Refuses a folder that holds another command's output, or results that would go stale."""
    for place in places:
        place.require_own("nat-analyze")
    found = current_files(out.path, out.results.name)
    inside = (RunFolder(path.parent) for path in found if path.parent.parent == out.path)
    stale = [each.path for each in inside if each not in places and each.results_kind == "analysis"]
    stale += [each.pruned for each in (out, *places) if not (prunes and each in places)]
    if left := next(filter(Path.exists, stale), None):
        raise UserError(f"{left} is from another analysis. Move it, or choose another run_dir.")
