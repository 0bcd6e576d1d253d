"""Finds the prose of a text. All that lies outside it is layout, and is kept as it is."""

from __future__ import annotations

import html
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import regex

from nat_lightning.documents.html import UNTRANSLATED, Elements
from nat_lightning.documents.spans import TAG, TRIGGER, Kind, Piece, Span, blanked, built_in, merged
from nat_lightning.text.languages import base_language
from nat_lightning.text.sentences import IGNORED, OPENERS, QUOTES, UNSPACED_CHARACTER

Range = tuple[int, int]

FRONT_MATTER = re.compile(
    r"(?:---(?=(?:\s|#[^\r\n]*+)++[\w\"'-]++ ?:)|\+\+\+)[ \t]*+(?=[\r\n])"
    r"(?s:.*?)[\r\n](?:---|\.\.\.|\+\+\+)(?!\S)"
)
FORMULA = r"\\\((?:(?!\\\().)+?\\\) | \\\[(?=(?s:(?!\\[\[\]]).)*?[\\^_=+])(?s:(?!\\\[).)+?\\\]"
# Plain text has no grammar, but people write some of Markdown's and HTML's in it.
_LOOSE = regex.compile(
    rf"""(?P<BLOCK>
          (?<![^\r\n])[ \t>]*+(?P<fence>`{{3,}}+|~{{3,}}+)[^`\r\n]*+(?=[\r\n])
              (?s:.*?)(?:[\r\n][ \t>]*+(?P=fence)[`~]*+|\Z)
        | <!--(?s:(?!<!--).)*?--> | <[!?][A-Za-z][^<>]*+>)
    | (?P<CODE>
          (?<!`)(?P<ticks>`{{1,3}}+)(?!`)[^`\r\n]++(?:\r?\n[^`\r\n]++)?(?P=ticks)
        | \$\$[^$]++\$\$ | {FORMULA}
        | (?<![A-Za-z\d$])\$(?![\s{{])[^$\r\n]++(?<!\s)\$(?![A-Za-z\d{{]))
    | (?P<TAG>{TAG})""",
    regex.VERBOSE,
)
_MARKS = [
    regex.compile(pattern)
    for pattern in (
        r"(?P<open>!\[)[^\[\]]*+(?P<close>\]\((?:[^()\r\n]|\([^()\r\n]*+\))*+\))",
        r"(?P<open>\[)[^\[\]]*+(?P<close>\]\((?:[^()\r\n]|\([^()\r\n]*+\))*+\))",
        r"(?<![\w\]])(?P<open>!?\[)(?=[^\d\]])[^\[\]]++(?P<close>\]\[[^\[\]\r\n]*+\])",
        r"(?<![\w*~])(?P<open>\*\*\*?+|__|~~)(?=\S).{1,500}?(?<=\S)(?P<close>(?P=open))(?![*_])",
        r"(?<![\w*])(?P<open>[*_])(?=[^\s*_])[^*_\r\n]++(?<=\S)(?P<close>(?P=open))(?![\w*])",
    )
]

_LINE = re.compile(r"[^\r\n\v\f\x85\u2028\u2029]*+(?:\r\n|.|\Z)", re.DOTALL)
_MARGIN = re.compile(r"[\s>]*+")
_MARKER = re.compile(
    r"""(?:(?: (?P<heading>\#{1,6}) | [-*+•◦▪‣·●○■□→\u2013\u2014] | \[[ xX]\] | \[\^?\d+\]:?
             | (?P<number>\d{1,3})\. | \d{1,3}(?:\.\d{1,3})+\. | \(?(?:\d{1,3}|[A-Za-z])\)
             | \(?(?:[ivx]{1,4}|[IVX]{1,4})[.)] | [a-hA-H]\.(?!\s?\w\.)
           )\s++ | [•◦▪‣●○■□] | (?:!!!|:::).*+)*+""",
    re.VERBOSE,
)
# A tab, a bar or a run of spaces parts the cells of a table.
_CELL = re.compile(r"[^\s|](?:[^\s|]|[^\S\t]{1,2}+(?=[^\s|]))*+")
_TRIMMED_LINE = re.compile(r"\S++(?:[^\S\r\n]++\S++)*+")
_ENDS_SENTENCE = regex.compile(rf"(?r)[\p{{Sentence_Terminal}}…:][\s)'’{QUOTES}{IGNORED}]*+\Z")
_FIRST_WORD = re.compile(rf"[\s('{QUOTES}{IGNORED}]*+(\S*)")
_EMOJI = "\ue000"
_FILLERS = {Kind.TAG: IGNORED, Kind.ENTITY: IGNORED, Kind.EMOJI: _EMOJI}
_JOINING_WORDS = {"and", "as", "for", "into", "of", "or", "the", "to", "with", "und", "oder"}
_USUAL_WIDTH = 40  # text is seldom wrapped more narrowly


