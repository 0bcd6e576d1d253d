"""Checks that training and translating work on this machine's GPU, and writes one report.

    python benchmarks/gpu_check.py                  # or: make gpu-check
    python benchmarks/gpu_check.py --device cpu     # a rehearsal, at sizes that suit a CPU

Each step in gpu_steps.py has a process of its own, so one that crashes or hangs stops no other.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from nat_lightning.base.cores import usable_cores

ROOT = Path(__file__).resolve().parent.parent
PRECISIONS = ("fp32", "bf16", "fp16")
# These have the machine to themselves.
TIMINGS = ["decoding-speed", "training-speed"]
# These run side by side. The slow ones, which compile, come last in case time runs out.
CHECKS = [
    *(f"train:{precision}" for precision in PRECISIONS),
    *("resume", "ddp", "ddp-failure"),
    *(f"tests:{path.stem}" for path in sorted(ROOT.glob("tests/gpu/test_*.py"), reverse=True)),
    *(f"train-compiled:{precision}" for precision in PRECISIONS),
]


@dataclass(frozen=True)
class Outcome:
    """How a step ended: passed, skipped, failed or out of time."""

    step: str
    state: str
    seconds: float
    figures: str
    output: str = ""  # the end of a failed step's messages

    @property
    def brief(self) -> str:
        """The first line of the figures."""
        return self.figures.partition("\n")[0]


def run_step(step: str, device: str, scratch: Path, deadline: float, threads: int) -> Outcome:
    """Run one step in a fresh process and folder, and end it at the deadline."""
    started, folder = time.monotonic(), scratch / step.replace(":", "-")
    if started >= deadline:
        return Outcome(step, "out of time", 0, "It was not started.")
    folder.mkdir()
    environment = os.environ | {"NAT_CACHE_DIR": str(scratch / "cache"), "NAT_TEST_DEVICE": device}
    for name in ("OMP_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS"):
        environment.setdefault(name, str(threads))
    command = [sys.executable, str(ROOT / "benchmarks/gpu_steps.py"), step]
    with (folder / "output.txt").open("w") as log:
        process = psutil.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        try:
            process.communicate(timeout=deadline - started)
            state = "failed"  # unless it left an outcome
        except subprocess.TimeoutExpired:
            state = "out of time"
            for each in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
    seconds = time.monotonic() - started
    if (folder / "outcome.json").exists():
        state, figures = json.loads((folder / "outcome.json").read_text())
        return Outcome(step, state, seconds, figures)
    lines = (folder / "output.txt").read_text(errors="replace").splitlines() or [""]
    return Outcome(step, state, seconds, lines[-1], "\n".join(lines[-60:]))


def report(outcomes: list[Outcome], device: str, seconds: float) -> str:
    """Write the outcomes as Markdown: a table of the steps, then whatever did not fit in it."""
    lines = [f"# GPU check of {date.today()}, on {device}, in {seconds:.0f} s", ""]
    if device == "cpu":
        lines += ["This is a rehearsal on the CPU. It says nothing about a GPU.", ""]
    lines += ["| Step | Result | Seconds | Figures |", "|---|---|--:|---|"]
    sections = []
    for each in outcomes:
        more = each.figures.removeprefix(each.brief)
        cells = each.step, each.state, f"{each.seconds:.0f}", each.brief.replace("|", r"\|")
        lines.append(f"| {' | '.join(cells)} |")
        if more or each.output:
            text = more.strip() or "\n".join(f"    {line}" for line in each.output.splitlines())
            sections += ["", f"## {each.step}", "", text]
    return "\n".join([*lines, *sections, ""])


def main() -> None:
    cores = usable_cores()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("steps", nargs="*", help=f"by default all of: {', '.join([*TIMINGS, *CHECKS])}")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--out", type=Path, default=Path("runs/gpu-check.md"), help="the report to write")
    add("--minutes", type=float, default=9.5, help="steps still running by then are ended")
    add("--jobs", type=int, default=min(8, max(1, cores // 2)), help="checks at a time")
    options = parser.parse_args()
    if unknown := set(options.steps) - {*TIMINGS, *CHECKS}:
        parser.error(f"there is no step {min(unknown)}")
    started, outcomes = time.monotonic(), []
    deadline = started + 60 * options.minutes
    options.out.parent.mkdir(parents=True, exist_ok=True)

    def run(steps: list[str], jobs: int, until: float) -> None:
        def one(step: str) -> Outcome:
            return run_step(step, options.device, Path(scratch), until, max(1, cores // jobs))

        with ThreadPoolExecutor(jobs) as pool:
            for each in pool.map(one, steps):
                print(f"{each.step}: {each.state}. {each.brief}", flush=True)
                outcomes.append(each)
                options.out.write_text(report(outcomes, options.device, time.monotonic() - started))

    def chosen(steps: list[str]) -> list[str]:
        return [step for step in steps if step in options.steps or not options.steps]

    with TemporaryDirectory() as scratch:
        run(["machine"], 1, deadline)
        if outcomes[0].state == "passed":  # or every other step would fail in the same way
            run(chosen(TIMINGS), 1, (started + deadline) / 2)
            run(chosen(CHECKS), options.jobs, deadline)
    print(f"The report is in {options.out}")
    sys.exit(any(each.state not in ("passed", "skipped") for each in outcomes))


if __name__ == "__main__":
    main()
