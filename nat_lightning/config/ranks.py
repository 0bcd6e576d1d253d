"""The environment variables of each rank that this process starts: its number and rendezvous."""

import os
import socket
import sys
from typing import Any

import psutil

from nat_lightning.config.schema import section
from nat_lightning.errors import UserError
from nat_lightning.progress import say
from nat_lightning.training.settings import TrainerSettings


def is_one_process(config: dict[str, Any]) -> bool:
    """Tell whether a job has one device. It needs no torch, so `devices=auto` counts as several."""
    settings = section(TrainerSettings, config, "trainer")
    return settings.requested_devices == settings.num_nodes == 1


def rank_environments(config: dict[str, Any]) -> list[dict[str, str]]:
    """Make an environment for each of this node's devices, or one if SLURM has a task for each."""
    inherited = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    if is_one_process(config):
        return [inherited]
    settings = section(TrainerSettings, config, "trainer")
    devices, nodes = settings.device_count, settings.num_nodes
    ranks = _local_ranks(devices, nodes)
    shared = inherited | _rendezvous(nodes, in_one_task=len(ranks) == devices * nodes)
    shared |= {
        "WORLD_SIZE": str(devices * nodes),
        "OMP_NUM_THREADS": str(max(1, _threads() // len(ranks))),
    }
    first = int(shared["NODE_RANK"]) * devices
    return [shared | {"LOCAL_RANK": str(rank), "RANK": str(first + rank)} for rank in ranks]


def _local_ranks(devices: int, nodes: int) -> list[int]:
    tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS", nodes))  # which only srun sets
    if tasks == devices * nodes != nodes:  # a task for each device, as Lightning's manual has it
        return [int(os.environ["SLURM_LOCALID"])]
    if tasks != nodes > 1:
        raise UserError(
            f"srun started {tasks} tasks, but trainer.num_nodes={nodes} needs one on each node. "
            f"Use srun --nodes={nodes} --ntasks-per-node=1."
        )
    return list(range(devices))


def _threads() -> int:
    """Count the cores this process may use, which on a cluster are fewer than the node has."""
    if given := os.environ.get("OMP_NUM_THREADS"):
        return int(given)
    limits = [psutil.cpu_count(logical=False), int(os.environ.get("SLURM_CPUS_PER_TASK", 0))]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    return min(filter(None, limits), default=1)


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
    from nat_lightning.training.cluster import first_slurm_node

    if "SLURM_STEP_NUM_TASKS" not in os.environ:
        say(f"warning: this job waits for {nodes} nodes, but srun did not start it on each.")
    given = os.environ.get
    hosts = given("SLURM_STEP_NODELIST") or given("SLURM_NODELIST") or "127.0.0.1"
    return {
        "NODE_RANK": os.environ["SLURM_NODEID"],
        "MASTER_ADDR": given("MASTER_ADDR") or first_slurm_node(hosts),
        "MASTER_PORT": given("MASTER_PORT") or str(15000 + int(given("SLURM_JOB_ID", 0)) % 10000),
    }