@dataclass(frozen=True)
class Passage:
    """A stretch of a document that is read and written as one."""

    text: str
    offsets: Sequence[int]  # where each character starts in the document, and where the last ends
    markup: Sequence[Span]
    write: Callable[[Sequence[Piece]], str]
    has_layout: bool  # whether a line break or a tab may end a sentence, as it cannot in HTML

    def decoded(self, escapes: str) -> Passage:
        """Spell out the `escapes` that are part of a word, and drop soft hyphens."""
        parts, position = [], 0
        kept: list[int] = []
        for match in re.finditer(f"{escapes}|\u00ad", blanked(self.text, self.markup)):
            character = match[0][1] if match[0][0] == "\\" else html.unescape(match[0])
            is_span = re.fullmatch("&.*;", match[0]) and not character.isalpha()
            if character == "\u00ad" or (len(character) == 1 and not is_span):
                parts += [self.text[position : match.start()], character.strip("\u00ad")]
                kept += range(position, match.start() + len(parts[-1]))
                position = match.end()
        if not parts:
            return self
        kept += range(position, len(self.text) + 1)
        return replace(
            self,
            text="".join(parts) + self.text[position:],
            offsets=[self.offsets[index] for index in kept],
            markup=[replace(span, start=bisect_left(kept, span.start)) for span in self.markup],
        )


def write_plain(pieces: Iterable[Piece]) -> str:
    """Join pieces as plain text, which has nothing to escape."""
    return "".join(p if isinstance(p, str) else p.translation or p.written for p in pieces)


def plain_markup(text: str) -> list[Span]:
    """Find the tags, code, formulas, emphasis and links that stand in plain text."""
    if not TRIGGER.search(text):
        return []
    front = FRONT_MATTER.match(text)
    spans = [Span(0, front[0], Kind.BLOCK)] if front else []
    matches = _LOOSE.finditer(text, front.end() if front else 0)
    spans += [Span(match.start(), match[0], Kind[match.lastgroup or ""]) for match in matches]
    # In prose, a <code> or <pre> that is never closed is only mentioned.
    unclosed = tuple(f"<{name}" for name in UNTRANSLATED if f"</{name}" not in text.lower())
    found = (span for span in spans if span.kind == Kind.TAG)
    tags = [(span.start, span.end) for span in found if not span.text.lower().startswith(unclosed)]
    spans = merged(text, [*Elements().read(text, tags), *spans])
    if not any(mark in text for mark in "[*_~"):
        return spans
    rest = blanked(text, merged(text, [*spans, *built_in(text)]))
    for pattern in _MARKS:
        ranges = [
            match.span(mark) for match in pattern.finditer(rest) for mark in ("open", "close")
        ]
        marks = [Span(start, text[start:end], Kind.TAG) for start, end in ranges]
        spans, rest = spans + marks, blanked(rest, marks)
    return merged(text, spans)


@dataclass(frozen=True)
class _Line:
    start: int  # of the prose, after the margin and any bullet
    text: str
    width: int
    quote_depth: int
    marker: re.Match[str]
    is_open: bool  # whether a sentence may run on to the next line


def outline(text: str, spans: Sequence[Span]) -> str:
    """Disguise the spans of `text`, at the same length, so that nothing cuts through them."""
    parts, position = [], 0
    for span in spans:
        if span.kind == Kind.NUMBER:
            filled = re.sub(r"\s", "0", span.text)
        elif span.kind == Kind.BLOCK:
            filled = "\v".rjust(len(span.text))  # a line's end that no sentence runs across
        else:
            filled = _FILLERS.get(span.kind, "X") * len(span.text)
        parts += [text[position : span.start], filled]
        position = span.end
    return "".join(parts) + text[position:]


def flowing_paragraphs(text: str, spans: Iterable[Span]) -> Iterator[list[Range]]:
    """Yield each run of prose between the block tags of an `outline`, whatever its lines."""
    breaks, start = [(span.start, span.end) for span in spans if span.kind == Kind.BLOCK], 0
    for end, following in [*breaks, (len(text), 0)]:
        if lines := [line.span() for line in _TRIMMED_LINE.finditer(text, start, end)]:
            yield lines
        start = following


