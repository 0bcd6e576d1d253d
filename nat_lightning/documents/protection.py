"""Translates a sentence so that each protected span comes back once, unchanged.

A model first sees the sentence as it is written. Each span that it loses or garbles is replaced by
a stand-in that is easier to copy, and the sentence joins the next batch. A span whose stand-ins
fail too is left out of the input, and inserted into the output.
"""

from __future__ import annotations

import html
import re
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from functools import cached_property
from itertools import accumulate

from nat_lightning.documents.placement import Run, enclosed_phrases, find_gaps, insertions, runs_of
from nat_lightning.documents.spans import (
    MARKUP,
    Edit,
    Kind,
    Span,
    blanked,
    built_in,
    digits,
    find_numbers,
    joined,
    quantity,
    spliced,
    within_word,
)
from nat_lightning.text.languages import base_language, is_unspaced
from nat_lightning.text.normalization import collapse_spaces

MAX_BATCHES = 4
_LONGEST_SHOWN = 80  # characters; a longer span is never shown as it is written
_MOST_SHOWN = 100  # spans; a sentence with more shows none
_MOST_COMPARED = 20  # garbled numbers, each of which is compared with each lost one
# Models differ in what they copy, so the stand-ins vary. Round numbers tend to be spelled out.
_NUMBERS = ("3", "6", "23", "4", "14", "5", "25", "9", "13", "18", "24", "16")
_NAMES = ("John", "X", "DJ", "Tom", "London", "Z")
_UNKNOWN = re.compile(r" ?(?:⁇|<unk>|\ufffd)(?: (?=[ ,.;:!?]))?")
_UNNUMBERED = re.compile(r"%(?!\d+\$|\d+$|[(%{])|\{(?:[:!][^{}]*)?\}")
_COUNT = re.compile(r"^%.{0,30}[diuf]$|count|num|\bn\b", re.IGNORECASE)
_RUNS_ON = re.compile(r"[^\s\w\u3000-\uffef]{0,3}[^\W\u3000-\uffef]|[-/=&%#@+]")
_ORDINAL = re.compile(r"(?:st|nd|rd|th)\b")
_SYMBOL = re.compile(r"[/\\<>{}\[\]%@=&`_*$#~\u200d\ufe0f\u20e3]")
_FRAGMENT = re.compile(r"[^\W\d]{3,}")
_TAG_START = re.compile(r"<(/?)[A-Za-z][\w-]*+[\s>]")
_RANGE = re.compile(r"\d+[-\u2013x\u00d7]\d+")


