"""Learning a lexical shortlist, and reading out over one."""

import random

import pytest
import torch
from helpers import ROOT, network, sentences, write
from torch.testing import assert_close

from nat_lightning import TranslationWarning, UserError
from nat_lightning.convert.onnx_shortlist import ShortlistDecoderGraph, ShortlistEncoderGraph
from nat_lightning.data import shortlist
from nat_lightning.data.batch import masked_targets, pad_sentences
from nat_lightning.data.shortlist import learn_shortlist, shortlist_of_files
from nat_lightning.text.tokenizer import Tokenizer
from nat_lightning.text.vocabulary import FIRST_CONTENT_ID, PAD


def word_for_word(seed):
    """Ids 25 to 39 translate to 10 to 24, in any order, and every target has id 5."""
    draw = random.Random(seed)
    sources = [draw.sample(range(25, 40), draw.randint(2, 6)) for _ in range(200)]
    return [(each, [5, *sorted(word - 15 for word in each)]) for each in sources]


@pytest.mark.parametrize("seed", range(3))
def test_it_finds_each_words_translation_and_lets_it_be_copied(seed):
    listed = learn_shortlist(word_for_word(seed), 40, 30, common_count=1, width=2)
    assert listed.common.tolist() == [*range(FIRST_CONTENT_ID), 5]
    for word in range(25, 40):
        expected = [word, word - 15] if word < 30 else [word - 15]  # 30 and above are not outputs
        assert listed.by_source[word, : len(expected)].tolist() == expected
    assert listed.by_source.max() < 30
    assert 5 not in listed.by_source
    assert not listed.by_source[PAD].any()


@torch.no_grad()
def test_the_readout_is_a_softmax_over_each_sentences_distinct_ids():
    net, listed = network(vocab=40), learn_shortlist(word_for_word(0), 40, 40, 2, 4)
    sources = [*sentences([6, 1], vocab=40), [30, 30, 31]]
    *memory, _ = ShortlistEncoderGraph(net, listed)(pad_sentences(sources))
    masks = masked_targets(torch.tensor([[6, 6]] * 3))
    best, scores = ShortlistDecoderGraph(net, listed)(masks.view(3, 2, 6), memory)
    for row, source in enumerate(sources):
        ids = torch.tensor(sorted({*listed.common, *listed.by_source[[1, *source]].flat})).long()
        states = net.decode(net.encode(pad_sentences([source])), masks[:1])[0, 1:-1]
        log_probs = (states @ net.output_weight[ids].T).log_softmax(-1)
        expected, places = log_probs[:, FIRST_CONTENT_ID:].max(-1)
        assert torch.equal(best[row, 1, 1:-1], ids[places + FIRST_CONTENT_ID])
        assert_close(scores[row, 1, 1:-1], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("limit", [500, 3000, 10**6])
def test_a_text_that_is_sorted_by_length_is_sampled_from_end_to_end(limit, monkeypatch):
    monkeypatch.setattr(shortlist, "_MAX_LINKS", limit)
    sample = shortlist._even_sample(range(1000), lambda n: ([n] * (1 + n // 200), [n, n]))
    taken = [source[0] for source, _ in sample]
    assert taken == list(range(0, 1000, taken[1]))
    assert min(limit / 2, 5999) < sum(2 * len(source) for source, _ in sample) <= limit


def test_too_little_text_is_named(tmp_path):
    tokenizer = Tokenizer.load(ROOT / "tests/released/0.1.0/export")
    line, later = (write(tmp_path / x, ["Der", ""][::step]) for x, step in (("a", 1), ("b", -1)))
    with pytest.raises(UserError, match="no pair"):
        shortlist_of_files([line, later], tokenizer, 34)
    with pytest.warns(TranslationWarning, match="1 pairs"):
        shortlist_of_files([line, line], tokenizer, 34)
