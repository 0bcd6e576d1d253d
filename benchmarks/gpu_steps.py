"""The steps of gpu_check.py. Each returns its figures, and raises if the check fails."""

import json
import os
import platform
import random
import signal
import subprocess
import sys
import time
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch

from nat_lightning.base.terminal import reporting_errors
from nat_lightning.evaluation.results import describe_machine
from nat_lightning.inference.devices import choose_device, choose_precision
from nat_lightning.report.tables import speed_table
from nat_lightning.store.run_folder import RunFolder, read_metrics

ROOT = Path(__file__).resolve().parent.parent
DEVICE = os.environ.get("NAT_TEST_DEVICE", "cuda")
IS_REHEARSAL = DEVICE == "cpu"
UPDATES = 40 if IS_REHEARSAL else 200


class SkippedError(Exception):
    """This machine cannot run the step."""


class StopHalfway(pl.Callback):
    """Sends this process the signal with which a cluster preempts a job."""

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        if trainer.global_step == UPDATES // 2:
            signal.raise_signal(signal.SIGTERM)


class FailSecondRank(pl.Callback):
    """Fails on the second rank, while the first goes on into a collective."""

    def on_train_batch_start(self, trainer: pl.Trainer, *_: Any) -> None:
        if trainer.global_step == 2 and trainer.global_rank == 1:
            Path("failed").touch()
            raise RuntimeError("failed on purpose")


def machine() -> str:
    packages = ("nat-lightning", "torch", "pytorch-lightning")
    lines = [f"- Python {platform.python_version()} on {platform.platform()}"]
    lines += [f"- {name} {version(name)}" for name in packages]
    print(*lines, sep="\n", flush=True)  # so that the report has them if the card cannot be used
    device = choose_device(DEVICE)
    if not IS_REHEARSAL:
        lines.append(f"- CUDA {torch.version.cuda}")
        for index in range(torch.cuda.device_count()):
            card = torch.cuda.get_device_properties(index)
            size, capability = f"{card.total_memory / 1e9:.0f} GB", f"{card.major}.{card.minor}"
            lines.append(f"- cuda:{index}: {card.name}, {size}, compute capability {capability}")
        if (driver := Path("/proc/driver/nvidia/version")).exists():
            lines.append(f"- {driver.read_text().splitlines()[0]}")
    brief = f"{describe_machine(device)}; `auto` is {choose_precision('auto', device)}"
    return "\n".join([brief, *lines])


def decoding_speed() -> str:
    sentences, alone, repeats = (2, 1, 1) if IS_REHEARSAL else (500, 20, 2)
    _command(
        *("benchmark", "untrained=[layerglat,at]", "size=iwslt", *_paper_sized_corpus()),
        *("runtime=pytorch", f"device={DEVICE}", "decode.iterations=[1,10]", "decode.beam=[1,5]"),
        *(f"protocol.sentences={sentences}", f"protocol.latency_sentences={alone}"),
        *(f"protocol.repeats={repeats}", "protocol.threads=[1]", "protocol.batch_tokens=[8192]"),
        "run_dir=run",
    )
    benchmark = RunFolder(Path("run")).read_benchmark()
    one_pass, *_, beam = (row["latency"]["median_ms"] for row in benchmark["results"])
    table = speed_table(benchmark)
    rows = [table.headers, ["---"] * len(table.headers), *table.rows]
    brief = f"a sentence takes {one_pass:.1f} ms in one pass, and {beam:.1f} ms with beam 5"
    return "\n".join([brief, *(f"| {' | '.join(row)} |" for row in rows), "", table.note])


def training_speed() -> str:
    size, tokens, updates = ("tiny", 256, 6) if IS_REHEARSAL else ("iwslt", 8192, 60)
    shape = f"size={size}", f"data.tokens_per_update={tokens}", "recipe=paper"
    length = f"trainer.max_steps={updates}", f"trainer.log_every={updates // 2}"
    last = _train("run", *_paper_sized_corpus(), *shape, *length)[updates]
    return (
        f"LayerGLAT at size={size}, {tokens:,} tokens an update: "
        f"{last['speed/tokens_per_second']:,.0f} tokens/s in {last['speed/memory_gb']:.1f} GB"
    )


def train(precision: str, *overrides: str) -> str:
    if precision == "fp16" and IS_REHEARSAL:
        raise SkippedError("fp16 needs a GPU.")
    if precision == "bf16" and choose_precision("auto", torch.device(DEVICE)) != "bf16":
        raise SkippedError("This device has no native bf16.")
    return _learning(_train("run", f"trainer.precision={precision}", *overrides))


