"""Monolingual text, and the files in and around a distilled corpus. The teacher is a stored one."""

import gzip
import json
import resource
import shutil
from pathlib import Path

import pytest
from helpers import (
    ROOT,
    data_settings,
    nat,
    small_splits,
    text_data,
    training_text,
    write,
    write_corpus,
)

from nat_lightning import Translator, UserError
from nat_lightning.data.preparation import prepare, prepare_again
from nat_lightning.data.toy import toy_pairs
from nat_lightning.distillation.teacher import Teacher
from nat_lightning.store.files import lines_hash
from nat_lightning.text.languages import language_probabilities
from nat_lightning.text.lines import read_lines

RELEASE = ROOT / "tests/released/0.1.0"
TEACHER = RELEASE / "models/at"
EXTRA = [source for source, _ in list(toy_pairs("train"))[200:230]]


@pytest.fixture
def distill(corpus):
    common = (f"teacher={TEACHER}", *text_data(corpus), "chunk_lines=40", "precision=fp32")
    return lambda *overrides: nat("distill", *common, "decode.beam=1", "run_dir=out", *overrides)


@pytest.fixture
def copying(monkeypatch):
    """The teacher copies its input, and records the first line number of each chunk."""
    seen = []
    monkeypatch.setattr(Teacher, "translate", lambda _, lines, n, show: seen.append(n) or lines)
    return seen


def student(corpus, *overrides):
    return prepare(data_settings(*text_data(corpus), "data.distilled=out", *overrides))


def end_in_blank_lines(corpus):
    for path in corpus.iterdir():
        path.write_text(path.read_text() + "\n \n")


def test_a_student_trains_on_monolingual_text_but_never_on_held_out_lines(distill, corpus):
    valid, test = (small_splits()[split][0][0] for split in ("valid", "test"))
    write(Path("more.de"), [valid.upper(), *EXTRA[:10], "", f" {test[:-1]} .", *EXTRA[10:]])
    err = distill("monolingual=more.de").ok().err
    assert "30 lines, dropped 2 in a held-out set, dropped 1 blank" in err
    translations = Translator.load(TEACHER).translate(EXTRA, beam=1)
    assert list(read_lines(Path("out/extra.en"))) == translations
    assert len(list(read_lines(Path("out/train.en")))) == 150

    data = student(corpus)
    assert training_text(data)[150:] == list(zip(EXTRA, translations, strict=True))
    write(Path("other.tsv"), [f"{EXTRA[0].lower()}\tOther"])
    data = student(corpus, "data.test=other.tsv")
    assert [source for source, _ in training_text(data)[150:]] == EXTRA[1:]
    assert data.report["train"]["dropped"] == {"in a held-out set": 1}


def test_monolingual_text_is_sharded_and_resumed_like_the_rest(distill, copying):
    write(Path("more.de"), EXTRA)
    assert "2 chunks to go" in distill("monolingual=more.de", "shards=2").ok().out
    distill("shards=2", "shard=1").refused("monolingual was 30 lines")
    notes = write(Path("out/chunks/notes.txt"), ["Mine"])
    distill("monolingual=more.de", "shards=2", "shard=1").ok()
    distill("monolingual=more.de").ok()
    assert copying == [1, 81, 161, 41, 121]
    assert list(read_lines(Path("out/extra.en"))) == list(read_lines(Path("out/extra.de"))) == EXTRA
    assert list(notes.parent.iterdir()) == [notes]
    write(Path("out/extra.en"), EXTRA[:5])
    distill("monolingual=more.de").refused("extra.en is truncated")
    distill(f"monolingual={write(Path('bpe.de'), ['Hun@@ d'])}").refused("The corpus is raw")


def test_chunks_that_are_copied_together_must_have_one_teacher(distill, copying):
    distill("shards=2").ok()
    for name, beam in (("same", 1), ("other", 2)):
        distill("shards=2", "shard=1", f"run_dir={name}", f"decode.beam={beam}").ok()
    shutil.copytree("out/chunks", "other/chunks", dirs_exist_ok=True)
    distill("shards=2", "run_dir=other", "decode.beam=2").refused("another distillation", "beam: 1")
    assert not Path("other/train.en").exists()
    shutil.copytree("same/chunks", "out/chunks", dirs_exist_ok=True)
    distill("shards=2").ok()
    assert len(list(read_lines(Path("out/train.en")))) == 150
    assert not Path("out/chunks").exists()


def test_a_swapped_corpus_is_not_distilled(distill, corpus):
    write_corpus(corpus, languages=("en", "de"))
    distill().refused("swapped")


