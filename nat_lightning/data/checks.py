"""Checks of the text itself, which refuse data that would train or score the wrong thing."""

import html
import re
import shlex
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from statistics import fmean

from nat_lightning.base.errors import UserError
from nat_lightning.data.formats.columns import are_numbers
from nat_lightning.data.formats.source import Pair, PairSource
from nat_lightning.data.splits import Corpus
from nat_lightning.text.languages import base_language, language_probabilities
from nat_lightning.text.listed_pieces import CONTINUES, join_pieces, piece_marker
from nat_lightning.text.normalization import comparison_key

_JUDGED_PAIRS, _JUDGED_CHARACTERS = 100, 300
_SURE = 0.9  # the probability of each side's language, all its sentences taken together
_MOST = 0.8  # of the pairs, so that a corpus which mixes both directions passes
_STRETCHES, _LEAST_VOTES, _STRETCH_LINES = 10, 20, 200
_AGREEING = 0.65  # of the votes, where chance gives half


def require_right_sides(corpus: Corpus) -> None:
    """Refuse a corpus with a file whose side is numbers, or whose languages are clearly swapped."""
    for source in corpus.sources:
        if source.is_trusted or not (sample := source.survey.sample[:_JUDGED_PAIRS]):
            continue
        languages = source.reading.languages
        sides = [_as_prose(side) for side in zip(*sample, strict=True)]
        for side in (0, 1):
            if are_numbers(sides[side]):
                _refuse_numbers(source, side, sides[side][0])
        if is_swapped(sides[0], sides[1], languages):
            raise UserError(
                f"{source.name} has its languages swapped: data.src is {languages[0]}, but the "
                f"sources are in {languages[1]}, as in {sides[0][0][:60]!r}, and the targets are "
                f"in {languages[0]}. {_how_to_swap(source)}"
            )


def _as_prose(lines: Sequence[str]) -> list[str]:
    """Undo subwords and Moses's escapes, which would mislead the identifier."""
    lines = [line[:_JUDGED_CHARACTERS] for line in lines]
    marker = piece_marker(lines) or CONTINUES
    return [html.unescape(join_pieces(line, marker)) for line in lines]


def _refuse_numbers(source: PairSource, side: int, example: str) -> None:
    language = source.reading.languages[side]
    if source.fields:
        raise UserError(
            f"{source.name}: the column {source.fields[side]}, read as {language}, holds numbers "
            f"or keys such as {example}. Name the two columns of text with "
            "'data.fields=[SOURCE,TARGET]'."
        )
    # Two files under invented codes may well be a task about numbers.
    if base_language(language) in language_probabilities(example):
        raise UserError(
            f"{source.files[side]} holds numbers or keys such as {example}, not {language} text."
        )


def is_swapped(sources: Sequence[str], targets: Sequence[str], languages: Pair) -> bool:
    """Tell whether the sources are clearly in the target language, and the reverse."""
    src, tgt = map(base_language, languages)
    found = [language_probabilities("\n".join(side)) for side in (sources, targets)]
    if src == tgt or min(found[0].get(tgt, 0), found[1].get(src, 0)) < _SURE:
        return False
    votes = [
        source[tgt] * target[src] > source[src] * target[tgt]
        for source, target in zip(
            map(language_probabilities, sources), map(language_probabilities, targets), strict=True
        )
        if source != target
    ]
    return sum(votes) > _MOST * len(votes)


def _how_to_swap(source: PairSource) -> str:
    if source.fields is None:
        others = ", and those of their indexes and dictionaries" * source.from_ids
        return f"Exchange the names of {source.files[0].name} and {source.files[1].name}{others}."
    advice = f"Swap them with {_as_override(source.fields[::-1])}."
    first = next(iter(source))
    if source.fields[0].isdecimal() and all(map(str.isalpha, first)):
        names = _as_override(first[::-1])
        advice += f" If the first row is a header, use {names}, so that it is not read as a pair."
    return advice


def _as_override(fields: Iterable[str]) -> str:
    names = (each if re.fullmatch(r"[\w-]+", each, re.ASCII) else f'"{each}"' for each in fields)
    return shlex.quote(f"data.fields=[{','.join(names)}]")


def require_aligned(path: Path, rows: Iterable[tuple[Pair, str]], count: int) -> None:
    """Refuse a teacher's lines unless they go with their pairs, in each stretch of the file.

    Neighbours are compared, so a corpus that is sorted by length or topic deceives nothing.
    """
    stretches = max(1, min(_STRETCHES, count // _STRETCH_LINES))
    stride = max(1, count // (stretches * _STRETCH_LINES))
    votes: list[list[tuple[float, float]]] = [[] for _ in range(stretches)]
    for index, (first, second) in enumerate(pairwise(rows)):
        if index % stride == 0 and all(map(str.strip, (*first[0], *second[0]))):
            votes[index * stretches // count].append(_votes(first, second))
    for index, stretch in enumerate(votes):
        signs = ([vote > 0 for vote in sign if vote] for sign in zip(*stretch, strict=True))
        shares = [fmean(sign) for sign in signs if len(sign) >= _LEAST_VOTES]
        if shares and max(shares) < _AGREEING:
            start, end = (each * count // stretches for each in (index, index + 1))
            raise UserError(
                f"{path} does not go with the corpus between lines {start + 1:,} and {end:,}: its "
                "lines follow neither their sources' lengths nor the human translations' words. "
                "It needs the corpus's order. fairseq-generate sorts by length, so put its H- "
                "lines in the order of their numbers."
            )


def _votes(first: tuple[Pair, str], second: tuple[Pair, str]) -> tuple[float, float]:
    """Say how much better two outputs fit their own pairs than each other's, by each sign."""
    ((source_a, human_a), output_a), ((source_b, human_b), output_b) = first, second
    by_length = (len(source_a) - len(source_b)) * (len(output_a) - len(output_b))
    a, b, gold_a, gold_b = map(_trigrams, (output_a, output_b, human_a, human_b))
    return by_length, (_dice(a, gold_a) - _dice(a, gold_b)) + (_dice(b, gold_b) - _dice(b, gold_a))


def _trigrams(line: str) -> set[str]:
    text = comparison_key(line[:_JUDGED_CHARACTERS])
    return {text[start : start + 3] for start in range(len(text))}


def _dice(first: set[str], second: set[str]) -> float:
    return 2 * len(first & second) / max(1, len(first) + len(second))
