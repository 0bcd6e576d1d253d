"""The forms in which users' corpora arrive."""

import csv
import io
import json
import struct
from xml.sax.saxutils import escape

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from helpers import (
    data_settings,
    nat,
    results,
    small_splits,
    train,
    training_text,
    write,
    write_corpus,
)

from nat_lightning import TranslationWarning, UserError
from nat_lightning.data.formats.by_name import read_any
from nat_lightning.data.preparation import prepare
from nat_lightning.text.lines import read_lines

SPLITS = small_splits()
SPLITS["train"].append(('"Tom & Jerry" <i>', '"Tom & Jerry" <i>'))
LANGUAGES = ("data.src=de", "data.tgt=en")


def loaded(kind, folder, **changes):
    return prepare(data_settings(f"data={kind}", *LANGUAGES, dir=folder, **changes))


def spreadsheet_row(cells, quoting):
    text = io.StringIO()
    csv.writer(text, "excel-tab", quoting=quoting, lineterminator="").writerow(cells)
    return text.getvalue()


def assert_is_the_corpus(data):
    assert training_text(data) == SPLITS["train"]
    assert (
        list(zip(data.held_out["test"].sources, data.held_out["test"].references, strict=True))
        == SPLITS["test"]
    )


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
    train("run", f"data={kind}", f"data.dir={tmp_path}", *LANGUAGES).refused(
        f"train.{kind}, line 3", words
    )


@pytest.fixture
def hub_folder(tmp_path):
    """A dataset laid out as wmt/wmt16 is."""
    folder, names = tmp_path / "dataset", {"train": "train", "valid": "validation", "test": "test"}
    files = "".join(f"  - {{split: {name}, path: en-de/{name}-*}}\n" for name in names.values())
    write(folder / "README.md", [f"---\nconfigs:\n- config_name: en-de\n  data_files:\n{files}---"])
    (folder / "en-de").mkdir()
    for split, pairs in SPLITS.items():
        for shard, part in enumerate((pairs[:5], pairs[5:])):
            table = pyarrow.table({"translation": [{"de": de, "en": en} for de, en in part]})
            pyarrow.parquet.write_table(
                table, folder / f"en-de/{names[split]}-0000{shard}-of-00002.parquet"
            )
    return folder


def test_parquet_files_and_hugging_face_datasets(hub_folder):
    assert_is_the_corpus(loaded("parquet", hub_folder))
    assert_is_the_corpus(loaded("hub", None, dataset=hub_folder))
    next(hub_folder.rglob("test-00001*")).write_bytes(b"PAR1")
    with pytest.raises(UserError, match=r"test-00001.* is not a whole Parquet file"):
        loaded("parquet", hub_folder)


@pytest.mark.parametrize("preset", [("experiment=wmt", *LANGUAGES), ("experiment=wmt16_en_de",)])
def test_presets_that_come_from_the_hub(preset, hub_folder, tmp_path):
    train(tmp_path / "run", *preset, f"data.dataset={hub_folder}").ok()
    assert results(tmp_path / "run")["results"][0]["convention"] == "sacrebleu"


def test_a_sacrebleu_test_set(hub_folder, tmp_path, monkeypatch):
    """sacrebleu downloads nothing when its folder already has the set."""
    from sacrebleu import DATASETS

    monkeypatch.setattr(DATASETS["wmt16"], "_outdir", str(tmp_path))
    for field in DATASETS["wmt16"].fieldnames("de-en"):
        write(tmp_path / f"wmt16.de-en.{field}", (pair[field == "ref"] for pair in SPLITS["valid"]))
    data = loaded("parquet", hub_folder, test="sacrebleu:wmt16")
    assert data.held_out["test"].references == [en for _, en in SPLITS["valid"]]
    with pytest.raises(UserError, match=r"It has: .*wmt16"):
        loaded("parquet", hub_folder, test="sacrebleu:wmt61")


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


def as_pieces(line, marker):
    words = line.replace(".", " ." if marker == "@@" else ".").split()
    if marker == "@@":
        return [p for word in words for p in ([f"{word[:3]}@@", word[3:]] if word[3:] else [word])]
    return [p for word in words for p in (f"▁{word[:3]}", word[3:]) if p]


