"""Mask-predict, the length beam, easy-first and beam search."""

from itertools import pairwise, product

import pytest
import torch
from helpers import default_search, mask_predict_passes, network, sentences
from torch.testing import assert_close

from nat_lightning.data.batch import content_ids, is_content, masked_targets, pad_sentences
from nat_lightning.layers.readout import best_content
from nat_lightning.search import beam, length_beam
from nat_lightning.search.beam import beam_search
from nat_lightning.search.decoding import Decoding
from nat_lightning.search.easy_first import confidence_ranks, easy_first
from nat_lightning.search.length_beam import candidate_lengths, without_repeats
from nat_lightning.search.mask_predict import mask_predict, to_remask
from nat_lightning.text.vocabulary import BOS, EOS, MASK, PAD

SOURCES = sentences([6, 1, 9, 3, 12, 4])


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.inference_mode():
        yield


def teacher(vocab=30, seed=0, fast=True):
    """An untrained one that ends its sentences at varied lengths."""
    net = network("autoregressive", vocab=vocab, seed=seed, fast=fast)
    net.embedding.weight.mul_(0.2)
    net.embedding.weight[EOS] *= 2
    return net


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize(
    ("family", "feedback", "settings"),
    [
        ("parallel", "none", {}),
        ("parallel", "none", {"iterations": 10, "length_beam": 3, "kept_scores": "keep"}),
        ("parallel", "predictions", {"length_beam": 2, "remove_repeats": True}),
        ("parallel", "held", {"iterations": 4, "length_beam": 3, "length_candidates": "top"}),
        ("parallel", "held", {"iterations": 10, "layers": 2}),
        ("disco", "none", {"iterations": 10, "length_beam": 3}),
        ("autoregressive", "none", {}),
        ("autoregressive", "none", {"beam": 4}),
    ],
)
def test_padding_and_companions_change_nothing(family, feedback, settings, fast, monkeypatch):
    monkeypatch.setattr(length_beam, "_GROUP_POSITIONS", 20 * settings.get("length_beam", 1))
    net = teacher(fast=fast) if family == "autoregressive" else network(family, feedback, fast)
    search, decoding = default_search(family), Decoding(**settings)
    together = search(net, pad_sentences(SOURCES), decoding)
    for index, source in enumerate(SOURCES):
        alone = search(net, pad_sentences([source]), decoding)
        assert content_ids(alone.tokens[0, 0].tolist()) == content_ids(
            together.tokens[index, 0].tolist()
        )
        assert_close(alone.scores[0], together.scores[index], atol=1e-4, rtol=1e-4)
        assert alone.passes[0] == together.passes[index]


def test_ten_tokens_in_four_passes_remask_seven_five_and_two_of_the_least_confident():
    content = is_content(pad_sentences(sentences([10, 14])))
    scores = -torch.arange(16.0).expand(2, -1) * content
    remasked = [
        to_remask(scores, content, done, 4)[0].nonzero().flatten().tolist() for done in (1, 2, 3)
    ]
    assert remasked == [[*range(4, 11)], [*range(6, 11)], [9, 10]]


def test_special_positions_never_tie_with_certain_tokens():
    content = is_content(pad_sentences(sentences([4, 8])))
    assert not (to_remask(torch.zeros(2, 10), content, 1, 10) & ~content).any()


@pytest.mark.parametrize("kept_scores", ["keep", "recompute"])
def test_passes_keep_unmasked_tokens_and_leave_no_mask_even_in_short_sentences(kept_scores):
    net, decoding = network(feedback="held"), Decoding(10, 3, kept_scores=kept_scores)
    memory = net.encode(pad_sentences(SOURCES))
    masks = masked_targets(candidate_lengths(net, memory, decoding))
    given, scores, last = mask_predict_passes(net, memory, masks, decoding)
    assert len(given) == 10
    assert not (last == MASK).any()
    for (before, after), (old, new) in zip(pairwise(given), pairwise(scores), strict=True):
        kept = after != MASK
        assert torch.equal(after[kept & (before != MASK)], before[kept & (before != MASK)])
        if not torch.equal(after, before):
            assert torch.equal(new[kept], old[kept]) == (kept_scores == "keep")


def test_a_length_beam_of_one_is_the_argmax_at_the_best_length():
    net, source = network(), pad_sentences(SOURCES[:1])
    memory = net.encode(source)
    length = int(net.length_logits(memory).argmax()) - 128 + source.size(1)
    states = net.decode(memory, torch.tensor([[BOS, *[MASK] * (length - 2), EOS]]))
    scores, tokens = (states[0, 1:-1] @ net.output_weight.T).log_softmax(-1)[:, 4:].max(-1)
    found = mask_predict(net, source, Decoding())
    assert found.tokens[0, 0].tolist() == [BOS, *(tokens + 4).tolist(), EOS]
    assert_close(found.scores[0, 0], scores.sum() / length)


