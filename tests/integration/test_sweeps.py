"""Multirun, its presets and its launchers."""

import os
import re
import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from helpers import BIN, QUICK, nat, results, snapshot, write
from support.gpus import pretend_gpus

from nat_lightning.config.training import build_job
from nat_lightning.evaluation.grid import expand_grid
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.launch import train_job
from nat_lightning.models.families import build_network
from nat_lightning.store.run_folder import RunFolder, read_metrics


def states(sweep):
    return {
        path.parent.name: RunFolder(path.parent).read_status()["state"]
        for path in sweep.glob("*/status.json")
    }


def test_a_failing_job_stops_no_other_and_a_rerun_skips_the_finished(
    tmp_path, request, blank_figures
):
    command = ("train", "-m", *QUICK, "logger=wandb", "hydra.sweep.dir=sweep", "decode.layers=9,3")
    command = tuple(each for each in command if each != "logger=csv")
    first, sweep = nat(*command), tmp_path / "sweep"
    assert first.status != 0
    assert "Traceback" not in first.err
    assert first.err.index("job layers-9 failed") < first.err.index("Job 1")
    assert states(sweep) == {"layers-9": "failed", "layers-3": "finished"}
    assert RunFolder(sweep / "layers-3").read_config()["logger"]["group"] == "sweep"
    before = snapshot(sweep / "layers-3")
    request.getfixturevalue("jobs_in_this_process")
    nat(*command, "decode.layers=3,2").ok()
    assert snapshot(sweep / "layers-3") == before
    assert (
        len(
            {RunFolder(sweep / name).read_status()["wandb_id"] for name in ("layers-3", "layers-2")}
        )
        == 2
    )


def test_parallel_jobs_share_prepared_data_and_all_save_on_sigterm(tmp_path):
    sweep = ("launcher=parallel", "seed=1,2", "run_dir=sweep", "data.cache_dir=cache")
    endless = ("trainer.max_steps=100000", "trainer.validate_every=100000")
    with subprocess.Popen(
        [BIN / "nat-train", *QUICK, *sweep, *endless], stderr=subprocess.PIPE, text=True
    ) as process:
        while len(list(tmp_path.glob("sweep/*/metrics.csv"))) < 2:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
        process.terminate()
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 143
    assert states(tmp_path / "sweep") == {"seed-1": "interrupted", "seed-2": "interrupted"}
    assert len(list(tmp_path.glob("sweep/*/checkpoints/last.ckpt"))) == 2
    assert (
        len({read_metrics(path)[1]["train/loss"] for path in tmp_path.glob("sweep/*/metrics.csv")})
        == 2
    )
    assert len(list(tmp_path.glob("cache/prepared/*/prepared.json"))) == 1


def test_part_of_a_sweep_is_retried_in_its_own_folders(monkeypatch):
    folders = []
    monkeypatch.setattr(
        train_job,
        "run_in_processes",
        lambda order: folders.append(Path(order.config["run_dir"]).name),
    )
    nat("train", "-m", "model=glat,cmlm", "seed=1,2", "hydra.sweep.dir=süß").ok()
    nat("train", "-m", "model=cmlm", "seed=2", "trainer.log_every=5", "run_dir=süß").ok()
    assert folders[3:] == ["model-cmlm_seed-2"] * 2


def test_jobs_can_differ_in_their_number_of_devices(tmp_path, blank_figures):
    nat(
        "train", "-m", *QUICK, "trainer.accelerator=cpu", "trainer.devices=2,1", "run_dir=sweep"
    ).ok()
    assert states(tmp_path / "sweep") == {"devices-2": "finished", "devices-1": "finished"}


@pytest.mark.parametrize(("visible", "own"), [(None, "0"), ("5,3", "5")])
def test_a_parallel_job_sees_only_its_own_gpu(visible, own, monkeypatch):
    seen = []
    pretend_gpus(monkeypatch, 2)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(
        train_job, "run_in_processes", lambda _: seen.append(os.environ["CUDA_VISIBLE_DEVICES"])
    )
    nat("train", "launcher=parallel", "hydra.launcher.n_jobs=1", "seed=1,2").ok()
    assert seen == [own, own]
    assert os.environ.get("CUDA_VISIBLE_DEVICES") == visible


