"""Builds the LayerGLAT study's tables. A missing run leaves a gap."""

from collections.abc import Iterator
from statistics import fmean, median, stdev

from claims import CLAIMS, SPEED_CLAIMS, verdict
from study_results import Setting, StudyResults

from nat_lightning.report.table_files import Table

NOT_RUN = "not run"
_TIMING_NOISE = 1.3  # one architecture's speed strays this far from its mean across benchmarks
_PASSES = (1, 2, 4, 10)
_LENGTHS = {"cmlm": (1, 5), "disco": (1, 5), "layerglat": (1, 3)}
_PAPERS = ("at", "nat", "glat", "dslp", "glat_dslp", "cmlm", "disco", "layerglat")
_TABLE1 = ["at", *(f"{model}_kd" for model in (*_PAPERS, "dat", "layerglat_dat"))]
# Other ways to decode Table 1's models.
_SEARCHES = [
    ("at", "greedy", Setting("at", is_greedy=True)),
    ("dat", "Viterbi", Setting("dat_viterbi")),
    ("layerglat_dat", "from layer 1 of 2", Setting("layerglat_dat_kd", layers=1)),
    ("layerglat", "by confidence, with m=1", Setting("threshold", 10)),
]


def tables(results: StudyResults) -> Iterator[Table]:
    """Yields the tables of claims, scores and speeds that docs/results.md shows."""
    yield _claims(results)
    yield _scores(results, "table1", _TABLE1)
    yield _scores(results, "table2", ["cmlm", "layerglat"])
    ted = ["at", "layerglat_kd", "dat_kd"]
    yield _scores(results, "ted", ted, corpus="iwslt14-part", passes=(1, 10))
    yield _speeds(results)
    yield _searches(results)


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
            continue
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
    return f"{fmean(scores):.1f}" + (f" ± {stdev(scores):.1f}" if len(scores) > 1 else "")


def _speed_cell(results: StudyResults, setting: Setting) -> str:
    speeds = (results.speed_up(setting, is_int8) for is_int8 in (False, True))
    return " / ".join(f"{speed:.1f}×" for speed in speeds if speed)


def _speeds(results: StudyResults) -> Table:
    rows = []
    for run in _TABLE1[1:]:
        model = run.removesuffix("_kd")
        for length_beam in _LENGTHS.get(model, (1,)):
            cells = [_speed_cell(results, Setting(run, count, length_beam)) for count in _PASSES]
            if any(cells):
                rows.append([model, str(length_beam) * (model in _LENGTHS), *cells])
    return Table(
        "speeds", "", ["Model", "m", *(f"T={count}" for count in _PASSES)], rows, text_columns=1
    )


def _searches(results: StudyResults) -> Table:
    rows = [
        [model, decoding, _cell(results, setting) or NOT_RUN, _speed_cell(results, setting)]
        for model, decoding, setting in _SEARCHES
    ]
    return Table("searches", "", ["Model", "Decoding", "BLEU", "Speed-up"], rows)
