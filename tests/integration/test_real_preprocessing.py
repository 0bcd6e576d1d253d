"""The papers' preprocessing, on real corpora."""

import shutil

from helpers import data_settings, small_splits, training_text, write_corpus

from nat_lightning.data.corpus import open_corpus
from nat_lightning.data.preparation import prepare
from nat_lightning.text.lines import read_lines
from nat_lightning.text.listed_pieces import Merges
from nat_lightning.text.words import WordRules


def test_iwslt14_test_set_comes_out_as_the_standard_recipe_writes_it(real_data, tmp_path):
    folder = shutil.copytree(
        real_data / "iwslt14/orig", tmp_path / "de-en", copy_function=shutil.copyfile
    )
    folder.chmod(0o755)
    write_corpus(folder, "train.tags.de-en.{lang}", splits={"train": small_splits()["train"]})
    pairs = list(open_corpus(data_settings("data=iwslt14", dir=folder)).splits["test"])
    rules, merges = (
        WordRules("de", "en", moses=True, lowercase=True),
        Merges.read(real_data / "iwslt14/bpe/code"),
    )
    for index, side in enumerate(("source", "target")):
        name = f"test.{rules.language(side)}.gz"
        tokenized = rules.tokenize([pair[index] for pair in pairs], side)
        assert tokenized == list(read_lines(real_data / "iwslt14/tok" / name))
        pieces = {word: " ".join(merges.split(word)) for word in set(" ".join(tokenized).split())}
        segmented = [" ".join(pieces[word] for word in line.split()) for line in tokenized]
        assert segmented == list(read_lines(real_data / "iwslt14/bpe" / name))


def test_real_romanian_text_gets_one_spelling(real_data):
    files = {
        "train": "enro-europarl-10k.raw.{lang}",
        "valid": "newsdev2016-enro.{lang}",
        "test": "newstest2016-enro.{lang}",
    }
    data = prepare(
        data_settings(
            "data=text", src="en", tgt="ro", dir=real_data / "wmt", vocab_size=2000, **files
        )
    )
    romanian = " ".join(target for _, target in training_text(data))
    assert ("ș" in romanian, "ş" in romanian) == (True, False)
    assert data.report["train"]["pairs"] + sum(data.report["train"]["dropped"].values()) == 10_000
    assert data.held_out["test"].references == list(
        read_lines(real_data / "wmt/newstest2016-enro.ro.gz")
    )


def test_real_codes_without_a_version_header(real_data):
    files = dict.fromkeys(("valid", "test"), "newstest2013.{lang}") | {
        "train": "ende-mixed-10k.tok.{lang}"
    }
    wmt = real_data / "wmt"
    data = prepare(
        data_settings("data=text", src="en", tgt="de", dir=wmt, codes=wmt / "bpe.32000", **files)
    )
    (ids,) = data.tokenizer.encode(["The Parliament decides."])
    assert data.tokenizer.decode(ids, "segmented") == "The Parliament decides ."
