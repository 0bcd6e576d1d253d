"""Stops, extensions, damage and the user's own files, in every folder that a command writes."""

import copy
import csv
import errno
import functools
import hashlib
import json
import os
import random
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import QUICK, ROOT, nat, results, snapshot, text_data, weights, write
from support.kills import killed_after

from nat_lightning import UserError
from nat_lightning.base.errors import Interrupted
from nat_lightning.config.composition import compose_config
from nat_lightning.config.schema import TEACHER_KEYS
from nat_lightning.config.training import build_job, complete_config
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.report.runs import find_runs
from nat_lightning.store.results import whole_weights
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.training.module import TranslationModule
from nat_lightning.training.run import train

RELEASED = ROOT / "tests/released/0.1.0"
SMALL = (
    *(*QUICK, *text_data(RELEASED / "corpus"), "data.robust=false", "model=nat"),
    *("size.width=8", "size.ffn_width=16", "size.heads=2", "trainer.precision=fp32"),
    *("size.encoder_layers=1", "size.decoder_layers=1", "evaluate.ter=false"),
)
RUN = Path("run")
pytestmark = pytest.mark.usefixtures("blank_figures")


@functools.cache
def _composed():
    return {k: v for k, v in compose_config("train", SMALL).items() if k not in TEACHER_KEYS}


def train_to(length, stop_at=None, folder=RUN):
    """Train without the command line, which takes longer to parse than these updates do."""
    config = copy.deepcopy(_composed()) | {"run_dir": str(folder)}
    config["trainer"]["max_steps"] = length
    complete_config(config, {})
    step = TranslationModule.training_step

    def stopping(module, *arguments):
        if module.global_step + 1 == stop_at:
            signal.raise_signal(signal.SIGINT)
        return step(module, *arguments)

    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with pytest.MonkeyPatch.context() as patch, suppress(Interrupted):
            patch.setattr(TranslationModule, "training_step", stopping)
            train(build_job(config))
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished") / "run"
    train_to(4, folder=folder)
    return folder


@pytest.fixture
def run(finished):
    return shutil.copytree(finished, RUN)


