"""Kills a run with SIGKILL at random moments, and compares its end with an undisturbed run's.

    python benchmarks/kill_and_resume.py [KILLS]

Every other kill lands while a checkpoint is being written.
"""

import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from shared import command

from nat_lightning.store.run_folder import read_metrics


def overrides(folder: Path, steps: int) -> list[str]:
    """Return the arguments with which nat-train trains the toy model in `folder`."""
    return [
        *(f"run_dir={folder}", f"trainer.max_steps={steps}", "data.tokens_per_update=200"),
        *("trainer.save_every=4", "trainer.log_every=2", "logger=csv", "callbacks=none"),
        *("decode.iterations=1", "decode.layers=null"),
    ]


def kill_once(folder: Path, steps: int, during_save: bool, rng: random.Random) -> bool:
    """Start or resume the run, kill it, and return whether it left a partial checkpoint."""

    def partial_files() -> set[tuple[str, int]]:
        try:
            return {(p.name, p.stat().st_mtime_ns) for p in folder.glob("checkpoints/*.partial")}
        except FileNotFoundError:
            return set()

    def logged_at() -> int:
        metrics = folder / "metrics.csv"
        return metrics.stat().st_mtime_ns if metrics.exists() else 0

    stale, before = partial_files(), logged_at()
    with subprocess.Popen(
        command("train", *overrides(folder, steps)),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as run:
        while run.poll() is None and logged_at() == before:
            time.sleep(0.005)
        time.sleep(rng.uniform(0, 0.4))
        while during_save and run.poll() is None and not partial_files() - stale:
            pass
        if run.poll() is not None:
            raise RuntimeError(
                f"The run ended, with status {run.returncode}, before it was killed."
            )
        run.kill()
    return bool(partial_files() - stale)


def outcome(folder: Path) -> tuple[bytes, list[str], dict[int, dict[str, float]]]:
    """Return the weights, the steps in metrics.csv, and every curve except the timings."""
    steps = [line.partition(",")[0] for line in (folder / "metrics.csv").read_text().splitlines()]
    curves = {
        step: {name: value for name, value in row.items() if not name.startswith("speed/")}
        for step, row in read_metrics(folder / "metrics.csv").items()
    }
    return (folder / "model" / "model.safetensors").read_bytes(), steps, curves


def run_to_end(arguments: list[str]) -> None:
    """Run nat-train in a process of its own."""
    subprocess.run(command("train", *arguments), check=True, capture_output=True)


def compare(
    root: Path, kills: int, finish: Callable[[list[str]], None] = run_to_end
) -> tuple[bool, int]:
    """Return whether a killed run ends as an undisturbed one does, and how many saves were cut."""
    steps, rng = 20 * (kills + 1), random.Random(0)
    torn = sum(kill_once(root / "killed", steps, index % 2 == 1, rng) for index in range(kills))
    for name in ("killed", "undisturbed"):
        finish(overrides(root / name, steps))
    return outcome(root / "killed") == outcome(root / "undisturbed"), torn


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 20
    with tempfile.TemporaryDirectory() as scratch:
        identical, torn_saves = compare(Path(scratch), count)
    print(f"{count} kills, {torn_saves} of them during a save")
    print(f"weights and metrics.csv: {'identical' if identical else 'DIFFERENT'}")
    sys.exit(not identical)
