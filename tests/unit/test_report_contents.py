"""What the report makes of results, outputs and curves whose right answers are known."""

import json
import re
from pathlib import Path

import pytest
import sacrebleu
from helpers import nat
from support.reports import REFERENCES, RELEASED, TEST_SET, cut, make_run, table

from nat_lightning.evaluation.scores import Bleu
from nat_lightning.report.figures import frontier_chart, score_charts
from nat_lightning.report.head_figures import shares_of_model
from nat_lightning.report.plotting import Palette
from nat_lightning.report.runs import find_analyses, find_benchmarks, find_runs
from nat_lightning.report.scores import gather
from nat_lightning.report.training_figures import training_charts


def lines_of(panel):
    return {name: [(p.x, p.y, p.interval) for p in line] for name, line in panel.lines.items()}


def report(*options):
    return nat("report", "runs", "--out", "out", *options)


@pytest.fixture
def systems(blank_figures):
    make_run("runs/teacher", "at", (REFERENCES, {"iterations": None, "length_beam": None}))
    four = [REFERENCES[0], "<b>Nothing</b> here", *cut(1)[2:]]
    for seed in (1, 2):
        passes = (cut(2 + seed), {}), (four, {"iterations": 4})
        make_run(f"runs/cmlm/{seed}", "cmlm", *passes, seed=seed)
    make_run("runs/wide", "cmlm", (cut(2), {}), **{"size.width": 16})


def test_curves_are_drawn_by_layer_with_the_range_of_the_seeds():
    for seed in (1, 3):
        curves = {
            "step": [10, 20, 30],
            "train/loss": [3, 2, 1],
            "val/bleu_layer_1": [seed, 10 + seed, ""],
            "val/bleu_layer_2": [5, 20 + seed, ""],
            "val/bleu_T2_layer_2": [6, 30, ""],
            "glance/lambda2_layer_1": [0.75, 0.25, ""],
            "glance/layer_1/lambda1_0.5/oracle_bleu": [0, 40, ""],
            "glance/layer_2/lambda1_0.5/oracle_bleu": [0, 50 + seed, ""],
        }
        valid = {"split": "valid", "bleu": 25, "bleu_interval": [20, 30]}
        make_run(f"runs/{seed}", "layerglat", (cut(1), valid), curves=curves, seed=seed)
    charts = {chart.name: chart for chart in training_charts(find_runs([Path("runs")]))}
    (by_layer,) = charts["layerwise_bleu"].panels
    assert lines_of(by_layer) == {
        "layer 1": [(10, 2, (1, 3)), (20, 12, (11, 13))],
        "layer 2": [(10, 5, (5, 5)), (20, 22, (21, 23))],
    }
    assert {name: (p.y, p.interval) for name, p in by_layer.stars.items()} == {
        "layer 2": (25, (20, 30))
    }
    assert lines_of(charts["lambda1_probe"].panels[2]) == {"layerglat": [(0.5, 52, (51, 53))]}
    _, _, oracle, wrong = charts["lambda1_probe_by_layer"].panels
    assert [line[0].y for line in oracle.lines.values()] == [40, 52]
    assert [point.y for point in wrong.lines["glance from layer 1"]] == [0.75, 0.25]
    assert charts["layerwise_bleu"].picture(Palette()).render()["pdf"].startswith(b"%PDF")


def test_a_curve_is_titled_and_starred_by_the_decoding_that_validated():
    curves = {"step": [10], "val/bleu": [30], "val/bleu_layer_2": [30]}
    rows = [(cut(1), {"split": "valid", "iterations": t, "bleu": 20 + t}) for t in (1, 10)]
    make_run("runs", "cmlm", *rows, curves=curves, **{"model.decoding.iterations": 10})
    (run,) = find_runs([Path("runs")])  # its release validated with one pass
    for passes in (1, 10):
        learning, by_layer, *_ = training_charts([run])
        assert learning.panels[1].stars["cmlm"].y == 20 + passes
        assert by_layer.panels[0].title == f"cmlm T={passes}"
        run.training = {}  # as today's, which validate with the model's own decoding


