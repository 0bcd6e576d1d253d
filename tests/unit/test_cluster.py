"""The ranks that a command starts under SLURM, and how parallel jobs share a machine's GPUs."""

import os
import re
import shlex
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import pytest
from helpers import ROOT, config, write
from pytorch_lightning.plugins.environments import SLURMEnvironment
from support.gpus import pretend_gpus

from nat_lightning import UserError
from nat_lightning.base.cores import keep_within_quota, usable_cores
from nat_lightning.config.launchers import parallel_jobs, reserved
from nat_lightning.launch.ranks import rank_environments


@pytest.fixture
def srun(monkeypatch):
    """Returns the ranks' environments, from every task that srun would start with these options."""
    pretend_gpus(monkeypatch, 4)
    monkeypatch.setattr("nat_lightning.base.cores._quota", lambda: None)
    for name in ("OMP_NUM_THREADS", "MASTER_ADDR", "MASTER_PORT"):
        monkeypatch.delenv(name, raising=False)

    def run(overrides, nodes, per_node, **more):
        job, ranks = config(*overrides), []
        for task in range(nodes * per_node):
            variables = {
                **{"JOB_ID": 4321, "NODELIST": "gpu[07-09]", "NNODES": nodes, "PROCID": task},
                **{"NTASKS": nodes * per_node, "STEP_NUM_TASKS": nodes * per_node},
                **{"NODEID": task // per_node, "LOCALID": task % per_node, **more},
            }
            for name, value in variables.items():
                monkeypatch.setenv(f"SLURM_{name}", str(value))
            ranks += rank_environments(job)
        return ranks

    return run


def assert_one_world(ranks, size):
    assert [int(each["RANK"]) for each in ranks] == list(range(size))
    meeting = {(each["MASTER_ADDR"], each["MASTER_PORT"], each["WORLD_SIZE"]) for each in ranks}
    assert meeting == {("gpu07", "19321", str(size))}


def test_the_documented_srun_command_passes_lightnings_checks(srun):
    page = (ROOT / "docs/training.md").read_text().replace("\\\n", "")
    (words,) = map(shlex.split, re.findall(r"^srun .*", page, re.MULTILINE))
    options = dict(word[2:].partition("=")[::2] for word in words if word.startswith("--"))
    overrides = [word for word in words if word.startswith("trainer.")]
    nodes, per_node = int(options["nodes"]), int(options["ntasks-per-node"])
    ranks = srun(overrides, nodes, per_node, NTASKS_PER_NODE=per_node)
    assert_one_world(ranks, nodes * int(options["gpus-per-node"]))
    SLURMEnvironment(auto_requeue=False)  # which raises if it finds fault with srun's variables


@pytest.mark.parametrize(("nodes", "per_node"), [(2, 1), (2, 4), (1, 4)])
def test_srun_may_start_a_task_for_each_node_or_for_each_gpu(nodes, per_node, srun):
    ranks = srun([f"trainer.num_nodes={nodes}", "trainer.devices=auto"], nodes, per_node)
    assert_one_world(ranks, 4 * nodes)
    assert [each["LOCAL_RANK"] for each in ranks] == list("0123" * nodes)


@pytest.mark.parametrize("name", ["bash", "interactive"])
def test_a_command_typed_in_sruns_shell_starts_every_rank(name, srun):
    ranks = srun(["trainer.devices=2"], 1, 1, STEP_NUM_TASKS=2, JOB_NAME=name)
    assert [(each["RANK"], each["MASTER_ADDR"]) for each in ranks] == [
        ("0", "127.0.0.1"),
        ("1", "127.0.0.1"),
    ]


def test_any_other_number_of_tasks_is_refused(srun):
    with pytest.raises(UserError, match="--nodes=2 --ntasks-per-node=1"):
        srun(["trainer.num_nodes=2", "trainer.devices=4"], 2, 2)


@pytest.mark.parametrize(("pinned", "asked", "threads"), [(8, 32, "4"), (64, 12, "6")])
def test_ranks_share_the_allocations_cores_not_the_nodes(pinned, asked, threads, srun, monkeypatch):
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(pinned), raising=False)
    ranks = srun(["trainer.devices=2"], 1, 1, CPUS_PER_TASK=asked)
    assert [each["OMP_NUM_THREADS"] for each in ranks] == [threads] * 2


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "250000 100000"}, 2),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        ({}, 64),
    ],
)
def test_a_containers_quota_limits_the_threads(files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr("nat_lightning.base.cores.CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(os, "environ", {})
    for name, text in files.items():
        write(tmp_path / name, [text])
    assert usable_cores() == cores
    keep_within_quota()
    assert os.environ == ({} if cores == 64 else {"OMP_NUM_THREADS": str(cores)})
    os.environ["OMP_NUM_THREADS"] = "5"
    keep_within_quota()
    assert usable_cores() == 5


def test_there_is_a_parallel_job_for_each_gpu(monkeypatch):
    pretend_gpus(monkeypatch, 3)
    assert (parallel_jobs("auto"), parallel_jobs("cpu")) == (3, 2)


@pytest.mark.parametrize(
    ("jobs", "counts", "wanted"),
    [(3, [1, 2], [["a"], ["b", "c"]]), (6, [1, 1, 2, 1], [["a"], ["b"], ["a", "c"], ["b"]])],
)
def test_jobs_share_a_gpu_only_if_they_outnumber_the_gpus(jobs, counts, wanted, tmp_path):
    with ExitStack() as running:
        taken = [
            running.enter_context(reserved(["a", "b", "c"], n, jobs, tmp_path)) for n in counts
        ]
    assert taken == wanted


def test_a_job_waits_for_a_gpu_to_be_free(tmp_path):
    def job():
        with reserved(["a", "b"], 2, 2, tmp_path) as own:
            return own

    with ThreadPoolExecutor(1) as pool:
        with reserved(["a", "b"], 1, 2, tmp_path):
            waiting = pool.submit(job)
            assert not wait([waiting], timeout=0.1).done
        assert waiting.result() == ["a", "b"]
    with pytest.raises(UserError, match="needs 3 GPUs"), reserved(["a", "b"], 3, 2, tmp_path):
        pass
