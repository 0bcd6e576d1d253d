"""Time and memory to prepare a WMT-sized corpus, and to reach the first update a second time.

    python benchmarks/preparation_scale.py SAMPLE.en SAMPLE.de PAIRS [OVERRIDE ...]

The corpus repeats the sample, giving each line one made-up word so that new words keep coming.
"""

import random
import string
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import psutil
from shared import command, megabytes

from nat_lightning.text.lines import read_pairs


def build_corpus(sample: list[tuple[str, str]], folder: Path, pairs: int) -> None:
    """Write a corpus with that many training pairs, by repeating the sample."""
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=7)) for _ in range(pairs // 3)]
    for split, count in (("train", pairs), ("valid", 200), ("test", 200)):
        with (folder / f"{split}.en").open("w") as en, (folder / f"{split}.de").open("w") as de:
            for source, target in islice(cycle(sample), count):
                word = rng.choice(words)
                en.write(f"{word} {source}\n")
                de.write(f"{word} {target}\n")


def time_first_update(folder: Path, name: str, overrides: list[str]) -> str:
    """Start a run, and describe its time and peak memory up to the first update."""
    arguments = [
        *("data=text", f"data.dir={folder}", "data.src=en", "data.tgt=de", "data.vocab_size=32000"),
        *(f"data.cache_dir={folder}/cache", f"run_dir={folder}/{name}", "size=tiny", *overrides),
    ]
    started, peak = time.perf_counter(), 0
    with psutil.Popen(command("train", "logger=csv", *arguments)) as run:
        while not (folder / name / "metrics.csv").exists():
            if run.poll() is not None:
                sys.exit("The run failed.")
            peak = max(peak, megabytes(run))
            time.sleep(0.1)
        seconds = time.perf_counter() - started
        run.terminate()
    return f"{name} start: {seconds:.1f} s to the first update, peak {peak / 1e3:.2f} GB"


if __name__ == "__main__":
    source_file, target_file, pair_count, *extra = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        build_corpus(
            list(read_pairs(Path(source_file), Path(target_file))), Path(scratch), int(pair_count)
        )
        for start in ("first", "second"):
            print(
                f"{int(pair_count):,} pairs, {time_first_update(Path(scratch), start, extra)}",
                flush=True,
            )
