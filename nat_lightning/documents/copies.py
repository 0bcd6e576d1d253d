"""Reads a model's output for its copies of the spans, or of their stand-ins."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher

from nat_lightning.documents.spans import (
    Kind,
    Span,
    SpanFinder,
    blanked,
    digits,
    find_numbers,
    quantity,
    within_word,
)

_BUILT_IN = SpanFinder()
_SYMBOL = re.compile(r"[/\\<>{}\[\]%@=&`_*$#~\u200d\ufe0f\u20e3]")
_PIECE = re.compile(r"[^\W\d]{3,}")
_RANGE = re.compile(r"\d+[-\u2013x\u00d7]\d+")
_MAX_COMPARED = 20  # garbled numbers, each of which is compared with each lost one


@dataclass
class Copies:
    """What one output holds."""

    found: dict[int, Span] = field(default_factory=dict)  # by the index of the source's span
    localised: set[int] = field(default_factory=set)  # numbers written in the target's way
    surplus: list[Span] = field(default_factory=list)  # second copies, and invented spans
    added: list[Span] = field(default_factory=list)  # numbers that the input did not have


def find_copies(
    output: str, spans: Sequence[Span], shown: Sequence[str | None], languages: tuple[str, str]
) -> Copies:
    """Pair the `spans` of a source, which the model saw as `shown`, with pieces of `output`."""
    expected = [text or span.text for span, text in zip(spans, shown, strict=True)]
    candidates = _BUILT_IN.find(output, numbers=False)
    words = Counter(
        (text, span.kind if text == span.text or span.kind == Kind.ENTITY else Kind.PLACEHOLDER)
        for span, text in zip(spans, expected, strict=True)
        if (span.kind == Kind.TERM if text == span.text else not text.isdigit())
    )
    rest = blanked(output, candidates)
    for (text, kind), count in sorted(words.items(), key=lambda item: -len(item[0][0])):
        occurrences = _occurrences(rest, text, kind, count)
        candidates += occurrences
        rest = blanked(rest, occurrences)
    candidates = sorted([*candidates, *_numbers(rest, expected)], key=lambda span: span.start)

    copies = Copies()
    left = _pair(copies, enumerate(expected), candidates, lambda span: span.text)
    values = [
        (index, quantity(span.text, languages[0]))
        for index, span in enumerate(spans)
        if span.kind == Kind.NUMBER and expected[index] == span.text
    ]
    exact = set(copies.found)
    left = _pair(copies, values, left, lambda span: quantity(span.text, languages[1]))
    copies.localised = set(copies.found) - exact
    known = {*expected, *(span.text for span in spans), *(c.text for c in copies.found.values())}
    for span in left:
        is_new = span.kind == Kind.NUMBER and span.text not in known
        (copies.added if is_new else copies.surplus).append(span)
    for index, _ in values if len(copies.added) <= _MAX_COMPARED else ():
        if shown[index] and index not in copies.found:
            garbled = [each for each in copies.added if _resembles(each.text, expected[index])]
            if len(garbled) == 1:
                copies.found[index] = garbled[0]
                copies.added.remove(garbled[0])
    return copies


def has_debris(output: str, copies: Copies, prose: str, spans: Iterable[Span]) -> bool:
    """Tell whether `output` has parts of `spans` beside their copies, and not from the `prose`."""
    rest = blanked(output, sorted(copies.found.values(), key=lambda span: span.start), " ")
    if copies.surplus or Counter(_SYMBOL.findall(rest)) - Counter(_SYMBOL.findall(prose)):
        return True
    pieces = {piece for span in spans for piece in _PIECE.findall(span.text.lower())}
    return bool(pieces & set(_PIECE.findall(rest.lower())) - set(_PIECE.findall(prose.lower())))


def _numbers(output: str, expected: Sequence[str]) -> Iterator[Span]:
    """Find the numbers of `output`. A range that the model made, as of "3 to 6", counts as two."""
    whole = set(map(digits, expected))
    for span in find_numbers(output):
        if _RANGE.fullmatch(span.text) and digits(span.text) not in whole:
            for end in re.finditer(r"\d+", span.text):
                yield Span(span.start + end.start(), end[0], Kind.NUMBER)
        else:
            yield span


def _occurrences(output: str, text: str, kind: Kind, count: int) -> list[Span]:
    """Find where a term, a name that stands in, or an entity's character is in `output`."""

    def search(flags: int) -> list[Span]:
        return [
            Span(match.start(), text, kind)
            for match in re.finditer(re.escape(text), output, flags)
            if not within_word(output, match.start()) and not within_word(output, match.end())
        ]

    if kind == Kind.PLACEHOLDER:
        return search(re.IGNORECASE)
    exact = search(0)
    if kind == Kind.ENTITY:
        return exact[:count]  # the sentence may have other quotation marks, say
    # A model may change a term's case, but "it" is not a copy of "IT".
    if len(exact) < count and len(text) > 3 and len(any_case := search(re.IGNORECASE)) == count:
        return any_case
    return exact


def _pair(
    copies: Copies,
    wanted: Iterable[tuple[int, Hashable]],
    candidates: list[Span],
    key: Callable[[Span], Hashable],
) -> list[Span]:
    """Give each wanted index the next candidate with its key, and return those left over."""
    waiting: dict[Hashable, deque[int]] = defaultdict(deque)
    for index, value in wanted:
        if value is not None and index not in copies.found:
            waiting[value].append(index)
    left = []
    for span in candidates:
        if queue := waiting and waiting.get(key(span)):
            copies.found[queue.popleft()] = span
        else:
            left.append(span)
    return left


def _resembles(garbled: str, number: str) -> bool:
    ours, theirs = digits(number), digits(garbled)
    return len(ours) >= 3 and SequenceMatcher(None, ours, theirs).ratio() >= 0.6
