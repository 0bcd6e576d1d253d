"""Prepares the data of the page's two viewers: sample translations, and attention maps."""

from difflib import SequenceMatcher
from itertools import groupby
from typing import Any

from nat_lightning.report.head_tables import Analysis
from nat_lightning.report.runs import Run


def attention_data(analysis: Analysis, sentences: list[dict[str, Any]]) -> dict[str, Any]:
    """Returns the data of the page's attention viewer."""
    shown = "attention", "layer", "head", "pass", "pattern", "confidence", "syntactic", "accuracy"
    shares = "diagonal_share", "vertical_share"
    heads = [*analysis["heads"], *analysis["decoder_heads"]]
    return {
        "name": analysis["name"],
        "baseline": analysis["baseline"],
        "heads": [{key: head[key] for key in shown + shares if key in head} for head in heads],
        "sentences": sentences,
    }


def sample_data(run: Run) -> list[dict[str, Any]]:
    """Returns a run's sample translations, with the output after each layer of each pass."""
    sentences = []
    for _, group in groupby(run.samples, lambda row: row["sentence"]):
        rows = list(group)
        stages = [
            {
                "pass": row["pass"],
                "layer": row["layer"],
                "words": mark_changed_words(before["output"], row["output"]),
            }
            for before, row in zip([rows[0], *rows], rows, strict=False)
        ]
        sentences.append(
            {"source": rows[0]["source"], "reference": rows[0]["reference"], "stages": stages}
        )
    return sentences


def mark_changed_words(before: str, after: str) -> list[tuple[str, bool]]:
    """Pairs each word of `after` with whether it differs from `before`."""
    words = after.split()
    blocks = SequenceMatcher(None, before.split(), words, autojunk=False).get_matching_blocks()
    kept = {index for _, start, size in blocks for index in range(start, start + size)}
    return [(word, index not in kept) for index, word in enumerate(words)]
