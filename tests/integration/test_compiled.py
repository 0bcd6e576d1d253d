"""The compiled paths on the CPU: bucketing changes nothing, and graphs are whole."""

import pytest
import torch
from gpu_counts import compile_counts
from helpers import default_search, network, sentences, text_data, train, weights
from torch.testing import assert_close

from nat_lightning.data.batch import pad_sentences
from nat_lightning.inference.graphs import compiled, row_bucket
from nat_lightning.search.decoding import Decoding


@pytest.fixture
def shapes(monkeypatch):
    """The shapes that compiled functions are called with. They run uncompiled."""
    seen = set()

    def recording(function, **_):
        def call(*arguments, **named):
            seen.add(arguments[0].shape)
            return function(*arguments, **named)

        return call

    monkeypatch.setattr(torch, "compile", recording)
    return seen


@pytest.mark.parametrize(
    ("family", "feedback", "settings"),
    [
        ("parallel", "held", {"iterations": 3, "length_beam": 2, "layers": 2}),
        ("parallel", "predictions", {}),
        ("disco", "none", {"iterations": 4, "length_beam": 2}),
        ("autoregressive", "none", {"beam": 3}),
        ("ctc", "held", {"iterations": 2}),
        ("dag", "none", {"path": "viterbi"}),
    ],
)
def test_buckets_change_no_output(family, feedback, settings, shapes):
    eager, source = network(family, feedback), pad_sentences(sentences([5, 1, 9, 3, 4]))
    with torch.inference_mode():
        ours, theirs = (
            default_search(family)(each, source, Decoding(**settings))
            for each in (compiled(eager), eager)
        )
    assert torch.equal(ours.tokens, theirs.tokens)
    assert_close(ours.scores, theirs.scores, atol=1e-4, rtol=1e-4)
    assert (6, 16) in shapes
    assert all(shape[0] == row_bucket(shape[0]) for shape in shapes)


def test_compiled_training_makes_the_same_updates(shapes, corpus, tmp_path):
    for name, compile in (("plain", False), ("compiled", True)):
        train(tmp_path / name, *text_data(corpus), f"trainer.compile={compile}").ok()
    assert weights(tmp_path / "compiled") == weights(tmp_path / "plain")
    assert shapes


def test_training_compiles_once_for_all_shapes_and_records_no_cuda_graph():
    # The encoder's layers, the decoder's, and the decoder's in a glance.
    assert compile_counts([(3, 9), (5, 12), (7, 20)]) == (3, 0)


@pytest.mark.parametrize(("family", "feedback"), [("parallel", "held"), ("autoregressive", "none")])
def test_each_graph_compiles_whole(family, feedback, monkeypatch):
    real = torch.compile
    monkeypatch.setattr(torch, "compile", lambda f, **_: real(f, backend="eager", fullgraph=True))
    eager, source = network(family, feedback, encoder_layers=1), pad_sentences(sentences([2, 1]))
    eager.tokens_per_source_token, eager.length_margin = 0, 3
    with torch.inference_mode():
        ours, theirs = (
            default_search(family)(n, source, Decoding()) for n in (compiled(eager), eager)
        )
    assert torch.equal(ours.tokens, theirs.tokens)
