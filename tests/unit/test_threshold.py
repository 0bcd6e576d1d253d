"""Decoding by confidence."""

import pytest
import torch
from helpers import network, sentences

from nat_lightning.data.batch import content_ids, pad_sentences
from nat_lightning.search.decoding import Decoding
from nat_lightning.search.mask_predict import mask_predict
from nat_lightning.search.threshold import confidence, threshold_search, to_commit
from nat_lightning.text.vocabulary import BOS, EOS, MASK, PAD

SOURCES = sentences([9, 1, 5, 12])


@torch.inference_mode()
def search(sources, function=threshold_search, **settings):
    return function(network(feedback="held"), pad_sentences(sources), Decoding(**settings))


def test_a_threshold_of_zero_is_one_pass():
    ours = search(SOURCES, threshold=0, iterations=10, length_beam=3)
    one_pass = search(SOURCES, mask_predict, length_beam=3)
    assert torch.equal(ours.tokens, one_pass.tokens)
    assert torch.allclose(ours.scores, one_pass.scores)
    assert ours.passes.tolist() == [1] * 4


@pytest.mark.parametrize("iterations", [1, 3, 50])
@pytest.mark.parametrize("threshold", [0.1, 0.3, 1])
def test_every_threshold_ends_with_no_mask_whatever_the_batch(threshold, iterations):
    settings = {"threshold": threshold, "iterations": iterations, "length_beam": 2}
    found = search(SOURCES, **settings)
    assert not (found.tokens == MASK).any()
    for source, tokens, passes in zip(SOURCES, found.tokens[:, 0], found.passes, strict=True):
        alone = search([source], **settings)
        assert content_ids(alone.tokens[0, 0].tolist()) == content_ids(tokens.tolist())
        assert alone.passes[0] == passes <= iterations


def test_what_is_sure_is_committed_and_enough_to_finish_in_time():
    scores = torch.tensor([[0.99, 0.8, 0.2, 0.3, 0.75, 0.1]]).log()
    masked = torch.tensor([[False, True, True, True, True, True]])
    committed = [
        to_commit(scores, masked, threshold, left).nonzero()[:, 1].tolist()
        for threshold, left in ((0.7, 9), (0.9, 9), (0.9, 2), (0.9, 1))
    ]
    assert committed == [[1, 4], [1], [1, 3, 4], [1, 2, 3, 4, 5]]


def test_a_doubtful_neighbour_and_a_double_both_lower_the_confidence():
    given = torch.tensor([[BOS, MASK, MASK, 7, MASK, 8, MASK, MASK, EOS, PAD, PAD]])
    best = torch.tensor([[9, 5, 6, 9, 8, 9, 10, 10, 9, 9, 9]])
    scores = torch.tensor([[-9.0, 0, -2, -9, 0, -9, 0, 0, -9, -9, -9]])
    assert confidence(given, best, scores)[given == MASK].tolist() == [-0.5, -1, -2.5, -3.75, -3.75]
