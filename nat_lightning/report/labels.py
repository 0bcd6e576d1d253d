"""Short names for the decoding in a row of results."""

from typing import Any


def setting_label(row: dict[str, Any]) -> str:
    """All but the exit layer: "T=4 m=3", or "beam=5"."""
    short = {"iterations": "T", "length_beam": "m", "beam": "beam", "path": "path"}
    usual: dict[str, object] = {
        "length_candidates": "window",
        "kept_scores": "recompute",
        "remove_repeats": row["path"] is not None,
        "blank_penalty": 0,
        "length_penalty": 1.0,
        "reranker": None,
    }
    words = [f"{letter}={row[key]}" for key, letter in short.items() if row[key] is not None]
    words += [f"{key}={row[key]}" for key, value in usual.items() if row[key] not in (None, value)]
    return " ".join(words)


def decoding_label(row: dict[str, Any]) -> str:
    return setting_label(row) + ("" if row["beam"] else f" L={row['layers']}")
