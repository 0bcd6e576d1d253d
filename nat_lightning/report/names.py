"""Finds and renames the systems that a user names, and labels their decoding settings."""

import os.path
from collections.abc import Iterable, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

from nat_lightning.base.errors import UserError
from nat_lightning.report.runs import Run

# A model's name implies these.
_OUR_SEARCHES = (None, "mask_predict", "easy_first", "ctc", "dag", "beam", "threshold", "dag_beam")


def give_names(
    runs: list[Run],
    benchmarks: list[dict[str, Any]],
    analyses: list[dict[str, Any]],
    names: Sequence[tuple[str, str]],
) -> None:
    """Renames systems in place. Each of `names` is a model, system or folder, and its new name."""
    others = [(row, "system") for each in benchmarks for row in each["results"]]
    others += [(analysis, "name") for analysis in analyses]
    _name_runs(runs, names, [entry[key] for entry, key in others])
    # Benchmarks and analyses call a model after its folder.
    by_folder = {run.folder.path.name: run.given_name for run in runs if run.given_name}
    renamed = by_folder | dict(names)
    for entry, key in others:
        entry[key] = renamed.get(entry[key], entry[key])


def _name_runs(runs: list[Run], names: Sequence[tuple[str, str]], others: list[str]) -> None:
    own: list[tuple[Run, str]] = []
    for which, name in names:
        if not name.strip():
            raise UserError(f"--name {which} needs a name that is not blank.")
        if of_model := [run for run in runs if run.model == which]:
            for run in of_model:
                run.given_model_name = name
            continue
        meant = _runs_called(runs, which)
        if not meant and which not in others:
            raise UserError(f"--name {which} is not among the systems: {listed(runs, others)}.")
        _require_one_system(meant, f"--name {which}")
        own += [(run, name) for run in meant]
    # A system's other seeds take the name too, unless they have one of their own.
    for named, name in own:
        for run in runs:
            if (run.default_system, run.corpus) == (named.default_system, named.corpus):
                run.given_name = name
    for named, name in own:
        named.given_name = name
    _require_distinct([run for run in runs if run.document])


def system_called(runs: list[Run], which: str) -> str | None:
    """Finds the system that the user means by a name, a folder or a model."""
    if any(run.system == which for run in runs):
        return which
    if meant := _runs_called(runs, which):
        _require_one_system(meant, which)
        return meant[0].system
    # Among one model's systems, prefer one without distillation, and then the deepest decoder.
    of_model = sorted(
        (run for run in runs if which in (run.model, run.given_model_name)),
        key=lambda run: (bool(run.model_suffix), -(run.document["decoder_layers"] or 0)),
    )
    return of_model[0].system if of_model else None


def _runs_called(runs: list[Run], which: str) -> list[Run]:
    """Returns the runs whose system has this name by default, or else those in this folder."""
    named = [run for run in runs if run.default_system == which]
    if named or not which or any(run.model == which for run in runs):
        return named
    # Unlike Path's method, this leaves a name such as "~best" alone.
    folder = Path(os.path.expanduser(which)).resolve()  # noqa: PTH111
    inside = [run for run in runs if run.folder.path.is_relative_to(folder)]
    return [run for run in inside if run.folder.path == folder] or inside


def _require_one_system(runs: list[Run], which: str) -> None:
    scored = [run for run in runs if run.document]
    if len({run.default_system for run in scored}) > 1:
        raise UserError(f"{which} holds several systems. Give one of them: {listed(scored)}.")


def _require_distinct(runs: list[Run]) -> None:
    """Refuses one name for two systems, whose scores would be averaged as if they were seeds."""
    for first, second in combinations(runs, 2):
        may_meet = first.corpus == second.corpus or first.is_external or second.is_external
        is_shared = first.system == second.system and first.default_system != second.default_system
        if may_meet and is_shared:
            raise UserError(
                f"{first.default_system} and {second.default_system} would both be called "
                f"{first.system}. Give each a --name of its own."
            )


def listed(runs: list[Run], others: Sequence[str] = ()) -> str:
    """Lists the systems that an option may name."""
    return "; ".join(dict.fromkeys([*(run.default_system for run in runs), *others]))


def setting_label(row: dict[str, Any], beside: Iterable[dict[str, Any]] = ()) -> str:
    """Describes a row's decoding without its exit layer, as "T=4 m=3" or "beam=5".

    It says that repeats were kept only if a graph kept them, or a row `beside` it merged them.
    """
    short = {"iterations": "T", "length_beam": "m", "beam": "beam", "path": "path"}
    merging = (each["remove_repeats"] and not each["path"] for each in beside)
    usual: dict[str, object] = {
        "length_candidates": "window",
        "kept_scores": "recompute",
        "remove_repeats": bool(row["remove_repeats"] or row["path"] or any(merging)),
        "blank_penalty": 0,
        "length_penalty": 1.0,
        "threshold": None,
        "reranker": None,
    }
    words = [row["search"]] * (row["search"] not in _OUR_SEARCHES)
    words += [f"{letter}={row[key]}" for key, letter in short.items() if row[key] is not None]
    words += [
        f"{key}={row[key]}" for key, value in usual.items() if row.get(key) not in (None, value)
    ]
    words += [f"{key}={value}" for key, value in row["search_settings"].items()]
    return " ".join(words + ["oracle-length"] * bool(row.get("oracle_length")))


def decoding_label(row: dict[str, Any], beside: Iterable[dict[str, Any]] = ()) -> str:
    """Describes a row's decoding with its exit layer, which a teacher does not choose."""
    is_teacher = row["beam"] and not row["path"]
    return setting_label(row, beside) + ("" if is_teacher else f" L={row['layers']}")
