"""What the report makes of results, outputs and curves whose right answers are known."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import sacrebleu
from helpers import ROOT, dumped_page, nat, results, write

from nat_lightning.evaluation.scores import Bleu, mean_interval
from nat_lightning.report.figures import frontier_chart, score_charts
from nat_lightning.report.head_figures import shares_of_model
from nat_lightning.report.runs import find_analyses, find_benchmarks, find_runs
from nat_lightning.report.scores import gather
from nat_lightning.report.training_figures import training_charts

RELEASED = ROOT / "tests/released/0.1.0"
REFERENCES = (RELEASED / "run/references/test.txt").read_text().splitlines()
TEST_SET = "text-de-en-test-sacrebleu"


def cut(words):
    """The references without their last words."""
    return [" ".join(line.split()[:-words]) for line in REFERENCES]


def make_run(folder, model, *outputs, curves=None, **settings):
    """A run with a row for each pair of translations and changes to the row."""
    folder, document = Path(folder), results(RELEASED / "run")
    shutil.copytree(RELEASED / "run/held_out", folder / "held_out")
    write(folder / "references/test.txt", REFERENCES)
    rows = []
    for number, (lines, changes) in enumerate(outputs):
        bleu, path = Bleu(lines, REFERENCES), f"hypotheses/{number}.txt"
        write(folder / path, lines)
        scores = {"bleu": bleu.score, "bleu_interval": bleu.interval, "hypotheses": path}
        rows.append(document["results"][0] | scores | changes)
    document["trained_with"] |= {"data.distilled": None, **settings}
    write(folder / "results.json", [json.dumps(document | {"model": model, "results": rows})])
    if curves:
        columns = [",".join(map(str, row)) for row in zip(*curves.values(), strict=True)]
        write(folder / "metrics.csv", [",".join(curves), *columns])


def table(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def lines_of(panel):
    return {name: [(p.x, p.y, p.interval) for p in line] for name, line in panel.lines.items()}


def report(*options):
    return nat("report", "runs", "--out", "out", *options)


@pytest.fixture
def no_drawing(monkeypatch):
    monkeypatch.setattr(
        "nat_lightning.report.plotting.Chart.render", lambda _: {"png": b"", "pdf": b""}
    )


@pytest.fixture
def systems(no_drawing):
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
    assert lines_of(charts["glance_probe_1"].panels[2]) == {"layerglat": [(0.5, 52, (51, 53))]}
    _, _, oracle, wrong = charts["lambda1_probe_by_layer"].panels
    assert [line[0].y for line in oracle.lines.values()] == [40, 52]
    assert [point.y for point in wrong.lines["glance from layer 1"]] == [0.75, 0.25]
    assert charts["layerwise_bleu"].render()["pdf"].startswith(b"%PDF")


def test_every_bleu_has_its_interval_and_lengths_are_scored_apart(systems):
    charts = {chart.name: chart for chart in score_charts(gather(find_runs([Path("runs")])))}
    for chart in (chart for chart in charts.values() if not chart.is_empty):
        assert all(p.interval for line in chart.panels[0].lines.values() for p in line)
    (panel,) = charts["bleu_by_length_1"].panels
    assert panel.ticks[0] == "6-8\n(3)"
    short = [i for i, line in enumerate(REFERENCES) if len(line.split()) <= 8]
    seeds = [Bleu([cut(n)[i] for i in short], [REFERENCES[i] for i in short]) for n in (3, 4)]
    point = panel.lines["cmlm (width=8) T=1 m=1"][0]
    assert (point.seeds, point.interval) == ([s.score for s in seeds], mean_interval(seeds))


def test_threshold_decoding_is_a_line_of_its_own_over_the_mean_passes():
    fixed = [(cut(1), {"iterations": count, "mean_passes": count}) for count in (1, 10)]
    adaptive = [
        (cut(2), {"iterations": 10, "search": "threshold", "threshold": at, "mean_passes": passes})
        for at, passes in ((0.5, 1.5), (0.9, 3.25))
    ]
    make_run("runs", "cmlm", *fixed, *adaptive)
    charts = {chart.name: chart for chart in score_charts(gather(find_runs([Path("runs")])))}
    lines = charts["bleu_by_passes_1"].panels[0].lines
    assert {name: [(p.x, p.label) for p in line] for name, line in lines.items()} == {
        "cmlm": [(1, ""), (10, "")],
        "cmlm T=10, by threshold": [(1.5, "0.5"), (3.25, "0.9")],
    }


def test_a_model_a_system_and_a_folder_can_be_named(systems):
    def names(*options):
        report(*options).ok()
        return {(row["System"], row["Seeds"]) for row in table("out/details_1.csv")}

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


def test_two_outputs_are_sorted_by_their_difference_in_sentence_bleu(systems, tmp_path):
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

    choose = """<script>onload = () => {
        document.body.dataset.first = document.querySelector("#pair-rows .given div").textContent;
        const left = document.getElementById("pair-left");
        left.value = "cmlm (width=16) T=1 m=1";
        left.onchange();
    }</script>"""
    shown = dumped_page(Path("out/index.html").read_text() + choose, tmp_path)
    assert f'data-first="Line 2: {sources[1]}"' in shown
    assert "<th>cmlm (width=16) T=1 m=1</th>" in shown
    assert "<mark>Nothing</mark><mark>&lt;</mark>" in shown


def test_only_a_significant_difference_is_marked(no_drawing):
    make_run("runs/a", "at", (cut(1), {}))
    make_run("runs/b", "cmlm", (cut(4), {}))
    make_run("runs/c", "disco", ([REFERENCES[0], *cut(1)[1:]], {}))
    report().ok()
    at, cmlm, disco = Path("out/bleu.tex").read_text().partition("midrule\n")[2].splitlines()[:3]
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


def test_files_have_telling_names_and_those_of_the_first_release(no_drawing, blank_figures):
    folders = [RELEASED / name for name in ("run", "benchmark", "analysis")]
    nat("report", *folders, "--out", "out", "--name", "run", "Ours").ok()
    released = {
        **{"bleu.tex": "bleu", "runs.md": "runs", "details_1.csv": f"scores_{TEST_SET}"},
        **{"speed_1.csv": "speed_benchmark", "frontier_1.pdf": "speed_frontier_benchmark"},
        **{f"{name}_1.png": f"{name}_{TEST_SET}" for name in ("quality_speed", "bleu_by_length")},
        **{f"{name}_1.tex": f"{name}_ours" for name in ("top_heads", "pruning")},
        **{"learning_curves_1.png": "learning_curves_text-de-en", "heads_1.png": "head_maps_ours"},
        "slides_functions_1.md": "head_functions_validation-sentences",
        "attention_1_cross_1.png": "attention_ours-cross-sentence-1",
    }
    for old, stem in released.items():
        (new,) = Path("out").glob(f"*/{stem}{Path(old).suffix}")
        assert new.read_bytes() == Path("out", old).read_bytes()
    assert table("out/speed_1.csv")[0]["System"] == "Ours"
    assert Path("out/figures/head_shares_ours.png").exists()
    assert not list(Path("out").glob("head_shares*"))


def test_a_stored_analysis_and_benchmark_are_drawn_with_what_they_have():
    ((analysis, _),) = find_analyses([RELEASED / "analysis"])
    (encoder, *_) = shares_of_model(analysis).panels
    assert (encoder.rows, encoder.needed) == (analysis["heads"], 0.9)
    assert shares_of_model(analysis | {"pattern_share": 0.6}).panels[0].needed == 0.6
    (benchmark,) = find_benchmarks([RELEASED / "benchmark"])
    benchmark["results"][0]["throughput"]["by_repeat"] = [60, 50, 70]
    ((point,),) = frontier_chart(benchmark, "frontier").panels[1].lines.values()
    assert point.x_interval == (50, 70)
