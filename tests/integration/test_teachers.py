"""teacher= and monolingual= in nat-train: alone, in sweeps that grow or move, and on SLURM."""

import json
import os
import shutil
from pathlib import Path

import pytest
import yaml
from helpers import QUICK, nat, results, small_splits, snapshot, text_data, weights, write

from nat_lightning.base.errors import Interrupted, UserError
from nat_lightning.data.distilled import Distillation
from nat_lightning.launch import train_job
from nat_lightning.launch.worker import work
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.text.tokenizer import Tokenizer

SHORT = ("trainer.max_steps=2", "data.max_length=16")


@pytest.fixture
def done(monkeypatch, blank_figures):
    """The folders that work was done for, in order. It is done in this process."""
    folders = []

    def run(order):
        folders.append(Path((order.distillation or order.config)["run_dir"]).name)
        work(order)

    monkeypatch.setattr(train_job, "run_in_processes", run)
    return folders


@pytest.fixture
def train(corpus):
    return lambda *overrides: nat("train", *QUICK, *text_data(corpus), *SHORT, *overrides)


@pytest.fixture
def submitted(monkeypatch):
    """The file in which a stand-in for sbatch keeps the last script, which it rejects."""
    for name in ("sbatch", "srun"):
        script = ["#!/bin/sh", f'/bin/cp "$1" {Path.cwd()}/submitted', "echo full >&2", "exit 1"]
        write(Path("bin", name), script).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').resolve()}{os.pathsep}{os.environ['PATH']}")
    return Path("submitted")


def stored(folder):
    return RunFolder(Path(folder)).read_config()


def test_a_sweep_has_one_teacher_and_grows_by_the_new_jobs_alone(train, done, submitted):
    command = ("-m", "teacher=auto", "model=nat", "model.dropout=0.25", "hydra.sweep.dir=first")
    train(*command, "seed=5,6").ok()
    assert done == ["teacher", "distilled", "seed-5", "seed-6"]
    teacher, student = stored("first/teacher"), stored("first/seed-6")
    assert (teacher["model"]["name"], teacher["seed"], teacher["trainer"]["max_steps"]) == (
        "at",
        1,
        2,
    )
    assert teacher["model"]["dropout"] != student["model"]["dropout"] == 0.25
    assert student["init_from"] == str(Path("first/teacher").resolve())
    assert student["data"]["distilled"] == str(Path("first/distilled").resolve())

    shutil.move("first", "moved")
    before = snapshot(Path("moved/seed-5"))
    grown = train(
        *command, "seed=5,6", "model=nat,glat", "hydra.sweep.dir=moved", "logger=wandb"
    ).ok()
    assert done[4:] == ["model-glat_seed-5", "model-glat_seed-6"]
    assert snapshot(Path("moved/seed-5")) == before
    assert Path("moved/report/index.html").is_file()
    (logged,) = Path("moved/wandb").glob("offline-run-*/files/media/table/systems*.json")
    table = json.loads(logged.read_text())
    seeds = [name.lower() for name in table["columns"]].index("seeds")
    assert sorted(row[seeds] for row in table["data"]) == [1, 2, 2]
    assert all(str(row[0]) in grown.out.rpartition("finished")[2] for row in table["data"])

    on_slurm = (*command, "model=nat,glat", "hydra.sweep.dir=moved", "launcher=slurm")
    assert train(*on_slurm, "seed=5,6").ok().out.count("finished") == 4
    assert not submitted.exists()
    train(*on_slurm, "seed=5,6,7").refused("full")
    assert "--array=0-1%" in submitted.read_text()

    again = ("--config-path", Path("moved/seed-6").resolve(), "--config-name", "config")
    nat("train", *again, "run_dir=again").ok()
    assert weights(Path("again")) == weights(Path("moved/seed-6"))
    record = Path("moved/distilled/distillation.json")
    record.write_text(
        record.read_text().replace(results(Path("moved/teacher"))["weights_sha256"], "0")
    )
    nat("train", *again, "run_dir=other").refused("a teacher with other weights")