@dataclass(frozen=True)
class Attempt:
    """One way to show a sentence to a model, and the model's `output` once that will do."""

    source: str
    spans: Sequence[Span]
    languages: tuple[str, str]
    shown: tuple[str | None, ...]  # what the model sees of each span; None if it is left out
    tried: frozenset[str] = frozenset()  # stand-ins that must not be used again
    added: frozenset[str] = frozenset()  # numbers that the model added in the previous attempt
    output: str = ""
    glosses: Mapping[str, str] = field(default_factory=dict)  # translations of `phrases`

    @classmethod
    def first(cls, source: str, spans: Sequence[Span], languages: tuple[str, str]) -> Attempt:
        """Show the spans as they are written, but for markup and emoji round the sentence."""
        if not spans or len(spans) > _MOST_SHOWN:
            return cls(source, spans, languages, (None,) * len(spans))
        prose = blanked(source, [s for s in spans if s.kind in (*MARKUP, Kind.EMOJI)], " ")
        inside = range(len(prose) - len(prose.lstrip()), len(prose.rstrip()))
        has_inner_tags = any(span.kind in MARKUP and span.start in inside for span in spans)
        failed = {
            index
            for index, span in enumerate(spans)
            if len(span.text) > _LONGEST_SHOWN
            or "\n" in span.text
            or span.kind == Kind.ENTITY
            or not (span.start in inside or (has_inner_tags and span.kind in MARKUP))
        }
        return cls(source, spans, languages, tuple(span.text for span in spans))._replacing(failed)

    @cached_property
    def prose(self) -> str:
        """The source's words, without the spans."""
        return blanked(self.source, self.spans, " ")

    @property
    def has_words(self) -> bool:
        """Whether there is anything to translate."""
        return any(map(str.isalpha, self.prose))

    @cached_property
    def input(self) -> str:
        """The text for the model."""
        if not self.spans:
            return collapse_spaces(self.source)
        edits: list[Edit] = [
            (span.start, span.end, [self._stand_alone(span, text)])
            for span, text in zip(self.spans, self.shown, strict=True)
            if text and text != span.text
        ]
        for run in self._hidden:
            # Tags may stand within a word. \0 marks the hole, to close it up before punctuation.
            closes_up = run.is_markup and not run.has_space
            is_ordinal = run.spans[-1].kind == Kind.NUMBER and self.source.startswith(". ", run.end)
            edits.append((run.start, run.end + is_ordinal, ["\0" if closes_up else " \0"]))
        text = joined(spliced(self.source, edits))[0]
        return collapse_spaces(re.sub(r"(?<! ) *+\0(?=[,.;:!?)])", "", text).replace("\0", ""))

    @property
    def phrases(self) -> list[str]:
        """Words between hidden tags. Their own translations show where the tags belong."""
        return [*enclosed_phrases(self.source, self._hidden).values()] if self.spans else []

    @cached_property
    def is_untouched(self) -> bool:
        """Whether the source stands: the model wrote nothing, or returned its input."""
        return self.output == self.input or self._cleaned_output in ("", self.input)

    @property
    def translation(self) -> str:
        """The model's output with every span in it."""
        return self.restored[0]

    def retry(self, output: str, hide_all: bool) -> Attempt | None:
        """Make the next attempt, or None if `output` will do. One showing no span cannot fail."""
        if not any(self.shown) or output == self.input:
            return None
        has_unknown, output = _UNKNOWN.search(output), _cleaned(output)
        copies = self._copies(output)
        shown = {index: text for index, text in enumerate(self.shown) if text}
        failed = shown.keys() - copies.found.keys()
        # Of two copies of a stand-in, nothing says which is in the right place.
        doubled = {span.text for span in copies.surplus}
        failed |= {i for i, text in shown.items() if text in doubled and text != self.spans[i].text}
        if self._verbatim and (has_unknown or self._has_debris(output, copies)):
            failed |= self._verbatim.keys()
        # A number that is added whatever we show comes from a word, as 20 may from "zwanzig".
        added = frozenset(span.text for span in copies.added)
        numbers = {index: digits(text) for index, text in shown.items() if digits(text)}
        all_digits = " ".join(numbers.values())
        if added - self.added or any(digits(each) in all_digits for each in added):
            failed |= numbers.keys()
        if not failed:
            return None
        if hide_all:
            return replace(self, shown=(None,) * len(self.spans))
        return replace(self, tried=self.tried | added, added=added)._replacing(failed)

    @cached_property
    def restored(self) -> tuple[str, list[Span]]:
        """The translation, which has every span exactly once, and the spans at their places."""
        if self.is_untouched:
            return joined(spliced(self.source, [(s.start, s.end, [s]) for s in self.spans]))
        output = self._cleaned_output
        if not self.spans:
            return output, []
        copies = self._copies(output)
        order = sorted(copies.found, key=lambda index: copies.found[index].start)
        edits = [self._swap(index, copies, output) for index in order]
        target, spans = joined(
            spliced(output, edits + [_deletion(output, s) for s in copies.surplus])
        )
        placed = dict(zip(order, spans, strict=True))
        edits = [(span.start, span.end, [span]) for span in spans]
        if lost := [span for index, span in enumerate(self.spans) if index not in placed]:
            starts_free = not spans or spans[0].start > 0
            if starts_free and lost[0].start == 0 and lost[0].kind not in (*MARKUP, Kind.EMOJI):
                target = self._uncapitalised(target)
            edits += self._insertions(runs_of(self.source, lost), target, placed)
        pieces = spliced(target, edits)
        for edge, strip in ((0, str.lstrip), (-1, str.rstrip)):
            pieces[edge] = strip(piece) if isinstance(piece := pieces[edge], str) else piece
        return joined(pieces)

    def _insertions(self, runs: list[Run], target: str, placed: dict[int, Span]) -> Iterator[Edit]:
        """Insert lost spans, each between the same spans of fixed order as in the source."""
        pairs = [(self.spans[index], copy) for index, copy in placed.items()]
        gaps = find_gaps(self.source, runs, target, pairs, self.glosses)
        fixed = [index for index in self._ordered if index in placed]
        starts = [self.spans[index].start for index in fixed]
        for number, run in enumerate(runs):
            after = bisect_left(starts, run.start)
            if after and gaps[number][0] < (end := placed[fixed[after - 1]].end):
                gaps[number] = (end, len(target) - len(target[end:].lstrip()))
            if after < len(fixed) and gaps[number][1] > (start := placed[fixed[after]].start):
                gaps[number] = (len(target[:start].rstrip()), start)
        return insertions(self.source, runs, target, gaps, is_unspaced(self.languages[1]))

    @cached_property
    def _cleaned_output(self) -> str:
        return _cleaned(self.output)

    @cached_property
    def _hidden(self) -> list[Run]:
        pairs = zip(self.spans, self.shown, strict=True)
        return runs_of(self.source, [span for span, text in pairs if text is None])

    @cached_property
    def _verbatim(self) -> dict[int, Span]:
        """The spans, but for numbers, that the model sees as they must come back."""
        return {
            index: span
            for index, span in enumerate(self.spans)
            if span.kind != Kind.NUMBER and self.shown[index] == span.text and not span.translation
        }

    @cached_property
    def _ordered(self) -> list[int]:
        """The spans that keep their order: tags, code among them, and placeholders such as %s."""
        has_tags = any(span.kind in MARKUP or _is_unbalanced(span) for span in self.spans)
        return [
            index
            for index, span in enumerate(self.spans)
            if (has_tags and span.kind in (*MARKUP, Kind.CODE))
            or (span.kind == Kind.PLACEHOLDER and _UNNUMBERED.search(span.text))
        ]

    def _copies(self, output: str) -> _Copies:
        """Pair the spans with the pieces of `output` that are their copies or their stand-ins'."""
        expected = {
            index: text if text and text != span.text else span.translation or span.text
            for index, (span, text) in enumerate(zip(self.spans, self.shown, strict=True))
            if text or span.kind in (Kind.NUMBER, Kind.TERM)
        }
        rest, candidates = output, []
        spans = {text: self.spans[index] for index, text in expected.items()}
        for text, count in sorted(Counter(expected.values()).items(), key=lambda x: -len(x[0])):
            if spans[text].kind != Kind.NUMBER and text not in _NUMBERS:
                candidates += (occurrences := _occurrences(rest, text, spans[text], count))
                rest = blanked(rest, occurrences)
        # A link that is none of the source's is a garbled one, if the model was shown any.
        kinds = {span.kind for span in self._verbatim.values()} - {*MARKUP}
        garbled = [span for span in built_in(rest) if span.kind in kinds]
        candidates += _numbers(blanked(rest, garbled), expected.values())
        copies = _Copies(surplus=garbled)
        candidates.sort(key=lambda span: span.start)
        left = copies.pair(expected.items(), candidates, lambda span: span.text)
        numbers = [
            i
            for i, text in expected.items()
            if self.spans[i].kind == Kind.NUMBER and text == self.spans[i].text
        ]
        exact = set(copies.found)
        values = [(index, quantity(expected[index], self.languages[0])) for index in numbers]
        left = copies.pair(values, left, lambda span: quantity(span.text, self.languages[1]))
        copies.localised = copies.found.keys() - exact
        known = {*expected.values(), *(s.text for s in (*self.spans, *copies.found.values()))}
        for span in left:
            is_new = span.kind == Kind.NUMBER and span.text not in known
            (copies.added if is_new else copies.surplus).append(span)
        for index in numbers if len(copies.added) <= _MOST_COMPARED else ():
            similar = [each for each in copies.added if _resembles(each.text, expected[index])]
            if self.shown[index] and index not in copies.found and len(similar) == 1:
                copies.found[index] = similar[0]
                copies.added.remove(similar[0])
        # The spans of fixed order count only if they are in it, and no tag is missing.
        found = [index for index in self._ordered if index in copies.found]
        starts = [copies.found[index].start for index in found]
        tags = {index for index in expected if self.spans[index].kind in MARKUP}
        if starts != sorted(starts) or tags - copies.found.keys():
            copies.surplus += map(copies.found.pop, found)
        return copies

    def _has_debris(self, output: str, copies: _Copies) -> bool:
        """Tell whether `output` has parts of the spans beside their copies."""
        rest = blanked(output, sorted(copies.found.values(), key=lambda span: span.start), " ")
        if copies.surplus or Counter(_SYMBOL.findall(rest)) - Counter(_SYMBOL.findall(self.prose)):
            return True
        spans = " ".join(span.text for span in self._verbatim.values())
        ours, theirs, prose = (set(_FRAGMENT.findall(x.lower())) for x in (spans, rest, self.prose))
        return bool(ours & theirs - prose)

    def _replacing(self, failed: set[int]) -> Attempt:
        """Give each failed span its next stand-in, or leave it out if it has none."""
        shown = list(self.shown)
        taken = {*self.tried, *re.findall(r"\d+|[^\W\d]+", self.source.lower())}
        for index in sorted(failed):
            span = self.spans[index]
            own = html.unescape(span.text) if span.kind == Kind.ENTITY else span.translation
            if shown[index] == span.text != own and own.strip() and own.isprintable():
                shown[index] = own
            else:
                shown[index] = next((x for x in _stand_ins(span) if x.lower() not in taken), None)
                taken.add((shown[index] or "").lower())
        tags = [index for index, span in enumerate(self.spans) if span.kind in MARKUP]
        for index in () if all(shown[index] for index in tags) else tags:
            shown[index] = None
        return replace(self, shown=tuple(shown), tried=frozenset(taken))

    def _stand_alone(self, span: Span, stand_in: str) -> str:
        """Put a space on each side of the stand-in where it would otherwise join a word."""
        if span.kind == Kind.ENTITY:
            return stand_in
        stand_in = stand_in.upper() if self.prose.isupper() else stand_in
        before, after = self.source[span.start - 1 : span.start], self.source[span.end :][:1]
        return " " * before.isalnum() + stand_in + " " * after.isalnum()

    def _swap(self, index: int, copies: _Copies, output: str) -> Edit:
        """Put a span in the place of its copy, and mend what the model attached to that."""
        span, copy = self.spans[index], copies.found[index]
        start, end = copy.start, copy.end
        if index in copies.localised:
            return start, end, [replace(span, translation=copy.text)]
        if span.kind == Kind.TAG and output[start - 1 : start] == output[end : end + 1] == " ":
            before, after = self.source[span.start - 1 : span.start], self.source[span.end :][:1]
            if after.isalnum() or before.strip():  # it touches a word in the source
                return (start, end + 1, [span]) if after.isalnum() else (start - 1, end, [span])
        if copy.text == span.text or span.kind == Kind.ENTITY:
            return start, end, [span]
        if base_language(self.languages[1]) == "en" and _ORDINAL.match(output, end):
            return start, end + 2, [span, _english_ordinal_suffix(span.text)]
        would_run_on = span.kind == Kind.LINK and _RUNS_ON.match(output, end)
        return start, end, [span, " " if would_run_on else ""]

    def _uncapitalised(self, target: str) -> str:
        """Take the capital from a word that started the sentence only because a span was out."""
        word = re.match(r"[^\W\d]{2,}", target)
        if not word or not word[0].istitle() or word[0] in self.source:
            return target
        if base_language(self.languages[1]) == "de" or len(target[0].lower()) > 1:
            return target
        return target[0].lower() + target[1:]


