"""Translates sentences so that each protected span comes back once, unchanged.

A model first sees a sentence as it is written. Each span that it loses or garbles is replaced by a
stand-in that is easier to copy, and the sentence joins the next batch. A span whose stand-ins fail
too is left out of the input, and inserted into the output.
"""

from __future__ import annotations

import html
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from nat_lightning.documents.copies import Copies, find_copies, has_debris
from nat_lightning.documents.placement import Run, enclosed_phrases, insert_runs, runs_of
from nat_lightning.documents.spans import (
    MARKUP,
    Kind,
    Span,
    blanked,
    decode_letters,
    digits,
    english_ordinal_suffix,
)
from nat_lightning.text.languages import base_language, is_unspaced

Translate = Callable[[list[str]], Sequence[str]]
_Edit = tuple[int, int, str]  # a range of a text, and what replaces it

MAX_BATCHES = 4
_LONGEST_SHOWN = 80  # characters; a longer span is never shown as it is written
# Models differ in what they copy, so the stand-ins vary. Round numbers tend to be spelled out.
_NUMBERS = ("3", "6", "23", "4", "14", "5", "25", "9", "13", "18", "24", "16")
_NAMES = ("John", "X", "DJ", "Tom", "London", "Z")
_UNKNOWN = re.compile(r" ?(?:⁇|<unk>|\ufffd)(?: (?=[ ,.;:!?]))?")
_UNNUMBERED = re.compile(r"%(?!\d+\$|\d+$|[(%{])|\{(?:[:!][^{}]*)?\}")
_COUNT = re.compile(r"^%.{0,30}[diuf]$|count|num|\bn\b", re.IGNORECASE)
_RUNS_ON = re.compile(r"[^\s\w\u3000-\uffef]{0,3}[^\W\u3000-\uffef]|[-/=&%#@+]")
_ORDINAL = re.compile(r"(?:st|nd|rd|th)\b")


def translate_protected(attempts: Sequence[Attempt], translate: Translate) -> list[Attempt]:
    """Translate each sentence until an attempt succeeds, and return that with its `output`."""
    attempts = list(attempts)
    glosses: dict[str, str] = {}
    pending: Sequence[int] = range(len(attempts))
    for batch in range(1, MAX_BATCHES + 1):
        pending = [index for index in pending if attempts[index].has_words]
        inputs = [attempts[index].input for index in pending]
        phrases = {phrase: None for index in pending for phrase in attempts[index].phrases}
        new = [phrase for phrase in phrases if phrase not in glosses]
        outputs = translate(inputs + new) if pending else ()
        glosses.update(zip(new, outputs[len(inputs) :], strict=True))
        failed = []
        for index, output in zip(pending, outputs, strict=False):
            again = attempts[index].retry(output, hide_all=batch + 1 == MAX_BATCHES)
            attempts[index] = again or replace(attempts[index], output=output, glosses=glosses)
            failed += [index] if again else []
        pending = failed
    return attempts


