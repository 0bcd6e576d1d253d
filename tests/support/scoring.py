"""The toy test set, and nat-score's output for it."""

import json

from helpers import nat, write

from nat_lightning.data.toy import GRAMMAR, toy_pairs

SOURCES, REFERENCES = zip(*toy_pairs("test"), strict=True)


def score(*arguments):
    return json.loads(nat("score", *arguments, "--json").ok().out)


def write_outputs(folder):
    """Two systems' translations and the references."""
    choices = [each.english for each in GRAMMAR.sentences["test"]]
    return (
        write(folder / "first.txt", (each[0] for each in choices)),
        write(folder / "last.txt", (each[-1] for each in choices)),
        write(folder / "reference.txt", REFERENCES),
    )
