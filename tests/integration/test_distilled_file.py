"""data.distilled=FILE: a plain file of another teacher's output."""

import gzip
import random

import pytest
from helpers import data_settings, small_splits, text_data, training_text, write

from nat_lightning import UserError
from nat_lightning.data.preparation import prepare
from nat_lightning.store.files import lines_hash

SOURCES, HUMAN = map(list, zip(*small_splits()["train"], strict=True))
OUTPUT = [line.replace(" the ", " a ") for line in HUMAN]


def test_a_student_reads_the_file_however_it_was_saved(corpus, tmp_path):
    plain, saved = write(tmp_path / "out.en", OUTPUT), tmp_path / "out.en.gz"
    saved.write_bytes(gzip.compress(("\ufeff" + "\r\n".join(OUTPUT) + "\r\n\r\n").encode()))
    first, second = (
        prepare(data_settings(*text_data(corpus), distilled=p)) for p in (plain, saved)
    )
    assert training_text(first) == list(zip(SOURCES, OUTPUT, strict=True))
    assert first.fingerprint == second.fingerprint
    assert first.held_out["test"].targets == [target for _, target in small_splits()["test"]]
    origin = {"file": "out.en.gz", "lines": 150, "sha256": lines_hash(OUTPUT)}
    assert second.report["distilled"] == origin


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (OUTPUT[1:], "has 149 lines but .* has 150 pairs"),
        ([*OUTPUT, "", "More."], "has 152 lines"),
        ([""] * 150, "is empty"),
        (SOURCES, "holds the training sources"),
        ([line.replace(" ", "@@ ", 1) for line in OUTPUT], "cut into @@ subwords"),
        ([f"{line[:-1]} ." for line in OUTPUT], "looks tokenised"),
    ],
)
def test_a_file_that_does_not_fit_the_corpus(corpus, tmp_path, lines, message):
    with pytest.raises(UserError, match=message):
        prepare(data_settings(*text_data(corpus), distilled=write(tmp_path / "out.en", lines)))


@pytest.mark.parametrize(
    "lines",
    [random.Random(0).sample(OUTPUT, 150), sorted(OUTPUT, key=len), [*OUTPUT[1:], OUTPUT[0]]],
)
def test_lines_in_another_order_are_refused(corpus, tmp_path, lines):
    with pytest.raises(UserError, match="does not go with the corpus between lines 1 and 150"):
        prepare(data_settings(*text_data(corpus), distilled=write(tmp_path / "out.en", lines)))


def test_the_pair_that_is_shown_is_the_one_that_is_trained_on(corpus, tmp_path):
    file = write(tmp_path / "out.en", ["", "The teacher sees a dog.", *OUTPUT[2:]])
    report = prepare(data_settings(*text_data(corpus), distilled=file)).report
    assert report["train"]["first_pair"] == {"de": SOURCES[1], "en": "The teacher sees a dog."}


def test_with_a_sample_the_file_has_a_line_for_each_line_of_the_corpus(corpus, tmp_path):
    def student(lines):
        file = write(tmp_path / "out.en", lines)
        return prepare(data_settings(*text_data(corpus), distilled=file, valid="sample:10"))

    data = student(OUTPUT)
    valid = data.held_out["valid"]
    kept = [pair for pair in zip(SOURCES, OUTPUT, strict=True) if pair[0] not in valid.sources]
    assert training_text(data) == kept
    assert set(valid.targets) < set(HUMAN)
    assert student(output for _, output in kept).fingerprint == data.fingerprint
    with pytest.raises(UserError, match=r"has 149 lines but .* has 150 pairs"):
        student(OUTPUT[1:])
