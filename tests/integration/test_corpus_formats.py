"""Hugging Face datasets, training on a data-bin, and real corpora in each format."""

import pyarrow
import pyarrow.parquet
import pytest
from helpers import (
    nat,
    results,
    train,
    write,
)
from support.corpus_formats import LANGUAGES, SPLITS, assert_is_the_corpus, loaded, write_data_bin

from nat_lightning import UserError
from nat_lightning.data.formats.records import Parquet
from nat_lightning.data.formats.source import Reading
from nat_lightning.data.splits import read_any
from nat_lightning.text.lines import read_lines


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


def test_parquet_files_and_hugging_face_datasets(hub_folder):
    assert_is_the_corpus(loaded("parquet", hub_folder))
    assert_is_the_corpus(loaded("hub", None, dataset=hub_folder))
    next(hub_folder.rglob("test-00001*")).write_bytes(b"PAR1")
    with pytest.raises(UserError, match=r"test-00001.* is not a whole Parquet file"):
        loaded("parquet", hub_folder)


def parquet_pairs(folder, **columns):
    pyarrow.parquet.write_table(pyarrow.table(columns), folder / "train.parquet")
    return list(Parquet(folder / "train.parquet", Reading(("de", "en"))).pairs())


def test_a_null_translation_is_a_blank_pair(tmp_path):
    rows = [None, {"de": "Ja", "en": "Yes"}]
    assert parquet_pairs(tmp_path, translation=rows) == [("", ""), ("Ja", "Yes")]


def test_a_parquet_value_that_cannot_be_read_is_refused(tmp_path):
    latin_1 = pyarrow.array([b"F\xfcr"]).view(pyarrow.string())
    far_future = pyarrow.array([10**15], pyarrow.timestamp("ms"))
    for columns in ({"de": latin_1}, {"de": ["Für"], "date": far_future}):
        with pytest.raises(UserError, match=r"train\.parquet holds a value that cannot be read"):
            parquet_pairs(tmp_path, en=["For"], **columns)


@pytest.mark.parametrize("preset", [("experiment=wmt", *LANGUAGES), ("experiment=wmt16_en_de",)])
def test_presets_that_come_from_the_hub(preset, hub_folder, tmp_path):
    train(tmp_path / "run", *preset, f"data.dataset={hub_folder}").ok()
    assert results(tmp_path / "run")["results"][0]["convention"] == "sacrebleu"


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
