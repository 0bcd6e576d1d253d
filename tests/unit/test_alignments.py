"""CTC and the DA-Transformer against enumeration and full logits, and CMLMC's correction."""

import math
from collections import Counter
from dataclasses import replace
from itertools import combinations, groupby, pairwise, product

import pytest
import torch
import torch.nn.functional as F
from helpers import STEP, batch, default_search, gradients, mask_predict_passes, network, sentences

from nat_lightning.data.batch import Batch, content_ids, is_content, masked_targets, pad_sentences
from nat_lightning.layers import attention, ctc_paths
from nat_lightning.layers.alignment import AlignmentBatch
from nat_lightning.layers.bigrams import f1_over_frames, overlap_over_graph
from nat_lightning.layers.dag_paths import backtrack, best_prefixes, log_path_sum
from nat_lightning.models import ctc as ctc_model
from nat_lightning.models import dag as dag_model
from nat_lightning.objectives import ctc, dag
from nat_lightning.objectives.correction import CorrectingObjective
from nat_lightning.objectives.disco import DiscoObjective
from nat_lightning.objectives.next_token import NextTokenObjective
from nat_lightning.objectives.reveal import Glance, RevealUniform
from nat_lightning.search.dag import viterbi, walk
from nat_lightning.search.decoding import Decoding
from nat_lightning.text.vocabulary import BLANK, MASK, PAD


def collapsed(frames, blank=BLANK):
    return [symbol for symbol, _ in groupby(frames) if symbol != blank]


def search(net, sources, **settings):
    with torch.no_grad():
        found = default_search(net.architecture.family)(
            net, pad_sentences(sources), Decoding(**settings)
        )
    return [content_ids(row) for row in found.tokens[:, 0].tolist()]


