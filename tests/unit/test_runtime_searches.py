"""The runtime's searches give what the PyTorch ones do. PyTorch stands in for ONNX Runtime."""

from types import SimpleNamespace

import pytest
import torch
from helpers import network, sentences
from support.searches import assert_searches_agree, onnx_network

from nat_lightning.inference import array_searches
from nat_lightning.inference.array_searches import ARRAY_SEARCHES
from nat_lightning.inference.graphs import DecoderGraph, EncoderGraph, Readout
from nat_lightning.inference.sessions import ENCODER_FILE
from nat_lightning.models.families import FAMILIES, searches_of
from nat_lightning.search.decoding import BUILT_IN, Decoding
from nat_lightning.store.migrate import _FIRST_FAMILIES

VOCAB = 12  # so few that repeats are common
SOURCES = [*sentences([6, 1, 9, 3, 12], vocab=VOCAB), [5, 5, 6, 6, 7, 7, 8]]
LENGTHS = [
    {"length_beam": 3, "length_penalty": 0.5},
    {"length_beam": 2, "length_candidates": "top", "remove_repeats": True},
]
CASES = {
    "mask_predict": [
        {"remove_repeats": True},
        *({"iterations": 4, "kept_scores": kept} for kept in ("recompute", "keep", "rewrite")),
        *({"iterations": 2, **each} for each in LENGTHS),
    ],
    "threshold": [
        {"threshold": 0, "iterations": 3},
        *({"threshold": 0.5, "iterations": 6, **each} for each in LENGTHS),
    ],
    "easy_first": [{}, *({"iterations": 8, **each} for each in LENGTHS)],
    "ctc": [{}, {"blank_penalty": -3}, {"iterations": 3, "blank_penalty": -1.5}],
    "dag": [
        {"path": "greedy"},
        {"path": "lookahead", "remove_repeats": True},
        *({"path": "viterbi", "length_penalty": penalty} for penalty in (0, 1, 2.5)),
    ],
    "dag_beam": [
        {"path": "beam", "beam": 5},
        {"path": "beam", "beam": 8, "remove_repeats": True, "length_penalty": 2},
    ],
}
FAMILY = {"easy_first": "disco", "ctc": "ctc", "dag": "dag", "dag_beam": "dag"}


class EagerSessions:
    """An export's two graphs, without the wait for tracing them."""

    files = ()

    def __init__(self, net):
        self.encoder, self.decoder = EncoderGraph(net), DecoderGraph(net, Readout(net))
        self.memory, self.further = 2 + 2 * net.depth, len(net.graph_inputs)

    def get(self, name, threads):
        def run(_, feed):
            first, *rest = map(torch.from_numpy, feed.values())
            if name == ENCODER_FILE:
                return [each.numpy() for each in self.encoder(first)]
            outputs = self.decoder(first, rest[: self.memory], *rest[self.memory :])
            return [each.numpy() for each in outputs]

        count = 1 if name == ENCODER_FILE else 1 + self.memory + self.further
        return SimpleNamespace(run=run), range(count)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("name", "given"), [(k, each) for k in CASES for each in CASES[k]], ids=str
)
def test_a_search_gives_what_it_gives_in_pytorch(name, given, seed, monkeypatch):
    monkeypatch.setattr(array_searches, "GROUP_POSITIONS", [512, 25][seed])
    eager = network(FAMILY.get(name, "parallel"), vocab=VOCAB, seed=seed, encoder_layers=1)
    exported = onnx_network(eager.architecture, EagerSessions(eager))
    assert_searches_agree(exported, eager, SOURCES, Decoding(**given, search=name))


def test_every_search_of_an_exported_family_is_compared_under_every_setting():
    families = [FAMILIES.get(name) for name in FAMILIES.names()]
    exported = {name for each in families if each.runtime == "onnx" for name in each.searches}
    assert exported == CASES.keys() == ARRAY_SEARCHES.keys()
    for name, cases in CASES.items():
        assert {key for case in cases for key in case} == {*BUILT_IN[name].reads} - {"layers"}


@pytest.mark.parametrize("family", _FIRST_FAMILIES)
def test_an_export_of_the_first_format_has_its_familys_searches(family):
    declared = searches_of(network(family).architecture)
    assert _FIRST_FAMILIES[family] == (declared.decoder, [*declared.searches])
