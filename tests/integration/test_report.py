"""nat-report."""

import csv
import json
import re
import shutil
import statistics

from helpers import dumped_page, nat, results, write

from nat_lightning.report.figures import score_charts
from nat_lightning.report.runs import find_runs
from nat_lightning.report.scores import gather
from nat_lightning.report.systems import choose_baseline
from nat_lightning.store.run_folder import RunFolder

MARKUP = "</script><img src=x onerror=document.title='run'> $\\x$"


def table(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def variant(source, folder, bleu=None, rows=(), **settings):
    """A copy of a run that claims other settings and scores."""
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("checkpoints", "model"))
    document = results(folder)
    document["trained_with"] |= {key.replace("__", "."): value for key, value in settings.items()}
    (row,) = document["results"]
    row["bleu"] = bleu or row["bleu"]
    document["results"] = [{**row, **changes} for changes in rows or [{}]]
    (folder / "results.json").write_text(json.dumps(document))
    return folder


def test_seeds_are_averaged_and_tested_against_the_baseline(trained, tmp_path, blank_figures):
    for seed, bleu in enumerate((60, 62, 67)):
        variant(trained(), tmp_path / f"sweep/{seed}", bleu, seed=seed)
    nat("report", "sweep", trained("nat"), "--out", "report", "--baseline", "nat").ok()
    assert list(table(tmp_path / "report/bleu.csv")[1].values()) == [
        "layerglat",
        "T=1 m=1",
        f"63.00 ± {statistics.stdev([60, 62, 67]):.2f}",
    ]
    ours, theirs = (
        run / results(run)["results"][0]["hypotheses"] for run in (trained(), trained("nat"))
    )
    scored = nat("score", ours, trained() / "references/test.txt", "--baseline", theirs, "--json")
    details = table(tmp_path / "report/details_1.csv")[1]
    assert (details["Seeds"], details["p"]) == ("3", f"{json.loads(scored.out)['p_value']:.3f}")
    nat("report", "sweep", "--out", "report", "--baseline", "cmlm").refused("layerglat")


def test_other_conventions_and_test_sets_never_share_a_column(trained, tmp_path, blank_figures):
    rows = [{}, {"convention": "tokenized", "bleu": 11}, {"test_set": "other", "bleu": 22}]
    variant(trained(), tmp_path / "run", 33, rows)
    nat("report", "run", "--out", "report").ok()
    (row,) = table(tmp_path / "report/bleu.csv")
    assert list(row.values())[2:] == ["33.00", "11.00", "22.00"]


def test_each_of_the_papers_figures_is_drawn_from_its_sweep(trained, tmp_path, request):
    for name, (ratio, layer) in enumerate([(0.5, "random"), (0.1, "random"), (0.5, "last")]):
        exits = [{"layers": k, "bleu": 10 * k + name} for k in (1, 2, 3)]
        variant(
            trained(),
            tmp_path / f"sweep/{name}",
            rows=exits,
            model__glance_ratio=ratio,
            model__glance_layer=layer,
        )
    runs = find_runs([tmp_path / "sweep"])
    points = {
        chart.name[:7]: [[(p.x, p.y) for p in line] for line in chart.panels[0].lines.values()]
        for chart in score_charts(gather(runs))
    }
    assert (
        points["figure2"]
        == points["figure4"]
        == [[(k, 10 * k + name) for k in (1, 2, 3)] for name in range(3)]
    )
    assert points["figure3"] == [[(0.5, 30), (0.1, 31)], [(0.5, 32)]]

    nat("report", "sweep", "--out", "report").ok()
    for name in (
        "figure2",
        "figure3",
        "figure4",
        "quality_speed",
        "learning_curves",
        "bleu_by_length",
    ):
        assert {path.read_bytes()[:4] for path in (tmp_path / "report").glob(f"{name}*")} == {
            b"\x89PNG",
            b"%PDF",
        }
    request.getfixturevalue("blank_figures")
    nat("report", "sweep/0", "--out", "report").ok()
    assert not list(tmp_path.glob("report/figure3*"))


def test_systems_are_told_apart_and_the_deepest_teacher_is_the_baseline(trained, tmp_path):
    shallow = variant(
        trained("at"), tmp_path / "sweep/0", rows=[{"layers": 1}], size__decoder_layers=1
    )
    write(shallow / "results.json", [json.dumps({**results(shallow), "decoder_layers": 1})])
    variant(trained("at"), tmp_path / "sweep/1")
    for name in "ab":
        variant(trained(), tmp_path / "sweep" / name, data__fingerprint=name)
    runs = find_runs([tmp_path / "sweep"])
    assert choose_baseline(gather(runs), None) == "at (decoder_layers=3)"
    assert [run.system for run in runs[2:]] == [f"layerglat (fingerprint={name})" for name in "ab"]


def test_runs_that_did_not_finish_are_shown_as_such_and_give_no_score(
    trained, tmp_path, blank_figures
):
    for state in ("running", "failed"):
        RunFolder(variant(trained(), tmp_path / "sweep" / state)).update_status(
            state=state, error="why"
        )
    write(variant(trained(), tmp_path / "sweep/torn") / "results.json", ["{"])
    nat("report", "sweep", "--out", "report").ok()
    assert {row["State"] for row in table(tmp_path / "report/runs.csv")} == {
        "unfinished",
        "failed",
        "unreadable",
    }
    assert not (tmp_path / "report/bleu.csv").exists()
    nat("report", "nowhere", "--out", "report").refused("does not exist")
    write(tmp_path / "site/index.html", ["mine"])
    nat("report", "sweep", "--out", "site").refused("not a report")


def test_the_page_steps_through_a_sentence_in_a_browser(trained, tmp_path):
    run = variant(trained(), tmp_path / "sweep/run", model__note=MARKUP)
    variant(trained(), tmp_path / "sweep/other")
    stages = [(1, "a a dog"), (2, "a big dog"), (3, MARKUP)]
    samples = [
        {"sentence": 1, "source": MARKUP, "reference": "r", "pass": 1, "layer": k, "output": text}
        for k, text in stages
    ]
    write(
        run / "samples.json",
        [json.dumps({"format": "nat-lightning/samples", "version": 1, "samples": samples})],
    )
    nat("report", "sweep", "--out", "report").ok()
    page = (tmp_path / "report/index.html").read_text()
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    clicks = """<script>onload = () => {
        byId("next").click();
        document.body.dataset.drawn = [...document.images].every((image) => image.naturalWidth);
    }</script>"""
    shown = dumped_page(page + clicks, tmp_path)
    assert "<title>nat-lightning report</title>" in shown
    assert 'data-drawn="true"' in shown
    assert '<span id="source">&lt;/script&gt;&lt;img' in shown
    assert (
        '<tr class="reached current"><td>pass 1, layer 2</td><td><span>a</span> <mark>big</mark>'
        in shown
    )
