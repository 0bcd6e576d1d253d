"""nat-train: the run folder, resuming, fine-tuning and what goes wrong."""

import errno
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import kill_and_resume
import pytest
import safetensors.torch
import torch
from filelock import FileLock
from helpers import BIN, QUICK, config, nat, results, snapshot, text_data, train, weights, write
from torch.testing import assert_close

from nat_lightning import UserError
from nat_lightning.config.composition import compose_config
from nat_lightning.config.overrides import typed_values
from nat_lightning.config.training import complete_config, parent_fits
from nat_lightning.data import tokenizing
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.inference.checkpoint import read_checkpoint
from nat_lightning.objectives import masked
from nat_lightning.store.run_folder import RunFolder, read_metrics
from nat_lightning.text.tokenizer import Tokenizer
from nat_lightning.text.vocabulary import is_byte_piece
from nat_lightning.training.module import TranslationModule
from nat_lightning.training.resuming import forbidden_changes

LONGER = "trainer.max_steps=8"


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


def before_update(patch, number, action):
    step = TranslationModule.training_step

    def hooked(module, *arguments):
        if module.global_step + 1 == number:
            action(module)
        return step(module, *arguments)

    patch.setattr(TranslationModule, "training_step", hooked)


def scripted_bleu(patch, scores):
    patch.setattr(TranslationModule, "held_out_bleu", lambda m: scores[m.global_step - 1])


def test_the_model_is_the_mean_of_the_best_five_checkpoints(run, monkeypatch, always_averaging):
    scripted_bleu(monkeypatch, [1, 9, 3, 8, 7, 2, 6, 5])
    train(run, LONGER, "trainer.validate_every=1").ok()
    best = sorted(run.glob("checkpoints/step-*.ckpt"))
    assert (
        [int(path.stem[5:]) for path in best]
        == results(run)["training"]["averaged_steps"]
        == [2, 4, 5, 7, 8]
    )
    states = [read_checkpoint(path)["state_dict"] for path in best]
    for name, weight in safetensors.torch.load(weights(run)).items():
        assert_close(weight, torch.stack([state[f"network.{name}"] for state in states]).mean(0))


def test_an_average_that_validates_worse_than_the_best_checkpoint_is_not_saved(
    run, trained, monkeypatch
):
    before_update(monkeypatch, 2, lambda module: module.network.embedding.weight.data.neg_())
    frozen = f"init_from={trained()}", "optim.lr=0", "optim.muon_lr=0", "trainer.precision=fp32"
    length = "trainer.max_steps=2", "trainer.validate_every=1"
    shown = train(run, *frozen, *length, "evaluate.splits=[valid]").ok().err
    training, (row,) = results(run)["training"], results(run)["results"]
    assert "The model is the best checkpoint, of update 1" in shown
    assert (training["saved"], training["averaged_steps"]) == ("best", [1])
    assert weights(run) == weights(trained())
    best = read_metrics(run / "metrics.csv")[1]["val/bleu"]
    assert row["bleu"] == training["validation"]["best"] == pytest.approx(best, abs=1e-3)
    assert training["validation"]["average"] < best / 2


def test_early_stopping_stays_stopped(run, monkeypatch):
    scripted_bleu(monkeypatch, [1, 5, 4, 5, 9, 9, 9, 9])
    command = (LONGER, "trainer.validate_every=1", "trainer.patience=2")
    train(run, *command).ok()
    assert results(run)["training"]["updates"] == 4
    assert "already finished" in train(run, *command).ok().err


def test_an_interrupted_run_resumes_exactly(run, tmp_path, monkeypatch):
    train(tmp_path / "whole", LONGER).ok()
    with monkeypatch.context() as patch:
        before_update(patch, 3, lambda _: signal.raise_signal(signal.SIGTERM))
        assert train(run, LONGER).status == 143
    assert read_checkpoint(run / "checkpoints/last.ckpt")["global_step"] == 3
    assert RunFolder(run).read_status()["state"] == "interrupted"
    train(run, "trainer.max_steps=3").refused("trainer.max_steps=4")
    assert "Resuming from update 3" in train(run, LONGER, "trainer.log_every=1").ok().err
    assert weights(run) == weights(tmp_path / "whole")
    seen = [results(each)["training"]["target_tokens"] for each in (run, tmp_path / "whole")]
    assert seen[0] == seen[1] == pytest.approx(8 * 120, rel=0.1)


