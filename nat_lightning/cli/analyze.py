"""nat-analyze: what a model's attention heads do, and which of them it can spare."""

from pathlib import Path
from typing import Any

from nat_lightning.analysis.settings import AnalysisSettings, ImportanceSettings, PruningSettings
from nat_lightning.config.schema import section, top_level
from nat_lightning.launch.app import Invocation, run_app
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.training.settings import LoggerSettings


def main() -> None:
    run_app("analyze", _analyze)


def _analyze(invocation: Invocation) -> None:
    # These import torch or matplotlib, which --help need not wait for.
    from nat_lightning.analysis.run import HeadAnalysis, log_analysis
    from nat_lightning.config.training import instantiate, is_built_in
    from nat_lightning.report.console_tables import print_table
    from nat_lightning.report.head_tables import COMPARISONS, head_tables
    from nat_lightning.report.page import PAGE, write_report
    from nat_lightning.training.loggers import WandbRun

    config = invocation.config
    config["logger"]["group"] = config["logger"]["group"] or invocation.sweep
    settings = top_level(AnalysisSettings, config)
    logger = section(LoggerSettings, config, "logger")
    importance = section(ImportanceSettings, config, "importance")
    pruning = section(PruningSettings, config, "pruning")

    def make_objective(description: dict[str, Any]) -> Any:
        is_trusted = settings.trust_config or is_built_in(description)
        return instantiate(description, "model.objective") if is_trusted else None

    out = RunFolder(Path(settings.run_dir).expanduser())
    with HeadAnalysis(settings, importance, pruning, config, make_objective).done_in(out) as found:
        write_report(list(found), out.path)
        analyses = list(found.values())
        wandb = WandbRun(logger, out, config)
        log_analysis(wandb, analyses, sorted(out.path.glob("figures/*.png")))
        wandb.close(succeeded=True)
    printed = (*(COMPARISONS if len(analyses) > 1 else ["probes"]), "pruning")
    for table in head_tables(analyses):
        if table.rows and table.name in printed:
            print_table(table)
    print(f"The results are in {out.results}, and the figures in {out.path / PAGE}")
