"""Each corpus preset, on small archives of the published layout served from the loopback."""

import shutil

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
from support.archives import packed

from nat_lightning.data.preparation import prepare
from nat_lightning.text.listed_pieces import Merges


def segmented(line):
    return line.replace(".", " .").replace("he ", "h@@ e ").replace("ie ", "i@@ e ")


def test_the_real_multi30k_passes_its_pinned_checksums(real_data, server, tmp_path):
    server.files = {path.name: path.read_bytes() for path in (real_data / "multi30k").iterdir()}
    data = prepare(data_settings("data=multi30k", mirror=server.url, cache_dir=tmp_path))
    assert [data.report[split]["pairs"] for split in ("train", "valid", "test")] == [
        29_000,
        1014,
        1000,
    ]


def test_iwslt14_from_its_original_archive(server, tmp_path):
    folder, splits, run = tmp_path / "de-en", small_splits(), tmp_path / "run"
    names = ["TED.dev2010", "TEDX.dev2012", "TED.tst2010", "TED.tst2011", "TED.tst2012"]
    for side, language in enumerate(("de", "en")):
        first, *rest = (pair[side] for pair in splits["train"])
        tagged = [
            "<url>u</url>",
            "<keywords>k</keywords>",
            "<talkid>1</talkid>",
            f"<title>{first}</title>",
        ]
        write(folder / f"train.tags.de-en.{language}", [*tagged, ["Ja", "Yes it is"][side], *rest])
        for name, pair in zip(names, splits["test"], strict=False):
            write(
                folder / f"IWSLT14.{name}.de-en.{language}.xml",
                [f'<seg id="1"> {pair[side]} </seg>'],
            )
    server.files["de-en.tgz"] = packed(folder, "gztar").read_bytes()
    preset = ("experiment=iwslt14_de_en", f"data.mirror={server.url}")
    train(run, *preset).refused("19,982,877")
    assert (
        "Published, not ours"
        in train(run, *preset, "data.layouts.0.downloads.0.size=null").ok().out
    )

    kept = [
        pair
        for pair in splits["train"]
        if max(n := [len(s.replace(",", " ,").split()) + 1 for s in pair]) <= 1.5 * min(n)
    ]
    data = prepare(data_settings(*preset, dir=folder))
    assert data.held_out["valid"].sources == [de for de, _ in kept[22::23]]
    assert training_text(data) == [
        (de.lower(), en.lower()) for n, (de, en) in enumerate(kept, 1) if n % 23
    ]
    assert data.held_out["test"].references == [en for _, en in splits["test"][:5]]
    (row,) = results(run)["results"]
    assert (row["convention"], *row["conventions"]) == (
        "tokenized",
        "tokenized",
        "sacrebleu",
        "compound",
    )
    assert " ." not in nat("translate", run, stdin="Der Hund sieht die Katze.\n").ok().out


@pytest.fixture
def wmt14(server, tmp_path):
    for folder, archive, change in (
        ("wmt14_ende", "original_dataset.zip", segmented),
        ("wmt14_ende_distill", "distill_dataset.zip", lambda line: f"KD {segmented(line)}"),
    ):
        write_corpus(tmp_path / folder, "{split}.en-de.{lang}", change=change)
        server.files[archive] = packed(tmp_path / folder, "zip").read_bytes()
    return f"data.mirror={server.url}", f"data.cache_dir={tmp_path}/cache"


@pytest.mark.parametrize(
    ("preset", "convention"),
    [("en_de", "compound"), ("de_en", "tokenized"), ("en_de_distilled", "compound")],
)
def test_wmt14(preset, convention, wmt14, tmp_path):
    train(tmp_path / "run", f"experiment=wmt14_{preset}", *wmt14).ok()
    document = results(tmp_path / "run")
    assert (document["direction"], document["results"][0]["convention"]) == (
        preset[:5].replace("_", "-"),
        convention,
    )
    assert document["published"][document["direction"]]["layerglat"]


def test_distilled_wmt14_is_validated_against_human_references(wmt14, tmp_path):
    for folder in (None, tmp_path, tmp_path / "wmt14_ende_distill"):
        data = prepare(data_settings("data=wmt14_distilled", *wmt14, dir=folder))
        assert all(target.startswith("KD") for _, target in training_text(data))
        assert not any("KD" in line for each in data.held_out.values() for line in each.references)
    shutil.rmtree(tmp_path / "wmt14_ende")
    train("run", "data=wmt14_distilled", "data.dir=wmt14_ende_distill").refused("human references")
    train("run", "data=wmt14_distilled", "data.src=de", "data.tgt=en", *wmt14).refused("en-de only")


@pytest.mark.parametrize("preset", ["wmt16_en_ro", "wmt16_ro_en"])
def test_wmt16_in_the_layout_of_lee_et_al(preset, tmp_path):
    train("run", f"experiment={preset}").refused("train/corpus.bpe.ro", "wmt16.tar.gz")
    splits = dict(
        zip(("train/corpus", "dev/dev", "test/test"), small_splits().values(), strict=True)
    )
    write_corpus(tmp_path / "wmt16/en-ro", "{split}.bpe.{lang}", ("ro", "en"), segmented, splits)
    place = packed(tmp_path / "wmt16", "gztar") if preset == "wmt16_en_ro" else "wmt16/en-ro"
    train("run", f"experiment={preset}", f"data.dir={place}").ok()
    assert results(tmp_path / "run")["results"][0]["sentences"] == 10


def test_wmt16_en_de_from_segmented_files_is_scored_on_the_raw_test_set(tmp_path):
    folder, splits = tmp_path / "wmt16", small_splits()
    codes = Merges.learn(" ".join(map(" ".join, splits["train"])).replace(".", " .").split(), 150)

    def cut(line):
        return " ".join(p for word in line.replace(".", " .").split() for p in codes.split(word))

    write_corpus(
        folder, "train.tok.clean.bpe.32000.{lang}", change=cut, splits={"": splits["train"]}
    )
    write_corpus(folder, splits={"newstest2013": splits["valid"], "newstest2016": splits["test"]})
    (folder / "bpe.32000").write_bytes(*codes.files().values())
    train("run", "experiment=wmt16_en_de", f"data.dir={folder}").ok()
    assert results(tmp_path / "run")["results"][0]["convention"] == "sacrebleu"
