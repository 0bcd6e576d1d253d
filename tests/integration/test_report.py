"""nat-report."""

import json
import shutil
import statistics
from pathlib import Path

from helpers import nat, results, train, write
from support.reports import table

from nat_lightning.report.figures import score_charts
from nat_lightning.report.runs import find_runs
from nat_lightning.report.scores import gather
from nat_lightning.store.run_folder import RunFolder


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
    assert list(table("report/tables/bleu.csv")[1].values()) == [
        *("layerglat", "T=1 m=1", "3", "63.00", f"{statistics.stdev([60, 62, 67]):.2f}")
    ]
    nat("report", "sweep", "--out", "report", "--baseline", "cmlm").refused("layerglat")


def test_a_parent_is_known_by_its_weights_and_not_by_its_path(trained, blank_figures):
    def seeds():
        nat("report", "runs", "--out", "report").ok()
        return sorted(row["Seeds"] for row in table("report/tables/systems_*.csv"))

    short = "trainer.max_steps=1", "callbacks=none"
    for seed, parent in enumerate(("t1", "t2"), 1):
        shutil.copytree(trained(), parent)
        train(f"runs/{seed}", *short, f"init_from={parent}", f"seed={seed}").ok()
    assert seeds() == ["2"]
    shutil.rmtree("t2")
    train("t2", *short).ok()
    train("runs/3", *short, "init_from=t2", "seed=3").ok()
    assert seeds() == ["1", "2"]


def test_outputs_that_were_changed_are_not_tested(trained, blank_figures):
    ours = Path(shutil.copytree(trained(), "ours"))
    nat("report", ours, trained("nat"), "--out", "report").ok()
    assert table("report/tables/comparisons.csv")[0]["p"]
    theirs = results(trained("nat"))["results"][0]["hypotheses"]
    shutil.copy(trained("nat") / theirs, ours / results(ours)["results"][0]["hypotheses"])
    for reason in ("has changed since it was scored", "does not give the BLEU"):
        assert reason in nat("report", ours, trained("nat"), "--out", "report").ok().err
        assert reason in Path("report/index.html").read_text()
        (row,) = table("report/tables/comparisons.csv")
        assert (row["p"], row["verdict"]) == ("", "not tested")
        (ours / ".nat-files.json").unlink(missing_ok=True)


def test_other_conventions_and_test_sets_never_share_a_column(trained, tmp_path, blank_figures):
    rows = [{}, {"convention": "tokenized", "bleu": 11}, {"test_set": "other", "bleu": 22}]
    variant(trained(), tmp_path / "run", 33, rows)
    nat("report", "run", "--out", "report").ok()
    (row,) = table("report/tables/bleu.csv")
    assert list(row.values())[3:] == ["33.00", "", "11.00", "", "22.00", ""]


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
        chart.name: [[(p.x, p.y) for p in line] for line in chart.panels[0].lines.values()]
        for chart in score_charts(gather(runs))
    }
    assert (
        points["exit_layers"]
        == points["glance_layer"]
        == [[(k, 10 * k + name) for k in (1, 2, 3)] for name in range(3)]
    )
    assert points["glance_ratio"] == [[(0.5, 30), (0.1, 31)], [(0.5, 32)]]

    variant(trained(), tmp_path / "sweep/with_outputs", model__glance_ratio=0.7)
    nat("report", "sweep", "--out", "report").ok()
    for name in (
        "exit_layers",
        "glance_ratio",
        "glance_layer",
        "quality_speed",
        "learning_curves",
        "bleu_by_length",
    ):
        assert {path.read_bytes()[:4] for path in Path("report/figures").glob(f"{name}*.p*")} == {
            b"\x89PNG",
            b"%PDF",
        }
    request.getfixturevalue("blank_figures")
    nat("report", "sweep/0", "--out", "report").ok()
    assert not list(tmp_path.glob("report/figures/glance_ratio*"))


def test_systems_are_told_apart_and_the_deepest_teacher_is_the_baseline(trained, tmp_path):
    shallow = variant(
        trained("at"), tmp_path / "sweep/0", rows=[{"layers": 1}], size__decoder_layers=1
    )
    write(shallow / "results.json", [json.dumps({**results(shallow), "decoder_layers": 1})])
    variant(trained("at"), tmp_path / "sweep/1")
    for name in "ab":
        document = results(variant(trained(), tmp_path / "sweep" / name))
        document["made_from"] = {"corpus": name, "teacher": None, "parent": None}
        write(tmp_path / "sweep" / name / "results.json", [json.dumps(document)])
    runs = find_runs([tmp_path / "sweep"])
    assert gather(runs)[0].baseline == "at (decoder_layers=3)"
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
    assert {row["State"] for row in table("report/tables/runs.csv")} == {
        "unfinished",
        "failed",
        "unreadable",
    }
    assert not (tmp_path / "report/tables/bleu.csv").exists()
    nat("report", "nowhere", "--out", "report").refused("does not exist")
    write(tmp_path / "site/index.html", ["mine"])
    nat("report", "sweep", "--out", "site").refused("not a report")
