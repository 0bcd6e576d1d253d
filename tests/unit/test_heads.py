"""Labels and accuracies of planted maps; capture, gates, importance and removal."""

import pytest
import torch
import torch.nn.functional as F
from helpers import STEP, batch, network

from nat_lightning.analysis.heads import (
    Block,
    capturing,
    each_head,
    gating,
    open_gates,
    without_closed_heads,
)
from nat_lightning.analysis.learned_gates import chance_of_open, sampled_gate
from nat_lightning.analysis.probes import (
    Patterns,
    Probe,
    RareWords,
    most_attended_words,
    wilson_interval,
)
from nat_lightning.analysis.pruning import Importance, by_importance, close_heads, closed_count
from nat_lightning.analysis.settings import PruningSettings
from nat_lightning.objectives.correction import CorrectingObjective
from nat_lightning.objectives.ctc import CtcObjective
from nat_lightning.objectives.dag import DagObjective
from nat_lightning.objectives.disco import DiscoObjective
from nat_lightning.objectives.masked import MaskedObjective
from nat_lightning.objectives.next_token import NextTokenObjective
from nat_lightning.objectives.reveal import Glance, RevealUniform

FAMILIES = pytest.mark.parametrize(
    ("shape", "objective"),
    [
        ({"feedback": "held"}, MaskedObjective(Glance(0.5, layer="random"), "all")),
        ({"corrects": True, "fast": False}, CorrectingObjective(RevealUniform())),
        ({"family": "disco"}, DiscoObjective()),
        ({"family": "autoregressive"}, NextTokenObjective()),
        ({"family": "ctc"}, CtcObjective(Glance(0.5))),
        ({"family": "dag"}, DagObjective()),
    ],
)
WORDS = torch.arange(1, 21)


def planted(*heads):
    """Each head is the position that each of 20 words looks at, with 0.8 of its weight."""
    best = F.pad(torch.stack([torch.as_tensor(each).expand(20) for each in heads]), (1, 1))
    return F.one_hot(best, 22) * 0.8 + 0.2 / 22


def test_planted_patterns_get_their_labels():
    patterns, far = Patterns(5), (WORDS + 6) % 20 + 1
    nearly = torch.where(WORDS > 3, WORDS, far)  # 85% on the diagonal, 90% with a column
    patterns.add(planted(WORDS + 1, 21, torch.where(WORDS % 2 == 0, WORDS - 1, 0), far, nearly))
    rows = patterns.rows(0.9)
    assert [row["pattern"] for row in rows] == ["diagonal", "vertical", "both", "other", "both"]
    assert (rows[0]["offset"], rows[0]["offset_share"]) == (1, 1)
    assert [rows[k]["confidence"] for k in (1, 3)] == pytest.approx([0.2 / 22, 0.8 + 0.2 / 22])


def test_a_lower_share_labels_more_heads_and_shares_have_intervals_over_sentences():
    patterns, far = Patterns(1), (WORDS + 6) % 20 + 1
    near = [10, 12, 14, 16]  # of each sentence's 20 words
    for count in near:
        patterns.add(planted(torch.where(count >= WORDS, WORDS, far)))
    labels = [patterns.rows(share)[0]["pattern"] for share in (0.9, 0.69, 0.6)]
    assert labels == ["other", "both", "diagonal"]
    radius = 1.96 * float((torch.tensor(near) / 20).std()) / len(near) ** 0.5
    (row,) = patterns.rows(0.9)
    assert row["diagonal_interval"] == pytest.approx([0.65 - radius, 0.65 + radius])


def test_cross_attentions_diagonal_is_stretched():
    patterns = Patterns(1)
    patterns.add(F.one_hot(3 * torch.arange(8), 22).float()[None])
    assert patterns.rows(0.9)[0]["pattern"] == "diagonal"


