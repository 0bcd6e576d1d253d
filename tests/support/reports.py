"""Runs whose outputs and scores are made up, for reports whose right answers are known."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
from helpers import ROOT, results, write

from nat_lightning.evaluation.scores import Bleu

RELEASED = ROOT / "tests/released/0.1.0"
REFERENCES = (RELEASED / "run/references/test.txt").read_text().splitlines()
TEST_SET = "text-de-en-test-sacrebleu"
MANY = [" ".join(f"w{(7 * i + j) % 50}" for j in range(6 + i % 12)) for i in range(200)]


def cut(words):
    """The references without their last words."""
    return [" ".join(line.split()[:-words]) for line in REFERENCES]


def noisy(wrong, seed=0):
    """`MANY` with about this share of its words wrong. One seed spoils the same words first."""
    random = np.random.default_rng(seed).random
    return [" ".join("x" if random() < wrong else word for word in line.split()) for line in MANY]


def make_run(folder, model, *outputs, curves=None, training=(), **settings):
    """A run with a row for each pair of translations and changes to the row."""
    folder, document = Path(folder), results(RELEASED / "run")
    references = MANY if len(outputs[0][0]) == len(MANY) else REFERENCES
    if references is REFERENCES:
        shutil.copytree(RELEASED / "run/held_out", folder / "held_out")
    write(folder / "references/test.txt", references)
    rows = []
    for number, (lines, changes) in enumerate(outputs):
        bleu, path = Bleu(lines, references), f"hypotheses/{number}.txt"
        write(folder / path, lines)
        interval = bleu.score - 1, bleu.score + 1
        scores = {"bleu": bleu.score, "bleu_interval": interval, "sentences": len(lines)}
        rows.append(document["results"][0] | scores | {"hypotheses": path} | changes)
    document["trained_with"] |= {"data.distilled": None, **settings}
    document["training"] |= dict(training)
    write(folder / "results.json", [json.dumps(document | {"model": model, "results": rows})])
    if curves:
        columns = [",".join(map(str, row)) for row in zip(*curves.values(), strict=True)]
        write(folder / "metrics.csv", [",".join(curves), *columns])


def table(pattern):
    """The rows of the one CSV file that matches."""
    (path,) = Path().glob(pattern)
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
