"""Cuts a document into sentences, has them translated, and puts them back in their places."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from operator import attrgetter

import regex

from nat_lightning.base.errors import UserError
from nat_lightning.documents import layout
from nat_lightning.documents.html import Elements, write_html
from nat_lightning.documents.layout import Passage, Range
from nat_lightning.documents.protection import Attempt, finished
from nat_lightning.documents.spans import Edit, Kind, Piece, Span, SpanFinder, blanked, spliced
from nat_lightning.text import sentences as splitting
from nat_lightning.text.languages import base_language, is_unspaced
from nat_lightning.text.sentences import IGNORED, QUOTES, UNSPACED_CHARACTER

FORMATS = ("markdown", "html", "text")
MAX_DOCUMENT_CHARACTERS = 1_000_000
SURROGATE = re.compile("[\ud800-\udfff]")
_LONGEST_SENTENCE = 2000  # characters; a longer one is translated in pieces
_BRACKETS = "()[]（）"  # noqa: RUF001
# No line starts with a mark, which could be read as a bullet, and Chinese breaks between letters.
_BREAK = regex.compile(
    r"(?<=\S) (?![-+*#>|:;!?»\s]|\d+[.)] |$)|(?<=[\p{Han}\p{Hiragana}，、。])(?=\p{Han})"  # noqa: RUF001
)
_MARKS = ",.;:!?，、。"  # noqa: RUF001
# One sentence that has no layout or markup in any format, as most of a server's texts are.
_PLAIN = regex.compile(r"\p{L}[\p{L}\p{M}\d ,;:'’，、-]{0,1000}+(?<! )[.!?。]?")  # noqa: RUF001
_RUN = re.compile(r"(\s+)|\w+|.")
_WORD = re.compile(rf"(?<!\S){IGNORED}*+\S")  # the start of one that is more than tags
_START = attrgetter("start")
_BUILT_IN = SpanFinder()


@dataclass(frozen=True)
class Document:
    """A text cut into sentences. Make one with `Document.parse`."""

    source: str
    languages: tuple[str, str]  # source and target
    format: str
    attempts: list[Attempt]  # one for each sentence
    starts: list[int]  # of the sentences in the source
    parts: list[_Part] | None  # None for one plain sentence, which is not parsed

    @classmethod
    def parse(
        cls,
        text: str,
        languages: tuple[str, str],
        format: str = "markdown",
        finder: SpanFinder | None = None,
    ) -> Document:
        """Find the sentences of `text`. Every refusal is raised here, before any translating."""
        require_document(text)
        if format not in FORMATS:
            raise UserError(f"format must be markdown, html or text, not {format!r}.")
        return cls.of(text, languages, format, finder or _BUILT_IN)

    @classmethod
    def of(cls, text: str, languages: tuple[str, str], format: str, finder: SpanFinder) -> Document:
        """Parse a checked text. The format "line" is text whose bullets and tabs are no layout."""
        if _PLAIN.fullmatch(text) and not finder.may_find(text):
            return cls(text, languages, format, [Attempt.first(text, [], languages)], [0], None)
        parts = _parts(text, languages, format, finder)
        attempts = [each for part in parts for each in part.attempts]
        starts = [part.passage.offsets[x[0][0]] for part in parts for x, _ in part.sentences]
        return cls(text, languages, format, attempts, starts, parts)

    @property
    def text(self) -> str:
        """The document with each sentence's translation in its place."""
        if (parts := self.parts) is None:
            if _PLAIN.fullmatch(translation := self.attempts[0].translation):
                return translation
            parts = _parts(self.source, self.languages, self.format, _BUILT_IN)
        texts, position, remaining = [], 0, iter(self.attempts)
        for part in parts:
            done, offsets = list(islice(remaining, len(part.sentences))), part.passage.offsets
            if any(not a.is_untouched or any(s.translation for s in a.spans) for a in done):
                texts += [self.source[position : offsets[0]], part.passage.write(part.pieces(done))]
                position = offsets[-1]
        return "".join(texts) + self.source[position:]


def translate_documents(
    documents: Collection[Document], translate: Callable[[list[str]], Sequence[str]]
) -> list[Document]:
    """Translate the sentences of all `documents` together, in a few calls of `translate`."""
    done = iter(finished((attempt for each in documents for attempt in each.attempts), translate))
    return [replace(each, attempts=list(islice(done, len(each.attempts)))) for each in documents]


