"""Finds the systems that the user means in `--name`, `--baseline` and `--compare`."""

import os.path
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

from nat_lightning.base.errors import UserError
from nat_lightning.report.runs import Run
from nat_lightning.report.scores import Cell, Column, decoding_label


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
            raise UserError(f"--name {which} is not among the systems: {_listed(runs, others)}.")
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


def choose_baseline(columns: list[Column], requested: str | None) -> str | None:
    """Finds the system that `requested` names, or by default the first model's."""
    runs = _scored_runs(columns)
    if not runs:
        return None
    if meant := _system_called(runs, requested or runs[0].model):
        return meant
    raise UserError(f"--baseline {requested} is not among the finished systems: {_listed(runs)}.")


def choose_cell(column: Column, requested: str) -> Cell | None:
    """Finds the output that a system and any decoding settings name, as "cmlm T=4" does.

    Of several that match, it takes the one with the fewest other settings, and then the best.
    """
    words, runs = requested.split(" "), _scored_runs([column])
    for cut in range(len(words), 0, -1):
        if system := _system_called(runs, " ".join(words[:cut])):
            break
    else:
        return None
    wanted = set(filter(None, words[cut:]))
    matching = [
        cell
        for cell in column.cells
        if cell.run.system == system and wanted <= set(decoding_label(cell.row).split())
    ]
    return max(
        matching,
        key=lambda cell: (cell.is_full_depth, -cell.setting.count(" ") * bool(wanted), cell.mean()),
        default=None,
    )


def _scored_runs(columns: list[Column]) -> list[Run]:
    return [run for column in columns for cell in column.cells for run, _ in cell.by_seed.values()]


def _system_called(runs: list[Run], which: str) -> str | None:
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
        raise UserError(f"{which} holds several systems. Give one of them: {_listed(scored)}.")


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


def _listed(runs: list[Run], others: Sequence[str] = ()) -> str:
    return "; ".join(dict.fromkeys([*(run.default_system for run in runs), *others]))
