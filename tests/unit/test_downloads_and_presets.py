"""Downloads, archives and the settings of the corpus presets."""

import hashlib
import io
import tarfile

import pytest
from helpers import (
    config,
    data_settings,
    small_splits,
    training_text,
)
from support.archives import packed

from nat_lightning import UserError
from nat_lightning.data.downloads import extract, fetch
from nat_lightning.data.preparation import prepare
from nat_lightning.data.settings import Download

CONTENT = bytes(range(256)) * 1200
CHECKSUM = f"sha256:{hashlib.sha256(CONTENT).hexdigest()}"


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_broken_download_goes_on_where_it_stopped(honours_ranges, server, tmp_path):
    server.files["a.bin"], server.cuts, server.honours_ranges = (
        CONTENT,
        [70_000] * 3,
        honours_ranges,
    )
    download = Download(f"{server.url}/a.bin", CHECKSUM, len(CONTENT))
    with pytest.raises(UserError, match="rerun resumes"):
        fetch(download, tmp_path, None)
    for _ in range(2):
        assert fetch(download, tmp_path, None).read_bytes() == CONTENT
    assert [asked is not None for _, asked in server.requests] == [False, True, True, True]


def test_a_wrong_checksum_is_refused_and_nothing_is_kept(server, tmp_path):
    server.files["train.de.gz"] = b"something else"
    settings = data_settings("experiment=multi30k", mirror=server.url, cache_dir=tmp_path / "cache")
    with pytest.raises(UserError, match=r"test_2016_flickr\.de\.gz.*404.*data\.dir"):
        prepare(settings)
    server.files["test_2016_flickr.de.gz"] = b"something else"
    with pytest.raises(UserError, match="checksum") as refusal:
        prepare(settings)
    assert "test_2016_flickr.de.gz" in str(refusal.value)
    assert not list(tmp_path.glob("cache/**/*.gz*"))


@pytest.mark.parametrize("member", ["../outside", "link"])
def test_an_archive_cannot_write_outside_its_folder(member, tmp_path):
    with tarfile.open(tmp_path / "a.tgz", "w:gz") as tar:
        entry = tarfile.TarInfo(member)
        if member == "link":
            entry.type, entry.linkname = tarfile.SYMTYPE, str(tmp_path)
        tar.addfile(entry, io.BytesIO())
    with pytest.raises(UserError, match="not safe"):
        extract(tmp_path / "a.tgz", tmp_path / "cache")
    assert not list(tmp_path.rglob("outside"))


@pytest.mark.parametrize("kind", ["zip", "gztar"])
@pytest.mark.parametrize("lost", [10, 1500])
def test_a_truncated_archive_is_named(kind, lost, corpus):
    archive = packed(corpus, kind)
    settings = data_settings("data=text", src="de", tgt="en", dir=archive)
    assert training_text(prepare(settings)) == small_splits()["train"]
    archive.write_bytes(archive.read_bytes()[:-lost])
    with pytest.raises(UserError, match=f"{archive.name} is truncated"):
        prepare(settings)


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ("iwslt14_de_en", (1024, 4, 0.3, 5e-4, 8192)),
        ("wmt16_ro_en", (2048, 8, 0.3, 5e-4, 32768)),
        ("wmt14_en_de_distilled", (2048, 8, 0.1, 7e-4, 65536)),
    ],
)
def test_presets_have_the_papers_settings(preset, expected):
    composed = config(f"experiment={preset}")
    size, model, optim = composed["size"], composed["model"], composed["optim"]
    assert (
        size["ffn_width"],
        size["heads"],
        model["dropout"],
        optim["lr"],
        composed["data"]["tokens_per_update"],
    ) == expected
    assert (size["width"], composed["trainer"]["max_steps"]) == (512, 200_000)
    assert (model["network"]["pre_norm"], optim["muon_lr"], optim["warmup_steps"]) == (
        False,
        None,
        10_000,
    )


@pytest.mark.parametrize("model", ["layerglat", "at"])
def test_what_the_user_types_overrides_a_preset(model):
    composed = config(
        "experiment=multi30k", f"model={model}", "size=iwslt", "recipe=paper", "data.vocab_size=99"
    )
    assert composed["size"] == config("size=iwslt")["size"]
    assert composed["optim"] == config("recipe=paper")["optim"]
    assert composed["data"]["vocab_size"] == 99
