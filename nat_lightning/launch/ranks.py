"""Runs a training job as fresh processes, one for each device of this node.

Lightning would start the other ranks by rerunning the command line, which in a sweep is the
whole sweep. Here each rank is handed the job's resolved config instead.

A rank that fails writes a report and waits, and this process then kills them all. If it exited,
NCCL would hold it and its peers until the timeout, and gloo's peers would add errors of their own.
"""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil
from rich.console import Console

from nat_lightning.base.cores import usable_cores
from nat_lightning.base.errors import Interrupted, UserError
from nat_lightning.base.terminal import say
from nat_lightning.config.schema import section
from nat_lightning.store.files import write_bytes
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.training.settings import TrainerSettings

_WORKER = "nat_lightning.launch.worker"
_POLL_SECONDS = 0.05
_STOPPED = (128 + signal.SIGINT, 128 + signal.SIGTERM)


def is_one_process(config: dict[str, Any]) -> bool:
    """Tell whether a job has one device. It needs no torch, so `devices=auto` counts as several."""
    settings = section(TrainerSettings, config, "trainer")
    return settings.requested_devices == settings.num_nodes == 1


def rank_environments(config: dict[str, Any]) -> list[dict[str, str]]:
    """Make an environment for each of this node's devices, or one if SLURM has a task for each."""
    inherited = _inherited()
    if is_one_process(config):
        return [inherited]
    settings = section(TrainerSettings, config, "trainer")
    devices, nodes = settings.device_count, settings.num_nodes
    ranks = _local_ranks(devices, nodes)
    shared = inherited | _rendezvous(nodes, in_one_task=len(ranks) == devices * nodes)
    shared |= {
        "WORLD_SIZE": str(devices * nodes),
        "OMP_NUM_THREADS": str(max(1, usable_cores(psutil.cpu_count(logical=False)) // len(ranks))),
    }
    first = int(shared["NODE_RANK"]) * devices
    return [shared | {"LOCAL_RANK": str(rank), "RANK": str(first + rank)} for rank in ranks]


def _inherited() -> dict[str, str]:
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}


def _local_ranks(devices: int, nodes: int) -> list[int]:
    # Only srun sets the number. If its tasks are shells, the user typed this command in just one.
    is_shell = os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive") and nodes == 1
    tasks = nodes if is_shell else int(os.environ.get("SLURM_STEP_NUM_TASKS", nodes))
    if tasks == devices * nodes != nodes:  # a task for each device, as Lightning's manual has it
        return [int(os.environ["SLURM_LOCALID"])]
    if tasks != nodes > 1:
        raise UserError(
            f"srun started {tasks} tasks, but trainer.num_nodes={nodes} needs one on each node. "
            f"Use srun --nodes={nodes} --ntasks-per-node=1."
        )
    return list(range(devices))


def _rendezvous(nodes: int, in_one_task: bool) -> dict[str, str]:
    if in_one_task:
        with socket.create_server(("127.0.0.1", 0)) as unused:
            port = unused.getsockname()[1]
        return {"NODE_RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    if "SLURM_NODEID" in os.environ:
        return _slurm_rendezvous(nodes)
    if missing := [
        name for name in ("MASTER_ADDR", "MASTER_PORT", "NODE_RANK") if name not in os.environ
    ]:
        raise UserError(f"trainer.num_nodes={nodes} needs {', '.join(missing)} set on every node.")
    return {}


def _slurm_rendezvous(nodes: int) -> dict[str, str]:
    # Lightning's SLURMEnvironment is not made, since it would refuse `srun -N2 -n2`.
    from nat_lightning.training.fitting import first_slurm_node

    if "SLURM_STEP_NUM_TASKS" not in os.environ:
        say(f"warning: this job waits for {nodes} nodes, but srun did not start it on each.")
    given = os.environ.get
    hosts = given("SLURM_STEP_NODELIST") or given("SLURM_NODELIST") or "127.0.0.1"
    return {
        "NODE_RANK": os.environ["SLURM_NODEID"],
        "MASTER_ADDR": given("MASTER_ADDR") or first_slurm_node(hosts),
        "MASTER_PORT": given("MASTER_PORT") or str(15000 + int(given("SLURM_JOB_ID", 0)) % 10000),
    }


@dataclass(frozen=True)
class Order:
    """What a worker is to do, as plain values: train, or distil for this config's student."""

    config: dict[str, Any]
    record: dict[str, Any] = field(default_factory=dict)  # of how the run was started
    notes: list[str] = field(default_factory=list)  # warnings for its log, already shown
    distillation: dict[str, Any] | None = None  # nat-distill's own keys


def started_by_launcher() -> bool:
    """Tell whether a launcher such as torchrun has already started one process for each device."""
    return "LOCAL_RANK" in os.environ


def run_in_processes(order: Order) -> None:
    """Start a worker for each device, wait for them, and raise if one failed or was stopped."""
    environments = [_inherited()] if order.distillation else rank_environments(order.config)
    run = RunFolder(Path(order.config["run_dir"]))
    others = _OtherNodes(run, [{}] if order.distillation else environments)
    with TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", _WORKER, scratch]
        Path(scratch, "order").write_text(json.dumps(asdict(order)))
        # A rank saves and stops when this pipe closes, also if this process is killed outright.
        theirs, ours = os.pipe()
        ranks = [subprocess.Popen(command, stdin=theirs, env=env) for env in environments]
        try:
            failure = _wait(ranks, Path(scratch), others)
        finally:
            os.close(ours)
            os.close(theirs)
            for rank in ranks:
                rank.wait()
    if failure is not None and order.distillation:
        raise UserError(f"Cannot distil: {failure}")
    if failure is not None:
        with suppress(UserError, OSError), run.claimed("nat-train"):
            raise UserError(failure)  # recorded here if the first rank was killed before it could
        raise UserError(failure)
    if status := max(rank.returncode for rank in ranks):
        raise Interrupted("The job was stopped.", status - 128)


def stop_workers() -> None:
    """Have every training process below this one save, and wait for it."""
    workers = []
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if _WORKER in child.cmdline():
                child.terminate()
                workers.append(child)
    psutil.wait_procs(workers)


class _OtherNodes:
    """Passes a failure between a job's nodes, through a file in the run folder that they share."""

    def __init__(self, run: RunFolder, environments: list[dict[str, str]]) -> None:
        first, self._path = environments[0], None
        if "MASTER_PORT" in first and int(first.get("WORLD_SIZE", 1)) > len(environments):
            # A second job on the same folder is refused, and that must not end the first.
            self._path = run.path / f".failure-{first['MASTER_PORT']}"
            if first.get("RANK") == "0":
                with run.claimed("nat-train"):
                    pass
        self._earlier = self._read()  # left by an earlier start of the run

    def failure(self) -> str | None:
        text = self._read()
        return text.partition("\n")[2] if text and text != self._earlier else None

    def tell(self, failure: str) -> None:
        if self._path is not None:
            with suppress(UserError, OSError):
                # The token tells this failure from the same one in an earlier start.
                write_bytes(self._path, f"{secrets.token_hex(8)}\n{failure}".encode())
            time.sleep(1)  # so that they read the cause before their connections break

    def _read(self) -> str:
        with suppress(OSError):
            return self._path.read_text("utf-8") if self._path else ""
        return ""


def _wait(ranks: list[subprocess.Popen[bytes]], reports: Path, others: _OtherNodes) -> str | None:
    """Wait for the ranks. If any of the job's fails, kill these and return its message."""
    while (failure := others.failure()) is None:
        statuses = [rank.poll() for rank in ranks]
        if failure := _own_failure(statuses, reports):
            others.tell(failure)
            break
        if None not in statuses:
            return None
        time.sleep(_POLL_SECONDS)
    for rank in ranks:
        rank.kill()
    Console(stderr=True).show_cursor()  # which the first rank's progress bar had hidden
    return failure


def _own_failure(statuses: list[int | None], reports: Path) -> str | None:
    first = min(reports.glob("*.json"), default=None)
    # A death is looked for first, since it breaks the connections of the ranks that are left.
    for index, status in enumerate(statuses):
        if status and status not in _STOPPED and (status < 0 or first is None):
            who = f"The training process of device {index}" if statuses[1:] else "The process"
            cause = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
            return f"{who} {cause}."
    if first is None:
        return None
    message, details = json.loads(first.read_text())
    if details:
        say(details.rstrip())
    return str(message)