def finished(
    attempts: Iterable[Attempt], translate: Callable[[list[str]], Sequence[str]]
) -> list[Attempt]:
    """Give each first attempt an output that will do, in at most `MAX_BATCHES` calls."""
    done, known, batches = list(attempts), dict[str, str](), 0
    pending = {index: each for index, each in enumerate(done) if each.has_words}
    while pending:
        wanted = [each.input for each in pending.values()]
        wanted += [phrase for each in pending.values() for phrase in each.phrases]
        if new := [each for each in dict.fromkeys(wanted) if each not in known]:
            known.update(zip(new, translate(new), strict=True))
        batches += 1
        for index, attempt in list(pending.items()):
            output = known[attempt.input]
            if again := attempt.retry(output, hide_all=batches + 1 == MAX_BATCHES):
                pending[index] = again
            else:
                glosses = {phrase: known[phrase] for phrase in attempt.phrases}
                done[index] = replace(pending.pop(index), output=output, glosses=glosses)
    return done


@dataclass
class _Copies:
    """What one output holds."""

    found: dict[int, Span] = field(default_factory=dict)  # by the index of the source's span
    localised: set[int] = field(default_factory=set)  # numbers written in the target's way
    surplus: list[Span] = field(default_factory=list)  # second copies, and garbled ones
    added: list[Span] = field(default_factory=list)  # numbers that the input did not have

    def pair(
        self,
        wanted: Iterable[tuple[int, Hashable]],
        spans: list[Span],
        key: Callable[[Span], Hashable],
    ) -> list[Span]:
        """Give each wanted index the next span with its key, and return those left over."""
        waiting: dict[Hashable, deque[int]] = defaultdict(deque)
        for index, value in wanted:
            if value is not None and index not in self.found:
                waiting[value].append(index)
        left = []
        for span in spans:
            if queue := waiting and waiting.get(key(span)):
                self.found[queue.popleft()] = span
            else:
                left.append(span)
        return left


