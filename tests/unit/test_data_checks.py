"""The checks of a corpus's text: what they refuse, and what must pass."""

import json
import random
import re
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from helpers import data_settings, small_splits, text_data, training_text, write, write_corpus

from nat_lightning import UserError
from nat_lightning.data.checks import is_swapped, require_aligned, require_right_sides
from nat_lightning.data.corpus import open_corpus
from nat_lightning.data.preparation import prepare
from nat_lightning.data.splits import read_any
from nat_lightning.data.toy import toy_pairs
from nat_lightning.text.listed_pieces import Merges
from nat_lightning.text.tokenizer import Tokenizer

PAIRS = small_splits()["train"]
SAMPLES = ("data.valid=sample:5", "data.test=sample:5")


def one_file(name, lines, languages=("de", "en"), **changes):
    direction = f"data.src={languages[0]}", f"data.tgt={languages[1]}"
    train = str(write(Path(name), lines).resolve())
    return data_settings("data=tsv", *direction, *SAMPLES, train=train, **changes)


def unit(source, target):
    variant = '<tuv xml:lang="{}"><seg>{}</seg></tuv>'.format
    return f"<tu>{variant('de', source)}{variant('en', target)}</tu>"


@pytest.mark.parametrize(
    ("name", "above", "row", "below", "fields"),
    [
        ("a.tsv", [], "{}\t{}".format, [], None),
        ("a.tsv", ["Vorlage\tFassung"], "{}\t{}".format, [], None),
        ("a.tsv", ["Links\tRechts"], "{}\t{}".format, [], None),
        (
            "a.tsv",
            ["Source text\tTarget (de)"],
            "{}\t{}".format,
            [],
            ["Source text", "Target (de)"],
        ),
        ("a.tsv", ["de\ten"], "{}\t{}".format, [], None),
        (
            "a.jsonl",
            [],
            lambda a, b: json.dumps({"source": a, "target": b}),
            [],
            ["source", "target"],
        ),
        ("a.tmx", ["<tmx><body>"], unit, ["</body></tmx>"], None),
    ],
)
def test_a_swapped_table_is_refused_and_the_cure_works(name, above, row, below, fields):
    lines = [*above, *(row(en, de) for de, en in PAIRS), *below]
    with pytest.raises(UserError, match=name) as refusal:
        prepare(one_file(name, lines, fields=fields))
    cure = re.findall(r"'data\.fields=.*?'", str(refusal.value))[-1]
    fields = list(map(str, yaml.safe_load(shlex.split(cure)[0].partition("=")[2])))
    assert list(open_corpus(one_file(name, lines, fields=fields)).sources[0]) == PAIRS


@pytest.mark.parametrize(
    "header", [("Vorlage", "Fassung"), ("Links", "Rechts"), ("Old wording", "New wording")]
)
def test_a_header_in_any_words_is_not_the_first_pair(header):
    lines = list(map("\t".join, [header, *PAIRS]))
    for fields in (None, ["1", "2"]):
        assert list(open_corpus(one_file("a.tsv", lines, fields=fields)).sources[0]) == PAIRS


@pytest.mark.parametrize(
    "pairs",
    [
        [("Ja", "Yes")],
        [("Einleitung", "Introduction")],
        [("Guten Morgen", "Good morning")],
        [("Download", "Download")],
        [("Software", "Software tools"), ("Hund", "dog")],
    ],
)
def test_a_short_first_pair_is_no_header(pairs):
    lines = map("\t".join, pairs + PAIRS)
    assert list(open_corpus(one_file("a.tsv", lines)).sources[0]) == pairs + PAIRS


@pytest.mark.parametrize("split", ["train", "valid", "test"])
def test_each_file_is_checked(split, corpus):
    write_corpus(corpus, languages=("en", "de"), splits={split: small_splits()[split]})
    with pytest.raises(UserError, match=rf"swapped.*names of {split}\.de and {split}\.en"):
        prepare(data_settings(*text_data(corpus)))


@pytest.mark.parametrize(
    "languages", [("xx", "yy"), ("src", "tgt"), ("gsw", "en"), ("de", "de-AT"), ("so", "ta")]
)
def test_languages_that_cannot_be_judged_pass(languages):
    lines = [f"{en}\t{de}" for de, en in PAIRS]
    require_right_sides(open_corpus(one_file("a.tsv", lines, languages)))


@pytest.mark.parametrize("seed", range(5))
def test_small_right_corpora_and_those_in_both_directions_pass(seed):
    rng = random.Random(seed)
    for size in (1, 2, 10):
        assert not is_swapped(*zip(*rng.sample(PAIRS, size), strict=True), ("deu", "en-GB"))
    mixed = [pair[:: rng.choice([1, -1])] for pair in PAIRS]
    assert not is_swapped(*zip(*mixed, strict=True), ("de", "en"))
    assert is_swapped(*zip(*rng.sample(PAIRS, 10), strict=True), ("en-GB", "deu"))


