"""Runs steps of the study, and keeps their results: DATA=DIR RUNS=DIR python study/run.py NAME...

With no name, it lists the steps that have no result in the present format. Any number of these can
run side by side, but the speed steps need the machine to themselves. Rerunning one resumes it.
"""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from filelock import FileLock
from plan import STEPS
from study_results import RESULTS

from nat_lightning.data.distilled import RECORD, Distillation
from nat_lightning.evaluation.scores import Bleu
from nat_lightning.store.results import current_files
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.text.lines import read_lines

_RESAMPLES = 200


def run(name: str, is_named: bool = False) -> None:
    """Runs a step after those that it needs, and stores its results if new or asked for."""
    step, folder = STEPS[name], Path(os.environ["RUNS"], name)
    for other in step.needs:
        if not _is_finished(Path(os.environ["RUNS"], other)):
            run(other)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        program, *arguments = map(os.path.expandvars, shlex.split(step.command))
        subprocess.run([Path(sys.executable).with_name(program), *arguments], check=True)
        if is_named or not is_stored(name):
            store_results(folder, RESULTS / name, step.command)


def _is_finished(folder: Path) -> bool:
    """Whether a folder holds a finished run or a whole distilled corpus."""
    if (folder / RECORD).exists():
        return Distillation.read(folder).target_sha256 is not None
    return RunFolder(folder).read_status().get("state") == "finished"


def is_stored(name: str) -> bool:
    """Whether a step's results are stored, and not by a release with an older format."""
    paths = (RESULTS / name).rglob("*.json")
    versions = {json.loads(path.read_text(encoding="utf-8"))["version"] for path in paths}
    return bool(versions) or name.endswith("/distilled")


def store_results(folder: Path, destination: Path, command: str) -> None:
    """Copies a step's results to `destination`, adding its command and bootstrap scores."""
    for path in [*current_files(folder, "results.json"), *folder.glob("benchmark.json")]:
        document = json.loads(path.read_text(encoding="utf-8"))
        if document["format"] == "nat-lightning/results":
            for row in document["results"]:
                row["bleu_resampled"] = _resampled(path.parent, document, row)
        stored = destination / path.relative_to(folder)
        stored.parent.mkdir(parents=True, exist_ok=True)
        stored.write_text(compact({"command": command, **document}), encoding="utf-8")


def _resampled(folder: Path, document: dict[str, Any], row: dict[str, Any]) -> str:
    """Returns bootstrap BLEU scores, in hundredths above the row's own score.

    Every run draws the same sentences, so two runs can be compared in pairs without their text.
    """
    outputs, references = ([*read_lines(folder / row[key])] for key in ("hypotheses", "references"))
    about = row["convention"], document["target_language"], document["lowercase"]
    scores = Bleu(outputs, references, *about).resampled[:_RESAMPLES]
    return " ".join(str(round(100 * (score - row["bleu"]))) for score in scores)


def compact(document: dict[str, Any]) -> str:
    """Formats JSON with one line for each key, and one for each row of a list of objects."""

    def text(value: Any) -> str:
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return "[\n  " + ",\n  ".join(map(text, value)) + "\n ]"
        return json.dumps(value, ensure_ascii=False)

    return "{\n" + ",\n".join(f' "{key}": {text(each)}' for key, each in document.items()) + "\n}\n"


if __name__ == "__main__":
    names = sys.argv[1:]
    if unknown := [name for name in names if name not in STEPS]:
        sys.exit(f"error: there is no step {unknown[0]}. They are in study/plan.py.")
    if names and not {"DATA", "RUNS"} <= os.environ.keys():
        sys.exit("error: set DATA to the corpora's folder, and RUNS to one for the runs.")
    for name in names:
        run(name, is_named=True)
    for name in [] if names else STEPS:
        if not is_stored(name):
            print(name)