@pytest.mark.parametrize("candidates", ["window", "top"])
def test_the_best_score_never_falls_as_candidates_are_added(candidates):
    net, source = network(feedback="held"), pad_sentences(SOURCES)
    best = [
        mask_predict(net, source, Decoding(2, m, None, candidates)).scores[:, 0]
        for m in (1, 2, 3, 5)
    ]
    assert all((wider >= narrower - 1e-5).all() for narrower, wider in pairwise(best))
    assert (best[-1] > best[0] + 1e-3).any()


def test_window_and_top_lengths(monkeypatch):
    net, logits = network(), torch.zeros(2, 256)
    logits[:, [128, 140, 120]] = torch.tensor([3.0, 2.0, 1.0])
    monkeypatch.setattr(net, "length_logits", lambda memory: logits)
    memory = net.encode(pad_sentences(sentences([10, 1])))
    assert candidate_lengths(net, memory, Decoding(1, 3)).tolist() == [[11, 12, 13], [3, 3, 4]]
    top = Decoding(1, 3, length_candidates="top")
    assert candidate_lengths(net, memory, top).tolist() == [[12, 24, 4], [3, 15, 3]]


def test_a_run_of_repeats_keeps_its_best_score():
    tokens, scores = without_repeats(
        torch.tensor([[BOS, 7, 7, 7, 8, 7, EOS, PAD]]),
        torch.tensor([[0, -3.0, -1, -2, -4, -5, 0, 0]]),
    )
    assert content_ids(tokens[0].tolist()) == [7, 8, 7]
    assert scores[tokens != PAD].tolist() == [0, -1, -4, -5, 0]


@pytest.mark.parametrize("seed", range(3))
def test_easy_first_settles_one_rank_a_pass_and_ends_as_sequential_decoding(seed):
    net, source = network("disco", seed=seed), pad_sentences(SOURCES[2:3])
    net.embedding.weight.mul_(3)
    memory, first = net.encode(source), easy_first(net, source, Decoding(1)).tokens[0]
    content, blind = (
        is_content(first),
        torch.zeros(1, first.size(1), first.size(1), dtype=torch.bool),
    )
    confidence = (
        (net.decode(memory, first, blind) @ net.output_weight.T).log_softmax(-1)[..., 4:].amax(-1)
    )
    ranks, sequential = confidence_ranks(confidence, content), first.clone()
    for rank in range(int(content.sum())):
        states = net.decode(memory, sequential, ranks[:, None] < ranks[:, :, None])
        sequential[ranks == rank] = best_content(states[ranks == rank] @ net.output_weight.T)
    assert not torch.equal(sequential, first)
    for passes in (2, 3):
        settled = ranks < passes
        assert torch.equal(
            easy_first(net, source, Decoding(passes)).tokens[0][settled], sequential[settled]
        )
    converged = easy_first(net, source, Decoding(50))
    assert torch.equal(converged.tokens[0], sequential)
    assert 2 < converged.passes[0] <= content.sum() + 1


@pytest.mark.parametrize("penalty", [0.0, 0.6, 1.0])
def test_a_very_wide_beam_equals_enumeration(penalty):
    net, source = teacher(vocab=7), pad_sentences(sentences([3], vocab=7))
    net.tokens_per_source_token, net.length_margin = 0, 5
    everything = [list(each) for n in range(1, 5) for each in product((4, 5, 6), repeat=n)]
    lengths = torch.tensor([len(each) + 1 for each in everything])
    scores = net.forced_scores(source, pad_sentences(everything)).sum(1) / lengths**penalty
    found = beam_search(net, source, Decoding(beam=200, length_penalty=penalty))
    assert content_ids(found.tokens[0, 0].tolist()) == everything[scores.argmax()]
    assert_close(found.scores[0, : len(everything)], scores.sort(descending=True).values)


def test_a_beam_of_one_is_greedy_and_stops_at_its_own_cap():
    net = teacher()
    found = beam_search(net, pad_sentences(SOURCES), Decoding())
    for source, row in zip(SOURCES, found.tokens[:, 0].tolist(), strict=True):
        memory, greedy = net.encode(pad_sentences([source])), [BOS]
        while len(greedy) < 2 * (len(source) + 2) + 10:
            logits = net.decode(memory, torch.tensor([greedy]))[0, -1] @ net.output_weight.T
            logits[[PAD, BOS, MASK, *[EOS] * (len(greedy) == 1)]] = -torch.inf
            if logits.argmax() == EOS:
                break
            greedy.append(int(logits.argmax()))
        assert content_ids(row) == greedy[1:]


def test_finished_sentences_leave_the_batch():
    net, rows = teacher(), []
    net.layers[0].register_forward_hook(lambda _, __, output: rows.append(len(output)))
    passes = beam_search(net, pad_sentences(SOURCES), Decoding()).passes
    assert len(set(passes.tolist())) > 1
    assert sum(rows) == passes.sum()


def test_blockwise_top_k_equals_torchs():
    scores = torch.randn(20, 1501, generator=torch.Generator().manual_seed(0))
    scores[0, -6:] += 10
    assert_close(beam._top(scores, 10), tuple(scores.topk(10)))
