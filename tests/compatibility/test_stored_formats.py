"""What each release stored opens whole, and gives what it gave then."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from helpers import ROOT, nat, results, training_text
from packaging.version import Version
from support.stored_outputs import resume, tables, translations

from nat_lightning import UserError, __version__
from nat_lightning.data.prepared import PreparedData
from nat_lightning.evaluation.samples import COLUMNS
from nat_lightning.report.head_figures import stored_attention
from nat_lightning.store.migrate import VERSIONS
from nat_lightning.store.ownership import OwnFiles
from nat_lightning.store.run_folder import RunFolder, flatten
from nat_lightning.text.lines import read_lines

RELEASES = sorted(ROOT.glob("tests/released/*.*.*"), key=lambda p: [*map(int, p.name.split("."))])


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def expected(request, tmp_path):
    """The release's files are in the working folder."""
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    return json.loads((tmp_path / "expected.json").read_text())


def test_every_format_has_a_stored_example():
    stored = "".join(path.read_text() for path in RELEASES[-1].rglob("*.json"))
    # A checkpoint is no JSON file. A comparison only lists analyses, and nothing reads it.
    absent = {"checkpoint", "comparison"}
    assert VERSIONS.keys() - {*re.findall(r'"nat-lightning/([\w-]+)"', stored)} == absent


def test_models_and_exports_translate_as_they_did(expected):
    assert len(expected["translations"]) >= 7
    for name, stored in expected["translations"].items():
        assert translations(name) == [[t, pytest.approx(s, abs=1e-4)] for t, s in stored], name
    # Rounding to int8 can differ between CPUs, and change a token.
    scores = [score for _, score in translations("int8")]
    assert scores == pytest.approx([score for _, score in expected["int8"]], abs=0.1)


def test_a_student_resumes_as_it_did_in_another_place(expected):
    before = results(Path("run"))
    assert resume(expected["overrides"]) == pytest.approx(expected["resumed"], abs=2e-3)
    after = results(Path("run"))
    for old, new in ((before, after), (before["results"][0], after["results"][0])):
        # Scripts read these keys. One that was null may now hold a group of keys.
        groups = {key.rpartition(".")[0] for key in flatten(new)}
        filled = {key for key, value in flatten(old).items() if value is None} & groups
        assert flatten(old).keys() - filled <= flatten(new).keys()


@pytest.mark.parametrize("release", RELEASES[1:], ids=lambda path: path.name)
def test_a_stored_list_of_our_files_still_shows_an_edit(release, tmp_path):
    folder = shutil.copytree(release / "export", tmp_path / "export")
    files, record = sorted(folder.glob("[!.]*")), folder / "export.json"
    record.write_text(record.read_text() + " ")
    assert len(files) > 1
    assert OwnFiles(folder, "export").changed(files) == [record]


def layouts(checkpoint, *folders):
    """Each format's version and top-level keys, by file name."""
    files = (path for folder in folders for path in folder.rglob("*.json"))
    documents = {path.name: json.loads(path.read_text()) for path in files}
    documents = {name: document for name, document in documents.items() if "format" in document}
    documents["checkpoint"] = torch.load(checkpoint, weights_only=True)["nat_lightning"]
    return {name: (document["version"], sorted(document)) for name, document in documents.items()}


def test_a_changed_format_has_been_stored_again():
    """A layout differs from the newest release's only with a higher version, in a later release."""
    newest, checkpoint = RELEASES[-1], Path("run/checkpoints/last.ckpt")
    overrides = json.loads((newest / "expected.json").read_text())["overrides"]
    shutil.copytree(newest / "corpus", "corpus")
    nat("distill", f"teacher={newest}/models/at", *overrides[:4], "run_dir=distilled").ok()
    nat("train", *overrides, "trainer.max_steps=1").ok()
    written = layouts(checkpoint, Path("run"), Path("cache"), Path("distilled"))
    stored = layouts(newest / checkpoint, newest / "run", newest / "prepared", newest / "distilled")
    unreleased = Version(__version__) > Version(newest.name)

    assert written.keys() >= stored.keys() if unreleased else written.keys() == stored.keys()
    for name, (stored_version, stored_keys) in stored.items():
        version, keys = written[name]
        if not (unreleased and version > stored_version):
            assert (version, keys) == (stored_version, stored_keys), name


def test_prepared_data_holds_the_sources_and_the_teachers_targets(expected):
    data = PreparedData.load(Path("prepared"))
    sides = (read_lines(Path(name)) for name in ("corpus/train.de", "distilled/train.en"))
    assert training_text(data) == list(zip(*sides, strict=True))
    assert data.held_out["test"].targets == list(read_lines(Path("corpus/test.en")))


def test_results_give_the_tables_that_they_gave(expected):
    assert tables(Path.cwd()) == expected["tables"]
    sentence = RunFolder(Path("analysis")).read_analysis()[1][0]
    assert stored_attention(sentence["maps"][0]).sum(-1) == pytest.approx(1, abs=0.02)
    assert tuple(RunFolder(Path("run")).read_samples()[0]) == COLUMNS
    nat("evaluate", "run=run", "run_dir=again", "ter=false").ok()
    old, new = (results(Path(name))["results"][0] for name in ("run", "again"))
    assert new["chrf"] == pytest.approx(old["chrf"]) != 0


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("run/model/model.json", ("translate", "run")),
        ("export/export.json", ("translate", "export")),
        ("run/checkpoints/last.ckpt", ("train",)),
        ("run/status.json", ("train",)),
        ("distilled/distillation.json", ("train",)),
        ("run/held_out/test.json", ("evaluate", "run=run")),
        ("benchmark/benchmark.json", ("report", "benchmark", "--out", "page")),
        ("analysis/results.json", ("report", "analysis", "--out", "page")),
    ],
)
def test_a_command_refuses_a_newer_format(name, command, expected):
    overrides = expected["overrides"] if command == ("train",) else []
    before = from_the_future(Path(name))
    nat(*command, *overrides).refused(name, "version 99", "upgrade")
    assert Path(name).read_bytes() == before


def test_newer_prepared_data_and_results_are_refused(expected):
    for name in ("prepared/prepared.json", "run/results.json"):
        from_the_future(Path(name))
    with pytest.raises(UserError, match="upgrade"):
        PreparedData.load(Path("prepared"))
    with pytest.raises(UserError, match="upgrade"):
        RunFolder(Path("run")).read_results()
    assert "upgrade" in nat("report", "run", "--out", "page").err


def from_the_future(path):
    if path.suffix == ".ckpt":
        torch.save({"nat_lightning": {"version": 99}}, path)
    else:
        path.write_text(json.dumps({**json.loads(path.read_text()), "version": 99}))
    return path.read_bytes()