def test_a_stop_is_named_by_its_first_signal(run, monkeypatch):
    signals = signal.SIGINT, signal.SIGTERM
    before_update(monkeypatch, 1, lambda _: [*map(signal.raise_signal, signals)])
    stopped = train(run, LONGER)
    assert stopped.status == 130
    assert "Stopped by SIGINT and saved at update 1" in stopped.err


def test_sigkill_loses_nothing(tmp_path):
    def finish(overrides):
        nat("train", *overrides).ok()

    identical, _ = kill_and_resume.compare(tmp_path, kills=2, finish=finish)
    assert identical


def test_a_finished_run_is_left_alone_and_can_be_extended(run):
    train(run).ok()
    before = snapshot(run)
    assert "already finished" in train(run).ok().err
    train(run, "trainer.max_steps=2").refused("4 updates")
    for change in (
        "seed=2",
        "optim.lr=0.1",
        "model.glance_ratio=0.1",
        "size.width=32",
        "data.tokens_per_update=99",
    ):
        train(run, change).refused(change.partition("=")[0])
    train(run, "model=cmlm").refused("model.name was layerglat and is now cmlm")
    assert snapshot(run) == before
    train(run, LONGER, "data.micro_batch_tokens=50", "callbacks=default").ok()
    assert list(read_metrics(run / "metrics.csv")) == [1, 2, 4, 6, 8]
    assert results(run)["training"]["updates"] == 8


def test_a_model_whose_checkpoints_were_deleted_is_never_replaced(run):
    train(run).ok()
    shutil.rmtree(run / "checkpoints")
    before = snapshot(run)
    assert "already finished" in train(run).ok().err
    train(run, "seed=2").refused("seed")
    train(run, LONGER).refused("init_from")
    train(run, "data.dir=elsewhere").refused("init_from")
    assert snapshot(run) == before


def test_a_later_releases_keys_and_links_do_not_make_it_another_run():
    stored, later = (
        config("experiment=multi30k"),
        config("experiment=multi30k", "+trainer.new=null"),
    )
    later["data"]["layouts"][0]["downloads"][0]["url"] += "?moved"
    assert forbidden_changes(stored, later) == []
    assert forbidden_changes(stored, config("experiment=multi30k", "+trainer.new=1")) == [
        "trainer.new was None and is now 1"
    ]


def test_dropping_a_typed_key_asks_for_another_model(run):
    train(run, "model.network.residual_fusion=false").ok()
    train(run).refused("model.network.residual_fusion was False and is now True")


def test_a_launcher_must_start_as_many_processes_as_there_are_devices(run, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    train(run).refused("2 processes", "trainer.devices")


def test_the_corpus_may_move_but_not_change(run, corpus):
    train(run, *text_data(corpus)).ok()
    moved = corpus.rename(corpus.with_name("élsewhere (1)"))
    train(run, *text_data(moved), "trainer.max_steps=6").ok()
    (moved / "train.en").write_text((moved / "train.en").read_text().replace("dog", "cat"))
    train(run, *text_data(moved), LONGER).refused("data.dir", "changed")


@pytest.mark.parametrize("tokenizer", ["sentencepiece", "bpe"])
def test_a_run_resumes_where_other_subwords_would_be_learned(tokenizer, run, corpus, monkeypatch):
    command = (*text_data(corpus), f"data.tokenizer={tokenizer}")
    train(run, *command).ok()
    before = Tokenizer.load(run / "model").files()
    monkeypatch.setattr(tokenizing, "SAMPLE_PAIRS", 50)
    assert "Learning subwords" in train(run, *command, LONGER, "data.cache_dir=empty").ok().err
    assert Tokenizer.load(run / "model").files() == before


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:-90_000] + b"\1" * 99 + b[-89_901:]]
)
def test_a_corrupt_newest_checkpoint_falls_back_on_the_one_before(damage, run):
    train(run).ok()
    expected, last = weights(run), run / "checkpoints/last.ckpt"
    last.write_bytes(damage(last.read_bytes()))
    assert "last.ckpt is missing, truncated, damaged" in train(run).ok().err
    assert weights(run) == expected
    assert read_checkpoint(last)["global_step"] == 4


