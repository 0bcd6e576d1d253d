"""Translates held-out sets with every combination of decoding settings, and scores each."""

import random
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any
from urllib.parse import quote

import numpy as np
import torch

from nat_lightning.base.errors import UserError
from nat_lightning.base.settings import listed
from nat_lightning.base.terminal import ProgressBar
from nat_lightning.evaluation.metrics import Metric
from nat_lightning.evaluation.scorer import BleuScorer
from nat_lightning.inference.backend import Backend
from nat_lightning.inference.decoding import checked_decoding, requested_search
from nat_lightning.inference.engine import Engine
from nat_lightning.search.decoding import Decoding
from nat_lightning.search.registry import declaration


def values_of(axis: Any) -> list[Any]:
    """Return the values on one axis of a grid, which may be written as a single value."""
    return axis if isinstance(axis, list) else [axis]


def _points(grid: dict[str, Any]) -> list[dict[str, Any]]:
    if empty := [name for name, axis in grid.items() if axis == []]:
        raise UserError(f"decode.{empty[0]} is an empty list.")
    return [dict(zip(grid, each, strict=True)) for each in product(*map(values_of, grid.values()))]


def expand_grid(model: Backend, grid: dict[str, Any], reranker: object = None) -> list[Decoding]:
    """List every combination of the settings in `grid`, checked against the model.

    Each value is one setting, a list of them, or None for the model's default.
    `layers: all` is every layer that the model was trained to translate from.
    """
    if grid.get("layers") == "all":
        grid = {**grid, "layers": [*model.exits] if model.card.early_exit else model.depth}
    points = _points(grid)
    # Where the grid has several searches, each drops the settings that only the others honour.
    keys = [requested_search(model, point).keys for point in points]
    honoured = {key for each in keys for key in each}
    points = [
        {name: value for name, value in point.items() if name in own or name not in honoured}
        for point, own in zip(points, keys, strict=True)
    ]
    return list(dict.fromkeys(checked_decoding(model, reranker, point) for point in points))


def own_grid(model: Backend, grid: dict[str, Any]) -> dict[str, Any]:
    """Cut a grid that several models share down to the searches and settings that one honours."""
    asked = filter(None, listed(grid.get("search")))
    names = [name for name in asked if model.searches.suits(declaration(name))]
    searches: dict[str, Any] = {"search": names or [model.card.decoding.search]}
    points = _points(grid | searches | {"layers": None})  # it chooses no search, and may be "all"
    honoured = {key for point in points for key in requested_search(model, point).keys}
    if len(model.exits) == 1:
        honoured.discard("layers")
    return {name: value for name, value in grid.items() if name in honoured} | searches


def evaluate_grid(
    engine: Engine,
    scorers: dict[str, BleuScorer],
    grid: list[Decoding],
    folder: Path,
    ter: bool,
    metrics: Sequence[Metric] = (),
    oracles: Sequence[bool] = (False,),
    seed: int = 1,
) -> list[dict[str, Any]]:
    """Score each split with each setting, as one row. The scored text is written under `folder`.

    `oracles` says whether the settings are tried with predicted lengths, the references', or both.
    """
    rows: list[dict[str, Any]] = []
    points = dict.fromkeys(
        (replace(decoding, length_beam=1) if is_oracle else decoding, is_oracle)
        for is_oracle, decoding in product(sorted(oracles), grid)
    )
    with ProgressBar("Evaluating", len(scorers) * len(points)) as bar:
        for split, scorer in scorers.items():
            reading, sources = scorer.reading(engine), scorer.sources_for(engine)
            targets = scorer.held_out.targets
            accuracy = reading.length_accuracy(sources, targets)
            for decoding, is_oracle in points:
                for set_seed in (random.seed, np.random.seed, torch.manual_seed):
                    set_seed(seed)  # for each row, which then does not depend on the others
                started, told = time.perf_counter(), targets if is_oracle else None
                found = reading.translate(sources, decoding, references=told)
                seconds = round(time.perf_counter() - started, 3)
                settings = engine.model.declared_search(decoding).recorded(decoding)
                settings["oracle_length"] = is_oracle
                scored = scorer.scored([each.text for each in found], metrics, ter)
                passes = [each.passes for each in found if each.passes]
                tag = _file_tag(engine.model, settings, decoding)
                rows.append(
                    {
                        "split": split,
                        **settings,
                        "reranker": engine.reranker and engine.reranker.label,
                        **scored.written(folder, split, tag),
                        "length_accuracy": accuracy,
                        "mean_passes": fmean(passes) if passes else None,
                        "seconds": seconds,
                    }
                )
                bar.update(len(rows), "settings")
    return rows


def _file_tag(model: Backend, settings: dict[str, Any], decoding: Decoding) -> str:
    short = {"iterations": "T", "length_beam": "m", "layers": "L", "beam": "beam", "path": "path-"}
    tags = []
    merges = model.predicts_length and model.card.decoding.remove_repeats
    usual = Decoding(remove_repeats=merges).flat() | {"oracle_length": False}
    # The family's own search goes unnamed.
    for name, value in (settings | {"search": decoding.search} | decoding.options).items():
        if value is not None and name in short:
            tags.append(f"{short[name]}{value}")
        elif name != "search_settings" and value not in (None, usual.get(name)):
            tags.append(name if value is True else f"{name}-{value}")
    return quote(".".join(tags), safe="")
