"""Random changes to training pairs, as updates are built."""

import re
from dataclasses import replace

import pytest
from helpers import data_settings, small_splits, text_data, write_corpus

from nat_lightning.data.augmentation import Augmenter, Lexicon
from nat_lightning.data.batch import content_ids
from nat_lightning.data.batching import UpdatePlan
from nat_lightning.data.preparation import prepare
from nat_lightning.data.settings import AugmentSettings


@pytest.fixture(scope="module", params=["sentencepiece", "bpe"])
def corpus_settings(request, tmp_path_factory):
    folder = write_corpus(tmp_path_factory.mktemp("augmented"))
    return data_settings(*text_data(folder), tokenizer=request.param, max_length=20)


def plan_of(settings, **rates):
    asked = {"upper_case": 0, "title_case": 0, "no_full_stop": 0, "copy": 0, **rates}
    data = prepare(settings)
    augmenter = Augmenter.of(data, replace(settings, augment=AugmentSettings(**asked)))
    return data, UpdatePlan(data.sources, data.targets, 300, 1, augmenter)


def pairs_of(*updates):
    return sorted(
        (content_ids(source), content_ids(target))
        for update in updates
        for batch in update.batches
        for source, target in zip(batch.source.tolist(), batch.target.tolist(), strict=True)
    )


def epoch_text(data, plan):
    updates = [plan.update(step, 4096) for step in range(plan.updates_per_epoch)]
    return [tuple(map(data.tokenizer.decode, pair)) for pair in pairs_of(*updates)]


@pytest.mark.parametrize("step", [0, 3, 11])
def test_an_update_is_the_same_on_any_devices_and_after_a_resume(corpus_settings, step):
    rates = {"upper_case": 0.3, "title_case": 0.3, "no_full_stop": 0.5, "copy": 0.7}
    data, plan = plan_of(corpus_settings, **rates)
    whole = [plan.update(each, 4096) for each in range(step + 1)][-1]
    shares = [plan_of(corpus_settings, **rates)[1].update(step, 60, rank, 3) for rank in range(3)]
    pairs = pairs_of(whole)
    assert pairs_of(*shares) == pairs
    assert {share.tokens for share in shares} == {sum(len(target) for _, target in pairs)}
    assert max(len(ids) for pair in pairs for ids in pair) <= 20
    assert max(max(target) for _, target in pairs) < data.output_size
    assert all(batch.source.numel() <= 60 for share in shares for batch in share.batches)


def test_both_sides_gain_the_same_number(corpus_settings):
    pairs = epoch_text(*plan_of(corpus_settings, copy=1))
    numbers = [[re.findall(r"\d+", side) for side in pair] for pair in pairs]
    assert all(source == target for source, target in numbers)
    assert sum(bool(source) for source, _ in numbers) > len(pairs) / 2


def test_the_lexicon_pairs_words_with_their_translations(corpus_settings):
    data = prepare(corpus_settings)
    source = data.tokenizer.encode(["Am Montag sieht die Frau das Buch."])[0]
    target = data.tokenizer.encode(["The woman sees the book on Monday."], "target")[0]
    aligned = {
        (
            data.tokenizer.decode(source[a.start : a.stop]),
            data.tokenizer.decode(target[b.start : b.stop]),
        )
        for a, b in Lexicon(data).aligned_words(source, target)
    }
    assert {("Frau", "woman"), ("Buch", "book")} <= aligned


def test_full_stops_go_from_both_sides(corpus_settings):
    expected = {tuple(side.removesuffix(".") for side in pair) for pair in small_splits()["train"]}
    assert set(epoch_text(*plan_of(corpus_settings, no_full_stop=1))) <= expected


def test_a_source_in_capitals_is_read_as_translation_reads_it(tmp_path):
    mixed = [("Wir essen das Essen.", "We eat the food."), ("Sie essen.", "They eat.")] * 20
    folder = write_corpus(tmp_path, splits={**small_splits(), "train": mixed})
    pairs = epoch_text(*plan_of(data_settings(*text_data(folder)), upper_case=1))
    assert set(pairs) == {("Wir essen das essen.", "We eat the food."), mixed[1]}


def test_it_is_on_for_raw_text_alone_and_off_in_published_recipes(corpus):
    raw = data_settings(*text_data(corpus))
    assert Augmenter.of(prepare(raw), raw) is not None
    for off in (replace(raw, text="tokenized"), replace(raw, robust=False)):
        assert Augmenter.of(prepare(off), off) is None
    for name in ("toy", "iwslt14", "wmt14", "wmt14_distilled", "wmt16_de", "wmt16_ro"):
        assert not data_settings(f"data={name}").robust