def test_numbers_are_no_side_unless_two_files_with_invented_codes_say_so():
    numbered = [(str(number), en) for number, (_, en) in enumerate(PAIRS)]
    with pytest.raises(UserError, match=r"column 1, read as de, holds numbers.*data\.fields"):
        prepare(one_file("a.tsv", map("\t".join, numbered)))
    splits = dict.fromkeys(("train", "valid", "test"), numbered)
    with pytest.raises(UserError, match=r"train\.de holds numbers"):
        prepare(data_settings(*text_data(write_corpus(Path("a"), splits=splits))))
    folder = write_corpus(Path("b"), languages=("digits", "en"), splits=splits)
    assert training_text(prepare(data_settings(*text_data(folder), src="digits"))) == numbered


def test_a_teachers_file_is_judged_in_each_stretch_of_a_sorted_corpus():
    pairs = sorted(list(toy_pairs("train"))[:1000], key=lambda pair: len(pair[1]))
    rng = random.Random(0)
    weak = [" ".join(rng.choice([word, "the"]) for word in en.split()) for _, en in pairs]
    require_aligned(Path("out"), zip(pairs, weak, strict=True), 1000)
    slipped = [*weak[:800], *weak[801:], "More."]
    with pytest.raises(UserError, match="between lines 801 and 1,000"):
        require_aligned(Path("out"), zip(pairs, slipped, strict=True), 1000)


def test_a_segmented_corpus_needs_its_own_codes():
    words = " ".join(map(" ".join, PAIRS)).split()
    own, other = Merges.learn(words, 150), Merges.learn([word[::-1] for word in words], 150)
    folder = write_corpus(
        Path("cut"), change=lambda line: " ".join(p for w in line.split() for p in own.split(w))
    )
    for name, codes in (("own", own), ("other", other)):
        Path(name).write_bytes(*codes.files().values())
    assert prepare(data_settings(*text_data(folder), codes="own")).tokenizer.subwords.can_segment
    with pytest.raises(UserError, match=r"other is not what segmented .*train\.de"):
        prepare(data_settings(*text_data(folder), codes="other"))


def test_bpe_keeps_the_spaces_around_marks_if_the_corpus_has_them(corpus):
    lines = ["“Look!” she said. “It’s late.”", "„Ja“, 5 € and/or 6 % – well… « so »"]  # noqa: RUF001
    plain = prepare(data_settings(*text_data(corpus), tokenizer="bpe")).tokenizer
    assert b"keeps_spacing" not in plain.files()["tokenizer.json"]
    assert (
        plain.decode(plain.encode(lines[:1], "target")[0]) == "“Look! ” she said.“ It ’ s late. ”"
    )
    write_corpus(corpus, splits={"train": [*PAIRS, (lines[0], lines[0])]})
    learned = prepare(data_settings(*text_data(corpus), tokenizer="bpe")).tokenizer
    for name, content in learned.files().items():
        Path(name).write_bytes(content)
    stored = Tokenizer.load(Path())
    assert list(map(stored.decode, stored.encode(lines, "target"))) == lines


@pytest.mark.parametrize(
    ("pattern", "languages"),
    [
        ("multi30k/val.{lang}", ("de", "en")),
        ("iwslt14/bpe/test.{lang}", ("de", "en")),
        ("multi30k-data-bin/train.de-en.{lang}.bin", ("en", "de")),
        ("wmt/ende-mixed-10k.tok.{lang}", ("en", "de")),
        ("wmt/enro-europarl-10k.raw.{lang}", ("ro", "en")),
    ],
)
def test_real_corpora_pass_in_their_direction_only(pattern, languages, real_data):
    files = dict.fromkeys(("train", "valid", "test"), pattern)
    settings = data_settings(*text_data(real_data), src=languages[0], tgt=languages[1], **files)
    corpus = open_corpus(settings)
    require_right_sides(corpus)
    corpus.sources[0].reading = replace(corpus.sources[0].reading, languages=languages[::-1])
    with pytest.raises(UserError, match="swapped"):
        require_right_sides(corpus)


def test_a_real_systems_output_goes_with_its_corpus(real_data):
    output = list(read_any(real_data / "outputs/wmt22-opennmt.hyp"))
    pairs = [
        ("Its length says nothing.", gold) for gold in read_any(real_data / "outputs/wmt22.ref")
    ]
    require_aligned(Path("out"), zip(pairs, output, strict=True), len(pairs))
    with pytest.raises(UserError, match="does not go with"):
        require_aligned(Path("out"), zip(pairs, sorted(output, key=len), strict=True), len(pairs))
