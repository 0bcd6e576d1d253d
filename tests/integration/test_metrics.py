"""Plug-in metrics, and files of hypotheses as systems in a report."""

import csv
import json
import math

import pytest
import torch
from helpers import ROOT, nat, results, text_data, train, write

from nat_lightning import UserError
from nat_lightning.evaluation.metrics import METRICS, Metric, validation_merit
from nat_lightning.store.files import write_versioned
from nat_lightning.store.run_folder import RunFolder, read_metrics
from nat_lightning.text.lines import read_lines

RUN, CORPUS = ROOT / "tests/released/0.1.0/run", ROOT / "tests/released/0.1.0/corpus"
SOURCES, TARGETS = (list(read_lines(CORPUS / f"test.{side}")) for side in ("de", "en"))
PLUGIN = """
from itertools import count

from nat_lightning.extend import register_metric

calls = count()


@register_metric("gap", signature="v1", higher_is_better=False)
def gap(sources, hypotheses, references):
    return [abs(len(source) - len(output)) for source, output in zip(sources, hypotheses)]


@register_metric("second_is_least", higher_is_better=False)
def second_is_least(sources, hypotheses, references):
    return [abs(next(calls) - 1)] * len(references)
"""


@pytest.fixture
def plugin(tmp_path, isolated_plugins):
    write(tmp_path / "mine/plugins/my_metrics.py", [PLUGIN])
    return "--config-dir", "mine"


def table(path):
    with path.open(encoding="utf-8-sig") as stream:
        return list(csv.DictReader(stream))


def gaps(outputs):
    return [abs(len(source) - len(output)) for source, output in zip(SOURCES, outputs, strict=True)]


def test_files_stand_beside_a_run_with_their_metrics(tmp_path, plugin, blank_figures):
    nat("evaluate", f"run={RUN}", "run_dir=ours", "metrics=gap", "ter=false", *plugin).ok()
    (row,) = results(tmp_path / "ours")["results"]
    expected = gaps(read_lines(tmp_path / "ours" / row["hypotheses"]))
    assert row["metrics"]["gap"]["score"] == pytest.approx(sum(expected) / 10)

    short = [line[:-6] for line in TARGETS]
    write(tmp_path / "short.txt", short)
    (tmp_path / "saved.txt").write_text("\ufeff" + "\r\n".join(TARGETS) + "\r\n\r\n")
    options = "--metric", "gap", "--no-ter", *plugin
    nat("score", "saved.txt", RUN, "--out", "b", "--system", "=gold", *options).ok()
    files = "short.txt", CORPUS / "test.en", "--source", CORPUS / "test.de"
    asked = nat("score", *files, "--out", "short", "--baseline", "saved.txt", "--json", *options)
    scores = json.loads(asked.ok().out)

    nat("report", RUN, "ours", "b", "short", "--out", "report", "--baseline", "=gold").ok()
    assert len(list(tmp_path.glob("report/tables/scores_*.csv"))) == 1
    bleu, gap = (
        {row["System"]: row for row in table(next(tmp_path.glob(f"report/tables/{name}*.csv")))}
        for name in ("scores", "metric_gap")
    )
    assert bleu.keys() == gap.keys() == {"layerglat + KD", "'=gold", "short"}
    assert bleu["'=gold"]["BLEU"] == "100.00"
    assert float(bleu["short"]["p"]) < 0.05 > scores["p_value"]
    assert [float(bleu["short"][f"95% interval {end}"]) for end in ("low", "high")] == (
        pytest.approx(scores["bleu_interval"], abs=0.01)
    )
    assert float(gap["short"]["Gain"]) == pytest.approx(
        (sum(gaps(short)) - sum(gaps(TARGETS))) / 10
    )
    assert (float(gap["short"]["p"]) < 0.05) == (scores["metrics"]["gap"]["p_value"] < 0.05)


def test_one_name_is_one_system_and_its_seeds_are_averaged(tmp_path, blank_figures):
    def score(folder, lines, *options):
        path = write(tmp_path / f"{folder}.txt", lines)
        nat("score", path, RUN, "--no-ter", "--out", folder, "--system", "theirs", *options).ok()

    score("a", TARGETS)
    score("b", [""] * 10)
    nat("report", "a", "b", "--out", "report").refused("both the system theirs")
    score("b", [""] * 10, "--seed", "2")
    nat("report", "a", "b", "--out", "report").ok()
    (row,) = table(*tmp_path.glob("report/tables/scores_*.csv"))
    assert (row["Seeds"], row["BLEU"], row["BLEU deviation"]) == ("2", "50.00", "70.71")


def test_a_metric_chooses_the_checkpoint_and_is_a_sweeps_score(tmp_path, plugin):
    length = "trainer.max_steps=3", "trainer.validate_every=1", "trainer.keep_best=1"
    options = *text_data(CORPUS), *length, "trainer.best_by=second_is_least", *plugin
    train(tmp_path / "run", *options, "evaluate.splits=[valid]").ok()
    curves = read_metrics(tmp_path / "run/metrics.csv")
    assert [curves[step]["val/second_is_least"] for step in (1, 2, 3)] == [1, 0, 1]
    assert results(tmp_path / "run")["training"]["averaged_steps"] == [2]
    assert validation_merit(RunFolder(tmp_path / "run"), "second_is_least") == -2


def test_a_sweeps_score_is_the_first_decoding_from_the_highest_exit(tmp_path):
    rows = [
        {"split": split, "iterations": passes, "layers": layer, "bleu": base + 10 * passes + layer}
        for split, base in (("test", 50), ("valid", 0))
        for passes in (1, 4)
        for layer in (1, 2, 3)
    ]
    write_versioned(tmp_path / "results.json", "results", {"results": rows})
    assert validation_merit(RunFolder(tmp_path), None) == 13


def test_a_metric_that_cannot_be_used(tmp_path, plugin):
    files = "score", CORPUS / "test.en", CORPUS / "test.en"
    nat(*files, "--metric", "gap").refused("no metric named gap", "sentence_chrf")
    nat(*files, "--metric", "gap", *plugin).refused("--source")
    assert "sentence_chrf 100.0000" in nat(*files, "--metric", "sentence_chrf").ok().out
    nat(*files, "--system", "theirs").refused("--out")
    train(tmp_path / "run", "trainer.best_by=comet").refused("no metric named comet")
    assert METRICS.get("gap").merit(3) == -3


@pytest.mark.parametrize(
    ("returned", "message"),
    [([1], "1 scores for 2"), (0.5, "one number for each"), ([1, math.nan], "nan for line 2")],
)
def test_what_a_metric_returns_is_checked(returned, message):
    def scores(value):
        return Metric("mine", lambda *_: value, "", True, True)(*[["a", "b"]] * 3)

    assert scores(torch.tensor([1.0, 2.0])).score == 1.5
    with pytest.raises(UserError, match=message):
        scores(returned)
