"""Every model, through the commands, on the toy grammar."""

from itertools import pairwise

import pytest
from helpers import config, nat, results, small_splits, text_data, train, write_corpus

from nat_lightning import TranslationWarning, Translator, UserError
from nat_lightning.data.toy import toy_sentences

MODELS = ["layerglat", "nat", "glat", "dslp", "glat_dslp", "cmlm", "disco", "at"]
MODELS += ["ctc", "glat_ctc", "layerglat_ctc", "cmlmc", "dat"]
TEST = toy_sentences()["test"]
GERMAN = [sentence.german for sentence in TEST]


def share_right(translations):
    return sum(text in each.english for text, each in zip(translations, TEST, strict=True)) / len(
        TEST
    )


@pytest.mark.parametrize("model", MODELS)
def test_learns_the_toy_grammar(model, trained):
    document = results(trained(model))
    assert document["model"] == model
    assert document["results"][0]["bleu"] > 40  # an untrained model scores under 1
    assert share_right(Translator.load(trained(model)).translate(GERMAN)) > 0.1


@pytest.mark.parametrize("model", ["cmlm", "layerglat"])
def test_more_passes_repair_repeated_words(model, trained):
    def repeats(iterations):
        texts = Translator.load(trained(model)).translate(GERMAN, iterations=iterations)
        return sum(a == b for text in texts for a, b in pairwise(text.split()))

    assert repeats(10) < 0.85 * repeats(1)


def test_toy_splits_are_disjoint_and_ambiguous():
    splits = [{each.german for each in split} for split in toy_sentences().values()]
    assert len(set.union(*splits)) == sum(map(len, splits))
    assert sum(len(each.english) > 1 for each in TEST) > len(TEST) / 2


@pytest.mark.parametrize("model", MODELS)
def test_trains_and_reloads_with_the_paper_recipe_and_any_depth(model, tmp_path):
    depths = ("size.encoder_layers=3", "size.decoder_layers=1", "trainer.max_steps=2")
    train(tmp_path, f"model={model}", "recipe=paper", *depths).ok()
    assert len(nat("translate", tmp_path, stdin="Der Hund.\n").ok().out.splitlines()) == 1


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


def test_models_carry_their_decoding_defaults(trained):
    rows = {model: results(trained(model))["results"][0] for model in ("at", "cmlm", "disco")}
    assert (rows["at"]["beam"], rows["at"]["iterations"]) == (5, None)
    assert rows["cmlm"]["iterations"] == rows["cmlm"]["mean_passes"] == 10
    assert 2 <= rows["disco"]["mean_passes"] < 5


@pytest.mark.parametrize(
    ("model", "setting", "reason"),
    [
        ("at", {"iterations": 4}, "autoregressive"),
        ("at", {"length_beam": 3}, "autoregressive"),
        ("at", {"layers": 1}, "last layer"),
        ("layerglat", {"beam": 5}, "length_beam"),
        ("disco", {"kept_scores": "keep"}, "rewrites"),
        ("glat_ctc", {"length_beam": 3}, "frames"),
        ("dat", {"iterations": 2}, "single pass"),
        ("layerglat", {"path": "viterbi"}, "path=viterbi"),
        ("layerglat", {"layers": 4}, "has 3 decoder layers"),
        ("layerglat", {"iterations": 0}, "whole number"),
        ("layerglat", {"iterations": 1.5}, "whole number"),
        ("layerglat", {"passes": 2}, "not a decoding setting"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(model, setting, reason, trained):
    with pytest.raises(UserError, match=reason):
        Translator.load(trained(model)).translate(GERMAN[:1], **setting)


@pytest.mark.parametrize(
    ("model", "setting"), [("nat", {"iterations": 10}), ("cmlm", {"layers": 1})]
)
def test_a_ruinous_setting_gets_a_warning(model, setting, trained):
    with pytest.warns(TranslationWarning, match="was trained"):
        Translator.load(trained(model)).translate(GERMAN[:1], **setting)


def test_layerglat_without_glancing_warns_of_passes(tmp_path):
    assert (
        "trained for one pass"
        in train(tmp_path, "model.glance_ratio=0", "decode.iterations=2").ok().err
    )


def test_pairs_that_no_alignment_fits_are_counted_and_reported(tmp_path):
    splits = small_splits()
    # Of four frames: four tokens fit, but not with a blank between equal ones.
    splits["train"] += [("der", "the dog sees the"), ("der", "the the dog sees"), ("der", "a " * 9)]
    data = text_data(write_corpus(tmp_path / "corpus", splits=splits))
    for model, count in (("ctc", 2), ("dat", 1)):
        err = (
            train(model, *data, "data.vocab_size=600", f"model={model}", "model.upsample=2")
            .ok()
            .err
        )
        assert f"{count} of 153 training pairs have a target too long" in err
        assert results(tmp_path / model)["training"]["unalignable_pairs"] == count


def test_ctc_with_dslp_exits_early_and_a_graph_has_three_searches(tmp_path):
    switches = "model=ctc", "model.layer_wise=true", "model.mixed_ratio=0.3"
    assert "warning" not in train("dslp", *switches, "decode.layers=all").ok().err
    assert [row["layers"] for row in results(tmp_path / "dslp")["results"]] == [1, 2, 3]
    train("dat", "model=dat", "decode.path=[greedy,lookahead,viterbi]", "model.upsample=2").ok()
    nat("report", ".", "--out", "report").ok()
    assert "path=viterbi" in (tmp_path / "report/bleu.csv").read_text()


def test_a_teacher_reranks_the_same_candidates_for_the_better(trained):
    own, reranked = (
        Translator.load(trained("nat"), reranker=teacher).translate_scored(GERMAN, length_beam=5)
        for teacher in (None, trained("at"))
    )
    for ours, theirs in zip(own, reranked, strict=True):
        assert sorted(c.text for c in ours.candidates) == sorted(c.text for c in theirs.candidates)
        assert theirs.score == max(candidate.score for candidate in theirs.candidates)
    assert share_right([each.text for each in reranked]) > share_right([each.text for each in own])
    with pytest.raises(UserError, match="must be autoregressive"):
        Translator.load(trained("nat"), reranker=trained("cmlm"))


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("model", ["layerglat", "disco", "at", "layerglat_ctc", "dat"])
def test_learns_on_a_gpu_and_translates_as_on_the_cpu(model, precision, tmp_path):
    length = ("trainer.max_steps=300", "trainer.validate_every=300", "data.tokens_per_update=400")
    device = ("trainer.accelerator=gpu", f"trainer.precision={precision}", "callbacks=default")
    train(tmp_path, f"model={model}", *length, *device).ok()
    gpu, cpu = (
        Translator.load(tmp_path, device=each).translate(GERMAN) for each in ("cuda", "cpu")
    )
    assert share_right(gpu) > 0.2
    assert sum(a == b for a, b in zip(gpu, cpu, strict=True)) > 0.97 * len(GERMAN)
