"""Builds the LayerGLAT study's figures. A missing run leaves a gap."""

from collections.abc import Iterator

from study_results import Setting, StudyResults

from nat_lightning.report.plotting import Chart, Panel, Point

_RATIOS = {0: "ratio_0", 0.1: "ratio_0.1", 0.3: "ratio_0.3", 0.5: "layerglat", 0.7: "ratio_0.7"}
# Each point of the first figure: its line, its label and its setting.
_TRADE_OFFS = [
    ("teacher, in CTranslate2", "beam 5", Setting("at")),
    ("teacher, in CTranslate2", "greedy", Setting("at", is_greedy=True)),
    ("layerglat_dat", "layer 1", Setting("layerglat_dat_kd", layers=1)),
    ("layerglat_dat", "layer 2", Setting("layerglat_dat_kd")),
    *((model, model, Setting(f"{model}_kd")) for model in ("dat", "nat", "glat")),
    *(
        (f"{model}, m={lengths}", f"T={passes}", Setting(f"{model}_kd", passes, lengths))
        for model, lengths in (("layerglat", 1), ("layerglat", 3), ("cmlm", 5))
        for passes in (1, 4, 10)
    ),
]


def charts(results: StudyResults) -> Iterator[Chart]:
    """Yields the figure of quality against speed, and the paper's Figures 2 to 4."""
    yield Chart("quality_and_speed", "Quality against speed", [_quality_and_speed(results)])
    yield Chart("figure2", "Exit layers, on test with m=3", _exits(results))
    ratios = Panel("λ1", "validation BLEU")
    layers = [Panel("exit layer", "validation BLEU", title=f"T={count}") for count in (1, 10)]
    for passes, panel in zip((1, 10), layers, strict=True):
        for ratio, run in _RATIOS.items():
            _add(
                ratios,
                f"T={passes}",
                ratio,
                results.bleu(Setting(f"{run}_kd", passes, split="valid")),
            )
        for line, run in (("random layer", "layerglat_kd"), ("last layer", "last_layer_kd")):
            for depth in (1, 2, 3):
                _add(panel, line, depth, results.bleu(Setting(run, passes, 1, depth, "valid")))
    yield Chart("figure3", "Glancing ratio", [ratios])
    yield Chart("figure4", "Glancing layer", layers)


def _quality_and_speed(results: StudyResults) -> Panel:
    panel = Panel("speed-up over the teacher's beam 5, one sentence in int8", "BLEU", log_x=True)
    for line, label, setting in _TRADE_OFFS:
        bleu, speed = results.bleu(setting), results.speed_up(setting, is_int8=True)
        if bleu and speed:
            panel.add(line, Point(speed, bleu, label=label))
    return panel


def _exits(results: StudyResults) -> list[Panel]:
    panels = [Panel("decoder layers", name) for name in ("BLEU", "speed-up", "weights (millions)")]
    for depth, run in enumerate(("at_1_layer_kd", "at_2_layers_kd", "at"), 1):
        systems = {f"LayerGLAT, T={n}": Setting("layerglat_kd", n, 3, depth) for n in (1, 10)}
        for line, setting in {**systems, "Autoregressive": Setting(run)}.items():
            if documents := results.documents(setting):
                weights = documents[0]["parameters_by_layer"][depth - 1] / 1e6
                speed = results.speed_up(setting)
                weights = None if setting.passes > 1 else weights  # the same as in one pass
                for panel, value in zip(
                    panels, (results.bleu(setting), speed, weights), strict=True
                ):
                    _add(panel, line, depth, value)
    return panels


def _add(panel: Panel, line: str, x: float, y: float | None) -> None:
    if y is not None:
        panel.add(line, Point(x, y))
