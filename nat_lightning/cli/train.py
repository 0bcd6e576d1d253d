"""nat-train: train a model, or resume one."""

from nat_lightning.launch.app import Invocation, run_app
from nat_lightning.launch.sweeps import Sweep, Task


def main() -> None:
    run_app("train", _train, run_sweep=_experiment)


def _train(invocation: Invocation) -> float:
    from nat_lightning.launch.train_job import run_job  # which imports torch, as --help must not

    return run_job(invocation)


def _experiment(sweep: Sweep, task: Task) -> None:
    from nat_lightning.launch.train_job import run_experiment

    run_experiment(sweep, task)
