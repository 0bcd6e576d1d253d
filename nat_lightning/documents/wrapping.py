"""Puts a hard-wrapped sentence on one line, and spreads its translation over the same lines."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

import regex

from nat_lightning.documents.layout import Range
from nat_lightning.documents.spans import Span, SpanFinder, blanked
from nat_lightning.text.languages import base_language
from nat_lightning.text.sentences import UNSPACED_CHARACTER

_BUILT_IN = SpanFinder()
# No line starts with a mark, which could be read as a bullet, and Chinese breaks between letters.
_BREAK = regex.compile(
    r"(?<=\S) (?![-+*#>|:;!?»\s]|\d+[.)] |$)|(?<=[\p{Han}\p{Hiragana}，、。])(?=\p{Han})"  # noqa: RUF001
)
_MARKS = ",.;:!?，、。"  # noqa: RUF001


def unwrapped(
    text: str, lines: Sequence[Range], spans: Sequence[Span], language: str
) -> tuple[str, list[Span]]:
    """Join the `lines` of `text` into one, and move their `spans` to where they stand in it."""
    sentence, remaining = "", list(reversed(spans))
    moved: list[Span] = []
    for start, end in lines:
        line = text[start:end]
        if re.search(r"[^\W\d]-\Z", sentence[-2:]) and not re.match(r"(und|oder|and|or)\b", line):
            # German writes compounds solid, so its hyphen before a small letter only wraps.
            in_span = moved and moved[-1].end == len(sentence)
            if base_language(language) == "de" and line[0].islower() and not in_span:
                sentence = sentence[:-1]
        elif sentence and len(UNSPACED_CHARACTER.findall(sentence[-1] + line[0])) < 2:
            sentence += " "
        while remaining and remaining[-1].start < end:
            span = remaining.pop()
            if span.start >= start:  # and not a list's number
                moved.append(replace(span, start=span.start - start + len(sentence)))
        sentence += line
    return sentence, moved


def rewrapped(
    translation: str, lines: Sequence[str], breaks: Sequence[str], spans: Sequence[Span]
) -> str:
    """Break `translation` so that each line has about its share of the source's `lines`."""
    if not breaks:
        return translation
    view = translation
    for text in {span.text for span in spans}:
        view = view.replace(text, "X" * len(text))
    view = blanked(view, _BUILT_IN.find(view), "X")
    places = [match.span() for match in _BREAK.finditer(view)]
    scale = len(translation) / sum(len(line) + 1 for line in lines)
    parts, position, consumed, first = [], 0, 0, 0
    for index, (line, line_break) in enumerate(zip(lines, breaks, strict=False)):
        consumed += len(line) + 1
        ideal = consumed * scale
        stop = max(first + 1, len(places) - (len(breaks) - index - 1))  # leave room for the rest
        middle = min(max(bisect_left(places, (ideal, 0)), first), stop)
        near = range(max(first, middle - 4), min(stop, middle + 4, len(places)))
        if not near:
            break  # the translation has fewer words than the source has lines
        # A line that ended at a mark does so again, if the translation has it nearby.
        marked = [i for i in near if line[-1] in _MARKS and view[places[i][0] - 1] == line[-1]]
        chosen = min((abs(places[i][0] - ideal), i) for i in marked or near)[1]
        parts += [translation[position : places[chosen][0]], line_break]
        position, first = places[chosen][1], chosen + 1
    return "".join(parts) + translation[position:]
