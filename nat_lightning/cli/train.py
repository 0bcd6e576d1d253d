"""nat-train: train a model, or resume one."""

from nat_lightning.launch.app import run_app
from nat_lightning.launch.train_job import run_job


def main() -> None:
    run_app("train", run_job)
