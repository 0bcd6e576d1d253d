"""Translates held-out sets with every combination of decoding settings, and scores each."""

import time
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any
from urllib.parse import quote

from nat_lightning.base.errors import UserError
from nat_lightning.base.terminal import ProgressBar
from nat_lightning.evaluation.metrics import Metric
from nat_lightning.evaluation.scorer import BleuScorer
from nat_lightning.inference.backend import Backend
from nat_lightning.inference.decoding import checked_decoding, requested_search
from nat_lightning.inference.engine import Engine
from nat_lightning.search.decoding import Decoding


def expand_grid(model: Backend, grid: dict[str, Any], reranker: object = None) -> list[Decoding]:
    """List every combination of the settings in `grid`, checked against the model.

    Each value is one setting, a list of them, or None for the model's default.
    `layers: all` is every layer that the model was trained to translate from.
    """
    if grid.get("layers") == "all":
        grid = {**grid, "layers": [*model.exits] if model.card.early_exit else model.depth}
    axes = {name: value if isinstance(value, list) else [value] for name, value in grid.items()}
    if empty := [name for name, values in axes.items() if not values]:
        raise UserError(f"decode.{empty[0]} is an empty list.")
    points = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    # Where the grid has several searches, each drops the settings that only the others honour.
    keys = [requested_search(model, point).keys for point in points]
    honoured = {key for each in keys for key in each}
    points = [
        {name: value for name, value in point.items() if name in own or name not in honoured}
        for point, own in zip(points, keys, strict=True)
    ]
    return list(dict.fromkeys(checked_decoding(model, reranker, point) for point in points))


def evaluate_grid(
    engine: Engine,
    scorers: dict[str, BleuScorer],
    grid: list[Decoding],
    folder: Path,
    ter: bool,
    metrics: Sequence[Metric] = (),
) -> list[dict[str, Any]]:
    """Score each split with each setting, as one row. The scored text is written under `folder`."""
    rows: list[dict[str, Any]] = []
    with ProgressBar("Evaluating", len(scorers) * len(grid)) as bar:
        for (split, scorer), decoding in product(scorers.items(), grid):
            started = time.perf_counter()
            found = scorer.reading(engine).translate(scorer.sources_for(engine), decoding)
            seconds = round(time.perf_counter() - started, 3)
            settings = engine.model.declared_search(decoding).recorded(decoding)
            scored = scorer.scored([each.text for each in found], metrics, ter)
            passes = [each.passes for each in found if each.passes]
            rows.append(
                {
                    "split": split,
                    **settings,
                    "reranker": engine.reranker and engine.reranker.label,
                    **scored.written(folder, split, _file_tag(settings, decoding)),
                    "mean_passes": fmean(passes) if passes else None,
                    "seconds": seconds,
                }
            )
            bar.update(len(rows), "settings")
    return rows


def _file_tag(settings: dict[str, Any], decoding: Decoding) -> str:
    short = {"iterations": "T", "length_beam": "m", "layers": "L", "beam": "beam", "path": "path-"}
    tags = []
    usual_values = Decoding().flat()
    # The family's own search goes unnamed.
    for name, value in (settings | {"search": decoding.search} | decoding.options).items():
        usual = usual_values.get(name)
        if name == "search_settings":
            continue
        if value is not None and name in short:
            tags.append(f"{short[name]}{value}")
        elif value not in (None, usual):
            tags.append(name if value is True else f"{name}-{value}")
    return quote(".".join(tags), safe="")
