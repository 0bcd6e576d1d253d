"""Writes the labels for a row of results: its decoding setting, exit layer and scores."""

from typing import Any

# A model's name implies these. Results of format version 1 name no search.
_OUR_SEARCHES = (None, "mask_predict", "easy_first", "ctc", "dag", "beam", "threshold", "dag_beam")


def setting_label(row: dict[str, Any]) -> str:
    """Describes a row's decoding without its exit layer, as "T=4 m=3" or "beam=5"."""
    short = {"iterations": "T", "length_beam": "m", "beam": "beam", "path": "path"}
    usual: dict[str, object] = {
        "length_candidates": "window",
        "kept_scores": "recompute",
        "remove_repeats": row["path"] is not None,
        "blank_penalty": 0,
        "length_penalty": 1.0,
        "threshold": None,
        "reranker": None,
    }
    words = [f"{letter}={row[key]}" for key, letter in short.items() if row[key] is not None]
    words += [
        f"{key}={row[key]}" for key, value in usual.items() if row.get(key) not in (None, value)
    ]
    if row.get("search") not in _OUR_SEARCHES:
        words.insert(0, row["search"])
    words += [f"{key}={value}" for key, value in row.get("search_settings", {}).items()]
    return " ".join(words)


def decoding_label(row: dict[str, Any]) -> str:
    """Describes a row's decoding with its exit layer, which a teacher does not choose."""
    is_teacher = row["beam"] and not row["path"]
    return setting_label(row) + ("" if is_teacher else f" L={row['layers']}")


def exit_layer(row: dict[str, Any]) -> str:
    """Writes a row's exit layer. A system from elsewhere has none."""
    return str(row["layers"] or "")


def metric_label(score: float) -> str:
    """Writes a metric's score, whose scale may end at 1 or at 100."""
    return f"{score:.4f}" if abs(score) < 10 else f"{score:.2f}"