def test_every_bleu_has_its_interval_and_lengths_are_scored_apart(systems):
    charts = {chart.name: chart for chart in score_charts(gather(find_runs([Path("runs")])))}
    for chart in (chart for chart in charts.values() if not chart.is_empty):
        assert all(p.interval for line in chart.panels[0].lines.values() for p in line)
    (panel,) = charts["bleu_by_length"].panels
    assert panel.ticks[0] == "6-8\n(3)"
    short = [i for i, line in enumerate(REFERENCES) if len(line.split()) <= 8]
    seeds = [Bleu([cut(n)[i] for i in short], [REFERENCES[i] for i in short]) for n in (3, 4)]
    point = panel.lines["cmlm (width=8) T=1 m=1"][0]
    assert point.seeds == pytest.approx([seed.score for seed in seeds])
    assert point.interval[0] < min(point.seeds) < max(point.seeds) < point.interval[1]


def test_threshold_decoding_is_a_line_of_its_own_over_the_mean_passes():
    fixed = [(cut(1), {"iterations": count, "mean_passes": count}) for count in (1, 10)]
    adaptive = [
        (cut(2), {"iterations": 10, "search": "threshold", "threshold": at, "mean_passes": passes})
        for at, passes in ((0.5, 1.5), (0.9, 3.25))
    ]
    make_run("runs", "cmlm", *fixed, *adaptive)
    charts = {chart.name: chart for chart in score_charts(gather(find_runs([Path("runs")])))}
    lines = charts["bleu_by_passes"].panels[0].lines
    assert {name: [(p.x, p.label) for p in line] for name, line in lines.items()} == {
        "cmlm": [(1, ""), (10, "")],
        "cmlm T=10, by threshold": [(1.5, "0.5"), (3.25, "0.9")],
    }


def test_a_model_a_system_and_a_folder_can_be_named(systems):
    def names(*options):
        report(*options).ok()
        return {(row["System"], row["Seeds"]) for row in table("out/tables/scores_*.csv")}

    options = "--name", "runs/cmlm/2", "Small", "--name", "cmlm", "CMLM", "--name", "at", "Teacher"
    assert names(*options, "--baseline", "Small") == {
        *(("Teacher", "1"), ("Small", "2"), ("CMLM (width=16)", "1"))
    }
    assert "that of Small" in Path("out/tables/bleu.tex").read_text()
    apart = "--name", "runs/cmlm/1", "a", "--name", "runs/cmlm/2", "b"
    assert names(*apart, "--name", "cmlm (width=16)", "c") == {
        (name, "1") for name in ("at", "a", "b", "c")
    }
    report("--name", "disco", "x").refused("not among the systems", "cmlm (width=16)")
    report("--name", "runs", "x").refused("several systems")
    report("--name", "runs/wide", "at").refused("would both be called at")
    report("--name", "at", " ").refused("blank")


def test_two_outputs_are_sorted_by_their_difference_in_sentence_bleu(systems):
    report("--compare", "at", "runs/cmlm T=4").ok()
    rows = table(f"out/tables/side_by_side_{TEST_SET}.csv")
    assert rows[0]["Line"] == "2"
    assert len(rows) == 9  # the first line is the same in both
    sources = json.loads((RELEASED / "run/held_out/test.json").read_text())["sources"]
    assert rows[0]["Source"] == sources[1]
    for row in rows:
        ours = sacrebleu.sentence_bleu(row["cmlm (width=8) T=4 m=1"], [row["Reference"]]).score
        assert float(row["Difference"]) == pytest.approx(ours - 100, abs=0.05)
    differences = [float(row["Difference"]) for row in rows]
    assert differences == sorted(differences)
    report("--compare", "at", "cmlm T=7").refused("not among the outputs", "T=4 m=1")
    report("--compare", "runs/cmlm/1", "runs/cmlm/2").refused("one system")


