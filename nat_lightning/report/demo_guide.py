"""Tells a newcomer how to read the demo's table, and what to try next."""

import shlex
from contextlib import suppress

from nat_lightning.report.console_tables import read_samples
from nat_lightning.store.files import DamagedFileError
from nat_lightning.store.run_folder import RunFolder

_GUIDE = """
How to read the table:
  T           is the number of passes. Each one masks the least sure words and writes them again.
  m           is the number of output lengths that are tried.
  exit layer  is the decoder layer whose output is taken. The layers above it do not run.
  Each sentence has twelve right word orders and one reference, so no model can score 100.

Try next, after `. .venv/bin/activate` if you ran `make demo`:
  echo {sentence} | nat-translate {run} --iterations 4 --trace
  nat-report {run} --out {report}
  nat-train experiment=demo model=nat
docs/tutorial.md goes on from there."""


def print_guide(run: RunFolder) -> None:
    """Print the guide, with commands for this run and the sample that its passes help most."""
    sentence = "Die Frau findet nach der Schule ohne jede Hilfe in der Stadt einen Ball."
    with suppress(DamagedFileError, IndexError):  # a run may have no samples
        sentence = read_samples(run, most_improved=True)[0][0]["source"]
    words = {"sentence": sentence, "run": str(run.path), "report": f"{run.path}-report"}
    print(_GUIDE.format_map({name: shlex.quote(word) for name, word in words.items()}))
