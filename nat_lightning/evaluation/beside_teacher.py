"""Finds or makes a teacher's scores on the held-out set of its student."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from nat_lightning.base.terminal import say
from nat_lightning.evaluation.run import evaluate
from nat_lightning.evaluation.settings import EvaluationSettings
from nat_lightning.inference.external import ExternalSettings, is_ours
from nat_lightning.inference.model_paths import model_hash, run_behind
from nat_lightning.store.results import results_for
from nat_lightning.store.run_folder import RunFolder

_COMPARABLE = ("split", "test_set", "convention")


def beside_teacher(
    student: RunFolder, teacher: str, external: ExternalSettings, device: str
) -> list[dict[str, Any]]:
    """Return the teacher's results and the student's, with the rows of the student's last split.

    A teacher whose run was not scored on that text is scored now, in the student's folder.
    """
    own = student.read_results()
    row, scored = own["results"][-1], RunFolder(student.path / "teacher-scores")
    known = [scored.readable_results()]
    if is_ours(teacher) and (run := run_behind(Path(teacher))):
        known.insert(0, results_for(run, model_hash(Path(teacher))))
    theirs = next((each for each in known if each and _like(row, each)["results"]), None)
    if theirs is None:
        say(f"Scoring the teacher, in {scored.path}")
        settings = EvaluationSettings(
            teacher,
            str(scored.path),
            str(student.path),
            split=row["split"],
            ter=False,
            device=device,
        )
        record = asdict(settings) | asdict(external)
        theirs = evaluate(settings, external, {}, record).read_results()
    return [_like(row, theirs), _like(row, own)]


def _like(row: dict[str, Any], results: dict[str, Any]) -> dict[str, Any]:
    rows = [x for x in results["results"] if all(x[key] == row[key] for key in _COMPARABLE)]
    return results | {"results": rows}
