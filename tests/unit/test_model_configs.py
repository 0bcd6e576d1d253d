"""The toy grammar's splits, and the parts that each model config names."""

import pytest
from helpers import config
from support.toy_grammar import TEST

from nat_lightning.data.toy import DEMO_GRAMMAR, GRAMMAR


def test_toy_splits_are_disjoint_and_ambiguous():
    splits = [{each.german for each in split} for split in GRAMMAR.sentences.values()]
    assert len(set.union(*splits)) == sum(map(len, splits))
    assert sum(len(each.english) > 1 for each in TEST) > len(TEST) / 2


def test_a_demo_sentence_has_twelve_translations_of_the_same_words():
    for sentence in DEMO_GRAMMAR.sentences["valid"]:
        assert len(set(sentence.english)) == 12
        assert len({tuple(sorted(each[:-1].lower().split())) for each in sentence.english}) == 1


@pytest.mark.parametrize(
    ("model", "feedback", "reveal", "supervise", "passes"),
    [
        ("nat", "none", "RevealNothing", "last", 1),
        ("glat", "none", "Glance 0.5 0.3 last", "last", 1),
        ("dslp", "predictions", "RevealNothing", "all", 1),
        ("glat_dslp", "predictions", "Glance 0.5 0.3 last", "all", 1),
        ("layerglat", "held", "Glance 0.5 None random", "all", 1),
        ("cmlm", "none", "RevealUniform", "last", 10),
    ],
)
def test_each_variant_is_composed_of_its_own_parts(model, feedback, reveal, supervise, passes):
    composed = config(f"model={model}")["model"]
    rule = " ".join(map(str, composed["objective"]["reveal"].values()))
    assert rule == f"nat_lightning.objectives.reveal.{reveal}"
    assert (composed["network"]["feedback"], composed["objective"]["supervise"]) == (
        feedback,
        supervise,
    )
    assert composed["decoding"].get("iterations", 1) == passes
