"""Every model, through the commands, on the toy grammar."""

from itertools import pairwise

import pytest
from helpers import nat, results, small_splits, text_data, train, write_corpus
from support.toy_grammar import GERMAN, share_right

from nat_lightning import TranslationWarning, Translator, UserError

MODELS = ["layerglat", "nat", "glat", "dslp", "glat_dslp", "cmlm", "disco", "at"]
MODELS += ["ctc", "glat_ctc", "layerglat_ctc", "cmlmc", "dat", "layerglat_dat"]


# Each part of the three models that are left out is also part of glat_dslp or layerglat_ctc.
@pytest.mark.parametrize("model", [m for m in MODELS if m not in ("glat", "dslp", "glat_ctc")])
def test_learns_the_toy_grammar(model, trained):
    document = results(trained(model))
    assert document["model"] == model
    assert document["results"][0]["bleu"] > 40  # an untrained model scores under 1
    assert share_right(Translator.load(trained(model)).translate(GERMAN)) > 0.1


def test_layerglat_over_a_graph_learns_from_each_exit(trained):
    translator = Translator.load(trained("layerglat_dat"))
    for layers in (1, 2, 3):
        assert share_right(translator.translate(GERMAN, layers=layers)) > 0.1


def test_a_teacher_chooses_among_the_sentences_of_a_graphs_beam(trained):
    plain, reranked = (
        Translator.load(trained("dat"), reranker=each).translate_scored(GERMAN[:30], path="beam")
        for each in (None, trained("at"))
    )
    for ours, theirs in zip(plain, reranked, strict=True):
        assert {c.text for c in ours.candidates} == {c.text for c in theirs.candidates}
    assert len(plain[0].candidates) == 20
    assert [each.text for each in plain] != [each.text for each in reranked]


@pytest.mark.parametrize("model", ["cmlm", "layerglat"])
def test_more_passes_repair_repeated_words(model, trained):
    def repeats(iterations):
        translator = Translator.load(trained(model))
        texts = translator.translate(GERMAN, iterations=iterations, remove_repeats=False)
        return sum(a == b for text in texts for a, b in pairwise(text.split()))

    assert repeats(10) < 0.85 * repeats(1)


@pytest.mark.parametrize("model", MODELS)
def test_trains_and_reloads_with_the_paper_recipe_and_any_depth(model, corpus):
    depths = ("size.encoder_layers=3", "size.decoder_layers=1", "trainer.max_steps=2")
    train("run", *text_data(corpus), f"model={model}", "recipe=paper", *depths).ok()
    assert len(nat("translate", "run", stdin="Der Hund.\n").ok().out.splitlines()) == 1


def test_models_carry_their_decoding_defaults(trained):
    rows = {model: results(trained(model))["results"][0] for model in ("at", "cmlm", "disco")}
    assert (rows["at"]["beam"], rows["at"]["iterations"]) == (5, None)
    assert rows["cmlm"]["iterations"] == rows["cmlm"]["mean_passes"] == 10
    assert 2 <= rows["disco"]["mean_passes"] < 5


@pytest.mark.parametrize(
    ("model", "setting", "reason"),
    [
        ("at", {"iterations": 4}, "takes only beam"),
        ("at", {"length_beam": 3}, "length_beam=3"),
        ("at", {"layers": 1}, "layers=1"),
        ("layerglat", {"beam": 5}, "length_beam"),
        ("disco", {"kept_scores": "keep"}, "easy_first"),
        ("ctc", {"length_beam": 3}, "blank_penalty"),
        ("dat", {"iterations": 2}, "iterations=2"),
        ("layerglat", {"path": "viterbi"}, "path=viterbi"),
        ("layerglat", {"layers": 4}, "has 3 decoder layers"),
        ("layerglat", {"iterations": 0}, "whole number"),
        ("layerglat", {"iterations": 1.5}, "whole number"),
        ("layerglat", {"passes": 2}, "not a setting"),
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


def test_ctc_with_dslp_exits_early_and_a_graph_has_three_searches(corpus, tmp_path, blank_figures):
    switches = *text_data(corpus), "model=ctc", "model.layer_wise=true", "model.mixed_ratio=0.3"
    assert "warning" not in train("dslp", *switches, "decode.layers=all").ok().err
    assert [row["layers"] for row in results(tmp_path / "dslp")["results"]] == [1, 2, 3]
    paths = "decode.path=[greedy,lookahead,viterbi]"
    train("dat", *text_data(corpus), "model=dat", paths, "model.upsample=2").ok()
    nat("report", ".", "--out", "report").ok()
    assert "path=viterbi" in (tmp_path / "report/tables/bleu.csv").read_text()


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
