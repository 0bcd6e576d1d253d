"""A few CoNLL-U sentences, and a way to read them."""

from collections import Counter

from nat_lightning.analysis.sentences import read_treebank


def row(name, form, head="_", relation="_", misc="_"):
    return "\t".join([str(name), form, "_", "_", "_", "_", str(head), relation, "_", misc])


TREES = [
    "# newdoc id = a",
    "# global.Entity = GRP-etype",
    row(1, "Der", 3, "det", "Entity=(1-animal"),
    row(2, "alte", 3, "amod"),
    row(3, "Hund", 4, "nsubj", "Entity=1)"),
    row(4, "sieht", 0, "root"),
    row(5, "sich", 4, "obj", "Entity=(1-animal)"),
    row("6-7", "im"),
    row(6, "in", 8, "case"),
    row(7, "dem", 8, "det", "Entity=(2-place"),
    row(8, "See", 4, "obl", "SpaceAfter=No"),
    row(9, ".", 4, "punct"),
    "",
    row(1, "Er", 2, "nsubj:pass", "Entity=(1-animal)2)"),
    row(2, "ruht", 0, "root"),
    row("2.1", "er", misc="Entity=(1-animal)"),
]


def read(path, relations=("nsubj", "amod")):
    skipped = Counter()
    return list(read_treebank(path, relations, skipped)), skipped