def test_a_checkpoint_cannot_run_code(run, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (run / "checkpoints").mkdir(parents=True)
    torch.save({"nat_lightning": Trap()}, run / "checkpoints/last.ckpt")
    train(run).refused("last.ckpt")
    assert not (tmp_path / "ran").exists()


def test_a_non_finite_loss_stops_before_it_is_saved(run, monkeypatch):
    before_update(
        monkeypatch, 4, lambda module: module.network.embedding.weight.data.fill_(torch.nan)
    )
    train(run, LONGER, "callbacks=default").refused("non-finite")
    checkpoint = read_checkpoint(run / "checkpoints/last.ckpt")
    assert checkpoint["global_step"] == 2
    assert all(weight.isfinite().all() for weight in checkpoint["state_dict"].values())
    assert RunFolder(run).read_status()["state"] == "failed"


def test_a_full_disk_leaves_the_last_checkpoint_usable(run, monkeypatch):
    def fail_large_files(descriptor):
        if os.fstat(descriptor).st_size > 100_000:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        before_update(patch, 3, lambda _: patch.setattr(os, "fsync", fail_large_files))
        train(run).refused("No space left", "intact")
    assert not list(run.rglob("*.partial"))
    assert "Resuming from update 2" in train(run).ok().err


def test_running_out_of_memory_names_the_key_that_helps(run, monkeypatch):
    peek_at, tokens = masked.peek_at, []

    def needs_small_batches(net, memory, batch):
        tokens.append(batch.content_tokens)
        if len(tokens) > 2 and len(batch.target) > 4:
            torch.empty(1 << 50)
        return peek_at(net, memory, batch)

    monkeypatch.setattr(masked, "peek_at", needs_small_batches)
    train(run, "trainer.max_steps=3").refused("Out of memory", "data.micro_batch_tokens")
    train(run, "trainer.max_steps=3", "data.micro_batch_tokens=30").ok()
    assert sum(tokens[3:]) == tokens[2]


def test_a_second_process_is_refused(run):
    run.mkdir()
    with FileLock(run / ".lock"):
        train(run).refused("Another process")


def test_a_folder_of_the_users_own_is_not_overwritten(run):
    mine = write(run / "config.yaml", ["mine"])
    train(run).refused("would be overwritten")
    assert mine.read_text() == "mine\n"


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("model=layerglot", "Choose from: at, cmlm"),
        ("trainer.max_step=5", "Did you mean trainer.max_steps?"),
        ("modle=nat", "Did you mean model?"),
        ("+trainer.max_step=5", "trainer.max_step is not a setting"),
        ("+sead=5", "sead is not a setting"),
        ("trainer.max_steps=many", "trainer.max_steps"),
        ("trainer.max_steps=0", "trainer.max_steps"),
        ("model.glance_ratio=2", "model.glance_ratio"),
        ("model.dropout=high", "model.dropout"),
        ("model.objective.label_smoothing=10", "label_smoothing"),
        ("size.heads=5", "size.heads"),
        ("decode.layers=9", "3 decoder layers"),
        ("data.vocab_size=20", "data.vocab_size"),
        ("init_from=nowhere", "nowhere"),
        ("seed=1,2", "--multirun"),
        ("--max-update", "--max-update is not understood. This command takes key=value"),
        ("--seed=2", "--seed=2 is not understood"),
        ("corpus", "corpus is not understood"),
    ],
)
def test_a_wrong_setting_is_named_before_anything_is_saved(override, words, run):
    train(run, override).refused(words)
    assert not (run / "checkpoints").exists()
    assert not (run / "config.yaml").exists()


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_a_gpu_that_is_not_there(run):
    train(run, "trainer.accelerator=gpu").refused("no CUDA device")
    train(run, "trainer.precision=fp16").refused("needs a GPU")


