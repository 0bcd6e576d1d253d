"""A run must not be scored on sentences that its parent was trained on."""

import shutil
from pathlib import Path

import pytest
from helpers import ROOT, data_settings, text_data, train, write

from nat_lightning import TranslationWarning, UserError
from nat_lightning.data.leaks import require_unseen
from nat_lightning.data.preparation import prepare
from nat_lightning.data.toy import toy_pairs
from nat_lightning.text.tokenizer import Tokenizer

pytestmark = pytest.mark.filterwarnings("error::nat_lightning.base.errors.TranslationWarning")
LINES = list(map("\t".join, toy_pairs("train")))
COMMON = ("data=tsv", "data.src=de", "data.tgt=en", "data.valid=sample:20")


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parent")
    table = write(folder / "pairs.tsv", LINES[:600])
    train(folder / "run", *COMMON, f"data.train={table}", "data.test=sample:20").ok()
    return folder / "run"


def check(parent, lines, test, table="ours.tsv", tokenizer=None, **changes):
    path = str(write(Path(table), lines).resolve())
    settings = data_settings(*COMMON, train=path, test=test, **changes)
    require_unseen(prepare(settings, tokenizer, renumber=bool(tokenizer)), settings, parent)


def test_a_larger_sample_of_the_parents_corpus_is_refused(parent):
    child = *COMMON, f"data.train={parent.with_name('pairs.tsv')}", f"init_from={parent}"
    train("child", *child, "data.test=sample:200").refused(
        "160 of the 200 test", "data.test=sample:20"
    )
    assert not Path("child/config.yaml").exists()
    with pytest.raises(UserError, match=r"data\.valid=every:10"):
        check(parent / "model", LINES[:600], "sample:20", valid="every:10")


def test_the_parents_corpus_may_have_moved_grown_or_been_replaced(parent):
    table = parent.with_name("pairs.tsv")
    kept = shutil.move(table, "kept.tsv")
    try:
        with pytest.raises(UserError, match="was trained on"):
            check(parent, LINES[:600], "sample:200")
        with pytest.raises(UserError, match="was trained on"):
            check(parent, LINES[:1200], "sample:200", table)
        check(parent, LINES[:1200], "sample:20", table)
        check(parent, LINES[600:1200], "sample:200", table)
    finally:
        shutil.move(kept, table)


def test_the_same_sample_and_other_text_pass(parent):
    check(parent, LINES[:600], "sample:20")
    check(parent, LINES[600:1200], "sample:200")
    with pytest.warns(TranslationWarning, match=r"trained on \d of the 400 test sources"):
        check(parent, LINES[596:1200], "sample:400", valid=str(write(Path("v.tsv"), LINES[-5:])))


def test_a_model_that_was_copied_out_of_its_run_is_checked_by_its_counts(parent):
    model = shutil.copytree(parent / "model", Path("model"))
    tokenizer = Tokenizer.load(model)
    with pytest.raises(UserError, match=r"trained on this corpus.*data\.test=sample:200"):
        check(model, LINES[:600], "sample:200", tokenizer=tokenizer)
    check(model, LINES[:600], "sample:20", tokenizer=tokenizer)
    check(model, LINES[:600], "sample:20", tokenizer=tokenizer, max_words=15)
    for other in (LINES[600:1200], LINES[600:700]):
        check(model, other, "sample:20", tokenizer=tokenizer)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_run_of_an_earlier_release_is_checked_too(release):
    stored = ROOT / "tests/released" / release
    settings = data_settings(*text_data(stored / "corpus"), test="sample:20")
    with pytest.raises(UserError, match="20 of the 20 test sources"):
        require_unseen(prepare(settings), settings, stored / "run")
