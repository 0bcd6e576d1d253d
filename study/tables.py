"""Builds the LayerGLAT study's tables and figures. A missing run leaves a gap."""

from collections.abc import Iterator
from statistics import median, stdev

from claims import CLAIMS, SPEED_CLAIMS, verdict
from study_results import Setting, StudyResults

from nat_lightning.report.plotting import Chart, Panel, Point
from nat_lightning.report.table_files import Table

NOT_RUN = "not run"
_TIMING_NOISE = 1.3  # one architecture's speed strays this far from its mean across benchmarks
_PASSES = (1, 2, 4, 10)
_LENGTHS = {"cmlm": (1, 5), "disco": (1, 5), "layerglat": (1, 3), "cmlmc": (1, 3)}
_RATIOS = {0: "ratio_0", 0.1: "ratio_0.1", 0.3: "ratio_0.3", 0.5: "layerglat", 0.7: "ratio_0.7"}


def tables(results: StudyResults) -> Iterator[Table]:
    """Yields the tables of claims and scores that docs/results.md shows."""
    papers = ("at", "nat", "glat", "dslp", "glat_dslp", "cmlm", "disco", "layerglat")
    others = ("ctc", "glat_ctc", "layerglat_ctc", "cmlmc", "dat")
    yield _claims(results)
    yield _scores(results, "table1", ["at", *(f"{name}_kd" for name in (*papers, *others))])
    yield _scores(results, "table2", ["cmlm", "layerglat", "dat"])
    ted = ["at", "layerglat_kd", "dat_kd"]
    yield _scores(results, "ted", ted, corpus="iwslt14-part", passes=(1, 10))


def _claims(results: StudyResults) -> Table:
    rows = []
    for claim in CLAIMS:
        ours = [NOT_RUN, ""]
        if found := results.difference(claim.better, claim.worse):
            value, radius = found
            judged = verdict(value - radius, value + radius, claim.above)
            ours = [f"{value:+.1f} ± {radius:.1f}", judged]
        rows.append([claim.text, claim.published, *ours])
    for speed in SPEED_CLAIMS:
        ours = [NOT_RUN, ""]
        if ratios := results.speed_ups(speed.fast):
            low, high = min(ratios), max(ratios)
            ours = [
                f"{median(ratios):.1f}× ({low:.1f}-{high:.1f})",
                verdict(low / _TIMING_NOISE, high * _TIMING_NOISE, speed.above),
            ]
        rows.append([speed.text, speed.published, *ours])
    return Table("claims", "", ["Claim", "Published", "Ours", "Verdict"], rows, text_columns=4)


def _scores(
    results: StudyResults,
    name: str,
    runs: list[str],
    corpus: str = "multi30k",
    passes: tuple[int, ...] = _PASSES,
) -> Table:
    rows = []
    for run in runs:
        model = run.removesuffix("_kd")
        label = model + " + KD" * (run == "at_kd")
        documents = results.documents(Setting(run, corpus=corpus))
        if not documents:
            rows.append([label, "", "", NOT_RUN, *[""] * (len(passes) - 1)])
        for length_beam in _LENGTHS.get(model, (1,)):
            grid = [Setting(run, count, length_beam, corpus=corpus) for count in passes]
            if any(cells := [_cell(results, each) for each in grid]):
                updates = f"{documents[0]['training']['updates']:,}"
                rows.append([label, updates, str(length_beam) * (model in _LENGTHS), *cells])
    headers = ["Model", "Updates", "m", *(f"T={count}" for count in passes)]
    return Table(name, "", headers, rows, text_columns=1)


def _cell(results: StudyResults, setting: Setting) -> str:
    scores = [row["bleu"] for row in results.rows(setting)]
    if not scores:
        return ""
    cell = f"{results.bleu(setting):.1f}" + (f" ± {stdev(scores):.1f}" if len(scores) > 1 else "")
    speed = results.speed_up(setting)
    return f"{cell} ({speed:.1f}×)" if speed else cell


def charts(results: StudyResults) -> Iterator[Chart]:
    """Yields our versions of the paper's Figures 2 to 4."""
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


def _exits(results: StudyResults) -> list[Panel]:
    panels = [Panel("decoder layers", name) for name in ("BLEU", "speed-up", "weights (millions)")]
    for depth, run in enumerate(("at_1_layer_kd", "at_2_layers_kd", "at"), 1):
        systems = {f"LayerGLAT, T={n}": Setting("layerglat_kd", n, 3, depth) for n in (1, 10)}
        for line, setting in {**systems, "Autoregressive": Setting(run)}.items():
            if documents := results.documents(setting):
                weights = documents[0]["parameters_by_layer"][depth - 1] / 1e6
                speed = 1 if setting.run == "at" else results.speed_up(setting)
                weights = None if setting.passes > 1 else weights  # the same as in one pass
                for panel, value in zip(
                    panels, (results.bleu(setting), speed, weights), strict=True
                ):
                    _add(panel, line, depth, value)
    return panels


def _add(panel: Panel, line: str, x: float, y: float | None) -> None:
    if y is not None:
        panel.add(line, Point(x, y))