def _cleaned(output: str) -> str:
    return collapse_spaces(_UNKNOWN.sub("", output))


def _is_unbalanced(span: Span) -> bool:
    """Tell whether code holds only one end of an element, so that its order matters."""
    steps = (-1 if slash else 1 for slash in _TAG_START.findall(span.text))
    depths = [0, *accumulate(steps)]
    return span.kind == Kind.CODE and (min(depths), depths[-1]) != (0, 0)


def _occurrences(output: str, text: str, span: Span, count: int) -> list[Span]:
    """Find where `output` has `text`, which is expected `count` times for spans like this one."""

    def search(flags: int) -> list[Span]:
        return [
            Span(match.start(), text, span.kind)
            for match in re.finditer(re.escape(text), output, flags)
            if span.kind in MARKUP or not any(within_word(output, edge) for edge in match.span())
        ]

    if text in _NAMES and text != span.text:
        return search(re.IGNORECASE)
    exact = search(0)
    # A model may change a term's case, but "it" is not a copy of "IT".
    if span.kind == Kind.TERM and len(exact) < count and len(text) > 3:
        return any_case if len(any_case := search(re.IGNORECASE)) == count else exact
    # The sentence may have other quotation marks, say, or the glossary's word for another reason.
    return exact[:count] if span.kind == Kind.ENTITY or span.translation else exact


