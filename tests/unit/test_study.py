"""The study's steps, its statistics, and the tables that the manual takes from it."""

import json
import shlex

import pages
import pytest
import run as study
from claims import verdict
from figures import charts
from helpers import config
from plan import STEPS
from study_results import Setting, StudyResults
from support.study_results import plant_seeds, planted
from tables import tables

from nat_lightning.store.run_folder import RunFolder


def test_the_manuals_tables_are_those_of_the_kept_results():
    for path in pages.PAGES:
        assert pages.rebuild_page(path.read_text(), StudyResults()) == path.read_text(), (
            "Run `make results`."
        )


def test_kept_results_name_their_command_and_no_local_path():
    paths = list(StudyResults().folder.rglob("*.json"))
    assert paths
    for path in paths:
        assert json.loads(path.read_text())["command"].startswith("nat-")
        assert not [start for start in ('"/', "=/", "[/", ",/") if start in path.read_text()], path


def planned(step):
    return config(*shlex.split(STEPS[step].command.replace("$", ""))[1:])


@pytest.mark.parametrize(
    ("step", "preset"), [("multi30k/dat_kd", "multi30k"), ("iwslt14-part/dat_kd", "midsize")]
)
def test_a_student_has_its_own_budget_and_starts_from_its_teacher(step, preset):
    ours = planned(step)
    assert ours["init_from"] == f"RUNS/{step.partition('/')[0]}/at"
    budgets = [
        config(f"experiment={preset}", f"model={model}")["trainer"]["max_steps"]
        for model in ("dat", "layerglat")
    ]
    assert ours["trainer"]["max_steps"] == budgets[0] != budgets[1]


@pytest.mark.parametrize("run", ["dat_kd", "at_1_layer_kd"])
def test_a_run_for_timing_differs_from_the_scored_one_only_in_its_updates(run):
    short, full = planned(f"multi30k/short/{run}"), planned(f"multi30k/{run}")
    assert short["trainer"].pop("max_steps") < full["trainer"].pop("max_steps")
    assert short | {"run_dir": None} == full | {"run_dir": None}
    assert STEPS[f"multi30k/short/{run}"].command.endswith(f"=$RUNS/multi30k/short/{run}")


def test_seeds_widen_an_interval_and_the_tables_show_them(tmp_path):
    plant_seeds(tmp_path, spread=1)
    planted(tmp_path, "nat_kd", {1: 27})
    results, ours = StudyResults(tmp_path), Setting("layerglat_kd")
    assert results.difference(ours, Setting("nat_kd")) == pytest.approx((3, 2.78 * (4 / 3) ** 0.5))
    gain = results.difference(Setting("layerglat_kd", 10), ours)
    assert gain == pytest.approx((2, 2.78 * (2 / 3) ** 0.5))
    assert results.bleu(Setting("layerglat_kd", layers=3)) == 29  # the first seed's
    claims, table1, *_ = tables(results)
    assert [row[2:] for row in claims.rows[:2]] == [
        ["+3.0 ± 3.2", "cannot be told"],
        ["not run", ""],
    ]
    assert ["layerglat", "5", "1", "30.0 ± 1.0", "", "", "32.0 ± 1.1"] in table1.rows
    (ratios,) = next(chart for chart in charts(results) if chart.name == "figure3").panels
    assert [(point.x, point.y) for point in ratios.lines["T=10"]] == [(0.5, 32)]


def test_a_speed_up_is_over_the_teachers_beam_in_the_same_runtime(tmp_path):
    planted(tmp_path, "layerglat_kd", {1: 30})
    planted(tmp_path, "at", {1: 35})
    timings = [
        {"system": system, "runtime": runtime, "iterations": passes, "length_beam": None}
        | {"beam": beam, "layers": 3, "latency": {"median_ms_by_repeat": [ms, ms, ms + 2]}}
        for system, runtime, passes, beam, ms in (
            ("at", "PyTorch", None, 1, 30),
            ("at", "PyTorch", None, 5, 60),
            ("at", "CTranslate2 int8", None, 5, 8),
            ("short/layerglat_kd", "PyTorch", 1, None, 6),
            ("short/layerglat_kd", "PyTorch", 10, None, 40),
            ("short/layerglat_kd", "ONNX int8, shortlist", 1, None, 2),
        )
    ]
    RunFolder(tmp_path / "multi30k/speed/passes").write_benchmark({"results": timings})
    claims, *_, speeds, searches = tables(StudyResults(tmp_path))
    assert [row[2:] for row in claims.rows[-2:]] == [
        ["10.0× (7.8-10.0)", "cannot be told"],
        ["1.5× (1.5-1.5)", "holds"],
    ]
    assert searches.rows[0] == ["at", "greedy", "not run", "2.0×"]
    assert speeds.rows == [["layerglat", "1", "10.0× / 4.0×", "", "", "1.5×"]]
    (panel,) = next(charts(StudyResults(tmp_path))).panels
    assert [(point.x, point.y) for point in panel.lines["layerglat, m=1"]] == [(4, 30)]


def test_a_step_starts_only_the_unfinished_steps_that_it_needs(tmp_path, monkeypatch):
    started = []
    monkeypatch.setenv("RUNS", str(tmp_path))
    monkeypatch.setattr(study, "RESULTS", tmp_path / "results")
    monkeypatch.setattr(study.subprocess, "run", lambda words, check: started.append(words[0].name))
    teacher = RunFolder(tmp_path / "multi30k/at")
    for state, programs in (("interrupted", ["nat-train"]), ("finished", [])):
        teacher.update_status(state=state)
        started.clear()
        study.run("multi30k/nat_kd")
        assert started == [*programs, "nat-distill", "nat-train"]


@pytest.mark.parametrize(
    ("value", "above", "expected"),
    [(1.1, 0, "holds"), (0.9, 0, "cannot be told"), (-1.1, 0, "does not hold"), (0.1, -1, "holds")],
)
def test_verdicts(value, above, expected):
    assert verdict(value - 1, value + 1, above) == expected