def checksum(folder):
    return hashlib.sha256(weights(folder)).hexdigest()


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def table(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def evaluate(model, *overrides):
    return nat("evaluate", f"run={model}", "run_dir=out", "ter=false", *overrides)


def test_an_interrupted_extension_is_scored_and_reported_as_the_model_that_it_has(run):
    first = results(run)
    train_to(3000, stop_at=7)
    evaluate(run).ok()
    scored = results(Path("out"))
    assert scored["weights_sha256"] == first["weights_sha256"] == checksum(run)
    assert scored["trained_with"] == first["trained_with"]
    nat("report", run, "--out", "report").ok()
    (row,) = table("report/tables/runs.csv")
    assert (row["State"], row["Updates"]) == ("interrupted", "4")
    assert "those of update 4" in row["Error"]
    assert (
        table(*Path("report/tables").glob("scores_*.csv"))[0]["BLEU"]
        == f"{first['results'][0]['bleu']:.2f}"
    )
    before = snapshot(run)
    assert "already finished" in nat("train", *SMALL, "run_dir=run").ok().err
    assert snapshot(run) == before
    for name, length, update in (("last", 3000, 7), ("step-0000004", None, 4)):
        evaluate(run / f"checkpoints/{name}.ckpt").ok()
        stated = results(Path("out"))["trained_with"]
        assert (stated["trainer.max_steps"], stated["checkpoint"]) == (length, update)


def test_an_extension_keeps_the_earlier_model_and_the_users_files(run, finished):
    names = "model/README.md", "checkpoints/step-best.ckpt", "checkpoints/step-0000003.ckpt"
    for name in (*names, "config.yaml", "checkpoints/step-0000006.ckpt"):
        write(run / name, ["mine"])
    train_to(8)
    for name in (*names, "config.yaml.kept", "checkpoints/step-0000006.ckpt.kept"):
        assert (run / name).read_text() == "mine\n"
    (earlier,) = (run / "earlier").iterdir()
    assert (earlier.name, results(earlier)) == ("update-4", results(finished))
    assert weights(earlier) == weights(finished) != weights(run)
    assert [each.settings["trainer.max_steps"] for each in find_runs([run])] == [8]
    assert [each.settings["trainer.max_steps"] for each in find_runs([earlier])] == [4]
    with pytest.raises(UserError, match=r"of update 4 are in .*earlier/update-4"):
        train_to(4)


@pytest.mark.parametrize("is_begun", [False, True])
def test_a_run_of_the_first_release_is_extended_with_nothing_set_aside(is_begun):
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    if is_begun:  # as that release left an interrupted extension
        folder = RunFolder(RUN)
        folder.update_status(state="interrupted")
        folder.config.write_text(folder.config.read_text().replace("steps: 100\n", "steps: 900\n"))
        evaluate(RUN).ok()
        assert results(Path("out"))["trained_with"]["trainer.max_steps"] == 100
    overrides = json.loads(Path("expected.json").read_text())["overrides"]
    nat("train", *overrides, "trainer.max_steps=101", "decode.iterations=1").ok()
    earlier = RUN / "earlier/update-100"
    assert weights(earlier) == weights(RELEASED / "run")
    assert RunFolder(earlier).read_config()["trainer"]["max_steps"] == 100
    assert [len([*each.glob("hypotheses/*")]) for each in (earlier, RUN)] == [4, 1]
    assert not [*RUN.rglob("*.kept*")]


@pytest.mark.parametrize(
    "name",
    ["model/model.safetensors", "model/model.json", "results.json", "references/test.txt"],
)
def test_a_damaged_file_of_a_finished_run_is_made_again(name, run, finished, capsys):
    truncate(run / name)
    train_to(4)
    assert "already finished" not in capsys.readouterr().err
    assert results(run)["weights_sha256"] == checksum(run) == checksum(finished)
    assert (run / "references/test.txt").read_text() == (RELEASED / "corpus/test.en").read_text()
    Model.load(run)


def test_a_damaged_model_without_checkpoints_is_a_clear_error(run):
    truncate(run / "model/model.safetensors")
    shutil.rmtree(run / "checkpoints")
    with pytest.raises(UserError, match="model is truncated or damaged"):
        train_to(4)


def test_a_sweep_checks_a_job_before_it_skips_it(jobs_in_this_process):
    sweep = ("train", "-m", *SMALL, "seed=range(1,2)", "run_dir=sweep")
    mine = write(Path("sweep/multirun.yaml"), ["mine"])
    nat(*sweep).refused("multirun.yaml", "not replaced")
    mine.unlink()
    nat(*sweep).ok()
    before = weights(job := Path("sweep/seed-1"))
    truncate(job / "model/model.safetensors")
    assert "already finished" not in nat(*sweep).ok().err
    assert weights(job) == before


def test_a_damaged_best_checkpoint_is_skipped_by_name(run, capsys, always_averaging):
    truncate(run / "checkpoints/step-0000002.ckpt")
    train_to(6)
    assert "step-0000002.ckpt is missing or damaged, so it is skipped" in capsys.readouterr().err
    training = results(run)["training"]
    assert (training["saved"], training["averaged_steps"]) == ("average", [4, 6])
    for path in (*run.glob("checkpoints/step-*"), run / "model/model.safetensors"):
        truncate(path)
    train_to(6)
    assert "the model is that of" in capsys.readouterr().err
    assert results(run)["training"]["averaged_steps"] == [6]


def test_an_empty_status_is_rebuilt_from_the_other_files(run, capsys):
    (run / "status.json").write_text("")
    evaluate(run, "run_dir=run").refused("output of nat-train")
    assert find_runs([run])[0].document["results"] == results(run)["results"]
    train_to(4)
    messages = capsys.readouterr().err
    assert "status.json is empty or damaged" in messages
    assert "already finished" in messages
    assert json.loads((run / "status.json").read_text())["state"] == "finished"


def test_other_scores_in_one_folder_keep_the_first(run):
    other = [f"source={RELEASED}/corpus/valid.de", f"reference={RELEASED}/corpus/valid.en"]
    out, found = Path("out"), []
    for model, *overrides in ([run], [run], [run, *other], [RELEASED / "run"]):
        evaluate(model, *overrides).ok()
        found.append(results(out))
    kept = sorted(out.glob("earlier/*"))
    assert [*map(results, kept)] == found[1:3]
    assert [len((each / "references/test.txt").read_text().splitlines()) for each in kept] == [
        10,
        12,
    ]
    assert len(find_runs([out])) == 1
    write(Path("mine/references/test.txt"), ["mine"])
    evaluate(run, "run_dir=mine").refused("references/test.txt", "would be overwritten")


def test_a_report_replaces_only_its_own_files_and_only_when_it_is_whole(run, monkeypatch):
    mine = write(Path("paper/tables/bleu.tex"), ["mine"])
    nat("report", run, "--out", "paper").refused("paper/tables/bleu.tex", "not replaced")
    assert [*snapshot(Path("paper"))] == [mine.relative_to(".")]
    mine.unlink()
    nat("report", run, "--out", "paper").ok()
    before = snapshot(Path("paper"))

    def fail_large_files(descriptor):
        if os.fstat(descriptor).st_size > 3000:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_large_files)
        nat("report", RELEASED / "run", "--out", "paper").refused("paper/index.html", "No space")
    assert snapshot(Path("paper")) == before
    write(mine, ["edited"])
    nat("report", run, "--out", "paper").refused("paper/tables/bleu.tex has changed")


