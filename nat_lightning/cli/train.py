"""nat-train: train a model, or resume one."""

from collections.abc import Iterator
from contextlib import contextmanager

from nat_lightning.launch.app import Invocation, run_app
from nat_lightning.launch.sweeps import Sweep


def main() -> None:
    run_app("train", _train, around_sweep=_experiment)


def _train(invocation: Invocation) -> float:
    from nat_lightning.launch.train_job import run_job  # which imports torch, as --help must not

    return run_job(invocation)


@contextmanager
def _experiment(sweep: Sweep) -> Iterator[None]:
    from nat_lightning.launch.train_job import experiment

    with experiment(sweep):
        yield
