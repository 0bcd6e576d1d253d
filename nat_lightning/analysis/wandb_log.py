"""Logs head analyses to Weights & Biases."""

from pathlib import Path
from typing import Any

from nat_lightning.training.wandb_run import WandbRun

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
