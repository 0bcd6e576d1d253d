"""The manual's tables hold the stored scores, and its commands ask for the stored settings."""

import csv
import itertools
import json
import re
import subprocess
from functools import cache
from statistics import fmean, stdev

import pytest
from helpers import ROOT

from nat_lightning.config.composition import compose_config
from nat_lightning.store.identity import Identity, describe_run
from nat_lightning.store.run_folder import RunFolder

RESULTS = ROOT / "docs/results"
PAGES = {"results": ("multi30k", "iwslt14-part"), "analysis": ("slides",)}


def table(heading, page="results"):
    """The rows of the first table under a heading, each by column."""
    text = (ROOT / f"docs/{page}.md").read_text().partition(f"## {heading}")[2]
    lines = re.search(r"^(\|.*\n)+", text, re.MULTILINE)[0].replace("\\", "").splitlines()
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return [dict(zip(header, row, strict=True)) for row in rows]


@cache
def stored(run):
    return RunFolder(RESULTS / run).read_results()


def bleu(run, passes=1, m=1, layers=None, split="test"):
    """The score with these settings, or None. An autoregressive model's is that of its beam."""
    wanted = split, passes, m, layers or stored(run)["decoder_layers"]
    for row in stored(run)["results"]:
        found = row["split"], row["iterations"] or 1, row["length_beam"] or 1, row["layers"]
        if found == wanted and row["beam"] != 1:
            return row["bleu"]
    return None


def seeds(run):
    return [run, *(str(path.relative_to(RESULTS)) for path in RESULTS.glob(f"{run}_seed*"))]


@pytest.mark.parametrize(
    ("heading", "folder"),
    [("Table 1", "multi30k/{}_kd"), ("Table 2", "multi30k/{}"), ("Longer", "iwslt14-part/{}_kd")],
)
def test_a_table_of_models_has_their_stored_scores(heading, folder):
    for row in table(heading):
        model, m = row.pop("Model"), int(row.pop("m") or 1)
        run = folder.format(model.removesuffix(" + KD")).removesuffix("_kd" * (model == "at"))
        assert row.pop("Updates") == f"{stored(run)['training']['updates']:,}"
        for column, cell in row.items():
            scores = [s for each in seeds(run) if (s := bleu(each, int(column[2:]), m))]
            spread = f" ± {stdev(scores):.1f}" if len(scores) > 1 else ""
            assert cell == (f"{fmean(scores):.1f}{spread}" if scores else ""), (model, column)


def test_the_ted_study_has_its_stored_scores_and_verdicts():
    study = RESULTS / "iwslt14-part/study"
    with (study / "students/comparisons.csv").open(encoding="utf-8-sig") as file:
        tests = {each["system"]: each for each in csv.DictReader(file)}
    columns = {"T=1": ("students", 1), "T=1, repeats merged": ("merged", 1), "T=10": ("passes", 10)}
    for row in table("TED"):
        for column, (folder, passes) in columns.items():
            scores = [bleu(run, passes) for run in study.glob(f"{folder}/{row['Model']}_seed-*")]
            assert row[column] == (f"{fmean(scores):.1f} ± {stdev(scores):.1f}" if scores else "")
        if row["Model"] != "nat":
            test = tests.pop(f"{row['Model']} + KD")
            gain = (float(test[key]) for key in ("difference", "low", "high"))
            assert row["Gain over `nat`"] == "{:+.1f} ({:+.1f} to {:+.1f})".format(*gain)
            assert row["Verdict"] == test["verdict"]
    assert not tests


def test_the_tables_of_exit_layers_and_glancing_ratios_have_their_stored_scores():
    ours = "multi30k/layerglat_kd"
    for row, at in zip(table("Figure 2"), ("at_1_layer_kd", "at_2_layers_kd", "at"), strict=True):
        layers, *cells = row.values()
        scores = [*(bleu(ours, n, 3, int(layers)) for n in (1, 10)), bleu(f"multi30k/{at}")]
        assert cells == [f"{score:.1f}" for score in scores]
    for ratio, *cells in map(dict.values, table("Figure 3")):
        run = ours if ratio == "0.5" else f"multi30k/ratio_{ratio}_kd"
        assert cells == [f"{bleu(run, n, split='valid'):.1f}" for n in (1, 10)]


def test_the_race_has_its_stored_scores_and_times():
    rows = table("Speed")
    timed = json.loads((RESULTS / "student/race/benchmark.json").read_text())["results"]
    for row, each in zip(rows, timed, strict=True):
        assert row["Test BLEU"] == (f"{each['bleu']:.1f}" if each["bleu"] else "")
        assert row["Latency, ms"] == f"{each['latency']['median_ms']:.2f}"
        assert row["Sentences/s, batched"] == f"{each['throughput']['sentences_per_second']:,.0f}"


def test_the_table_of_heads_has_their_stored_accuracies():
    for row in table("Our results", "analysis")[:-1]:
        name = "depth-{1}_model-{0}".format(*row.pop("Model").split())
        analysis, _ = RunFolder(RESULTS / "slides/heads" / name).read_analysis()
        run = f"slides/models/{name}"
        assert row.pop("BLEU") == f"{bleu(run, 10) or bleu(run):.1f}"
        assert row.pop("Near") == f"{fmean(h['diagonal_share'] for h in analysis['heads']):.2f}"
        for relation, cell in row.items():
            found = analysis["relations"][relation]["held_out"]
            assert cell == "{best[accuracy]:.2f} ({untrained[accuracy]:.2f})".format(**found)


def jobs(page):
    """The overrides of each training job that the page's shell commands would start."""
    text = (ROOT / f"docs/{page}.md").read_text()
    script = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    script = re.sub(r"^( *)nat-", r"\1echo nat-", script, flags=re.MULTILINE)
    printed = subprocess.run(["sh", "-efc", script], capture_output=True, text=True, check=True)
    for command, *words in map(str.split, printed.stdout.splitlines()):
        if command == "nat-train":
            pairs = (word.split("=") for word in words if word != "-m")
            swept = ([f"{k}={x}" for x in ([v] if "[" in v else v.split(","))] for k, v in pairs)
            yield from itertools.product(*swept)


def stated(results):
    """A run's settings that are not empty, and whether it has a teacher and a parent."""
    identity = Identity.of(
        {**results, "made_from": {"corpus": "", "teacher": None, "parent": None}}
    )
    inputs = {key: bool(results["trained_with"][key]) for key in ("init_from", "data.distilled")}
    settings = (identity.settings | inputs).items()
    return {key: value for key, value in settings if value}


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_ask_for_the_settings_of_every_stored_run(page):
    asked = [stated(describe_run(compose_config("train", job), "", None)) for job in jobs(page)]
    found = (path for name in PAGES[page] for path in (RESULTS / name).rglob("results.json"))
    runs = [run for run in (RunFolder(p.parent) for p in found) if run.results_kind == "results"]
    assert len(runs) > 8
    for run in runs:
        settings = stated(run.read_results())
        differences = (
            {key: each.get(key) for key in each | settings if each.get(key) != settings.get(key)}
            for each in asked
        )
        assert min(differences, key=len) == {}, run.path