def test_a_report_of_the_first_release_is_replaced_but_for_its_edited_files(run):
    names = ["bleu.tex", "figure2_1.png", "index.html"]
    write(Path("paper/.report-files"), names)
    for name in names:
        write(Path("paper", name), ['<meta name="generator" content="nat-report">'])
    later = Path("paper/index.html").stat().st_mtime + 60
    os.utime("paper/bleu.tex", (later, later))
    nat("report", run, "--out", "paper").ok()
    assert Path("paper/bleu.tex").exists()
    assert not Path("paper/figure2_1.png").exists()


def test_files_named_like_chunks_are_not_taken_for_a_teachers_output():
    mine = write(Path("out/chunks/000000.txt"), ["mine"] * 150)
    corpus = text_data(RELEASED / "corpus")
    nat("distill", f"teacher={RELEASED}/models/at", *corpus, "run_dir=out").refused(mine, "exists")


DAMAGED = [
    *("model/model.safetensors", "model/tokenizer.json", "status.json", "results.json"),
    *("checkpoints/step-*.ckpt", "hypotheses/*.txt", "metrics.csv", ".nat-files.json"),
]


@pytest.mark.parametrize("seed", range(3))
def test_stops_extensions_and_damage_in_any_order_lose_and_mislabel_nothing(seed, run):
    draw, length, users = random.Random(seed), 4, set()
    lengths = {checksum(run): {4}}  # of each finished model: a longer run may end with the same
    must_remain = set(lengths)
    for turn in range(5):
        name = draw.choice(["model/README.md", "samples.json", "held_out/test.json"])
        if not (run / name).exists() or "user" not in (run / name).read_text():
            users.add(write(run / name, [f"user {turn}"]).read_bytes())
        if draw.random() < 0.6 and (paths := sorted(run.glob(draw.choice(DAMAGED)))):
            if paths[0].parent.name == "model":  # its checkpoints may be damaged too
                must_remain.discard(whole_weights(RunFolder(run)))
            truncate(draw.choice(paths))
        length += 2 * (draw.random() < 0.6)
        with killed_after(draw.choice([draw.randrange(90), 10**6])) as kills:
            train_to(length, stop_at=draw.choice([length - 1, None, None]))
        if not kills and RunFolder(run).read_status()["state"] == "finished":
            lengths.setdefault(checksum(run), set()).add(length)
            must_remain.add(checksum(run))
        (reported,) = find_runs([run])
        if reported.document:
            stated = reported.document["weights_sha256"]
            updates = reported.document["training"]["updates"]
            assert updates == reported.settings["trainer.max_steps"]
            assert updates in lengths.get(stated, {updates})
        assert users <= {*snapshot(run).values()}
    train_to(length)
    assert results(run)["weights_sha256"] == checksum(run)
    assert results(run)["training"]["updates"] == length
    assert users <= {*snapshot(run).values()}
    assert must_remain <= {checksum(path.parent) for path in run.glob("**/model")}