def train_compiled(precision: str) -> str:
    # A rehearsal traces the graphs, and spares the minutes of building C++.
    with torch.compiler.set_stance(force_backend="eager" if IS_REHEARSAL else None):
        return train(precision, "trainer.compile=true")


def resume() -> str:
    whole = _train("whole")
    _ends_with(128 + signal.SIGTERM, "+callbacks.stop._target_=gpu_steps.StopHalfway")
    resumed, update = _train("run"), UPDATES // 2 + 10
    assert f"Resuming from update {UPDATES // 2}:" in RunFolder(Path("run")).log.read_text()
    ours, theirs = (curves[update]["train/loss"] for curves in (resumed, whole))
    figures = f"loss {ours:.4f} at update {update}, and {theirs:.4f} without the stop"
    assert abs(ours - theirs) < 0.1 * theirs, figures  # a GPU's sums differ between runs
    return figures


def ddp() -> str:
    return _learning(_train("run", _two_devices()))


def ddp_failure() -> str:
    message = "error: Rank 1 failed: RuntimeError: failed on purpose"
    _ends_with(message, _two_devices(), "+callbacks.fail._target_=gpu_steps.FailSecondRank")
    seconds = time.time() - Path("failed").stat().st_mtime
    assert seconds < 30, f"The job took {seconds:.0f} s to end."
    return f"the job ended {seconds:.1f} s after its second rank failed"


def tests(name: str) -> str:
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    path = ROOT / f"tests/gpu/{name}.py"
    done = subprocess.run([*command, "--basetemp=tmp", path], stdout=subprocess.PIPE, text=True)
    print(done.stdout.rstrip())
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout.splitlines()[-1]


def _command(name: str, *arguments: str) -> None:
    """Run a command in this process. Of two values for one key, the later counts."""
    sys.argv = [f"nat-{name}", *{each.partition("=")[0]: each for each in arguments}.values()]
    import_module(f"nat_lightning.cli.{name}").main()


def _train(folder: str, *overrides: str) -> dict[int, dict[str, float]]:
    _command(
        *("train", "data=toy", "data.tokens_per_update=400", f"trainer.accelerator={DEVICE}"),
        *(f"trainer.max_steps={UPDATES}", f"trainer.validate_every={UPDATES}"),
        *("trainer.closing_validations=0", "trainer.log_every=10", "logger=csv", "callbacks=none"),
        *("decode.iterations=null", "decode.layers=null", f"run_dir={folder}", *overrides),
    )
    return read_metrics(RunFolder(Path(folder)).metrics)


def _ends_with(status: int | str, *overrides: str) -> None:
    try:
        _train("run", *overrides)
    except SystemExit as stop:
        if stop.code != status:
            raise
    else:
        raise AssertionError("The run did not stop.")


def _learning(curves: dict[int, dict[str, float]]) -> str:
    first, *_, last = (row for row in curves.values() if "train/loss" in row)
    figures = (
        f"loss {first['train/loss']:.2f} to {last['train/loss']:.2f} in {UPDATES} updates, "
        f"BLEU {last['val/bleu']:.1f}"
    )
    if "train/skipped_updates" in last:
        figures += f", {last['train/skipped_updates']:.0f} updates skipped"
    assert last["train/loss"] < 0.9 * first["train/loss"], figures
    return figures


def _two_devices() -> str:
    if not IS_REHEARSAL and torch.cuda.device_count() < 2:
        raise SkippedError("It needs two GPUs.")
    return "trainer.devices=2"


def _paper_sized_corpus() -> list[str]:
    """Write made-up sentences with about IWSLT14's length and vocabulary, and return their keys."""
    draw, folder = random.Random(0), Path("../corpus").resolve()
    syllables = [first + second for first in "bdfgklmnprstvz" for second in "aeiou"]
    words = ["".join(draw.choices(syllables, k=3)) for _ in range(8000)]
    folder.mkdir(exist_ok=True)
    for split, count in (("train", 5000), ("valid", 20), ("test", 20 if IS_REHEARSAL else 500)):
        lengths = [draw.randint(8, 32) for _ in range(count)]
        for language in ("de", "en"):
            lines = (" ".join(draw.choices(words, k=length)) + "\n" for length in lengths)
            (folder / f"{split}.{language}").write_text("".join(lines))
    languages = "data.src=de", "data.tgt=en"
    return ["data=text", f"data.dir={folder}", *languages, "data.vocab_size=10000"]


def main() -> None:
    name, *arguments = sys.argv[1].split(":")
    with reporting_errors():
        try:
            outcome = "passed", globals()[name.replace("-", "_")](*arguments)
        except SkippedError as reason:
            outcome = "skipped", str(reason)
    Path("outcome.json").write_text(json.dumps(outcome))


if __name__ == "__main__":
    main()