def test_one_run_goes_on_after_a_stop_at_any_stage(train, done, monkeypatch):
    extra = write(Path("more.de"), [f"{source} Ja." for source, _ in small_splits()["train"][:9]])
    command = ("teacher=auto", f"monolingual={extra}", "size.decoder_layers=1", "run_dir=run")
    for name in ("training.run._Run._finalise_model", "distillation.distill._join"):
        with monkeypatch.context() as patch:
            patch.setattr(f"nat_lightning.{name}", stop)
            assert train(*command).status == 143
    monkeypatch.setattr("nat_lightning.distillation.teacher.Teacher.translate", stop)  # not again
    train(*command).ok()
    assert done == ["teacher", "teacher", "distilled", "distilled"]
    assert len(Path("run/distilled/extra.en").read_text().splitlines()) == 9
    assert [results(Path(each))["decoder_layers"] for each in ("run/teacher", "run")] == [3, 1]

    longer = train(*command, "trainer.max_steps=3").ok()
    assert "so it keeps trainer.max_steps=2" in longer.err
    assert results(Path("run"))["training"]["updates"] == 3
    assert "Teacher and student" in longer.out
    assert not Path("run/teacher-scores").exists()  # its own run has scored it
    train(*command, "data.vocab_size=150").refused("not started with this teacher, beam, corpus")
    assert len(done) == 4


def test_the_student_preset_learns_from_all_the_text_and_ends_beside_its_teacher(
    corpus, done, trained
):
    more = [source.replace(".", " in Quedlinburg.") for source, _ in small_splits()["train"][:40]]
    given = f"teacher={trained('at')}", f"monolingual={write(Path('more.de'), more)}"
    command = ("train", "experiment=student", *QUICK, *text_data(corpus), *given, "run_dir=run")
    command = (*(each for each in command if "vocab_size" not in each), "data.lowercase=true")
    first = nat(*command).ok()
    assert "▁quedlinburg" in Tokenizer.load(Path("run/model")).pieces
    assert Distillation.load(Path("run/distilled")).teacher["beam"] == 1
    table = first.out.partition("Teacher and student on test (10 sentences)")[2]
    for role, folder in (("teacher", "run/teacher-scores"), ("student", "run")):
        (line,) = (each for each in table.splitlines() if each.startswith(role))
        assert f" {results(Path(folder))['results'][0]['bleu']:.1f} " in line
    again = nat(*command).ok()
    assert "Scoring the teacher" in first.err
    assert "Scoring the teacher" not in again.err
    assert again.out.endswith(table)
    assert "another signature: nrefs:1|case:mixed" in table
    assert "Teacher and student" not in nat(*command, "evaluate.splits=[]").ok().out
    unfit = nat(*command[:-1], "evaluate.splits=[]", "run_dir=cased").ok()
    assert stored("cased")["init_from"] is None and "do not fit" not in unfit.err


def stop(*_):
    raise Interrupted("Stopped.", 15)


def test_a_given_teacher_lends_its_weights_only_where_they_fit(corpus, done, trained):
    teacher = trained("at")
    command = ("train", "-m", *QUICK, *text_data(corpus)[:-1], *SHORT, f"teacher={teacher}")
    outcome = nat(*command, "size.ffn_width=256,32", "run_dir=b").ok()
    assert done == ["distilled", "ffn_width-256", "ffn_width-32"]
    assert outcome.err.count("weights do not fit") == 1
    parents = [stored(f"b/ffn_width-{width}")["init_from"] for width in (256, 32)]
    assert parents == [str(teacher.resolve()), None]
    assert stored("b/ffn_width-32")["size"]["ffn_width"] == 32
    nat(*command, "size.ffn_width=256", "data.vocab_size=200", "run_dir=c").ok()
    assert stored("c")["init_from"] is None  # which would bring the teacher's vocabulary


@pytest.fixture
def teachers(monkeypatch):
    """The configs of the teachers that a command would train. It gets no further."""
    configs = []

    def run(order):
        configs.append(order.config)
        raise OSError("no further")

    monkeypatch.setattr(train_job, "run_in_processes", run)
    return configs