def test_submitit_requeues_a_preempted_job_which_resumes(tmp_path):
    run = tmp_path / "sweep"
    launcher = ("-m", "hydra/launcher=submitit_local", "run_dir=sweep")
    steps = ("trainer.max_steps=60", "trainer.validate_every=60", "trainer.log_every=1")
    with subprocess.Popen(
        [BIN / "nat-train", *launcher, *QUICK, *steps], stderr=subprocess.PIPE, text=True
    ) as sweep:
        while not (run / "metrics.csv").exists():
            assert sweep.poll() is None, sweep.stderr.read()
            time.sleep(0.02)
        (job,) = (
            p
            for p in psutil.Process(sweep.pid).children(True)
            if "submitit.core._submit" in p.cmdline()
        )
        os.kill(job.pid, signal.SIGUSR2)  # what SLURM sends ahead of a preemption
        assert sweep.wait(120) == 0, sweep.stderr.read()
    assert "Resuming from update" in "".join(path.read_text() for path in run.rglob("*.err"))
    assert results(run)["training"]["updates"] == 60


def test_the_slurm_launcher_asks_for_the_jobs_devices_and_requeue(tmp_path, monkeypatch):
    """A stand-in for sbatch keeps the script that it is given, and then rejects it."""
    for name in ("sbatch", "srun"):
        script = [
            "#!/bin/sh",
            f'/bin/cp "$1" {tmp_path}/submitted',
            "echo no such partition >&2",
            "exit 1",
        ]
        write(tmp_path / "bin" / name, script).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    nat("train", "launcher=slurm", "trainer.devices=4", "seed=1,2").refused("no such partition")
    for option in (
        "gpus-per-node=4",
        "ntasks-per-node=1",
        "requeue",
        "signal=USR2@300",
        "array=0-1",
    ):
        assert f"#SBATCH --{option}" in (tmp_path / "submitted").read_text()
    for override, gpus in (
        ("devices=auto", ["1"]),
        ("devices=[0,1]", ["2"]),
        ("accelerator=cpu", []),
    ):
        nat("train", "launcher=slurm", f"trainer.{override}").refused("no such partition")
        assert re.findall(r"--gpus-per-node=(\w+)", (tmp_path / "submitted").read_text()) == gpus


@pytest.mark.parametrize(
    ("preset", "count"),
    [("table1", 8), ("table2", 2), ("figure2", 4), ("figure3", 5), ("figure4", 2), ("slides", 8)],
)
def test_sweep_presets_make_distinct_jobs_on_top_of_an_experiment(preset, count, monkeypatch):
    jobs = []
    monkeypatch.setattr(
        train_job, "run_in_processes", lambda order: jobs.append(build_job(order.config))
    )
    nat("train", f"sweep={preset}", "experiment=wmt14_en_de").ok()
    assert len({job.folder for job in jobs}) == count
    for job in jobs:
        network = build_network(replace(job.start.architecture, vocab_size=9, width=8, ffn_width=8))
        tokenizer = SimpleNamespace(repeatable_ids=[], subwords=SimpleNamespace(can_segment=True))
        assert expand_grid(Model(network, tokenizer, job.card), job.config["decode"])
    assert len({(job.start.architecture, repr(job.config["model"])) for job in jobs}) == count


def test_each_trial_of_a_wandb_agent_has_its_own_folder_and_id(monkeypatch):
    import wandb

    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep")
    for trial, folder, typed in (
        ("one", "runs/toy-layerglat-trials/one", ["optim.lr=0.1"]),
        ("two", "search/two", ["optim.lr=0.2", "run_dir=search"]),
    ):
        wandb.teardown()  # as in a new process, it reads the environment again
        monkeypatch.setenv("WANDB_RUN_ID", trial)
        nat("train", *QUICK, "trainer.max_steps=1", "logger=wandb", *typed).ok()
        assert RunFolder(Path(folder)).read_status()["wandb_id"] == trial
        assert [*Path(folder).glob(f"wandb/offline-run-*-{trial}")]
    wandb.teardown()
