"""Tabulates head analyses: each model's probes and pruning, and comparisons across models."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from nat_lightning.report.table_files import Numbers, Table

Analysis = dict[str, Any]

COMPARISONS = ("coreference_heads", "svo_heads", "head_functions")  # the tables across models
_TOP = 10
_PATTERNS = ("diagonal", "vertical", "both", "other")
_HELD_OUT = ["Best head", "Accuracy", "Fixed offset", "Untrained", "Beats both by 0.1"]
_HELD_OUT_NOTE = (
    "The best head, offset and untrained head are chosen on half of the sentences and scored on "
    "the other half, with 95% intervals."
)


def by_inputs(analyses: list[Analysis]) -> dict[str, list[Analysis]]:
    """Groups the analyses that read the same sentences, and so can be compared."""
    groups = defaultdict(list)
    for analysis in analyses:
        groups[", ".join(analysis["inputs"]) or "validation sentences"].append(analysis)
    return groups


def head_tables(analyses: list[Analysis]) -> Iterator[Table]:
    """Yields comparisons of the models that read the same inputs, then each model's own tables."""
    for inputs, group in by_inputs(analyses).items():
        yield _comparison(group, "coreference", "Coreference", inputs)
        yield _comparison(group, "svo", "Subject-verb-object", inputs)
        yield _functions(group, inputs)
    for analysis in analyses:
        yield from (_probes(analysis), _top_heads(analysis), _pruning(analysis))


def _about(analysis: Analysis) -> tuple[str, str]:
    return analysis["name"], "{model} {depth}".format(**analysis)


def _held_out(summary: dict[str, Any]) -> list[str]:
    if (found := summary["held_out"]) is None:
        return ["too few sentences", "", "", "", ""]
    scores = []
    for name in ("best", "baseline", "untrained"):
        value, low, high = (f"{x:.2f}" for x in (found[name]["accuracy"], *found[name]["interval"]))
        scores.append(Numbers(f"{value} ({low}-{high})", value=value, low=low, high=high))
    scores[1] = _at(scores[1], found["baseline"]["offset"])
    return [_name(found["best"]), *scores, "yes" if found["syntactic"] else "no"]


def _at(score: Numbers, offset: int) -> Numbers:
    return Numbers(f"{score} at {offset:+}", **score.parts or {"value": score}, at=f"{offset:+}")


def _name(head: dict[str, Any]) -> str:
    return "L{layer} H{head}".format(**head)


def _bins(summary: dict[str, Any]) -> list[str]:
    untrained = summary["untrained_bins"]
    return [_with_bracket(n, "untrained", untrained[name]) for name, n in summary["bins"].items()]


def _with_bracket(count: int, name: str, other: int) -> Numbers:
    return Numbers(f"{count} ({other})", value=str(count), **{name: str(other)})


def _comparison(group: list[Analysis], relation: str, title: str, inputs: str) -> Table:
    rows = [
        [*_about(each), *_held_out(found), *_bins(found)]
        for each in group
        if (found := each["relations"].get(relation))
    ]
    headers = ["Run", "Model", *_HELD_OUT, "Heads at 0", "Under 0.1", "0.1 or more"]
    note = f"{_HELD_OUT_NOTE} Counts in brackets are before training."
    return Table(f"{relation}_heads", f"{title}: {inputs}", headers, rows, note, subject=inputs)


def _most_important(analysis: Analysis) -> list[dict[str, Any]]:
    ranked = [head for head in analysis["heads"] if head["importance"] is not None]
    return sorted(ranked, key=lambda head: -head["importance"])[:_TOP]


def _functions(group: list[Analysis], inputs: str) -> Table:
    rows = []
    for analysis in group:
        top = _most_important(analysis)
        patterns = Counter(head["pattern"] for head in top)
        finding = [
            _with_bracket(
                sum(head["accuracy"][relation] >= 0.1 for head in top),
                "beating the offset",
                sum(relation in head["syntactic"] for head in top),
            )
            if relation in analysis["relations"]
            else ""
            for relation in ("coreference", "svo")
        ]
        syntactic = str(sum(bool(head["syntactic"]) for head in top))
        counts = [*(str(patterns[pattern]) for pattern in _PATTERNS), *finding, syntactic]
        rows += [[*_about(analysis), *counts]] if top else []
    headers = ["Run", "Model", *(each.capitalize() for each in _PATTERNS)]
    shares = " or ".join(dict.fromkeys(f"{each['pattern_share']:.0%}" for each in group))
    note = (
        f"A head has a pattern if {shares} of words follow it. "
        "Coreference and SVO count heads with an accuracy of 0.1 or more and, in brackets, those "
        "that beat the fixed offset by 0.1. Syntactic ones do so on some relation."
    )
    title = f"Functions of the {_TOP} most important encoder heads: {inputs}"
    headers += ["Coreference", "SVO", "Syntactic"]
    return Table("head_functions", title, headers, rows, note, subject=inputs)


def _probes(analysis: Analysis) -> Table:
    rows = [
        [relation, str(summary["examples"]), *_held_out(summary)]
        for relation, summary in analysis["relations"].items()
    ]
    skipped = "; ".join(f"{count:,} {what}" for what, count in analysis["skipped"].items())
    note = f"{_HELD_OUT_NOTE} {analysis['sentences']:,} sentences. Skipped: {skipped or 'nothing'}."
    headers = ["Relation", "Examples", *_HELD_OUT]
    title = f"Probes: {analysis['name']}"
    return Table("probes", title, headers, rows, note, 1, analysis["name"])


def _top_heads(analysis: Analysis) -> Table:
    rows = [
        [
            *(_name(head), head["pattern"], ", ".join(head["syntactic"])),
            *(f"{head['importance']:.3g}", f"{head['confidence']:.2f}"),
            _at(Numbers(f"{head['offset_share']:.2f}"), head["offset"]),
            "" if head["rare_word"] is None else f"{head['rare_word']:.2f}",
            *(f"{head['diagonal_share']:.2f}", f"{head['vertical_share']:.2f}"),
        ]
        for head in _most_important(analysis)
    ]
    headers = ["Head", "Pattern", "Syntactic", "Importance", "Confidence", "Offset", "Rare word"]
    headers += ["Diagonal share", "Vertical share"]
    chance = analysis["rare_word_baseline"]
    note = "" if chance is None else f"Guessing finds the rare word {chance:.2f} of the time."
    title = f"Most important encoder heads: {analysis['name']}"
    return Table("top_heads", title, headers, rows, note, 3, analysis["name"])


def _pruning(analysis: Analysis) -> Table:
    pruning = analysis["pruning"] or {"curve": []}
    rows = [
        [
            *(str(point["removed"]), f"{point['bleu']:.2f}"),
            f"{fmean(point['random_bleu']):.2f}" if point["random_bleu"] else "",
            Numbers(f"{point['parameters']:,}", value=str(point["parameters"])),
            f"{point['sentences_per_second']:.0f}",
        ]
        for point in pruning["curve"]
    ]
    headers = ["Heads removed", "BLEU", "At random", "Weights", "Sentences/s"]
    note = (
        "Of {heads} heads, by {method}, on {split}: {signature}. pruned/ lacks {saved}. "
        "Each speed is from one run: compare speeds with nat-benchmark."
    )
    title, note = f"Pruning: {analysis['name']}", note.format(**pruning) if rows else ""
    return Table("pruning", title, headers, rows, note, 0, analysis["name"])
