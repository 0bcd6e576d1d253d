"""Each family's probability of a given translation."""

import itertools
import json
import math

import pytest
import torch
from helpers import ROOT, STEP, batch, nat, network, write

from nat_lightning import TranslationWarning, Translator, UserError
from nat_lightning.data.batch import Batch, is_content
from nat_lightning.layers.length import length_to_class
from nat_lightning.objectives.ctc import CtcObjective
from nat_lightning.objectives.dag import DagObjective
from nat_lightning.text.lines import read_lines
from nat_lightning.text.vocabulary import MASK, PAD

RELEASED = ROOT / "tests/released/0.1.0"
SOURCES, TARGETS = (list(read_lines(RELEASED / f"corpus/test.{side}")) for side in ("de", "en"))


@pytest.mark.parametrize(("family", "objective"), [("ctc", CtcObjective), ("dag", DagObjective)])
@torch.no_grad()
def test_the_sum_over_paths_is_the_training_likelihood(family, objective):
    net = network(family=family).eval()
    sources, targets = [[5, 6, 7, 8], [9, 10], [11, 12, 13]], [[7, 7, 9, 7], [8], [20, 21, 21]]
    pairs = Batch.of(sources, targets)
    scores = net.forced_scores(pairs.source, pairs.target)
    assert (scores[pairs.target[:, 1:] != PAD] < 0).all()
    for row, source, target in zip(scores, sources, targets, strict=True):
        loss = objective()(net, Batch.of([source], [target]), STEP)["token_loss"].total
        assert row.sum().item() == pytest.approx(-loss.item(), abs=1e-3)


@pytest.mark.parametrize("family", ["ctc", "dag", "autoregressive"])
@torch.no_grad()
def test_a_tokens_score_depends_only_on_those_before_it(family):
    net = network(family=family).eval()
    pairs = Batch.of([[5, 6, 7]] * 2, [[8, 9, 10], [8, 9, 11, 12]])
    first, second = net.forced_scores(pairs.source, pairs.target)
    assert torch.allclose(first[:2], second[:2], atol=1e-5)
    assert first[2] != second[2]


@pytest.mark.parametrize("family", ["ctc", "dag", "parallel"])
@torch.no_grad()
def test_a_target_that_cannot_be_written_has_no_probability(family):
    net = network(family=family).eval()
    pairs = Batch.of([[5]], [list(itertools.islice(itertools.cycle([6, 7]), 140))])
    assert net.forced_scores(pairs.source, pairs.target).sum() == -math.inf


@pytest.mark.parametrize("family", ["parallel", "disco"])
@torch.no_grad()
def test_one_pass_is_scored_with_its_length(family):
    net, pairs = network(family=family).eval(), batch()
    memory, wanted = net.encode(pairs.source), is_content(pairs.target)
    best, scores = net.predict(memory, pairs.target.masked_fill(wanted, MASK), wanted)
    label = length_to_class((pairs.target != PAD).sum(1), (pairs.source != PAD).sum(1))
    of_length = net.length_logits(memory).log_softmax(-1)[range(len(label)), label]
    forced = net.forced_scores(pairs.source, torch.where(wanted, best, pairs.target))
    assert torch.allclose(forced.sum(1), scores.sum(1) + of_length, atol=1e-4)


def test_the_command_and_the_method_agree(tmp_path):
    translator = Translator.load(RELEASED / "run")
    sources, targets = [*SOURCES[:3], ""], [*TARGETS[:3], "Nothing."]
    *scored, blank = translator.score(sources, targets)
    assert math.isnan(blank.score)
    assert scored[1].score == pytest.approx(translator.score(sources[1:2], targets[1:2])[0].score)
    (tmp_path / "hyp").write_text("\ufeff" + "\r\n".join(targets) + "\r\n\r\n")
    command, given = ("translate", RELEASED / "run", "--score", "hyp"), "\n".join([*sources, ""])
    lines = nat(*command, stdin=given).ok().out.splitlines()
    assert lines == [*(f"{each.score:.4f}\t{each.mean:.4f}" for each in scored), "nan\tnan"]
    first, *_, last = map(json.loads, nat(*command, "--json", stdin=given).ok().out.splitlines())
    assert "".join(first["tokens"]).replace("▁", " ").strip() == f"{targets[0]}</s>"
    assert sum(first["token_scores"]) == pytest.approx(first["score"])
    assert last["score"] is None


def test_what_cannot_be_scored(tmp_path):
    write(tmp_path / "hyp", TARGETS[:2])
    command = "translate", RELEASED / "run", "--score", "hyp"
    nat(*command, stdin="\n".join(SOURCES[:3])).refused("hyp ends after 2 lines")
    nat(*command, stdin=SOURCES[0]).refused("input ends after 1 lines")
    nat(*command, "--iterations", "2", stdin="").refused("--iterations")
    with pytest.raises(UserError, match="An export can only translate"):
        Translator.load(RELEASED / "export").score(SOURCES, TARGETS)
    with pytest.warns(TranslationWarning, match="Line 1 is over"):
        (long,) = Translator.load(RELEASED / "models/at").score(["Hund " * 600], ["dog"])
    assert math.isnan(long.score)