@dataclass(frozen=True)
class Attempt:
    """One way to show a sentence to a model."""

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
        attempt = cls(source, spans, languages, tuple(span.text for span in spans))
        if not spans:
            return attempt
        prose = blanked(source, [s for s in spans if s.kind in (*MARKUP, Kind.EMOJI)], " ")
        inside = range(len(prose) - len(prose.lstrip()), len(prose.rstrip()))
        has_inner_tags = any(span.kind in MARKUP and span.start in inside for span in spans)
        return attempt._replacing(
            {
                index
                for index, span in enumerate(spans)
                if len(span.text) > _LONGEST_SHOWN
                or "\n" in span.text
                or not (span.start in inside or (has_inner_tags and span.kind in MARKUP))
            }
        )

    @cached_property
    def has_words(self) -> bool:
        """Whether there is anything to translate."""
        return any(map(str.isalpha, self._prose))

    @cached_property
    def translation(self) -> str:
        """The model's output with every span in it, or the source if that has no words."""
        return self.restore(self.output) if self.has_words else self.source

    @cached_property
    def input(self) -> str:
        """The text for the model."""
        if not self.spans:
            return decode_letters(self.source)
        edits = [
            (span.start, span.end, self._stand_alone(span, text))
            for span, text in zip(self.spans, self.shown, strict=True)
            if text and text != span.text
        ]
        for run in self._hidden:
            # Tags may stand within a word. \0 marks the hole, to close it up before punctuation.
            closes_up = run.is_markup and not run.has_space
            is_ordinal = run.kinds[1] == Kind.NUMBER and self.source.startswith(". ", run.end)
            edits.append((run.start, run.end + is_ordinal, "\0" if closes_up else " \0"))
        text = _edited(self.source, edits)[0]
        text = re.sub(r"(?<! ) *+\0(?=[,.;:!?)])", "", text).replace("\0", "")
        return decode_letters(" ".join(filter(None, text.split(" "))))

    @property
    def phrases(self) -> list[str]:
        """Words between hidden tags. Their own translations show where the tags belong."""
        return list(enclosed_phrases(self.source, self._hidden).values())

    def retry(self, output: str, hide_all: bool) -> Attempt | None:
        """Make the next attempt, or None if `output` will do. One showing no span cannot fail."""
        if not any(self.shown):
            return None
        has_unknown, output = _UNKNOWN.search(output), _UNKNOWN.sub("", output)
        copies = self._copies(output)
        shown = {index: text for index, text in enumerate(self.shown) if text}
        failed = shown.keys() - copies.found.keys()
        # Of two copies of a stand-in, nothing says which is in the right place.
        doubled = {span.text for span in copies.surplus}
        failed |= {i for i, text in shown.items() if text in doubled and text != self.spans[i].text}
        verbatim = {
            index: span
            for index, span in enumerate(self.spans)
            if span.kind != Kind.NUMBER and self.shown[index] == span.text
        }
        if verbatim and (has_unknown or has_debris(output, copies, self._prose, verbatim.values())):
            failed |= verbatim.keys()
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

    def restore(self, output: str) -> str:
        """Put every span exactly once into `output`, which is any translation of `input`."""
        output = _UNKNOWN.sub("", output)
        if not self.spans:
            return " ".join(filter(None, output.split(" ")))
        copies = self._copies(output)
        texts = {
            index: copy.text if index in copies.localised else self.spans[index].text
            for index, copy in copies.found.items()
        }
        edits = [self._swap(i, copy, texts[i], output) for i, copy in copies.found.items()]
        target, starts = _edited(output, edits + [_deletion(output, s) for s in copies.surplus])
        placed = [
            (self.spans[index], Span(start, texts[index], Kind.TERM))
            for index, start in zip(copies.found, starts, strict=False)
        ]
        if lost := [span for index, span in enumerate(self.spans) if index not in copies.found]:
            if lost[0].start == 0 and lost[0].kind not in (*MARKUP, Kind.EMOJI):
                target = self._uncapitalised(target, starts)
            runs, unspaced = runs_of(self.source, lost), is_unspaced(self.languages[1])
            target = insert_runs(self.source, runs, target, placed, self.glosses, unspaced)
        return target.strip()

    @cached_property
    def _prose(self) -> str:
        return blanked(self.source, self.spans, " ")

    @cached_property
    def _hidden(self) -> list[Run]:
        pairs = zip(self.spans, self.shown, strict=True)
        return runs_of(self.source, [span for span, text in pairs if text is None])

    @cached_property
    def _ordered_groups(self) -> tuple[list[int], list[int]]:
        """The tags, and the placeholders such as %s that are filled from left to right."""
        return (
            [index for index, span in enumerate(self.spans) if span.kind in MARKUP],
            [
                index
                for index, span in enumerate(self.spans)
                if span.kind == Kind.PLACEHOLDER and _UNNUMBERED.search(span.text)
            ],
        )

    def _copies(self, output: str) -> Copies:
        """Find the copies in `output`. Those of an ordered group count only if all are in order."""
        copies = find_copies(output, self.spans, self.shown, self.languages)
        for group in self._ordered_groups:
            starts = [copies.found[index].start for index in group if index in copies.found]
            if len(starts) < len(group) or starts != sorted(starts):
                copies.surplus += [copies.found.pop(i) for i in group if i in copies.found]
        return copies

    def _replacing(self, failed: set[int]) -> Attempt:
        """Give each failed span its next stand-in, or leave it out if it has none."""
        shown = list(self.shown)
        taken = {*self.tried, *re.findall(r"\d+|[^\W\d]+", self.source.lower())}
        for index in sorted(failed):
            span = self.spans[index]
            if span.kind == Kind.ENTITY:
                character = html.unescape(span.text)
                is_new = shown[index] == span.text != character and character.isprintable()
                shown[index] = character if is_new and character != " " else None
            else:
                stand_in = next(
                    (each for each in _stand_ins(span) if each.lower() not in taken), ""
                )
                shown[index] = stand_in or None
                taken.add(stand_in.lower())
        for group in self._ordered_groups:
            if not all(shown[index] for index in group):
                for index in group:
                    shown[index] = None
        return replace(self, shown=tuple(shown), tried=frozenset(taken))

    def _stand_alone(self, span: Span, stand_in: str) -> str:
        """Put a space on each side of the stand-in where it would otherwise join a word."""
        if span.kind == Kind.ENTITY:
            return stand_in
        stand_in = stand_in.upper() if self._prose.isupper() else stand_in
        before, after = self.source[span.start - 1 : span.start], self.source[span.end :][:1]
        return " " * before.isalnum() + stand_in + " " * after.isalnum()

    def _swap(self, index: int, copy: Span, text: str, output: str) -> _Edit:
        """Put `text` in the place of a copy, and mend what the model attached to a stand-in."""
        kind, end = self.spans[index].kind, copy.end
        if copy.text == text or kind == Kind.ENTITY:
            return copy.start, end, text
        if base_language(self.languages[1]) == "en" and _ORDINAL.match(output, end):
            return copy.start, end + 2, text + english_ordinal_suffix(text)
        runs_on = kind == Kind.LINK and _RUNS_ON.match(output, end)
        return copy.start, end, text + " " * bool(runs_on)

    def _uncapitalised(self, target: str, starts: Sequence[int]) -> str:
        """Take the capital from a word that started the sentence only because a span was out."""
        word = re.match(r"[^\W\d]{2,}", target)
        if not word or not word[0].istitle() or word[0] in self.source or 0 in starts:
            return target
        if base_language(self.languages[1]) == "de" or len(target[0].lower()) > 1:
            return target
        return target[0].lower() + target[1:]


def _stand_ins(span: Span) -> Sequence[str]:
    if span.kind in (*MARKUP, Kind.EMOJI):
        return ()  # they play no part in the sentence, so it reads best without them
    if span.kind == Kind.NUMBER or (span.kind == Kind.PLACEHOLDER and _COUNT.search(span.text)):
        return _NUMBERS
    return _NAMES + _NUMBERS


def _deletion(output: str, span: Span) -> _Edit:
    """Delete a span, and the space before it unless a word follows at once."""
    has_space = output[span.start - 1 : span.start] == " "
    joins_word = output[span.end : span.end + 1].isalnum()
    return span.start - (has_space and not joins_word), span.end, ""


def _edited(text: str, edits: Sequence[_Edit]) -> tuple[str, list[int]]:
    """Apply `edits`, which do not overlap. Return the text and where each replacement starts."""
    parts, starts, position, length = [], [0] * len(edits), 0, 0
    for index in sorted(range(len(edits)), key=edits.__getitem__):
        start, end, replacement = edits[index]
        parts += [text[position:start], replacement]
        starts[index] = length + len(parts[-2])
        position, length = end, starts[index] + len(replacement)
    return "".join(parts) + text[position:], starts
