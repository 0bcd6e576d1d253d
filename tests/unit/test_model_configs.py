"""The toy grammar's splits, and the parts that each model config names."""

from pathlib import Path

import pytest
import yaml
from helpers import ROOT, config, write
from support.toy_grammar import TEST

from nat_lightning.base.plugins import use_config_dir
from nat_lightning.config.composition import Composer, resolved
from nat_lightning.data.toy import DEMO_GRAMMAR, GRAMMAR
from nat_lightning.store.run_folder import flatten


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


def test_no_model_and_no_tuning_changes_how_much_a_preset_trains():
    paths = [*ROOT.glob("conf/tuned/*/*.yaml")]
    assert paths
    for path in paths:
        assert yaml.safe_load(path.read_text()).keys() <= {"model", "size"}, path
    assert not any("@package" in path.read_text() for path in ROOT.glob("conf/model/*.yaml"))


@pytest.mark.parametrize(
    ("model", "tuned"),
    [
        ("glat", {"model.dropout": 0.05, "size.decoder_layers": 3}),
        ("at", {"model.dropout": 0.15}),
        ("layerglat_ctc", {"model.network.upsample": 1.5, "size.decoder_layers": 2}),
        ("dat", {"model.network.upsample": 2, "model.objective.bigram_measure": "precision"}),
    ],
)
@pytest.mark.usefixtures("isolated_plugins")
def test_a_derived_model_or_experiment_inherits_the_tuning_and_keeps_its_own_values(model, tuned):
    def composed(name, experiment="multi30k"):
        arguments = [f"experiment={experiment}", f"model={name}", "run_dir=run", "model.name=any"]
        with Composer("train", "train").composed(arguments) as found:
            return flatten(resolved(found))

    write(Path("mine/model/same.yaml"), [f"defaults: [{model}, _self_]"])
    write(Path("mine/model/wider.yaml"), [f"defaults: [{model}, _self_]", "upsample: 3"])
    derived = ["# @package _global_", "defaults: [multi30k, _self_]"]
    write(Path("mine/experiment/same.yaml"), derived)
    write(Path("mine/experiment/deeper.yaml"), [*derived, "size: {decoder_layers: 5}"])
    use_config_dir("mine")
    tuned |= {"trainer.max_steps": 1400, "data.tokens_per_update": 2048}
    assert composed("same") == composed(model) == composed(model, "same")
    assert composed("same", "deeper") == composed(model) | {"size.decoder_layers": 5}
    assert composed("same").items() >= tuned.items()
    assert composed("wider")["model.upsample"] == 3
