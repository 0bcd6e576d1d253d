"""How `launcher=parallel` shares a machine's GPUs, and how many `launcher=slurm` asks for."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from hydra.core.hydra_config import HydraConfig

from nat_lightning.base.errors import UserError
from nat_lightning.config.schema import section
from nat_lightning.training.settings import TrainerSettings

_VISIBLE = "CUDA_VISIBLE_DEVICES"


def parallel_jobs(accelerator: str) -> int:
    """Return the default number of jobs at a time: one for each GPU, or two on the CPU."""
    return len(_visible_gpus(accelerator)) or 2


def slurm_gpus(accelerator: str, devices: Any) -> int | None:
    """Count the GPUs to ask for on each node. `devices=auto` asks for one, and uses all it gets."""
    if accelerator == "cpu":
        return None
    if isinstance(devices, int):
        return devices
    return 1 if isinstance(devices, str) else int(max(devices)) + 1


@contextmanager
def own_gpus(config: dict[str, Any]) -> Iterator[None]:
    """Under `launcher=parallel`, let the processes that a job starts see only GPUs of its own."""
    state, settings = HydraConfig.get(), section(TrainerSettings, config, "trainer")
    is_shared = "joblib" in state.launcher._target_ and not isinstance(settings.devices, list)
    if not (is_shared and (gpus := _visible_gpus(settings.accelerator))):
        yield
        return
    locks = Path(state.sweep.dir).expanduser() / ".gpus"
    before = os.environ.get(_VISIBLE)
    with reserved(gpus, settings.requested_devices or 1, state.launcher.n_jobs, locks) as own:
        os.environ[_VISIBLE] = ",".join(own)
        try:
            yield
        finally:  # the launcher gives this process another job
            del os.environ[_VISIBLE]
            os.environ.update({} if before is None else {_VISIBLE: before})


@contextmanager
def reserved(gpus: list[str], count: int, jobs: int, locks: Path) -> Iterator[list[str]]:
    """Wait for `count` of the GPUs, and hold them. Jobs share only if they outnumber the cards."""
    if count > len(gpus):
        raise UserError(f"That needs {count} GPUs, but this machine has {len(gpus)}.")
    locks.mkdir(parents=True, exist_ok=True)
    places = list(product(range(max(1, math.ceil(jobs / len(gpus)))), range(len(gpus))))
    own: list[int] = []
    with ExitStack() as held:
        # One job gathers at a time, so that two never hold half of what each needs.
        with FileLock(locks / "queue.lock"):
            while True:
                for seat, card in places:
                    if len(own) < count and card not in own:
                        with suppress(Timeout):
                            held.enter_context(FileLock(locks / f"{card}.{seat}.lock", timeout=0))
                            own.append(card)
                if len(own) == count:
                    break
                time.sleep(0.2)
        yield [gpus[card] for card in sorted(own)]


def _visible_gpus(accelerator: str) -> list[str]:
    """Return the GPUs that jobs may use, by the names that CUDA_VISIBLE_DEVICES takes."""
    if accelerator == "cpu":
        return []
    from nat_lightning.inference.devices import count_gpus

    count = count_gpus(accelerator)
    if _VISIBLE in os.environ:
        return [name.strip() for name in os.environ[_VISIBLE].split(",")[:count]]
    return list(map(str, range(count)))
