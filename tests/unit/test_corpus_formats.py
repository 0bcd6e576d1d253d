"""The forms in which users' corpora arrive."""

import csv
import io
import json
from xml.sax.saxutils import escape

import pytest
from helpers import (
    data_settings,
    small_splits,
    training_text,
    write,
    write_corpus,
)
from support.corpus_formats import (
    SPLITS,
    assert_is_the_corpus,
    loaded,
    write_data_bin,
)

from nat_lightning import TranslationWarning, UserError
from nat_lightning.data.preparation import prepare
from nat_lightning.data.splits import read_any


def spreadsheet_row(cells, quoting):
    text = io.StringIO()
    csv.writer(text, "excel-tab", quoting=quoting, lineterminator="").writerow(cells)
    return text.getvalue()


@pytest.mark.parametrize(
    ("kind", "header", "row", "fields"),
    [
        ("tsv", [], "{}\t{}".format, None),
        ("tsv", ["\ufeffid\tEN\tDE", ""], "7\t{1}\t{0}\r".format, None),
        ("tsv", ["source\ttarget"], "{}\t{}".format, None),
        ("tsv", ["B\tA"], "{1}\t{0}".format, ["a", "b"]),
        ("tsv", [], lambda *pair: spreadsheet_row(pair, csv.QUOTE_MINIMAL), None),
        ("tsv", ['"de"\t"en"'], lambda *pair: spreadsheet_row(pair, csv.QUOTE_ALL), None),
        ("jsonl", [], lambda de, en: json.dumps({"en": en, "de": de}), None),
        ("jsonl", [""], lambda de, en: json.dumps({"translation": {"de": de, "en": en}}), None),
        ("jsonl", [], lambda de, en: json.dumps({"a": de, "b": en}), ["a", "b"]),
    ],
)
def test_tables(kind, header, row, fields, tmp_path):
    for split, pairs in SPLITS.items():
        write(tmp_path / f"{split}.{kind}", [*header, *(row(*pair) for pair in pairs)])
    assert_is_the_corpus(loaded(kind, tmp_path, fields=fields))


@pytest.mark.parametrize(
    ("kind", "good", "bad", "words"),
    [
        ("tsv", "a\tb", "a\tb\tc", "3 tab-separated fields"),
        ("tsv", "a\tb", "a b", "1 tab-separated fields"),
        ("jsonl", '{"de": "a", "en": "b"}', '{"de": "a", ', "valid JSON"),
        ("jsonl", '{"de": "a", "en": "b"}', '{"de": "a"}', "no field 'en'"),
        ("jsonl", '{"de": "a", "en": "b"}', '{"de": "a", "en": 3}', "not text"),
        ("jsonl", '{"de": "a", "en": "b"}', '{"de": "a", "en": "\\ud800"}', "valid JSON"),
    ],
)
def test_a_faulty_row_gets_its_file_and_line(kind, good, bad, words, tmp_path):
    for split in SPLITS:
        write(tmp_path / f"{split}.{kind}", [good, "", bad if split == "train" else good])
    with pytest.raises(UserError, match=rf"train\.{kind}, line 3.*{words}"):
        loaded(kind, tmp_path)


@pytest.mark.parametrize(("suffix", "encode"), [("xml", escape), ("sgm", str)])
def test_iwslt_xml_and_wmt_sgml(suffix, encode, tmp_path):
    for split, pairs in SPLITS.items():
        for side, language in enumerate(("de", "en")):
            segments = (
                f'<seg id="{n}"> {encode(pair[side])} </seg>' for n, pair in enumerate(pairs)
            )
            write(
                tmp_path / f"{split}.{language}.{suffix}",
                ["<doc>", "<title>No</title>", *segments, "</doc>"],
            )
    assert_is_the_corpus(
        loaded("text", tmp_path, **{split: f"{split}.{{lang}}.{suffix}" for split in SPLITS})
    )
    cut = write(tmp_path / f"cut.{suffix}", ["<doc>", '<seg id="1">a</seg>', '<seg id="2">b'])
    with pytest.raises(UserError, match="line 3"):
        list(read_any(cut))


@pytest.mark.parametrize("marker", ["@@", "▁"])
@pytest.mark.parametrize(("joined", "legacy"), [(True, False), (False, False), (False, True)])
def test_fairseq_data_bins(marker, joined, legacy, tmp_path):
    data = loaded("fairseq", write_data_bin(tmp_path, marker, joined, legacy))
    assert [en for _, en in training_text(data)] == [en for _, en in small_splits()["train"]]
    assert data.held_out["test"].has_raw_references == (marker == "▁")


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("train.de-en.de.idx", lambda raw: raw[:-9], ["train.de-en.de.idx", "truncated"]),
        ("train.de-en.de.idx", lambda raw: b"junk" + raw, ["not a fairseq index"]),
        ("train.de-en.en.bin", lambda raw: raw[:-2], ["train.de-en.en.bin", "truncated"]),
        (
            "dict.en.txt",
            lambda raw: b"\n".join(raw.split(b"\n")[:9]),
            ["dict.en.txt does not match"],
        ),
        ("dict.en.txt", lambda raw: b"a 1\nb\n" + raw, ["dict.en.txt, line 2"]),
    ],
)
def test_a_damaged_data_bin_is_named(name, change, words, tmp_path):
    path = write_data_bin(tmp_path / "bin") / name
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(UserError) as refusal:
        loaded("fairseq", path.parent)
    assert all(word in str(refusal.value) for word in words), refusal.value


def test_a_dictionary_from_other_data_gets_a_warning(tmp_path):
    dictionary = write_data_bin(tmp_path) / "dict.en.txt"
    dictionary.write_text(dictionary.read_text().replace(" 1\n", " 2\n", 5))
    with pytest.warns(TranslationWarning, match="was not counted from"):
        loaded("fairseq", tmp_path)


def test_settings_that_would_be_ignored_are_refused(tmp_path):
    with pytest.raises(UserError, match="data=text"):
        prepare(data_settings(dir=tmp_path))
    for split in SPLITS:
        write(tmp_path / f"{split}.tsv", ["English\tGerman", "Yes\tJa"])
    with pytest.raises(UserError, match=r"line 1.*English, German"):
        loaded("tsv", tmp_path, fields=["Deutsch", "English"])
    write_corpus(write_data_bin(tmp_path), splits={"raw": SPLITS["test"]})
    with pytest.raises(UserError, match=r"raw\.de is raw.*data\.codes"):
        loaded("fairseq", tmp_path, test="raw.{lang}")