def test_only_a_significant_difference_is_marked(blank_figures):
    make_run("runs/a", "at", (cut(1), {}))
    make_run("runs/b", "cmlm", (cut(4), {}))
    make_run("runs/c", "disco", ([REFERENCES[0], *cut(1)[1:]], {}))
    report().ok()
    at, cmlm, disco = (
        Path("out/tables/bleu.tex").read_text().partition("midrule\n")[2].splitlines()[:3]
    )
    assert ["dagger" in row for row in (at, cmlm, disco)] == [False, True, False]
    assert ["textbf" in row for row in (at, cmlm, disco)] == [False, False, True]


def test_results_alone_give_a_report(systems):
    for path in Path("runs").rglob("*.txt"):
        path.unlink()
    report().ok()
    assert "not tested for significance" in Path("out/tables/bleu.tex").read_text()
    assert {path.name for path in Path("out/figures").glob("*.png")} == {
        f"{name}_{TEST_SET}.png" for name in ("quality_speed", "bleu_by_passes")
    }
    report("--compare", "at", "cmlm").refused("missing")


def test_files_have_telling_names_and_each_number_has_a_cell(blank_figures):
    folders = [RELEASED / name for name in ("run", "benchmark", "analysis")]
    nat("report", *folders, "--out", "out", "--name", "run", "Ours").ok()
    tables = f"bleu runs scores_{TEST_SET} speed_benchmark top_heads_ours pruning_ours"
    tables += " head_functions_validation-sentences"
    figures = f"speed_frontier_benchmark quality_speed_{TEST_SET} bleu_by_length_{TEST_SET}"
    figures += " learning_curves_text-de-en head_maps_ours head_shares_ours"
    wanted = [f"tables/{stem}.{kind}" for stem in tables.split() for kind in ("tex", "md", "csv")]
    wanted += [f"figures/{stem}.{kind}" for stem in figures.split() for kind in ("pdf", "png")]
    wanted.append("figures/attention_ours-cross-sentence-1.png")
    assert [name for name in wanted if not Path("out", name).exists()] == []
    assert {path.name for path in Path("out").glob("[!.]*")} == {"index.html", "tables", "figures"}
    assert table("out/tables/speed_*.csv")[0]["System"] == "Ours"
    assert all(table(str(path.with_suffix(".csv"))) for path in Path("out").glob("*/*.png"))
    (heads, *_) = table("out/tables/top_heads_*.csv")
    assert (heads["Offset"], heads["Offset at"]) == ("0.11", "+1")
    assert table("out/tables/pruning_*.csv")[0]["Weights"] == "13752"
    for path in Path("out/tables").glob("*.csv"):
        assert not re.search(r"\d (±|to|at) [\d+-]|\d \(\d", path.read_text()), path


def test_a_system_has_one_colour_in_every_figure(systems):
    runs = find_runs([Path("runs")])
    palette, colours = Palette(run.system for run in runs), {}
    for chart in (chart for chart in score_charts(gather(runs)) if not chart.is_empty):
        (legend,) = chart.picture(palette).draw().subfigs[0].legends
        for text, line in zip(legend.texts, legend.get_lines(), strict=True):
            colours.setdefault(text.get_text().partition(" T=")[0], []).append(line.get_color())
    assert [len(each) for each in colours.values()] == [3, 3, 3]
    assert [len({*each}) for each in colours.values()] == [1, 1, 1]
    assert len({each[0] for each in colours.values()}) == 3


def test_a_stored_analysis_and_benchmark_are_drawn_with_what_they_have():
    ((analysis, _),) = find_analyses([RELEASED / "analysis"])
    encoder = shares_of_model(analysis).panels[0]
    drawn = [point.x for layer in encoder.lines.values() for point in layer]
    assert (encoder.guide, drawn) == (0.9, [head["diagonal_share"] for head in analysis["heads"]])
    assert shares_of_model(analysis | {"pattern_share": 0.6}).panels[0].guide == 0.6
    (benchmark,) = find_benchmarks([RELEASED / "benchmark"])
    benchmark["results"][0]["throughput"]["by_repeat"] = [60, 50, 70]
    ((point,),) = frontier_chart(benchmark).panels[1].lines.values()
    assert point.x_interval == (50, 70)