def assert_same_gradients(net, ours, theirs):
    torch.testing.assert_close(ours, theirs)
    ours, theirs = gradients(net, ours), gradients(net, theirs)
    torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_ctc_paths_equal_enumeration(seed):
    targets, frames = [[1, 1], [2, 1, 2], [1], [2, 2, 1]], [5, 3, 4, 4]
    scores = torch.randn(4, 5, 3, generator=torch.Generator().manual_seed(seed)) * 3
    padded = torch.tensor([each + [9] * (4 - len(each)) for each in targets])
    logits = scores.gather(2, F.pad(padded % 9, (1, 0))[:, None].expand(-1, 5, -1))
    tokens = list(map(len, targets))
    sums = ctc_paths.log_path_sum(logits, padded, frames, tokens)
    states = ctc_paths.best_path(logits, padded, torch.tensor(frames), torch.tensor(tokens))
    for row, (target, count) in enumerate(zip(targets, frames, strict=True)):
        paths = [path for path in product(range(3), repeat=count) if collapsed(path, 0) == target]
        totals = torch.stack([scores[row, range(count), path].sum() for path in paths])
        torch.testing.assert_close(sums[row], totals.logsumexp(0))
        best = [target[state // 2] if state % 2 else 0 for state in states[row, :count].tolist()]
        assert tuple(best) == paths[totals.argmax()]


@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize("feedback", ["none", "predictions", "held"])
def test_ctc_loss_and_gradients_equal_the_full_logit_formulation(feedback, smoothing):
    net = network("ctc", feedback)
    pairs = Batch.of(sentences([5, 2, 7]), [[7, 7, 8, 7], [9], [5, 6, 5, 6, 6, 10, 11, 12]])
    lengths, supervise = torch.tensor([14, 8, 18]), "last" if feedback == "none" else "all"
    ours = ctc.CtcObjective(None, supervise, 0, smoothing)(net, pairs, STEP)["token_loss"].total

    masks, losses = masked_targets(lengths), []
    for states in net.layer_states(net.encode(pairs.source), masks):
        log_probs = (net.norm(states) @ net.output_weight.T).log_softmax(-1)
        inputs = log_probs[:, 1:-1].transpose(0, 1), pairs.target[:, 1:], lengths - 2
        loss = F.ctc_loss(*inputs, torch.tensor([4, 1, 8]), BLANK, reduction="sum")
        losses.append(loss.lerp(-log_probs[masks == MASK].mean(-1).sum(), smoothing))
    assert_same_gradients(
        net, ours, torch.stack(losses[-1:] if feedback == "none" else losses).mean()
    )


@pytest.mark.parametrize(
    ("family", "objective", "fits", "too_long"),
    [
        ("ctc", ctc.CtcObjective(Glance(0)), [7, 8, 8], [8, 8, 8]),
        ("ctc", ctc.CtcObjective(), [7, 8, 7, 8], [7, 8, 9, 10, 11]),
        ("ctc", ctc.CtcObjective(bigram_share=1), [7, 8, 7, 8], [7, 8, 9, 10, 11]),
        ("dag", dag.DagObjective(bigram_share=1), [8, 8, 8, 8], [7, 8, 9, 10, 11]),
        ("dag", dag.DagObjective(), [8, 8, 8, 8], [7, 8, 9, 10, 11]),
    ],
)
def test_a_pair_that_cannot_fit_is_counted_and_changes_no_gradient(
    family, objective, fits, too_long
):
    net, other = network(family), (sentences([6])[0], [9, 10])  # one token has four slots
    found = [
        objective(net, Batch.of(*zip(*pairs, strict=True)), STEP)
        for pairs in ([other, ([5], too_long), ([5], fits)], [other, ([5], fits)])
    ]
    assert [int(each["unalignable"].total) for each in found] == [1, 0]
    assert_same_gradients(net, *(each["token_loss"].total for each in found))
    alone = replace(objective, glance=Glance(0.5))(net, Batch.of([[5]], [too_long]), STEP)
    grads = gradients(net, alone["token_loss"].total)
    assert grads.keys() == dict(net.named_parameters()).keys()  # which DDP needs
    assert not any(each.any() for each in grads.values())


def expected_overlap(outputs, target, measure="f1"):
    """From (chance, tokens) pairs."""
    counts, length = Counter(), 0
    for chance, output in outputs:
        length += float(chance) * len(output)
        for bigram in pairwise(output):
            counts[bigram] += float(chance)
    matches = sum(min(counts[bigram], n) for bigram, n in Counter(pairwise(target)).items())
    if measure == "precision":
        brevity = min(1, math.exp(1 - len(target) / length))
        return pytest.approx(brevity * matches / (length - 1), rel=1e-4)
    return pytest.approx(2 * matches / (length - 1 + len(target) - 1), rel=1e-4)


@pytest.mark.parametrize("measure", ["f1", "precision"])
@pytest.mark.parametrize("target", [[1, 2], [1, 1, 2], [1, 2, 1, 2]])
def test_expected_bigrams_equal_enumeration(target, measure):
    links = random_graph(len(target))[0][3:]  # four vertices between bos and eos, then padding
    links[:, :5] = (links[:, :5] - 3 * torch.arange(7)).log_softmax(-1)  # favours long paths
    log_probs = (2 * torch.randn(7, 3)).log_softmax(-1)
    padded, order = torch.tensor([[*(10 + t for t in target), PAD]]), torch.arange(7)[None]
    of_frames = (
        (log_probs[range(5), path].sum().exp(), collapsed(path, 0))
        for path in product(range(3), repeat=5)
    )
    found = f1_over_frames(log_probs[None, :, [0, *target, 1]], order < 5, padded)
    assert float(found) == expected_overlap(of_frames, target)
    of_graph = (
        ((link_total(links[0], (0, *path, 5)) + log_probs[path, output].sum()).exp(), output)
        for count in range(1, 5)
        for path in combinations(range(1, 5), count)
        for output in product(range(3), repeat=count)
    )
    emitted, is_vertex = log_probs.T[None, [*target, 1]], (order > 0) & (order < 5)
    found = overlap_over_graph(links, emitted, is_vertex, padded, measure)
    assert float(found) == expected_overlap(of_graph, target, measure)


def test_a_ctc_glance_shows_the_aligned_or_following_token():
    net, pairs = network("ctc"), batch()
    slots = AlignmentBatch.of(net, pairs)
    with torch.no_grad():
        found = ctc_model.align_glance(
            net, net.decode(net.encode(pairs.source), slots.masks), slots
        )
    for aligned, shown, target in zip(found.aligned, found.shown, pairs.target, strict=True):
        assert content_ids(collapsed(aligned.tolist())) == content_ids(target.tolist())
        for frame in range(1, int((aligned != PAD).sum()) - 1):
            assert shown[frame] == [*content_ids(aligned[frame:].tolist()), MASK][0]
    assert torch.equal(found.reveal(slots.masks, 0), slots.masks)
    assert is_content(found.reveal(slots.masks, 1)).any()


@pytest.mark.parametrize(
    ("feedback", "change"),
    [("none", {"glance": Glance(0.5)}), ("predictions", {"mixed_ratio": 0.3})],
)
def test_glancing_and_mixed_training_reach_the_decoder(feedback, change):
    net, plain = network("ctc", feedback), ctc.CtcObjective()
    before, after = (
        each(net, batch(), STEP)["token_loss"].total for each in (plain, replace(plain, **change))
    )
    assert abs(before - after) > 0.01


def test_ctc_merges_runs_before_it_drops_blanks_and_a_penalty_leaves_fewer():
    net, best = network("ctc"), torch.tensor([[0, 7, 7, 9, 7, 8, 6, 0]])
    blanks = torch.tensor([[0, -2, -2, -0.5, -2, -2, 0, 0]])
    net.predict_frames = lambda *_: (best, -torch.ones(best.shape), blanks)
    assert search(net, [[5, 6]]) == [[7, 7, 8]]
    assert search(net, [[5, 6]], blank_penalty=0.7) == [[7, 9, 7, 8]]


def test_a_frames_scores_are_the_full_softmaxs():
    net, masks = network("ctc"), masked_targets(torch.tensor([8]))
    with torch.no_grad():
        memory = net.encode(pad_sentences(sentences([2])))
        _, scores, blanks = net.predict_frames(memory, masks)
        log_probs = (net.decode(memory, masks) @ net.output_weight.T).log_softmax(-1)[0, 1:-1]
    torch.testing.assert_close(blanks[0, 1:-1], log_probs[:, BLANK])
    torch.testing.assert_close(scores[0, 1:-1], log_probs[:, BLANK + 1 :].amax(-1))


def random_graph(seed, sizes=(7, 5, 3, 6)):
    torch.manual_seed(seed)
    present = torch.arange(max(sizes)) < torch.tensor(sizes)[:, None]
    links = network("dag", seed=seed).links(torch.randn(*present.shape, 16) * 3, present).detach()
    return links, torch.tensor(sizes) - 1


def link_total(links, path):
    return sum(links[i, j] for i, j in pairwise(path))


def test_links_lead_forward_and_sum_to_one():
    links, last = random_graph(0)
    for row, end in zip(links.exp(), last.tolist(), strict=True):
        torch.testing.assert_close(row[:end, : end + 1].sum(1), torch.ones(end))
        assert not (row.tril().any() or row[end:].any() or row[:, end + 1 :].any())


@pytest.mark.parametrize("seed", range(5))
def test_dag_paths_equal_enumeration(seed):
    (links, last), tokens = random_graph(seed), torch.tensor([3, 1, 1, 4])  # the last two: one path
    emitted = -5 * torch.rand(4, 5, 7)
    sums = log_path_sum(links, emitted, last, tokens)
    best = backtrack(links, best_prefixes(links, emitted), tokens, last)
    for row, (end, count) in enumerate(zip(last.tolist(), tokens.tolist(), strict=True)):
        paths = list(combinations(range(1, end), count))
        totals = torch.stack(
            [
                link_total(links[row], (0, *p, end)) + emitted[row, range(count), p].sum()
                for p in paths
            ]
        )
        torch.testing.assert_close(sums[row], totals.logsumexp(0))
        assert tuple(best[row, :count].tolist()) == paths[totals.argmax()]


@pytest.mark.parametrize("penalty", [0, 1])
@pytest.mark.parametrize("seed", range(5))
def test_dag_searches_equal_their_definitions(seed, penalty):
    (links, last), scores, caps = random_graph(seed), -torch.rand(4, 7), torch.tensor([2, 9, 9, 9])
    walked, jointly = walk(links, last), viterbi(links, scores, last, caps, penalty)
    for row, end in enumerate(last.tolist()):
        path = [0]
        while path[-1] != end:
            path.append(int(links[row, path[-1]].argmax()))
        assert walked[row].nonzero()[:, 0].tolist() == path
        totals = {
            (0, *p, end): (link_total(links[row], (0, *p, end)) + scores[row, p].sum()) / n**penalty
            for n in range(1, int(caps[row]) + 1)
            for p in combinations(range(1, end), n)
        }
        assert tuple(jointly[row].nonzero()[:, 0].tolist()) == max(totals, key=totals.get)


def test_lookahead_avoids_a_likely_link_to_an_unsure_token():
    net, links = network("dag"), torch.full((1, 6, 6), -torch.inf)
    links[0, 0, 1:3], links[0, 1:3, 5] = torch.tensor([0.6, 0.4]).log(), 0
    graph = torch.tensor([[0, 7, 8, 9, 9, 0]]), torch.tensor([[0, -2.0, -0.1, 0, 0, 0]]), links
    net.predict_graph = lambda *_: graph
    found = [search(net, [[5]], path=path) for path in ("greedy", "lookahead", "viterbi")]
    assert found == [[[7]], [[8]], [[8]]]


def test_dag_loss_and_gradients_equal_the_full_logit_formulation():
    net, pairs, theirs = network("dag"), batch(), 0
    ours = dag.DagObjective()(net, pairs, STEP)["token_loss"].total
    for source, target in zip(pairs.source.tolist(), pairs.target.tolist(), strict=True):
        source = pad_sentences([content_ids(source)])
        masks = masked_targets(torch.tensor([2 * source.size(1)]))
        states = net.decode(net.encode(source), masks)
        links = net.links(states, masks != PAD)[0].clamp(min=-1e9)
        log_probs, reached = (states[0] @ net.output_weight.T).log_softmax(-1), links[0]
        for token in content_ids(target):
            reached = ((reached + log_probs[:, token])[:, None] + links).logsumexp(0)
        theirs = theirs - reached[-1]
    assert_same_gradients(net, ours, theirs)


@pytest.mark.parametrize("seed", range(3))
def test_the_forward_backward_gradients_equal_those_of_logsumexp(seed):
    (links, last), tokens = random_graph(seed, (30, 9, 3, 12)), torch.tensor([11, 7, 1, 0])
    inputs = links.requires_grad_(), (-9 * torch.rand(4, 12, 30)).requires_grad_()
    finite, theirs = links.clamp(min=-1e9), []
    for row, count in enumerate(tokens.tolist()):
        reached = finite[row, 0]
        for scores in inputs[1][row, :count]:
            reached = ((reached + scores)[:, None] + finite[row]).logsumexp(0)
        theirs.append(reached[last[row]])
    both, weights = (log_path_sum(*inputs, last, tokens), torch.stack(theirs)), torch.randn(4)
    torch.testing.assert_close(*both)
    grads = (torch.autograd.grad(each @ weights, inputs) for each in both)
    torch.testing.assert_close(*grads, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", ["dag", "disco", "autoregressive"])
def test_the_cpus_fused_attention_equals_two_products(family, monkeypatch):
    objectives = {"dag": dag.DagObjective, "disco": DiscoObjective}
    net, objective, losses = network(family), objectives.get(family, NextTokenObjective)(), []
    for length in (1, 1000):
        monkeypatch.setattr(attention, "_FUSED_LENGTH", length)
        torch.manual_seed(0)
        losses.append(objective(net, batch(), STEP)["token_loss"].total)
    assert_same_gradients(net, *losses)


def test_a_long_dag_path_keeps_its_likelihood():
    links, last = random_graph(0, sizes=[500])
    emitted, reached = torch.full((1, 200, 500), -9.0), links[0, 0].double()
    for _ in range(200):
        reached = ((reached - 9)[:, None] + links[0]).logsumexp(0)
    found = log_path_sum(links, emitted.requires_grad_(), last, torch.tensor([200]))
    torch.testing.assert_close(found[0], reached[-1].float())
    (posteriors,) = torch.autograd.grad(found, emitted)  # of where each token is written
    torch.testing.assert_close(posteriors.sum(2), torch.ones(1, 200))


def test_a_dag_glance_can_reveal_only_its_best_path():
    net, pairs = network("dag"), batch()
    slots = AlignmentBatch.of(net, pairs)
    with torch.no_grad():
        found = dag_model.align_glance(
            net, net.decode(net.encode(pairs.source), slots.masks), slots
        )
    assert list(map(content_ids, found.shown.tolist())) == list(
        map(content_ids, pairs.target.tolist())
    )
    assert dag.DagObjective(Glance(1))(net, pairs, STEP)["revealed"].total > 0


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ({"family": "ctc"}, {}),
        ({"family": "ctc", "feedback": "held"}, {"iterations": 3, "layers": 2}),
        ({"family": "dag"}, {"remove_repeats": True}),
        ({"family": "dag"}, {"path": "viterbi"}),
        ({"corrects": True}, {"iterations": 4, "kept_scores": "rewrite", "length_beam": 2}),
    ],
)
def test_companions_do_not_change_a_translation(shape, settings, fast):
    net, sources = network(**shape, fast=fast), sentences([9, 1, 4, 6])
    assert search(net, sources, **settings) == [search(net, [x], **settings)[0] for x in sources]


def test_cmlmc_replaces_a_share_of_the_visible_tokens_with_its_own():
    net, pairs, inputs = network(corrects=True), batch([20, 9], [30, 10]), []
    decode = net.decode
    net.decode = lambda memory, tokens, *rest: (
        inputs.append(tokens) or decode(memory, tokens, *rest)
    )
    visible = is_content(pairs.target) & (torch.arange(32) <= 20)
    losses = CorrectingObjective(lambda *_: visible)(net, pairs, STEP)
    masks, corrupted, clean = inputs
    with torch.no_grad():
        own, _ = net.predict(net.encode(pairs.source), masks, masks == MASK)
    changed = corrupted != clean
    assert changed.any() and not (changed & ~visible).any()
    assert torch.equal(corrupted[changed], own[changed])
    assert (losses["correction_loss"].count, losses["token_loss"].count) == (6 + 3, 10)
    assert (
        CorrectingObjective(RevealUniform())(net, batch([1], [1]), STEP)["correction_loss"].total
        == 0
    )


@pytest.mark.parametrize("rule", ["rewrite", "recompute"])
def test_only_rewriting_changes_a_visible_token(rule):
    net, masks = network(corrects=True), masked_targets(torch.tensor([14]))
    with torch.no_grad():
        memory = net.encode(pad_sentences(sentences([12])))
        given, _, last = mask_predict_passes(net, memory, masks, Decoding(4, kept_scores=rule))
    assert ((last != given[-1]) & is_content(given[-1])).any() == (rule == "rewrite")


def test_cmlmc_has_a_left_to_right_attention():
    net, tokens = network(corrects=True), pad_sentences(sentences([6]))
    changed = tokens.index_fill(1, torch.tensor([4]), MASK)
    with torch.no_grad():
        for layer in net.layers:  # leaves it the only way between positions
            layer.self_attention.output.weight.zero_()
        memory = net.encode(tokens)
        moved = (net.decode(memory, tokens) - net.decode(memory, changed)).abs().amax(-1)[0]
    assert (moved > 1e-6).tolist() == [False] * 4 + [True] * 4
