"""Byte fallback, digits, no-break spaces and capitals, in new tokenizers and in those of 0.1.0."""

import random
from pathlib import Path

import pytest
from helpers import data_settings, small_splits, text_data, write_corpus

from nat_lightning import Translator
from nat_lightning.analysis.maps import output_words
from nat_lightning.base.errors import TranslationWarning
from nat_lightning.data.preparation import prepare
from nat_lightning.text.casing import is_in_capitals, restore_capitals, upper_case
from nat_lightning.text.tokenizer import Tokenizer
from nat_lightning.text.vocabulary import BOS, EOS, UNK

RELEASED = Path(__file__).parents[1] / "released/0.1.0/models"
EXTRA = [
    ("Die NATO sieht die weiße Straße 2020.", "NATO sees the white street in 2020\u00a0!"),
    ("Er sieht die weiße NATO 2020.", "Is it 2020\u202f?"),
] * 20


@pytest.fixture(scope="module", params=["sentencepiece", "bpe"])
def data(request, tmp_path_factory):
    splits = {**small_splits(), "train": small_splits()["train"] + EXTRA}
    folder = write_corpus(tmp_path_factory.mktemp("robust"), splits=splits)
    return prepare(data_settings(*text_data(folder), tokenizer=request.param, vocab_size=200))


def test_any_character_is_written_with_ids_that_the_output_layer_has(data):
    line = "Łódź ő 犬 🐕 19345 x"
    ids = data.tokenizer.encode([line], "target")[0]
    assert UNK not in ids and data.tokenizer.decode(ids) == line
    spelled = data.tokenizer.encode(["犬🐕 0123456789"], "target")[0]
    assert max(spelled) < data.output_size < len(data.tokenizer)


@pytest.mark.parametrize(
    "line",
    [
        "Siehe https://example.com/x?y=1&z=2, um 10:30 bei %d <b>Gästen</b>",
        'Mail a.b@example.org ({name}, %1$s) or <a href="/x">"%s"</a>.',
        "Hi 👩\u200d🚀, {{count}} &amp; 1/2 at www.example.com.",
    ],
)
def test_links_times_placeholders_and_tags_come_back_whole(data, line):
    assert data.tokenizer.decode(data.tokenizer.encode([line], "target")[0]) == line


def test_numbers_are_cut_into_digits_that_may_repeat(data):
    tokenizer = data.tokenizer
    ids = [i for i in tokenizer.encode(["2020"])[0] if tokenizer.pieces[i] != "▁"]
    assert len(ids) == 4 and set(ids) <= set(tokenizer.repeatable_ids)
    assert not set(tokenizer.encode(["Der Hund"])[0]) & set(tokenizer.repeatable_ids)


def test_any_run_of_bytes_decodes_to_one_printable_line(data):
    rng, ids = random.Random(0), data.tokenizer.repeatable_ids
    for _ in range(300):
        text = data.tokenizer.decode(rng.choices(ids, k=30))
        assert len(text.splitlines()) == 1 and "\ufffd" not in text and min(text) >= " "


def test_no_break_spaces_are_written_as_in_the_corpus_and_read_as_spaces(data):
    tokenizer = data.tokenizer
    for _, target in EXTRA[:2]:
        assert tokenizer.decode(tokenizer.encode([target], "target")[0]) == target
    assert tokenizer.encode(["Der\u00a0Hund"]) == tokenizer.encode(["Der Hund"])


def test_capitals_and_title_case_are_read_as_ordinary_text(data):
    for line, _ in [*EXTRA[:2], *small_splits()["train"][:30]]:
        assert data.tokenizer.ordinary_case(line.upper()) == line
        assert data.tokenizer.ordinary_case(line) == line
    assert data.tokenizer.ordinary_case("Die Nato Sieht Die Weiße Straße 2020.") == EXTRA[0][0]


