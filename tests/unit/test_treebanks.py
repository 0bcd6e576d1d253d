"""Treebanks and users' examples, and words under either tokenizer."""

import gzip
import json
import random

import pytest
import torch
from helpers import data_settings, text_data, write
from support.treebanks import TREES, read, row

from nat_lightning import UserError
from nat_lightning.analysis.maps import Source, Words, merged, output_words
from nat_lightning.analysis.sentences import Sentence, read_examples
from nat_lightning.data.preparation import prepare
from nat_lightning.text.vocabulary import BLANK, BOS, EOS, PAD


def test_a_treebank_gives_its_examples_and_counts_what_it_skips(tmp_path):
    (first, second), skipped = read(write(tmp_path / "t.conllu", TREES))
    assert first.text == "Der alte Hund sieht sich im See."
    assert {each.relation: (each.query, set(each.targets)) for each in first.examples} == {
        "nsubj": (2, {3}),
        "nsubj_reversed": (3, {2}),
        "amod": (1, {2}),
        "amod_reversed": (2, {1}),
        "svo": (3, {0, 1, 2, 4}),
        "svo_subject": (3, {0, 1, 2}),
        "svo_object": (3, {4}),
        "coreference": (4, {0, 1, 2}),
    }
    assert [each.relation for each in second.examples] == ["nsubj", "nsubj_reversed"]
    assert skipped == {
        "empty nodes": 1,
        "mentions of an empty node": 1,
        "mentions that cross a sentence's end": 1,
        "mentions whose antecedent is in another sentence": 1,
    }


def test_a_reversed_relation_can_be_asked_for_by_its_own_name(tmp_path):
    path = write(tmp_path / "t.conllu", TREES)
    assert read(path, ["nsubj_reversed", "amod", "amod_reversed"]) == read(path)


def test_how_a_treebank_was_saved_changes_nothing(tmp_path):
    saved = "\ufeff" + "\r\n".join(["", *TREES]).replace("\r\n\r\n", "\r\n \r\n\r\n")
    saved = saved.replace("\tamod\t", "\tamod \t")
    (tmp_path / "t.conllu.gz").write_bytes(gzip.compress(saved.encode()))
    assert read(tmp_path / "t.conllu.gz") == read(write(tmp_path / "t.conllu", TREES))


@pytest.mark.parametrize(
    ("line", "text", "cause"),
    [
        (4, "2 alte _ _ _ _ 3 amod _ _", "10 tab-separated columns"),
        (4, row("x", "alte"), "'x' is not a valid ID"),
        (4, row("_", "alte"), "expected word 2, not _"),
        (4, row(2, "alte", "three"), "'head': 'three'"),
        (4, row(3, "alte"), "expected word 2"),
        (4, row(2, "alte", "-1"), "the head '-1'"),
        (4, row(2, "alte", "_", "amod"), "the head '_'"),
        (4, row(2, "alte", 20), "no word 20"),
        (4, row(2, "alte", 2), "cycle"),
        (4, row(2, " ", 3), "blank"),
        (4, row(2, "alte", 3, misc="Entity=7)"), "never opened"),
        (4, row(2, "alte", 3, misc="Entity=(7-age"), "never closes"),
        (8, row("6-5", "im"), "'6-5' is not a valid ID"),
        (8, row("6-6", "im"), "one word"),
        (13, row(1, "Er"), "A blank line"),
    ],
)
def test_malformed_conllu_gets_its_file_and_line(line, text, cause, tmp_path):
    path = write(tmp_path / "bad.conllu", [*TREES[: line - 1], text, *TREES[line:]])
    with pytest.raises(UserError, match=rf"bad\.conllu, line {line}: .*{cause}"):
        read(path)


GOOD = {"words": ["Er", "sieht", "sich"], "relation": "own", "from": 2, "to": [0]}


@pytest.mark.parametrize(
    "change",
    [
        {"from": 3},
        {"to": []},
        {"to": [True]},
        {"words": "Er"},
        {"text": "Sie"},
        {"relation": 1},
        {"to": 2},
    ],
)
def test_a_faulty_example_gets_its_file_and_line(change, tmp_path):
    path = write(tmp_path / "own.jsonl", [json.dumps(GOOD), "", json.dumps(GOOD | change)])
    examples = read_examples(path)
    assert next(examples).examples[0].targets == {0}
    with pytest.raises(UserError, match=r"own\.jsonl, line 3"):
        next(examples)


@pytest.fixture(params=["sentencepiece", "bpe"])
def tokenizer(request, corpus):
    lowercase = f"data.lowercase={request.param == 'bpe'}"
    settings = (
        *text_data(corpus),
        f"data.tokenizer={request.param}",
        "data.vocab_size=70",
        lowercase,
    )
    return prepare(data_settings(*settings)).tokenizer


@pytest.mark.parametrize("seed", range(3))
def test_each_piece_is_given_to_its_own_word(tokenizer, seed):
    choices = ["Der", "Hund", "sieht", "Katzenfutter", "&", "猫", "Mädchen", "Ma\u0308dchen", "x1"]
    words = random.Random(seed).choices(choices, k=12)
    sentence = Sentence(" ".join(words) + ".", [*words, "."], [])
    source = Source.of(sentence, tokenizer.encode([sentence.text])[0], tokenizer)
    counts = [len(ids) for ids in tokenizer.encode(words)]
    assert source.words.labels == sentence.words
    assert source.words.owners == [
        0,
        *(word for word, count in enumerate(counts, 1) for _ in range(count)),
        *(13, 14),
    ]


def test_words_that_share_a_piece_count_as_one(tokenizer):
    sentence = Sentence("der Hund", ["d", "e", "r", "Hund"], [])
    source = Source.of(sentence, tokenizer.encode([sentence.text])[0], tokenizer)
    assert "".join(source.words.labels) == "derHund"
    assert len(set(source.places)) == len(source.words.labels) < 4


def test_a_blank_frame_joins_the_next_word(tokenizer):
    the, mouse = tokenizer.encode(["the", "teachers"], "target")
    found = output_words([BOS, BLANK, *the, BLANK, *mouse, BLANK, EOS], tokenizer)
    assert found.labels == ["the", "teachers"]
    assert found.owners == [0, *[1] * (1 + len(the)), *[2] * (2 + len(mouse)), 3]


def test_a_removed_repeat_stays_with_its_word(tokenizer):
    the, teachers = tokenizer.encode(["the", "teachers"], "target")
    found = output_words([BOS, *the, PAD, BLANK, PAD, *teachers, PAD, EOS], tokenizer)
    assert found.owners == [0, *[1] * (len(the) + 1), 2, 1, *[2] * (len(teachers) + 1), 3]


def test_an_unused_position_is_looked_at_but_does_not_look():
    weights, words = torch.rand(2, 4, 4).softmax(-1), Words(["a"], [0, 1, 1, 2], unused=(1,))
    torch.testing.assert_close(merged(weights, words, words)[:, 1, 1], weights[:, 2, 1:3].sum(1))


def test_merging_sums_columns_and_averages_rows():
    weights, words = torch.rand(2, 6, 6).softmax(-1), Words(["a", "b"], [0, 1, 1, 2, 3])
    found = merged(weights, words, words)
    torch.testing.assert_close(found[:, 1, 1], weights[:, 1:3, 1:3].sum(2).mean(1))
    torch.testing.assert_close(found[:, 2].sum(1), weights[:, 3, :5].sum(1))
