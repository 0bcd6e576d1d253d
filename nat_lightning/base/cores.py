"""How many cores a process may use, which in a container or a job is fewer than it can see."""

import os
from contextlib import suppress
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")
# The files that hold the quota and its period, in versions 2 and 1 of cgroups.
_QUOTAS = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])


def usable_cores(most: int | None = None) -> int:
    """Return OMP_NUM_THREADS, or else the least of `most`, affinity, SLURM's share and a quota."""
    if asked := _count_in("OMP_NUM_THREADS"):
        return asked
    limits = most, _visible_cores(), _count_in("SLURM_CPUS_PER_TASK"), _quota()
    return min(filter(None, limits))


def keep_within_quota() -> None:
    """Limit the threads of libraries that are yet to be imported, since they ignore a quota."""
    if (quota := _quota()) and quota < _visible_cores():
        os.environ["OMP_NUM_THREADS"] = str(usable_cores())


def _visible_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _count_in(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0


def _quota() -> int | None:
    """Read the limit that `docker run --cpus` sets, rounded down."""
    for names in _QUOTAS:
        with suppress(OSError, ValueError):  # without a limit, the quota is "max" or -1
            quota, period = map(int, " ".join((CGROUP / n).read_text() for n in names).split())
            return max(1, quota // period) if quota > 0 else None
    return None