def test_a_planted_head_beats_the_offset_and_a_positional_one_does_not():
    probe, names = Probe(3), [{"layer": 1, "head": head} for head in (1, 2, 3)]
    for index in range(80):
        gold = 6 + [1, 1, 4, -3][index // 2 % 4]
        choices = most_attended_words(planted(WORDS + 1, gold, 20))
        probe.halves[index % 2].add(torch.stack([choices, 0 * choices]), 5, {gold - 1})
    assert [(s["accuracy"], s["syntactic"]) for s in probe.by_head()] == [
        *((0.5, False), (1, True), (0, False))
    ]
    summary = probe.summary(names)
    assert (probe.baseline, summary["bins"]) == (0.5, {"=0": 1, "<0.1": 0, ">=0.1": 2})
    found = summary["held_out"]
    assert (found["best"]["head"], found["examples"], found["syntactic"]) == (2, 40, True)
    assert (found["baseline"]["offset"], found["untrained"]["accuracy"]) == (1, 0)


def test_the_best_head_is_scored_on_sentences_that_did_not_choose_it():
    probe, choices = Probe(2), most_attended_words(planted(3, 9)).expand(2, -1, -1)
    for half, target in zip(probe.halves, (2, 8), strict=True):
        half.add(choices, 0, {target})
    best = probe.summary([{"head": 1}, {"head": 2}])["held_out"]["best"]
    assert (best["head"], best["accuracy"]) == (1, 0)


def test_wilsons_interval():
    assert wilson_interval(8, 10) == pytest.approx([0.4902, 0.9433], abs=1e-4)


def test_the_rare_word_is_found_only_where_there_is_one():
    rare, choices = RareWords(2, [100] * 500 + [3]), most_attended_words(planted(4, 5))
    rare.add(choices, [7] * 20, list(range(22)))
    assert (rare.scores, rare.baseline) == ([None, None], None)
    rare.add(choices, [7, 7, 7, 500] + [7] * 16, list(range(22)))
    assert (rare.scores, rare.baseline) == ([1, 0], 1 / 20)


def loss(net, objective):
    torch.manual_seed(0)
    return objective(net, batch(), STEP)["token_loss"].total


@FAMILIES
def test_capture_and_open_gates_change_nothing(shape, objective):
    net = network(**shape)
    plain = loss(net, objective)
    with capturing(net) as seen, gating(net, open_gates(net)):
        assert torch.equal(loss(net, objective), plain)
    assert seen.keys() == open_gates(net).keys()
    assert all(torch.allclose(runs[0].sum(-1), torch.tensor(1.0)) for runs in seen.values())
    assert not any(getattr(m, name, None) for m in net.modules() for name in ("observer", "gate"))


@FAMILIES
def test_removing_a_head_equals_masking_it(shape, objective):
    net = network(**shape)
    rows = [[0.0, 1], [0.4, 0], [0, 0], [1, 0.7]]
    gates = {block: torch.tensor(rows[k % 4]) for k, block in enumerate(open_gates(net))}
    smaller = without_closed_heads(net, gates)
    with gating(net, gates):
        masked = loss(net, objective)
    torch.testing.assert_close(loss(smaller, objective), masked)
    assert abs(masked - loss(net, objective)) > 1e-3
    saved = net.parameter_count(3) - smaller.parameter_count(3)
    whole_blocks = sum(not row.any() for row in gates.values())  # each keeps a head of zeros
    assert saved == (closed_count(gates) - whole_blocks) * (4 * 16 * 8 + 3 * 8) > 0


def test_a_control_closes_as_many_heads_as_asked_and_whole_blocks_last():
    heads = open_gates(network())
    order = each_head(heads)
    for count in range(len(order) + 1):
        gates = close_heads(heads, order, count)
        assert sum(row.tolist().count(0) for row in gates.values()) == closed_count(gates) == count
        assert sum(not row.any() for row in gates.values()) == max(0, count - len(heads))


@FAMILIES
def test_a_planted_useless_head_ranks_last_and_goes_first(shape, objective):
    net, useless = network(**shape), (Block("encoder", 2), 1)
    with torch.no_grad():
        net.encoder.layers[1].self_attention.output.weight[:, 8:] *= 1e-4
    importance = Importance(objective, [batch()], normalise=True, seed=0)
    scores = importance(net, open_gates(net))
    assert min(each_head(scores), key=lambda each: scores[each[0]][each[1]]) == useless
    settings = PruningSettings("gradient", ["encoder"], 0.25, "test", 1, 0.25, [1], 1, 1, 1)
    first, last = by_importance(net, importance, settings)
    assert first.gates[useless[0]].tolist() == [1, 0]
    assert [each.architecture.encoder_heads for each in (last.network, *last.controls)] == [
        (1, 1)
    ] * 2


def test_a_gates_gradient_is_its_heads_output_times_the_gradient_there():
    net, block, seen = network(), Block("cross", 2), []
    gate = torch.ones(2, requires_grad=True)
    with gating(net, {block: gate}, lambda _, outputs: seen.append(outputs)):
        loss = MaskedObjective(RevealUniform())(net, batch(), STEP)["token_loss"].total
    at_gate, at_outputs = torch.autograd.grad(loss, [gate, *seen])
    torch.testing.assert_close(at_gate, (at_outputs * seen[0]).sum((0, 1, 3)))


def test_a_gate_is_open_as_often_as_its_penalty_says():
    torch.manual_seed(0)
    logits = torch.tensor([-3.0, 0, 3])
    opened = (sampled_gate(logits.expand(20_000, 3)) > 0).float().mean(0)
    torch.testing.assert_close(opened, chance_of_open(logits), atol=0.01, rtol=0)
