"""Streams lines through nat-translate, and prints its CPU time and memory as they come out.

    python benchmarks/streaming.py MODEL SOURCE [LINES]

SOURCE is repeated until there are LINES, by default a million.
"""

import subprocess
import sys
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryFile

import psutil
from shared import command, cpu_seconds, megabytes

from nat_lightning.text.lines import read_lines


def main(model: str, source: Path, count: int) -> None:
    """Translate `count` lines in one process, and report on it ten times."""
    with TemporaryFile() as text:
        text.writelines(f"{line}\n".encode() for line in islice(cycle(read_lines(source)), count))
        text.seek(0)
        with psutil.Popen(
            command("translate", model), stdin=text, stdout=subprocess.PIPE
        ) as process:
            number = 0
            for number, _ in enumerate(process.stdout, 1):
                # Mid-way through each tenth, since the process may be gone by the last line.
                if number % max(1, count // 10) == count // 20:
                    seconds, resident = cpu_seconds(process), megabytes(process)
                    print(f"{number:,} lines: {seconds:.1f} s, {resident:.0f} MB", flush=True)
    if number != count:
        sys.exit(f"{count:,} lines went in, and {number:,} came out.")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]) if len(sys.argv) > 3 else 1_000_000)