def test_fine_tuning_starts_from_the_parent_and_keeps_its_vocabulary(run, trained, corpus):
    write(
        corpus / "train.en",
        [f"{line} Grüße" for line in (corpus / "train.en").read_text().splitlines()],
    )
    frozen = ("optim.lr=0", "optim.muon_lr=0", "recipe=paper")
    train(run, *text_data(corpus), f"init_from={trained()}").refused("data.vocab_size=200")
    train(run, *text_data(corpus)[:-1], f"init_from={trained()}", *frozen).ok()
    assert weights(run) == weights(trained())
    assert (run / "model/tokenizer.json").read_bytes() == (
        trained() / "model/tokenizer.json"
    ).read_bytes()
    shutil.rmtree(run)
    train(run, f"init_from={trained()}", "size=base").refused("size.width")
    student = train(
        run.parent / "dat",
        f"init_from={trained()}",
        "model=layerglat_dat",
        "model.upsample=2",
        "size.decoder_layers=2",
    ).ok()
    assert "New: links. Not used: layers.2, length_head, fusions.2." in student.err


def test_a_switch_that_is_typed_overrules_the_parents(run, trained):
    typed = {"rotary": False, "pre_norm": False, "residual_fusion": False, "max_positions": 600}
    overrides = [f"model.network.{name}={value}" for name, value in typed.items()]
    shown = train(run, f"init_from={trained()}", *overrides).ok().err
    assert "rotary is False, but the weights of init_from were trained with True" in shown
    train(run.with_name("child"), f"init_from={run}").ok()
    for folder in (run, run.with_name("child")):
        architecture = Model.load(folder).network.architecture
        stored = RunFolder(folder).read_config()["model"]["network"]
        assert {name: getattr(architecture, name) for name in typed} == typed
        assert {name: stored[name] for name in typed} == typed


def test_a_typed_tokenizer_key_must_be_the_parents(trained):
    def with_parent(parent, *typed):
        made = compose_config("train", [f"init_from={parent}", *typed])
        keys = typed_values(typed)
        fits = parent_fits(made, keys, Path(parent))
        try:
            complete_config(made, keys)
        except UserError as fault:
            assert not fits
            return str(fault)
        assert fits
        return "accepted"

    run, moved = trained(), shutil.copytree(trained() / "model", "moved")
    asked = RunFolder(run).read_config()["data"]["vocab_size"]
    learned = sum(not is_byte_piece(piece) for piece in Model.load(run).tokenizer.pieces)
    same = "data.tokenizer=sentencepiece", "data.lowercase=false", "data.romanian=comma"
    assert with_parent(run, f"data.vocab_size={asked}", *same) == "accepted"
    assert with_parent(moved, f"data.vocab_size={learned}", *same) == "accepted"
    assert with_parent(moved, f"data.codes={moved}/sentencepiece.model") == "accepted"
    codes = write(Path("other.codes").resolve(), ["d e"])
    others = "vocab_size=9000", "tokenizer=bpe", "character_coverage=0.99", f"codes={codes}"
    for typed in (*others, "lowercase=True", "romanian=strip"):
        for parent in (run, moved):
            assert f"data.{typed} cannot apply" in with_parent(parent, f"data.{typed}")


def test_a_file_named_by_its_whole_path_may_move_but_not_change(run, corpus):
    def with_train(folder, *more):
        return train(run, *text_data(corpus), f"data.train={folder}/train.{{lang}}", *more)

    with_train(corpus).ok()
    moved = shutil.copytree(corpus, run.with_name("moved"))
    assert "Resuming from update 4" in with_train(moved, LONGER).ok().err
    for path in moved.glob("train.*"):
        write(path, path.read_text().splitlines()[:-1])
    with_train(moved, LONGER).refused("the text of its corpus has changed")
    with_train(corpus, LONGER, "data.test=sample:5").refused("data.test was None")


