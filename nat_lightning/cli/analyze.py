"""nat-analyze: what a model's attention heads do, and which of them it can spare."""

from functools import partial
from pathlib import Path
from typing import Any

from nat_lightning.analysis.head_analysis import AnalyzedModel, HeadAnalysis
from nat_lightning.analysis.learned_gates import FineTuning
from nat_lightning.analysis.run import analysed, log_analysis, model_folders, plan_analysis
from nat_lightning.analysis.settings import AnalysisSettings, ImportanceSettings, PruningSettings
from nat_lightning.base.errors import UserError, warn
from nat_lightning.config.schema import absolute, section, top_level
from nat_lightning.config.training import instantiate, is_built_in
from nat_lightning.data.settings import DataSettings
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.inference.decoding import checked_decoding
from nat_lightning.inference.folder import model_hash, run_behind
from nat_lightning.launch.app import Invocation, run_app
from nat_lightning.objectives.losses import Objective
from nat_lightning.report.page import write_report
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.training.datamodule import TranslationDataModule
from nat_lightning.training.loggers import WandbRun
from nat_lightning.training.resuming import with_defaults
from nat_lightning.training.settings import LoggerSettings, OptimiserSettings


def analyze(config: dict[str, Any]) -> tuple[list[dict[str, Any]], RunFolder, Path]:
    """Runs what a resolved config describes, and returns the results, their folder and the page."""
    settings = top_level(AnalysisSettings, config)
    analysis = plan_analysis(
        settings,
        section(ImportanceSettings, config, "importance"),
        section(PruningSettings, config, "pruning"),
    )
    logger = section(LoggerSettings, config, "logger")
    out = RunFolder(Path(settings.run_dir).expanduser())
    models = [
        _analyzed_model(name, folder, analysis, settings.trust_config, config)
        for name, folder in model_folders(settings, out).items()
    ]
    with analysed(analysis, models, out, settings.device, config) as findings:
        page, documents = write_report(list(findings), out.path), list(findings.values())
        wandb = WandbRun(logger, out, config)
        log_analysis(wandb, documents, sorted(out.path.glob("figures/*.png")))
        wandb.close(succeeded=True)
    return documents, out, page


def _analyzed_model(
    name: str, folder: Path, analysis: HeadAnalysis, is_trusted: bool, config: dict[str, Any]
) -> AnalyzedModel:
    """Loads a model, and rebuilds its objective from its run's stored config."""
    model = Model.load(folder)
    run, objective, lack = run_behind(folder), None, None
    if run is None:
        lack = f"{name} is a model without its run, which keeps its objective and held-out sets"
        if not (analysis.treebanks or analysis.examples):
            raise UserError(f"{lack}. Add treebank=FILE.")
    else:
        description = run.read_config().get("model", {}).get("objective", {})
        if description and (is_built_in(description) or is_trusted):
            objective = instantiate(description, "model.objective")
        else:
            lack = f"{name}'s objective is not built in, and trust_config=true would import it"
    if lack and analysis.pruning.method:
        raise UserError(f"Cannot prune: {lack}.")
    if lack:
        warn(f"Heads are not ranked by importance: {lack}.")
    decoding = checked_decoding(model, None, config["decode"])
    fine_tuning = partial(_fine_tuning, model, run, objective, analysis, config["data"])
    return AnalyzedModel(name, model, model_hash(folder), decoding, run, objective, fine_tuning)


def _fine_tuning(
    model: Model,
    run: RunFolder | None,
    objective: Objective | None,
    analysis: HeadAnalysis,
    moved: dict[str, Any],
) -> FineTuning:
    """Loads the run's training corpus, from where `moved` says that it is now."""
    assert run is not None
    assert objective is not None
    trained, settings = with_defaults(run.read_config()), analysis.pruning
    trained["data"] |= {key: absolute(path) for key, path in moved.items() if path is not None}
    corpus = section(DataSettings, trained, "data")
    data = TranslationDataModule(corpus, vocabulary=model.tokenizer, seed=analysis.seed)
    if data.prepared.output_size > len(model.network.output_weight):
        raise UserError("The corpus has target pieces that the model cannot write: it has changed.")
    return FineTuning(
        model,
        objective,
        data,
        section(OptimiserSettings, trained, "optim"),
        settings.updates,
        settings.rate_factor,
        settings.gate_lr,
        settings.attention == ["encoder"],
        analysis.seed,
    )


def main() -> None:
    run_app("analyze", _analyze)


def _analyze(invocation: Invocation) -> None:
    from nat_lightning.cli.analyze import analyze
    from nat_lightning.report.console_tables import print_table
    from nat_lightning.report.head_tables import COMPARISONS, head_tables

    logger = invocation.config["logger"]
    logger["group"] = logger["group"] or invocation.sweep
    documents, out, page = analyze(invocation.config)
    printed = (*(COMPARISONS if len(documents) > 1 else ["probes"]), "pruning")
    for table in head_tables(documents):
        if table.rows and table.name in printed:
            print_table(table)
    print(f"The results are in {out.results}, and the figures in {page}")