def _numbers(output: str, expected: Iterable[str]) -> Iterator[Span]:
    """Find the numbers of `output`. A range that the model made, as of "3 to 6", counts as two."""
    whole = set(map(digits, expected))
    for span in find_numbers(output):
        if _RANGE.fullmatch(span.text) and digits(span.text) not in whole:
            for end in re.finditer(r"\d+", span.text):
                yield Span(span.start + end.start(), end[0], Kind.NUMBER)
        else:
            yield span


def _resembles(garbled: str, number: str) -> bool:
    ours, theirs = digits(number), digits(garbled)
    return len(ours) >= 3 and SequenceMatcher(None, ours, theirs).ratio() >= 0.6


def _stand_ins(span: Span) -> Sequence[str]:
    if span.kind in (*MARKUP, Kind.EMOJI, Kind.ENTITY):
        return ()  # they play no part in the sentence, so it reads best without them
    if span.kind == Kind.NUMBER or (span.kind == Kind.PLACEHOLDER and _COUNT.search(span.text)):
        return _NUMBERS
    return _NAMES + _NUMBERS


def _english_ordinal_suffix(number: str) -> str:
    """Return the "nd" of "22nd". Anything but a whole number has none."""
    if not number.isdecimal():
        return ""
    tens, units = divmod(int(number[-2:]), 10)
    return "th" if tens == 1 else {1: "st", 2: "nd", 3: "rd"}.get(units, "th")


def _deletion(output: str, span: Span) -> Edit:
    """Delete a span, and the space before it unless a word follows at once."""
    has_space = output[span.start - 1 : span.start] == " "
    joins_word = output[span.end : span.end + 1].isalnum()
    return span.start - (has_space and not joins_word), span.end, []
