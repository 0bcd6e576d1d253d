"""Merging repeats keeps those that the model means."""

import pytest
import torch
from helpers import ROOT, default_search, network

from nat_lightning.data.batch import content_ids, pad_sentences
from nat_lightning.inference.loading import open_backend
from nat_lightning.search.dag_beam import prefix_beam_search
from nat_lightning.search.decoding import Decoding
from nat_lightning.search.length_beam import meant_repeats, without_repeats

SEVEN = torch.tensor([7])


def merged(tokens, source, scores=None):
    tokens = pad_sentences([tokens])
    scores = torch.tensor([[0, *(scores or [0.0] * (tokens.size(1) - 2)), 0]])
    meant = meant_repeats(tokens, scores, pad_sentences([source]), SEVEN)
    return content_ids(without_repeats(tokens, scores, meant)[0][0].tolist())


def test_digits_are_never_merged():
    assert merged([5, 5, 7, 7, 7, 6, 6], source=[9, 7, 7, 7]) == [5, 7, 7, 7, 6]


def test_a_word_that_the_source_doubles_lets_the_surest_repeat_stay():
    scores = [-0.1, -2.0, -0.2, -0.3]
    assert merged([5, 5, 6, 6], [8, 8, 9], scores) == [5, 6, 6]
    assert merged([5, 5, 6, 6], [8, 9, 8], scores) == [5, 6]


@pytest.mark.parametrize("family", ["parallel", "disco", "dag", "dag_beam"])
@torch.inference_mode()
def test_every_search_that_merges_asks_the_network_what_may_repeat(family):
    net = network(family.removesuffix("_beam"), vocab=5)  # which can write only one token
    search = prefix_beam_search if family == "dag_beam" else default_search(family)
    decoding = Decoding(remove_repeats=True, length_penalty=3, path="viterbi")
    source, lengths = torch.tensor([[1, 4, 3, 4, 3, 4, 3, 4, 2]]), []
    for repeatable in ([], [4]):
        net.repeatable_ids = torch.tensor(repeatable, dtype=torch.long)
        lengths.append(len(content_ids(search(net, source, decoding).tokens[0, 0].tolist())))
    assert lengths[0] == 1 < lengths[1]


def test_a_model_takes_them_from_its_tokenizer(monkeypatch):
    monkeypatch.setattr("nat_lightning.text.tokenizer.Tokenizer.repeatable_ids", [9, 11])
    model, export = (
        open_backend(ROOT / "tests/released/0.1.0" / x, "cpu", "fp32")
        for x in ("models/dat", "export")
    )
    assert model.network.repeatable_ids.tolist() == [9, 11]
    assert export.network.is_repeatable.nonzero()[0].tolist() == [9, 11]
