"""What several of the benchmarks need."""

import sys
from pathlib import Path

import psutil

from nat_lightning.data.held_out import HeldOutSet
from nat_lightning.evaluation.scorer import BleuScorer
from nat_lightning.inference.engine import Engine
from nat_lightning.inference.loading import open_engine
from nat_lightning.store.run_folder import RunFolder


def command(name: str, *arguments: str) -> list[str]:
    """Return the command line of nat-`name`, as it is installed beside this Python."""
    return [str(Path(sys.executable).with_name(f"nat-{name}")), *arguments]


def cpu_seconds(process: psutil.Process) -> float:
    """Return the processor time that a process has used so far."""
    times = process.cpu_times()
    return times.user + times.system


def megabytes(process: psutil.Process) -> float:
    """Return a process's resident memory."""
    return process.memory_info().rss / 1e6


def engine_and_scorer(run: Path, split: str) -> tuple[Engine, BleuScorer]:
    """Load a run's model, and the scorer of one of its held-out sets."""
    engine = open_engine(run, "auto", "fp32")
    held_out = HeldOutSet.load(RunFolder(run).held_out(split))
    return engine, BleuScorer(held_out, engine.model.tokenizer.rules)
