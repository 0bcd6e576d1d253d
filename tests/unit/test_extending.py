"""The hooks for a user's own network and loss, and the messages for slips in such code."""

from types import SimpleNamespace

import pytest
import torch
from helpers import ROOT
from torch import nn
from torch.testing import assert_close

from nat_lightning import TranslationWarning, UserError
from nat_lightning.extend import MASK, Decoding, Filled, Hypotheses, Term, search_lengths
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.objectives.losses import update_loss
from nat_lightning.search.registry import Search
from nat_lightning.training.updates import report_unused_weights

SOURCE = torch.tensor([[1, 20, 21, 2], [1, 22, 23, 2]])


@pytest.fixture
def network():
    return Model.load(ROOT / "tests/released/0.1.0/run/model").network.eval()


def test_the_decoder_attends_to_a_changed_encoder_output(network, monkeypatch):
    before = network.encode(SOURCE)
    monkeypatch.setattr(network, "encoder_output", lambda states, present: -states)
    after = network.encode(SOURCE)
    assert_close(after.states, -before.states)
    assert_close(after.projected[1], network.layers[1].cross_attention.project(-before.states))


def test_a_recording_has_each_layer_with_its_gradient(network):
    memory, masks = network.encode(SOURCE), torch.full_like(SOURCE, MASK)
    with network.recording() as outer, network.recording() as layers:
        states = network.decode(memory, masks)
    network.decode(memory, masks)
    assert [each.layer for each in layers] == [each.layer for each in outer] == [1, 2]
    assert_close(layers[-1].states, states)
    assert layers[-1].states.requires_grad


@pytest.mark.parametrize(
    "found",
    [
        SOURCE,
        None,
        Hypotheses(SOURCE, torch.zeros(2), torch.ones(2)),
        Hypotheses(SOURCE[:, None], torch.zeros(2, 1), 1),
        Hypotheses(SOURCE[:1, None], torch.zeros(1, 1), torch.ones(1)),
    ],
)
def test_a_search_that_returns_the_wrong_shape_is_named(found):
    search = Search("mine", "ParallelDecoder", (), function=lambda *_: found)
    with pytest.raises(UserError, match=r"search mine must .* \[2, candidates, length\]"):
        search(None, SOURCE, Decoding())


def test_a_fill_must_score_each_token(network):
    def fill(memory, masks):
        return Filled(masks, torch.zeros(len(masks)), 1)

    with pytest.raises(UserError, match=r"scores of the shape \[2, length\]"):
        search_lengths(network, SOURCE, Decoding(length_beam=1), fill)


@pytest.mark.parametrize(
    ("losses", "words"),
    [
        (torch.ones(()), "not a Tensor"),
        ({"mine": torch.ones(())}, "mine is a Tensor"),
        ({"mine": Term(torch.ones(3), 3)}, "total of mine"),
    ],
)
def test_an_objective_must_return_sums_as_terms(losses, words):
    with pytest.raises(UserError, match=words):
        update_loss(losses, 3, 1)


def test_unused_weights_are_named_and_stop_ddp():
    network = nn.ModuleDict({name: nn.Linear(1, 1, False) for name in ("used", "idle", "frozen")})
    network["frozen"].requires_grad_(False)
    network["used"].weight.sum().backward()
    trainer = SimpleNamespace(strategy=SimpleNamespace(model=network))
    with pytest.warns(TranslationWarning, match=r"weights: idle\.weight\. "):
        report_unused_weights(trainer, network)
    network.find_unused_parameters = False  # as DistributedDataParallel has it
    with pytest.raises(UserError, match=r"idle\.weight\. On several devices"):
        report_unused_weights(trainer, network)