def write_data_bin(folder, marker="@@", joined=True, legacy=False, without=()):
    text = {
        (s, lang): [as_pieces(p[i], marker) for p in pairs]
        for s, pairs in small_splits().items()
        for i, lang in enumerate(("de", "en"))
    }
    for language in ("de", "en"):
        used = {
            p
            for (_, lang), lines in text.items()
            if joined or lang == language
            for line in lines
            for p in line
        }
        pieces = sorted(used - set(without))
        write(folder / f"dict.{language}.txt", (f"{piece} 1" for piece in pieces))
        ids = {piece: index for index, piece in enumerate(pieces, 4)}
        for split in SPLITS:
            rows = [[*(ids.get(piece, 3) for piece in line), 2] for line in text[split, language]]
            sizes, flat = np.array([len(row) for row in rows]), np.concatenate(rows)
            offsets, count = np.concatenate([[0], sizes.cumsum()]).astype("<i8"), len(rows)
            if legacy:
                index = b"TNTIDX\0\0" + struct.pack("<5Q", 1, 4, 4, count, count)
                index += (
                    np.concatenate([np.arange(count + 1), offsets, sizes]).astype("<i8").tobytes()
                )
                data = (flat + 1).astype("<i4")
            else:
                index = b"MMIDIDX\0\0" + struct.pack("<QBQ", 1, 8, count)
                index += sizes.astype("<i4").tobytes() + (2 * offsets[:-1]).tobytes()
                data = flat.astype("<u2")
            (folder / f"{split}.de-en.{language}.idx").write_bytes(index)
            (folder / f"{split}.de-en.{language}.bin").write_bytes(data.tobytes())
    return folder


@pytest.mark.parametrize("marker", ["@@", "▁"])
@pytest.mark.parametrize(("joined", "legacy"), [(True, False), (False, False), (False, True)])
def test_fairseq_data_bins(marker, joined, legacy, tmp_path):
    data = loaded("fairseq", write_data_bin(tmp_path, marker, joined, legacy))
    assert [en for _, en in training_text(data)] == [en for _, en in small_splits()["train"]]
    assert data.held_out["test"].has_raw_references == (marker == "▁")


def test_a_data_bin_trains_and_its_unknown_tokens_never_match(tmp_path):
    folder, run = write_data_bin(tmp_path / "bin", without=["the"]), tmp_path / "run"
    assert (
        "rebuilt from a data-bin"
        in train(run, "data=fairseq", f"data.dir={folder}", *LANGUAGES, "trainer.max_steps=12")
        .ok()
        .out
    )
    (row,) = results(run)["results"]
    assert (row["reference_origin"], row["convention"]) == ("data-bin", "tokenized")
    assert "<unk>" in (run / row["hypotheses"]).read_text()
    assert "<unk>" not in (run / row["references"]).read_text()
    assert "must be segmented" in nat("translate", run, stdin="Der Hun@@ d .\n").ok().err
    nat("translate", run, "--text", "raw", stdin="Der Hund.\n").refused("data.codes")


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
    train("run", "data=fairseq", f"data.dir={path.parent}", *LANGUAGES).refused(*words)


def test_real_data_bins_read_as_the_text_that_made_them(real_data):
    small = real_data / "multi30k-data-bin"
    assert list(read_any(small / "train.de-en.de.bin")) == list(read_lines(small / "text/train.de"))
    assert loaded("fairseq", small).report["train"]["pairs"] == 200
    for language in ("de", "en"):
        ours = read_any(real_data / f"iwslt14/data-bin/valid.de-en.{language}.bin")
        text = read_lines(real_data / f"iwslt14/bpe/valid.{language}.gz")
        pieces = list(zip(*(" ".join(side).split(" ") for side in (ours, text)), strict=True))
        lost = [piece for piece, original in pieces if piece != original]
        assert set(lost) <= {"<unk>"}
        assert len(lost) < 0.001 * len(pieces)


def test_real_sgml_reads_as_the_plain_test_set(real_data):
    for name, language in (("src", "en"), ("ref", "de")):
        ours = read_any(real_data / f"wmt/sgm/newstest2014-deen-{name}.{language}.sgm")
        assert list(ours) == list(read_lines(real_data / f"wmt/newstest2014.{language}.gz"))


def test_a_dictionary_from_other_data_gets_a_warning(tmp_path):
    dictionary = write_data_bin(tmp_path) / "dict.en.txt"
    dictionary.write_text(dictionary.read_text().replace(" 1\n", " 2\n", 5))
    with pytest.warns(TranslationWarning, match="was not counted from"):
        loaded("fairseq", tmp_path)


def test_settings_that_would_be_ignored_are_refused(tmp_path):
    train("run", f"data.dir={tmp_path}").refused("data=text")
    for split in SPLITS:
        write(tmp_path / f"{split}.tsv", ["English\tGerman", "Yes\tJa"])
    tsv = ("data=tsv", f"data.dir={tmp_path}", *LANGUAGES)
    train("run", *tsv, "data.fields=[Deutsch,English]").refused("line 1", "English, German")
    write_corpus(write_data_bin(tmp_path), splits={"raw": SPLITS["test"]})
    train("run", *tsv, "data=fairseq", "data.test=raw.{lang}").refused(
        "raw.de is raw", "data.codes"
    )
