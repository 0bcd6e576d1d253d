"""What a release's stored files give when used, to record and to compare."""

from itertools import compress

import torch
from helpers import nat

from nat_lightning import Translator
from nat_lightning.report.head_tables import head_tables
from nat_lightning.report.runs import find_analyses, find_benchmarks, find_runs
from nat_lightning.report.scores import gather
from nat_lightning.report.tables import detail_table, speed_table

SENTENCES = ["Der Hund sieht die Katze.", "Im Garten gibt die Frau dem Kind einen Apfel nicht."]
RECORDED_AS = {
    "scores": "details_1",
    "speed": "speed",
    "head_functions": "slides_functions_1",
    "top_heads": "top_heads_1",
    "pruning": "pruning_1",
}


def translations(model):
    return [[each.text, each.score] for each in Translator.load(model).translate_scored(SENTENCES)]


def tables(folder):
    (column,) = gather(find_runs([folder / "run"]))
    found = [
        detail_table(column),
        speed_table(*find_benchmarks([folder / "benchmark"])),
        *head_tables([analysis for analysis, _ in find_analyses([folder / "analysis"])]),
    ]
    return {RECORDED_AS[table.name]: _first_columns(table) for table in found if table.rows}


def _first_columns(table):
    """The rows without the columns that were added after the first release."""
    added = "Device", "95% interval", "Diagonal share", "Vertical share"
    kept = [header not in added for header in table.headers]
    return [list(compress(row, kept)) for row in table.rows]


def resume(overrides):
    """Three more updates, which need the optimiser's state as well as the weights."""
    more = ("trainer.max_steps=103", "data.cache_dir=empty")
    assert "Resuming from update 100" in nat("train", *overrides, *more).ok().err
    state = torch.load("run/checkpoints/last.ckpt", weights_only=True)["state_dict"]
    return {name: round(float(weight.sum()), 5) for name, weight in state.items()}