def paragraphs(text: str, language: str) -> Iterator[list[Range]]:
    """Yield each run of prose in an `outline`, as the ranges that it takes on its lines."""
    block: list[_Line] = []
    for match in _LINE.finditer(text):
        line = _read_line(match, block[-1] if block else None)
        cells = [cell.span() for cell in _CELL.finditer(line.text)]
        if "\t" in line.text or "|" in line.text or not cells:
            yield from _unwrapped(block, language)
            yield from ([(line.start + start, line.start + end)] for start, end in cells)
            block = []
        else:
            block.append(line)
    yield from _unwrapped(block, language)


def _read_line(match: re.Match[str], previous: _Line | None) -> _Line:
    whole = match[0]
    margin = _MARGIN.match(whole)
    assert margin
    marker = _MARKER.match(whole, margin.end())
    assert marker
    if previous and marker["number"] not in (None, "1") and _runs_into_ordinal(previous):
        marker = _MARKER.match(whole, margin.end(), margin.end())
        assert marker
    prose = whole[marker.end() :].rstrip()
    if marker["heading"] and prose.rstrip("#").endswith(" "):
        prose = prose.rstrip("#").rstrip()
    # Markdown's hard break is two spaces or a backslash.
    tail = whole[marker.end() + len(prose) :]
    is_open = tail.removeprefix(" ") in ("\n", "\r\n", "\r") and not prose.endswith("\\")
    return _Line(
        start=match.start() + marker.end(),
        text=prose.removesuffix("\\").rstrip(),
        width=marker.end() + len(prose),
        quote_depth=margin[0].count(">"),
        marker=marker,
        is_open=is_open and not marker["heading"],
    )


def _runs_into_ordinal(line: _Line) -> bool:
    """Tell whether a "3." on the next line is the date in "am 3. Mai", and not a list's number."""
    return line.text.endswith((" am", " im", " vom", " zum", " zur", " der", " dem", " den"))


def _unwrapped(block: list[_Line], language: str) -> Iterator[list[Range]]:
    """Group the lines of a block that are one hard-wrapped paragraph."""
    if not block:
        return
    width = max(line.width for line in block)
    groups = [[block[-1]]]
    ends_later = _ends_sentence(block[-1])
    for line in reversed(block[:-1]):
        if _runs_on(line, groups[-1][-1], width, ends_later, language):
            groups[-1].append(line)
            ends_later = ends_later or _ends_sentence(line)
        else:
            groups.append([line])
            ends_later = _ends_sentence(line)
    for group in reversed(groups):
        yield [(line.start, line.start + len(line.text)) for line in reversed(group)]


def _ends_sentence(line: _Line) -> bool:
    return bool(_ENDS_SENTENCE.match(line.text.rstrip(f" {_EMOJI}")))


def _runs_on(line: _Line, following: _Line, width: int, ends_later: bool, language: str) -> bool:
    """Tell whether the break after `line` only wraps. `ends_later` says a full stop follows."""
    first = _FIRST_WORD.match(following.text)
    assert first
    word = first[1]
    if (
        not line.is_open
        or following.marker[0]
        or following.quote_depth != line.quote_depth
        or word.startswith(_EMOJI)
        or not any(map(str.isalnum, line.text))
        or not any(map(str.isalnum, following.text))
    ):
        return False
    is_full = line.width + 1 + len(word) > 0.8 * width
    is_wide = is_full and line.width + len(word) >= _USUAL_WIDTH
    *others, last = line.text.split()
    is_marked = following.text.startswith((IGNORED, "XXX"))  # by a link, emphasis or code
    if last in _JOINING_WORDS or (is_marked and ends_later and last.islower()):
        return True
    if word[:1].islower():
        return ends_later or is_wide
    if OPENERS.match(word) or line.text.endswith(":"):
        return False
    if UNSPACED_CHARACTER.match(line.text[-1]):
        return ends_later and line.width > 0.8 * width and not _ends_sentence(line)
    if line.text.endswith(","):
        return is_wide or (ends_later and len(line.text.split()) > 3)
    if not ends_later:
        return False
    # A heading or a line of an address seldom ends in a small word.
    goes_on = last.islower() or last.endswith(".") or last.isdigit() or last.strip("X") == ""
    capitalises_nouns = base_language(language) in ("de", "lb")
    if capitalises_nouns and last.islower() and last.isalpha() and len(last) <= 5 and others:
        return True
    return is_wide or (is_full and len(others) >= 2 and goes_on)