def require_document(text: object) -> None:
    """Refuse what is not text, or is too long."""
    if not isinstance(text, str):
        raise UserError(f"A document must be one string, not a {type(text).__name__}.")
    if len(text) > MAX_DOCUMENT_CHARACTERS:
        raise UserError(
            f"The document is longer than the limit of {MAX_DOCUMENT_CHARACTERS:,} characters. "
            "Translate it in parts."
        )
    if SURROGATE.search(text):
        raise UserError("The document is not valid Unicode: it has a lone surrogate.")


def _parts(text: str, languages: tuple[str, str], format: str, finder: SpanFinder) -> list[_Part]:
    start = int(text.startswith("\ufeff"))
    if format == "markdown":
        from nat_lightning.documents.markdown import read_markdown  # lines start faster without it

        return [_Part(text, each, finder, languages) for each in read_markdown(text, start)]
    body, offsets = text[start:], range(start, len(text) + 1)
    if format == "html":
        passage = Passage(body, offsets, Elements().read(body), write_html, False)
    else:
        markup = layout.plain_markup(body)
        passage = Passage(body, offsets, markup, layout.write_plain, format == "text")
    entities = r"&#?\w{1,32};" + "?" * (format == "html")
    return [_Part(text, passage.decoded(entities), finder, languages)]