def test_only_a_source_that_lost_its_capitals_gives_them_back(data):
    assert data.tokenizer.restore_case("The dog.", "DER HUND.") == "THE DOG."
    for source in ("Der Hund.", "NATO", "Die Nato Sieht Die Weiße Straße", "犬がNATOを見ている"):
        assert data.tokenizer.restore_case("The dog.", source) == "The dog."


def test_a_stored_tokenizer_is_the_same(data, tmp_path):
    for name, content in data.tokenizer.files().items():
        (tmp_path / name).write_bytes(content)
    assert Tokenizer.load(tmp_path).files() == data.tokenizer.files()


def test_links_tags_and_placeholders_keep_their_case():
    source = "SIEHE https://example.com/x, <b>%d</b> GÄSTE AUF DER STRAßE, {name}, 5 km"
    assert is_in_capitals(source)
    restored = restore_capitals(
        "See https://example.com/x, <b>%d</b> guests {name} km", source, "en"
    )
    assert restored == "SEE https://example.com/x, <b>%d</b> GUESTS {name} km"


def test_capitals_follow_the_language():
    assert upper_case("iyi", "tr-TR") == "\u0130Y\u0130"
    assert upper_case("δύο", "el") == "δυο".upper()


@pytest.mark.parametrize("model", ["at", "cmlmc"])
def test_released_tokenizers_are_stored_as_they_were_and_ignore_invisible_marks(model):
    tokenizer = Tokenizer.load(RELEASED / model)
    for name, content in tokenizer.files().items():
        assert content == (RELEASED / model / name).read_bytes()
    assert tokenizer.encode(["Der\u200b Hu\u00adn\u2060d\u200e"]) == tokenizer.encode(["Der Hund"])
    assert tokenizer.ordinary_case("DER HUND SIEHT DEN MANN").split()[:4:2] == ["Der", "sieht"]


def test_a_released_model_translates_capitals_as_ordinary_text():
    translator, line = Translator.load(RELEASED / "cmlmc"), "Der Hund sieht den Mann."
    ordinary, in_capitals = translator.translate([line, line.upper()])
    assert in_capitals == ordinary.upper() != ordinary


def test_invisible_marks_in_a_corpus_change_nothing(corpus, tmp_path):
    marked = write_corpus(tmp_path / "marked", change=lambda line: line.replace("e", "e\u00ad"))
    clean, other = (prepare(data_settings(*text_data(each))) for each in (corpus, marked))
    assert other.tokenizer.files() == clean.tokenizer.files()
    assert other.targets[3].tolist() == clean.targets[3].tolist()


def test_an_earlier_tokenizer_warns_of_the_letters_that_it_lacks(tmp_path):
    folder = write_corpus(tmp_path, change=lambda line: line.replace("o", "ő").replace("l", "ł"))
    with pytest.warns(TranslationWarning, match=r"\d% of the training tokens.*(ő ł|ł ő)"):
        prepare(data_settings(*text_data(folder)), Tokenizer.load(RELEASED / "at"))


def test_a_new_tokenizer_writes_the_letters_of_another_corpus(data, tmp_path):
    folder = write_corpus(tmp_path, change=lambda line: line.replace("o", "ő"))
    tuned = prepare(data_settings(*text_data(folder)), data.tokenizer)
    targets = [tuned.tokenizer.decode(tuned.targets[index].tolist()) for index in range(20)]
    assert targets == [target.replace("o", "ő") for _, target in small_splits()["train"][:20]]


def test_each_byte_of_an_output_belongs_to_the_word_that_it_spells(data):
    words = ["the", "犬", "sees", "Łódź", "🐕"]
    encoded = data.tokenizer.encode(words, "target")
    found = output_words([BOS, *(i for ids in encoded for i in ids), EOS], data.tokenizer)
    assert found.labels == words
    assert found.owners[1:-1] == [number for number, ids in enumerate(encoded, 1) for _ in ids]
