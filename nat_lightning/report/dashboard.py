"""Lays out a W&B workspace with a panel for each thing that training logs."""

from typing import Any

from nat_lightning.base.errors import import_extra

_STEP = "update"


def build_workspace(entity: str, project: str, layers: int) -> Any:
    """Builds the workspace for a decoder with that many layers, without saving it."""
    workspaces = import_extra("wandb_workspaces.workspaces", "dashboard")
    panels = import_extra("wandb_workspaces.reports.v2", "dashboard")

    def curves(title: str, *keys: str) -> Any:
        return panels.LinePlot(title=title, x=_STEP, y=list(keys))

    def by_layer(title: str, pattern: str) -> Any:
        return curves(title, *(pattern.format(layer) for layer in range(1, layers + 1)))

    def plot(title: str, key: str, x_name: str) -> Any:
        # What `wandb.plot.line_series` logs: a table named after its key, and this preset.
        return panels.CustomChart(
            query={"summaryTable": {"tableKey": f"{key}_table"}},
            chart_name="wandb/lineseries/v0",
            chart_fields={"step": "step", "lineKey": "lineKey", "lineVal": "lineVal"},
            chart_strings={"title": title, "xname": x_name},
        )

    sections = {
        "Quality": [
            curves("Validation BLEU", "val/bleu"),
            panels.BarPlot(title="Test BLEU", metrics=["test/bleu"]),
            by_layer("BLEU by exit layer", "val/bleu_layer_{}"),
            plot("BLEU by exit layer and pass", "val/layers_by_pass", "exit layer"),
            panels.WeavePanelSummaryTable(table_name="val/samples"),
        ],
        "Glancing (a diagnostic that sees gold tokens)": [
            curves("Share revealed in training", "train/revealed"),
            by_layer("λ2 by layer", "glance/lambda2_layer_{}"),
            plot("Share revealed", "glance/revealed_by_lambda1", "λ1"),
            plot("Accuracy on the rest", "glance/accuracy_by_lambda1", "λ1"),
            plot("BLEU with gold tokens shown", "glance/oracle_bleu_by_lambda1", "λ1"),
        ],
        "Optimisation": [
            curves("Loss", "train/loss", "train/token_loss", "train/length_loss"),
            curves("Length accuracy", "train/length_accuracy"),
            curves("Gradient norm", "train/grad_norm"),
            curves("Learning rate", "train/lr"),
        ],
        "Cost": [
            curves("Target tokens a second", "speed/tokens_per_second"),
            curves("Memory (GB)", "speed/memory_gb"),
        ],
    }
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="nat-lightning",
        settings=workspaces.WorkspaceSettings(x_axis=_STEP),
        sections=[
            workspaces.Section(name=name, panels=members, is_open=True)
            for name, members in sections.items()
        ],
    )
