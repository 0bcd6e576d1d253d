"""The tiny checkpoints that fairseq wrote, and what it translates with them."""

import json
from functools import cache

from helpers import ROOT

from nat_lightning.convert.from_fairseq import import_checkpoint
from nat_lightning.inference.engine import Engine

FOLDER = ROOT / "tests/fairseq_models"
_EXPECTED = json.loads((FOLDER / "expected.json").read_text())
SOURCE, MODELS = _EXPECTED["source"], _EXPECTED["models"]


@cache
def imported(name):
    return import_checkpoint(FOLDER / f"{name}.pt", FOLDER / MODELS[name]["dictionaries"])


def on_subwords(model):
    return Engine(model, source_form="segmented", target_form="segmented")
