"""Builds the LayerGLAT study's tables. A missing run leaves a gap."""

from collections.abc import Iterator
from functools import partial
from statistics import fmean, median, stdev

from claims import CLAIMS, SPEED_CLAIMS, verdict
from study_results import Setting, StudyResults

from nat_lightning.report.table_files import Table

NOT_RUN = "not run"
_TIMING_NOISE = 1.3  # one architecture's speed strays this far from its mean across benchmarks
_PASSES = (1, 2, 4, 10)
_LENGTHS = {"cmlm": (1, 5), "disco": (1, 5), "layerglat": (1, 3), "cmlmc": (1, 3)}
_preset = partial(Setting, corpus="presets")
# Each preset's model, how it decodes, and where its results are.
PRESETS = [
    ("at", "beam 5", _preset("at")),
    ("at", "greedy", _preset("at", is_greedy=True)),
    ("dat", "", _preset("dat")),
    ("dat", "path=viterbi", _preset("dat_viterbi")),
    ("layerglat_dat", "", _preset("layerglat_dat")),
    ("layerglat_dat", "layer 1 of 2", _preset("layerglat_dat", layers=1)),
    *((model, "", _preset(model)) for model in ("nat", "glat")),
    *(
        ("layerglat", f"T={passes} m={lengths}", _preset("layerglat", passes, lengths))
        for passes in (1, 4, 10)
        for lengths in (1, 3)
    ),
    ("layerglat", "threshold=0.5 m=1", _preset("threshold", 10)),
]


def tables(results: StudyResults) -> Iterator[Table]:
    """Yields the tables of claims and scores that docs/results.md shows."""
    papers = ("at", "nat", "glat", "dslp", "glat_dslp", "cmlm", "disco", "layerglat")
    others = ("ctc", "glat_ctc", "layerglat_ctc", "cmlmc", "dat")
    yield _claims(results)
    yield _scores(results, "table1", ["at", *(f"{name}_kd" for name in (*papers, *others))])
    yield _scores(results, "table2", ["cmlm", "layerglat", "dat"])
    ted = ["at", "layerglat_kd", "dat_kd"]
    yield _scores(results, "ted", ted, corpus="iwslt14-part", passes=(1, 10))
    yield _presets(results)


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
            if any(cells := [_timed_cell(results, each) for each in grid]):
                updates = f"{documents[0]['training']['updates']:,}"
                rows.append([label, updates, str(length_beam) * (model in _LENGTHS), *cells])
    headers = ["Model", "Updates", "m", *(f"T={count}" for count in passes)]
    return Table(name, "", headers, rows, text_columns=1)


def _cell(results: StudyResults, setting: Setting) -> str:
    scores = [row["bleu"] for row in results.rows(setting)]
    if not scores:
        return ""
    return f"{fmean(scores):.1f}" + (f" ± {stdev(scores):.1f}" if len(scores) > 1 else "")


def _timed_cell(results: StudyResults, setting: Setting) -> str:
    cell, speed = _cell(results, setting), results.speed_up(setting)
    return f"{cell} ({speed:.1f}×)" if cell and speed else cell


def _presets(results: StudyResults) -> Table:
    def timing(setting: Setting, is_int8: bool) -> str:
        if not (found := results.latencies(setting, is_int8)):
            return ""
        return f"{median(found[0]):.1f} ({results.speed_up(setting, is_int8):.1f}×)"

    rows = [
        [model, decoding, _cell(results, setting) or NOT_RUN]
        + [timing(setting, is_int8) for is_int8 in (False, True)]
        for model, decoding, setting in PRESETS
    ]
    return Table("presets", "", ["Model", "Decoding", "BLEU", "PyTorch, ms", "int8, ms"], rows)
