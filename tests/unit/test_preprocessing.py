"""The papers' preprocessing: Moses, cleaning, lower-casing and BPE."""

import random
import sys

import pytest
from helpers import data_settings, small_splits, text_data, training_text, write, write_corpus
from sacremoses import MosesTokenizer

from nat_lightning import TranslationWarning, UserError
from nat_lightning.data.held_out import HeldOutSet
from nat_lightning.data.preparation import prepare
from nat_lightning.evaluation.scorer import BleuScorer
from nat_lightning.text.listed_pieces import read_codes
from nat_lightning.text.words import Moses, WordRules


@pytest.mark.parametrize("language", ["en", "de", "fr"])
def test_tokenising_by_word_equals_sacremoses(language):
    rng, ours, theirs = random.Random(0), Moses(language, True, True), MosesTokenizer(language)
    parts = [
        *[
            "a",
            "Haus",
            "No",
            "Dr",
            "U.S",
            "5",
            "1990",
            "é",
            "'",
            "'",
            ".",
            ".",
            ",",
            ",",
            "...",
            "-",
            '"',
            "&",
            "s",
        ],
        *[" "] * 12,
    ]
    for _ in range(400):
        line = "".join(rng.choices(parts, k=12)) + rng.choice([" end", "?", ",", " 5,", "'s"])
        assert ours.tokenize(line) == theirs.tokenize(line, True, return_str=True), line


def test_a_last_full_stop_is_split_off_as_the_perl_script_does():
    assert (
        Moses("en", False, True).tokenize("The U.S. isn't the U.S.")
        == "The U.S. isn &apos;t the U.S ."
    )


def test_moses_and_bpe_clean_the_corpus_and_give_raw_text_back(tmp_path):
    splits = {
        "train": [("Tom's Hund, ja.", "Tom's dog, yes."), ("Ja", "a b c"), ("x " * 40, "y " * 40)]
        * 3
    }
    splits["valid"] = splits["test"] = splits["train"][:1]
    folder = write_corpus(tmp_path / "corpus", splits=splits)
    data = prepare(
        data_settings(
            *text_data(folder), tokenizer="bpe", lowercase=True, max_words=30, max_ratio=1.5
        )
    )
    assert data.report["train"]["dropped"] == {"length ratio": 3, "too many words": 3}
    assert data.tokenizer.decode(data.targets[0].tolist(), "tokenized") == "tom &apos;s dog , yes ."
    assert data.tokenizer.decode(data.targets[0].tolist()) == "tom's dog, yes."
    scorer = BleuScorer(data.held_out["test"], data.tokenizer.rules)
    assert [
        round(scorer.bleu(["tom &apos;s dog , yes ."], each).score) for each in scorer.conventions
    ] == [100] * 3


def test_segmented_text_with_its_codes_takes_raw_text(corpus, tmp_path):
    learned = prepare(
        data_settings(*text_data(corpus), tokenizer="bpe", lowercase=True, vocab_size=40)
    ).tokenizer
    sides = ("source", "target")
    splits = {
        split: [
            [
                learned.decode(learned.encode([text], side)[0], "segmented")
                for text, side in zip(pair, sides, strict=True)
            ]
            for pair in pairs
        ]
        for split, pairs in small_splits().items()
    }
    folder = write_corpus(tmp_path / "segmented", splits=splits)
    (folder / "code").write_bytes(
        b"\xef\xbb\xbf" + learned.files()["bpe.codes"].replace(b"\n", b"\r\n")
    )
    data = prepare(data_settings(*text_data(folder)))
    assert data.report["train"]["text"] == "segmented"
    assert data.tokenizer.encode([de for de, _ in small_splits()["train"]]) == [
        data.sources[i].tolist() for i in range(150)
    ]
    assert training_text(data)[0][1] == small_splits()["train"][0][1].lower()


@pytest.mark.parametrize(
    ("name", "lines", "words"),
    [
        ("codes", ["a b", "abc"], "codes, line 2"),
        ("codes", ["#version: 0.3", "a b"], "codes, line 1: the version"),
        ("empty.model", [], "not a readable SentencePiece model"),
    ],
)
def test_faulty_codes_are_refused(name, lines, words, tmp_path):
    with pytest.raises(UserError, match=words):
        read_codes(write(tmp_path / name, lines))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "sacremoses", None)
    with pytest.raises(UserError, match=r"\.\[moses\]"):
        Moses("en", False, True)


@pytest.mark.parametrize(
    ("seen", "expected"), [("şi ţara", "şi ţară"), ("și țara", "și țară"), ("si tara", "si tara")]
)
def test_new_romanian_text_is_spelt_as_the_tokenised_corpus_was(seen, expected):
    rules = WordRules("ro", "en").as_seen_in([seen], ["and the country"])
    assert rules.tokenize(["şi țară"], "source") == [expected]
    assert rules.tokenize(["ş"], "target") == ["ş"]


def test_punctuation_of_any_width_survives(tmp_path):
    chinese = "你好\uff0c世界\uff01这是\uff08测试\uff09…½"
    splits = {split: [("Hello", chinese)] for split in ("train", "valid", "test")}
    folder = write_corpus(tmp_path / "corpus", languages=("en", "zh_CN"), splits=splits)
    data = prepare(data_settings("data=text", src="en", tgt="zh_CN", dir=folder))
    assert training_text(data) == splits["train"]
    assert (
        "tok:zh"
        in BleuScorer(data.held_out["test"], data.tokenizer.rules).bleu([chinese]).signature
    )


def test_hyphens_that_moses_split_are_not_split_again():
    rules = WordRules("en", "de", moses=True, split_hyphens=True)
    scorer = BleuScorer(
        HeldOutSet(["x"], ["die EU @-@ Kommission tagt"], "tokenized"), rules, "compound"
    )
    assert scorer.bleu(["die EU @-@ Kommission"]).length_ratio == 4 / 5


def test_a_raw_test_set_beside_tokenised_training_is_scored_as_raw(tmp_path):
    folder = write_corpus(tmp_path / "corpus", change=lambda line: line.replace(".", " .").lower())
    write_corpus(folder, splits={"raw": small_splits()["test"]})
    data = prepare(data_settings("data=iwslt14", dir=folder, test="raw.{lang}"))
    assert [data.held_out[split].form for split in ("valid", "test")] == ["tokenized", "raw"]


def test_references_in_the_other_romanian_spelling_get_a_warning():
    held_out = HeldOutSet(["x"], ["şi ţara"])
    with pytest.warns(TranslationWarning, match="cedilla"):
        BleuScorer(held_out, WordRules("en", "ro")).warn_of_doubtful_references()
    assert WordRules("en", "ro", romanian="cedilla").detokenize("şi", "target") == "şi"