class _Part:
    """A passage of a document, with its spans and its sentences."""

    def __init__(
        self, source: str, passage: Passage, finder: SpanFinder, languages: tuple[str, str]
    ) -> None:
        self.passage, self._source, self._languages = passage, source, languages
        self._spans = [
            replace(span, written=span.written or self._written(span.start, span.end))
            for span in finder.find(passage.text, passage.markup)
        ]
        view = layout.outline(passage.text, self._spans)
        if passage.has_layout:
            paragraphs = layout.paragraphs(view, languages[0])
        else:
            paragraphs = layout.flowing_paragraphs(view, self._spans)
        # Each sentence's ranges, and whether the previous sentence is in the same paragraph.
        self.sentences = [
            (lines, index > 0)
            for paragraph in paragraphs
            for index, lines in enumerate(self._sentence_lines(view, paragraph))
        ]
        self.attempts = [self._first_attempt(lines) for lines, _ in self.sentences]

    def pieces(self, attempts: Sequence[Attempt]) -> list[Piece]:
        """Return the whole passage, with each sentence's translation in its place."""
        pieces: list[Piece] = []
        position, previous = 0, ""
        for (lines, follows_on), attempt in zip(self.sentences, attempts, strict=True):
            (start, _), (_, end) = lines[0], lines[-1]
            gap = self._kept(position, start)
            if follows_on:
                gap = self._respaced(gap, previous, attempt.translation)
            kept = self._kept(start, end) if attempt.is_untouched else None
            pieces += [*gap, *(kept or self._wrapped(*attempt.restored, lines))]
            position, previous = end, attempt.translation
        return [*pieces, *self._kept(position, len(self.passage.text))]

    def _written(self, start: int, end: int) -> str:
        return self._source[self.passage.offsets[start] : self.passage.offsets[end]]

    def _within(self, start: int, end: int) -> list[Span]:
        first, last = (bisect_left(self._spans, edge, key=_START) for edge in (start, end))
        return self._spans[first:last]

    def _kept(self, start: int, end: int) -> list[Span]:
        """Return a range of the passage as spans, which are written as the source has them."""
        kept = []
        for span in [*self._within(start, end), None]:
            for run in _RUN.finditer(self.passage.text[start : span.start if span else end]):
                written = self._written(start + run.start(), start + run.end())
                kept.append(Span(0, run[0], Kind.BLOCK if run[1] else Kind.TERM, written))
            if span:
                kept.append(replace(span, text=span.translation or span.text))
                start = span.end
        return kept

    def _sentence_lines(self, view: str, paragraph: list[Range]) -> Iterator[list[Range]]:
        """Yield, for each sentence of a paragraph, its range on each line that it touches."""
        offset, ends = paragraph[0][0], [end for _, end in paragraph]
        # Margins become spaces, so that a position in `flat` is one in the passage.
        flat = view[slice(*paragraph[0])] + "".join(
            " " * (start - end) + view[start:stop]
            for (_, end), (start, stop) in pairwise(paragraph)
        )
        ranges = splitting.sentence_ranges(flat, self._languages[0])
        for start, end in ranges:
            for piece in splitting.halve(flat[start:end], _is_short):
                start = flat.index(piece, start)
                edges = _trimmed(piece, self.passage.has_layout or len(ranges) > 1)
                first, last = (self._after_span(offset + start + edge) for edge in edges)
                touched = paragraph[bisect_left(ends, first + 1) : bisect_left(ends, last) + 1]
                if first < last:
                    yield [
                        (max(a, first), min(b, last) if b < ends[-1] else last) for a, b in touched
                    ]
                start += len(piece)

    def _after_span(self, position: int) -> int:
        """Move a position that lies within a span to its end."""
        index = bisect_right(self._spans, position - 1, key=_START)
        return max(position, self._spans[index - 1].end) if index else position

    def _first_attempt(self, lines: list[Range]) -> Attempt:
        """Join the lines of a sentence into one, and move their spans with them."""
        text = ""
        spans: list[Span] = []
        for start, end in lines:
            line = self.passage.text[start:end]
            if re.search(r"[^\W\d]-\Z", text[-2:]) and not re.match(r"(und|oder|and|or)\b", line):
                # German writes compounds solid, so its hyphen before a small letter only wraps.
                in_span = spans and spans[-1].end == len(text)
                if base_language(self._languages[0]) == "de" and line[0].islower() and not in_span:
                    text = text[:-1]
            elif text and len(UNSPACED_CHARACTER.findall(text[-1] + line[0])) < 2:
                text += " "
            spans += [
                replace(s, start=s.start - start + len(text)) for s in self._within(start, end)
            ]
            text += line
        return Attempt.first(text, spans, self._languages)

    def _wrapped(self, text: str, spans: list[Span], lines: list[Range]) -> list[Piece]:
        """Break a translation so that each line has about its share of the source's `lines`."""
        edits: list[Edit] = [(span.start, span.end, [span]) for span in spans]
        if len(lines) == 1:
            return spliced(text, edits)
        view = blanked(text, spans, "X")
        places = [match.span() for match in _BREAK.finditer(view)]
        scale = len(text) / sum(end - start + 1 for start, end in lines)
        ideal, first = 0.0, 0
        for index, ((start, end), (following, _)) in enumerate(pairwise(lines)):
            ideal += (end - start + 1) * scale
            stop = max(first + 1, len(places) - (len(lines) - index - 2))  # leave room for the rest
            middle = min(max(bisect_left(places, (ideal, 0)), first), stop)
            near = range(max(first, middle - 4), min(stop, middle + 4, len(places)))
            if not near:
                break  # the translation has fewer words than the source has lines
            # A line that ended at a mark does so again, if the translation has it nearby.
            mark = self.passage.text[end - 1]
            marked = [i for i in near if mark in _MARKS and view[places[i][0] - 1] == mark]
            chosen = min((abs(places[i][0] - ideal), i) for i in marked or near)[1]
            edits.append((places[chosen][0], places[chosen][1], self._kept(end, following)))
            first = chosen + 1
        return spliced(text, edits)

    def _respaced(self, gap: list[Span], before: str, after: str) -> list[Span]:
        """Add or drop the space between two sentences, as the target's script needs."""
        text = "".join(span.text for span in gap)
        if re.search(r"[\r\n]", text):
            return gap
        separator = splitting.sentence_separator(before, after, self._languages[1])
        if re.search(r"\s", text):
            return gap if separator else [span for span in gap if not span.text.isspace()]
        if not separator or not is_unspaced(self._languages[0]):
            return gap
        closing = sum(span.text in "”’」』）)" for span in gap)  # noqa: RUF001
        return [*gap[:closing], Span(0, separator, Kind.BLOCK, separator), *gap[closing:]]


def _is_short(outline: str) -> bool:
    if len(outline) > _LONGEST_SENTENCE:  # a span counts as one word, however long it is
        outline = re.sub(f"([X{IGNORED}])\\1{{8,}}+", "XXXXXXXX", outline)
    return len(outline) <= _LONGEST_SENTENCE


def _trimmed(sentence: str, drops_marks: bool) -> Range:
    """Find a sentence within the tags that stand apart from it, and its own quotes or brackets."""
    first, last = _WORD.search(sentence), _WORD.search(sentence[::-1])
    start, end = (first.start(), len(sentence) - last.start()) if first and last else (0, 0)
    for marks in (QUOTES, _BRACKETS) if drops_marks else ():
        inner = sentence[start:end].strip(f"{marks} \u00a0\u202f")
        if inner and not any(mark in inner for mark in marks):
            start = sentence.index(inner, start)
            end = start + len(inner)
    return start, end
