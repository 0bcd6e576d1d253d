"""Translates documents sentence by sentence, and gives back their layout and protected spans."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from nat_lightning.base.errors import UserError
from nat_lightning.documents.layout import Range, outline, paragraphs
from nat_lightning.documents.protection import Attempt, Translate, translate_protected
from nat_lightning.documents.spans import Span, SpanFinder
from nat_lightning.documents.wrapping import rewrapped, unwrapped
from nat_lightning.text.languages import is_unspaced
from nat_lightning.text.sentences import QUOTES, halve, sentence_ranges, sentence_separator

MAX_DOCUMENT_CHARACTERS = 1_000_000
_LONGEST_SENTENCE = 2000  # characters; a longer one is translated in pieces
_BRACKETS = "()[]（）"  # noqa: RUF001


@dataclass(frozen=True)
class Sentence:
    """A sentence of a document, on one line."""

    text: str
    spans: list[Span]
    lines: list[Range]  # where it stands in the document
    follows_on: bool  # whether the previous sentence is in the same paragraph


@dataclass(frozen=True)
class Document:
    """A text cut into sentences. Make one with `Document.parse`."""

    text: str
    sentences: list[Sentence]
    languages: tuple[str, str]  # source and target

    @classmethod
    def parse(
        cls, text: str, languages: tuple[str, str], finder: SpanFinder | None = None
    ) -> Document:
        """Find the sentences of `text`. Every refusal is raised here, before any translating."""
        require_document(text)
        spans = (finder or SpanFinder()).find(text)
        view = outline(text, spans)
        starts = [span.start for span in spans]
        sentences = []
        for paragraph in paragraphs(view, languages[0]):
            for index, lines in enumerate(_sentence_lines(view, paragraph, languages[0])):
                inside = spans[bisect_left(starts, lines[0][0]) : bisect_left(starts, lines[-1][1])]
                sentence, moved = unwrapped(text, lines, inside, languages[0])
                sentences.append(Sentence(sentence, moved, lines, follows_on=index > 0))
        return cls(text, sentences, languages)

    def rebuilt(self, attempts: Sequence[Attempt]) -> TranslatedDocument:
        """Rebuild the document with the translation of each sentence in its place."""
        parts, position, previous = [], 0, ""
        for sentence, attempt in zip(self.sentences, attempts, strict=True):
            (start, _), (_, end) = sentence.lines[0], sentence.lines[-1]
            gap, text = self.text[position:start], self.text[start:end]
            if attempt.has_words:
                breaks = [self.text[a:b] for (_, a), (b, _) in pairwise(sentence.lines)]
                originals = [self.text[a:b] for a, b in sentence.lines]
                text = rewrapped(attempt.translation, originals, breaks, attempt.spans)
            if sentence.follows_on:
                gap = self._respaced(gap, previous, text)
            parts += [gap, text]
            position, previous = end, text
        return TranslatedDocument("".join(parts) + self.text[position:], list(attempts))

    def _respaced(self, gap: str, before: str, after: str) -> str:
        """Add or drop the space between two sentences, as the target's script needs."""
        if any(character in gap for character in "\r\n"):
            return gap
        separator = sentence_separator(before, after, self.languages[1])
        if re.search(r"\s", gap):
            return gap if separator else "".join(gap.split())
        if not is_unspaced(self.languages[0]):
            return gap
        closing = len(gap) - len(gap.lstrip("”’」』）)"))  # noqa: RUF001
        return gap[:closing] + separator + gap[closing:]


@dataclass(frozen=True)
class TranslatedDocument:
    """A document's translation, and how each of its sentences was translated."""

    text: str
    sentences: list[Attempt]


def translate_documents(
    documents: Sequence[Document], translate: Translate
) -> list[TranslatedDocument]:
    """Translate the sentences of all `documents` in one call of `translate`.

    Only sentences in which the model lost a span are sent again, in at most three more calls.
    """
    attempts = [
        Attempt.first(sentence.text, sentence.spans, document.languages)
        for document in documents
        for sentence in document.sentences
    ]
    done = iter(translate_protected(attempts, translate))
    return [each.rebuilt([next(done) for _ in each.sentences]) for each in documents]


def require_document(text: object) -> None:
    """Refuse what is not text, or is too long."""
    if not isinstance(text, str):
        raise UserError(f"A document must be one string, not a {type(text).__name__}.")
    if len(text) > MAX_DOCUMENT_CHARACTERS:
        raise UserError(
            f"The document is longer than the limit of {MAX_DOCUMENT_CHARACTERS:,} characters. "
            "Translate it in parts."
        )
    if re.search("[\ud800-\udfff]", text):
        raise UserError("The document is not valid Unicode: it has a lone surrogate.")


def _sentence_lines(view: str, paragraph: list[Range], language: str) -> Iterator[list[Range]]:
    """Yield, for each sentence of a paragraph, its range on each line that it touches."""
    offset = paragraph[0][0]
    # Margins become spaces, so that a position in `flat` is one in the document.
    flat = view[slice(*paragraph[0])] + "".join(
        " " * (start - end) + view[start:stop] for (_, end), (start, stop) in pairwise(paragraph)
    )
    ends = [end for _, end in paragraph]
    for start, end in sentence_ranges(flat, language):
        for piece in halve(flat[start:end], lambda text: len(text) <= _LONGEST_SENTENCE):
            start = flat.index(piece, start)
            first, last = (offset + start + edge for edge in _without_lone_marks(piece))
            touched = paragraph[bisect_left(ends, first + 1) : bisect_left(ends, last) + 1]
            yield [(max(a, first), min(b, last)) for a, b in touched]
            start += len(piece)


def _without_lone_marks(sentence: str) -> Range:
    """Find the range within quotation marks or brackets that only stand round a sentence."""
    start, end = 0, len(sentence)
    for marks in (QUOTES, _BRACKETS):
        inner = sentence[start:end].strip(f"{marks} \u00a0\u202f")
        if inner and not any(mark in inner for mark in marks):
            start = sentence.index(inner, start)
            end = start + len(inner)
    return start, end