def test_each_corpus_gets_a_teacher_and_no_other_swept_key_does(train, teachers, corpus):
    shutil.copytree(corpus, "copy")
    swept = ("data.vocab_size=150,200", f"data.dir={corpus},copy", "data.tokens_per_update=50,60")
    train("-m", "teacher=auto", *swept, "optim.lr=0.5,0.7", "run_dir=sweep").refused("no further")
    found = {Path(each["run_dir"]).name: each["data"]["vocab_size"] for each in teachers}
    assert (found, len(teachers)) == ({"teacher": 150, "teacher-2": 200}, 2)
    assert not {each["optim"]["lr"] for each in teachers} & {0.5, 0.7}


def test_a_corpus_that_a_swept_group_chooses_is_the_teachers(teachers, corpus, isolated_plugins):
    for name, size in (("a", 150), ("b", 200)):
        write(Path(f"mine/system/{name}.yaml"), ["# @package data", f"vocab_size: {size}"])
    command = ("train", "-m", "--config-dir", "mine", *text_data(corpus)[:-1], "teacher=auto")
    nat(*command, "system=a,b").refused("no further")
    assert teachers[0]["data"]["vocab_size"] == 150


def test_a_failed_teacher_is_named_and_no_student_starts(train, monkeypatch):
    def fail(_):
        raise UserError("Out of memory.")

    monkeypatch.setattr(train_job, "run_in_processes", fail)
    outcome = train("-m", "teacher=auto", "seed=1,2", "run_dir=sweep")
    outcome.refused("sweep/teacher failed: Out of memory.")
    assert "Job 0" not in outcome.err


def test_the_teacher_has_its_own_tuning(train, teachers):
    train("experiment=midsize", "teacher=auto", "run_dir=run").refused("no further")
    assert teachers[0]["model"]["dropout"] == 0.1


def test_the_teacher_takes_an_experiments_corpus_and_not_its_student(teachers, isolated_plugins):
    lines = [
        "# @package _global_",
        "defaults: [{override /model: glat}]",
        "seed: 7",
        "teacher: auto",
    ]
    lines += ["model: {dropout: 0.3, glance_ratio: 0.2, network: {feedback: held}}"]
    write(Path("mine/experiment/mine.yaml"), [*lines, "decode: {length_beam: 3}"])
    nat("train", "--config-dir", "mine", "experiment=mine", "run_dir=a").refused("no further")
    nat("train", "teacher=auto", "run_dir=b").refused("no further")
    mine, plain = teachers
    assert mine["model"] == plain["model"] | {"dropout": 0.3}
    assert (mine["seed"], mine["decode"]) == (1, plain["decode"])


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["monolingual=more.de"], "needs a teacher"),
        (["teacher=auto", "monolingual=absent.de"], "absent.de"),
        (["teacher=auto", "data.distilled=old"], "leave out data.distilled"),
    ],
)
def test_a_mistake_is_refused_before_any_teacher_is_trained(overrides, words, train, teachers):
    train(*overrides, "run_dir=run").refused(words)
    assert not teachers
    assert not Path("run").exists()


def test_a_misspelt_teacher_takes_no_folders_name(train, done):
    train("teacher=./absent", "run_dir=run").refused("absent")
    assert json.loads(Path("run/teachers.json").read_text())["distilled"] == {}


def test_on_slurm_the_teacher_is_submitted_first_and_not_trained_here(train, teachers, submitted):
    train("launcher=slurm", "teacher=auto", "seed=1,2,3", "run_dir=sweep").refused("full")
    assert "--array" not in submitted.read_text()  # one job, and not the three students
    assert not teachers


def test_the_demos_comparison_gives_its_teacher_the_students_budget(teachers):
    command = ("train", "experiment=demo", "sweep=compare")
    nat(*command).refused("no further")
    student = yaml.safe_load(nat(*command, "--cfg", "job").ok().out)
    swept = yaml.safe_load(nat(*command, "--cfg", "hydra").ok().out)["hydra"]["sweeper"]["params"]
    assert [each["trainer"]["max_steps"] for each in (*teachers, student)] == [500, 500]
    assert [len(swept[key].split(",")) for key in ("model", "seed")] == [4, 3]