def test_a_parent_may_move_but_not_change(run):
    train("parent").ok()
    train(run, "init_from=parent").ok()
    Path("parent").rename("moved")
    assert "already finished" in train(run, "init_from=moved").ok().err
    assert "Resuming from update 4" in train(run, "init_from=moved", LONGER).ok().err
    train("moved", LONGER).ok()
    train(run, "init_from=moved", LONGER).refused("holds other weights")
    train(run, "init_from=moved/earlier/update-4", LONGER).ok()


def test_a_stray_piece_in_distilled_targets_does_not_widen_a_students_output(run, trained, corpus):
    first, *rest = (corpus / "train.en").read_text().splitlines()
    targets = write(run.parent / "teacher.en", [f"{first} Schulbusse", *rest])
    student = *text_data(corpus)[:-1], f"data.distilled={targets}", f"init_from={trained('at')}"
    train(run, *student, "optim.lr=0", "optim.muon_lr=0").ok()
    train(run, *student, "optim.lr=0", "optim.muon_lr=0", LONGER).ok()
    ours, theirs = Model.load(run), Model.load(trained("at"))
    stray = ours.tokenizer.encode(["Schulbusse"], "target")[0]
    assert max(stray) < len(ours.network.output_weight) <= len(theirs.network.output_weight) + 1
    rows = [theirs.tokenizer.pieces.index(piece) for piece in ours.tokenizer.pieces]
    assert rows != sorted(rows)
    assert_close(ours.network.embedding.weight, theirs.network.embedding.weight[rows])


def wait_for(path, process):
    while not path.exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.05)


def test_two_ranks_save_on_sigterm_and_resume_on_one(run):
    endless = ("trainer.max_steps=100000", "trainer.validate_every=2")
    command = [
        BIN / "nat-train",
        *QUICK,
        f"run_dir={run}",
        *endless,
        "trainer.devices=2",
        "trainer.accelerator=cpu",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        wait_for(run / "checkpoints/last.ckpt", process)
        process.terminate()
        messages = process.stderr.read()
    step = read_checkpoint(run / "checkpoints/last.ckpt")["global_step"]
    assert process.returncode == 143
    assert messages.count(f"saved at update {step}.") == 1
    assert max(read_metrics(run / "metrics.csv")) == step
    train(run, f"trainer.max_steps={step + 1}", "trainer.accelerator=cpu").ok()


def test_two_ranks_get_one_ranks_gradients_and_scores(trained, tmp_path):
    """After one update, AdamW's running mean is the gradient. With a rate of 0, BLEU is fixed."""
    common = (
        *(
            f"init_from={trained()}",
            "model.dropout=0",
            "model.glance_ratio=0",
            "trainer.max_steps=1",
        ),
        *("optim.lr=0", "optim.muon_lr=null", "optim.clip_norm=0", "callbacks=default"),
        *("trainer.precision=fp32", "trainer.accelerator=cpu", "data.tokens_per_update=300"),
    )
    train(tmp_path / "one", *common).ok()
    train(tmp_path / "two", *common, "trainer.devices=2", "data.micro_batch_tokens=70").ok()
    one, two = (
        {
            index: state["mean"]
            for index, state in read_checkpoint(folder / "checkpoints/last.ckpt")[
                "optimizer_states"
            ][0]["state"].items()
        }
        for folder in (tmp_path / "one", tmp_path / "two")
    )
    assert one[0].abs().max() > 1e-4
    assert_close(two, one, atol=1e-7, rtol=1e-3)
    one, two = (
        {
            k: v
            for k, v in read_metrics(tmp_path / name / "metrics.csv")[1].items()
            if "speed" not in k
        }
        for name in ("one", "two")
    )
    assert one["val/bleu"] > 50
    assert two == pytest.approx(one, rel=1e-4)


@pytest.mark.parametrize(
    "key",
    [
        "model.trim_output",
        "model.network.rotary",
        "+model.network.causal_attention",
    ],
)
def test_a_flag_set_to_no_is_not_taken_for_true(key, tmp_path):
    train(tmp_path / "run", f"{key}=maybe").refused(f"{key.lstrip('+')} must be true or false")