@pytest.mark.parametrize("names", ["train.{}.gz", "train.de-en.{}"])
def test_the_teachers_output_never_passes_for_human_text(names, distill, corpus):
    for language in ("de", "en"):
        plain, content = corpus / f"train.{language}", (corpus / f"train.{language}").read_bytes()
        (corpus / names.format(language)).write_bytes(
            gzip.compress(content) if names.endswith("gz") else content
        )
        if language == "en" or names.endswith("gz"):
            plain.unlink()
    before = sorted(corpus.iterdir())
    distill(f"run_dir={corpus}").refused("exists", "human text")
    assert sorted(corpus.iterdir()) == before


def test_a_finished_distillation_is_checked_and_other_text_is_kept(distill, copying, corpus):
    distill().ok()
    target = Path("out/train.en")
    whole = target.read_bytes()
    target.write_bytes(whole[:-9])
    distill().refused("train.en is truncated")
    target.unlink()
    distill("shards=2").ok()
    target.write_text("Mine\n")
    distill("shards=2", "shard=1").refused("not the teacher's output")
    assert target.read_text() == "Mine\n"
    target.unlink()
    distill().ok()
    assert (target.read_bytes(), len(copying)) == (whole, 8)

    expected = student(corpus).fingerprint
    target.with_suffix(".en.gz").write_bytes(gzip.compress(whole + b"\n"))
    distill().refused("lies beside")
    target.unlink()
    end_in_blank_lines(corpus)
    distill().ok()
    assert (student(corpus).fingerprint, len(copying)) == (expected, 8)


def test_the_first_releases_distillation_of_files_that_end_in_blank_lines_matches(corpus):
    """That release counted the blank lines, and gave each a blank translation."""
    shutil.copytree(RELEASE / "distilled", "out")
    expected = training_text(student(corpus))
    end_in_blank_lines(corpus)
    targets = [*read_lines(Path("out/train.en")), "", ""]
    write(Path("out/train.en"), targets)
    record = json.loads(Path("out/distillation.json").read_text())
    record |= {"lines": 152, "target_sha256": lines_hash(targets)}
    record["source_sha256"] = lines_hash(read_lines(corpus / "train.de"))
    Path("out/distillation.json").write_text(json.dumps(record))
    assert training_text(student(corpus)) == expected


def test_a_run_whose_corpus_now_reads_differently_does_not_get_it_back(corpus):
    """Release 0.1.0 took a header with the languages' names for a pair."""
    header = ("German", "English")
    rows = {split: [header, *pairs] for split, pairs in small_splits().items()}
    for split, pairs in rows.items():
        write(Path(f"tables/{split}.tsv"), map("\t".join, pairs))
        for side, language in enumerate(("de", "en")):
            write(corpus / f"{split}.{language}", (pair[side] for pair in pairs))
    began = prepare(data_settings(*text_data(corpus)))
    settings = data_settings("data=tsv", *text_data("tables")[1:])
    assert training_text(prepare(settings)) == small_splits()["train"]
    assert prepare_again(settings, None, began.tokenizer, began.fingerprint) is None
    same = data_settings(*text_data(corpus))
    assert (
        training_text(prepare_again(same, None, began.tokenizer, began.fingerprint))
        == rows["train"]
    )


def test_a_file_size_limit_names_the_file(corpus):
    language_probabilities("")  # its model is unpacked into a file too, once
    settings = data_settings(*text_data(corpus), "data.cache_dir=cache")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(UserError, match=r"Cannot write cache/.*source\.ids: File too large"):
            prepare(settings)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(training_text(prepare(settings))) == 150


def test_commands_read_the_encoding_that_they_are_told():
    source, reference = "Das Mädchen läuft.\n", "The “girl” runs to the café.\n"
    expected = nat("translate", TEACHER, stdin=source).ok().out
    nat("translate", TEACHER, stdin=source.encode("utf-16")).refused("--encoding utf-16")
    given = nat("translate", TEACHER, "--encoding", "utf-16", stdin=source.encode("utf-16"))
    assert given.ok().out == expected

    Path("a.de").write_text(source, "cp1252")
    Path("a.en").write_text(reference, "cp1252")
    Path("hyp").write_text(reference, "utf-8")
    nat("score", "hyp", "a.en").refused("a.en, line 1", "--encoding cp1252")
    scores = nat(
        "score", "hyp", "a.en", "--encoding", "cp1252", "--hyp-encoding", "utf-8", "--json"
    )
    assert json.loads(scores.ok().out)["chrf"] == 100

    files = (f"run={TEACHER}", "source=a.de", "reference=a.en", "run_dir=scores")
    nat("evaluate", *files).refused("encoding=cp1252")
    nat("evaluate", *files, "encoding=cp1252").ok()
    assert next(Path("scores").rglob("references/*")).read_text() == reference
