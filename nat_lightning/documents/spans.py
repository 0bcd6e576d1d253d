"""Finds the spans of a text that must not be translated: links, placeholders, numbers, terms."""

from __future__ import annotations

import html
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import pairwise

import regex

from nat_lightning.base.errors import UserError
from nat_lightning.text.languages import base_language
from nat_lightning.text.normalization import remove_invisible


class Kind(Enum):
    """What a span is. The kind decides what a model is shown in its place."""

    BLOCK = auto()  # markup that no sentence runs across: <p>, a line's time code
    TAG = auto()  # markup within a sentence: <b>, or Markdown's **
    CODE = auto()  # an element that is kept whole: code, a formula, translate="no"
    LINK = auto()  # or an address, a path, a handle or a flag
    PLACEHOLDER = auto()
    ENTITY = auto()
    EMOJI = auto()
    TERM = auto()  # what the user asked for
    NUMBER = auto()


@dataclass(frozen=True)
class Span:
    """A protected piece of text, and where it starts."""

    start: int
    text: str
    kind: Kind
    written: str = ""  # its spelling in the document, with escapes and margins
    translation: str = ""  # the text that replaces it: a glossary's, or a localised number
    tag: str = ""  # the HTML that a Markdown mark stands for

    @property
    def end(self) -> int:
        return self.start + len(self.text)


MARKUP = (Kind.BLOCK, Kind.TAG)
Piece = str | Span  # a string is text that a model wrote
Edit = tuple[int, int, Sequence[Piece]]  # a range of a text, and what replaces it
Patterns = str | re.Pattern[str] | Iterable[str | re.Pattern[str]]
Terms = str | Mapping[str, str | None] | Iterable[str | tuple[str, str | None]]

_DIGIT = re.compile(r"\d")
_NUMBER = re.compile(
    r"""
      (?<![A-Za-z\d]) [A-Za-z]{1,12} \d [A-Za-z\d]* (?:\.\d+)*     # A4, mp3, v1.2.3
    | (?:(?<![^\s(\u3000-\u9fff]) [-+\u2212])?
      (?: \d+ (?:-\d+){2,}                                         # 2024-01-31
        | \d++ (?:[-\u2013x\u00d7]\d++)+ (?![.,:\s]\d)             # 10-20, 3x4
        | \d{1,3} (?:[ \u00a0\u202f]\d{3}(?!\d))+ (?:[.,]\d+)?     # 10 000
        | \d+ (?:[.,:/'\u2019\u066b\u066c]\d+)* (?:[A-Z]\b)?       # 1.000,5, 10:30, 3D
      )
    """,
    re.VERBOSE,
)
# Other languages write a decimal comma.
_DECIMAL_POINT = {
    *("am", "ar", "bn", "cy", "en", "fa", "ga", "gu", "he", "hi", "ja", "km", "kn", "ko", "ml"),
    *("mr", "ms", "mt", "my", "ne", "pa", "si", "sw", "ta", "te", "th", "tl", "ur", "yue", "zh"),
}
_GROUP_MARKS = " '\u2019\u00a0\u202f\u066c"
_QUANTITY = {
    decimal: re.compile(
        rf"([-+]?)(\d{{1,3}}(?:[{group}{_GROUP_MARKS}]\d{{3}})+|\d+)(?:[{decimal}\u066b](\d+))?"
    )
    for decimal, group in (".,", ",.")
}

# A name in any other domain is a link only if a path follows it.
_DOMAINS = (
    "com|org|net|edu|gov|info|io|dev|app|ai|eu|de|at|ch|uk|fr|es|it|nl|pl|ru|cn|jp|ca|au|"
    "biz|xyz|shop|online|co|tv|se|dk|fi|cz|pt|br|nz|kr|ua|hu|ro|gr|tr"
)
TAG = r"""</?(?:[A-Za-z][\w.-]*+(?::[\w.-]++)?|\d++(?=/?>))
    (?:\s(?:[^<>"']|"[^"<]*+"|'[^'<]*+')*+)?/?>"""
# Chinese and Japanese go on after a link without a space.
_URL_CHARACTER = r"""(?:(?!(?<=[A-Za-z])[\p{Han}\p{Hiragana}])
    [^\s<>"`()\[\]«»“”„\u3000-\u303f\uff00-\uff65\p{Extended_Pictographic}])"""
# Brackets belong to a link only in pairs, and the sentence's punctuation does not end one.
_URL_REST = rf"(?:{_URL_CHARACTER}|\({_URL_CHARACTER}*+\)|\[{_URL_CHARACTER}*+\])*(?<![.,;:!?'’*…])"
_NAME = r"[\p{Latin}\p{Cyrillic}\p{Greek}\d_]"
_PICTURE = r"[\p{Extended_Pictographic}\p{Emoji_Modifier}]"
_MODIFIERS = r"[\p{Emoji_Modifier}\ufe0e\ufe0f\U000e0020-\U000e007f]*+"
_TIME = r"(?:\d{1,3}(?::\d\d){1,2}(?:[.,]\d{1,3})?|\d{1,6}\.\d{1,3}s)"
_FILE = rf"(?:{_NAME}|[.-])++"

# To stay linear, each pattern stops at the next possible start of its own kind, or is bounded.
_PATTERNS = {
    Kind.BLOCK: rf"""
          (?<!{_NAME})(?:\[{_TIME}\ ?--?>\ ?{_TIME}\]|{_TIME}\ -->\ {_TIME})
        | (?<![^\r\n])\[(?:{_TIME}|![A-Z]++|TOC)\] | (?<=\s)\{{\#[\w-]++\}}""",
    Kind.TAG: rf"{TAG} | \[/?(?:[bius]|url|color|size|quote)(?:=[^\[\]\r\n]++)?\](?!\()",
    Kind.LINK: rf"""
          (?<![A-Za-z\d])(?i:[a-z][a-z\d+]{{1,15}}://|www\.|mailto:)(?=[\w/\[]){_URL_REST}
        | (?<!{_NAME}|[.%+-])(?:{_NAME}|[.%+-]|(?<=\w)'(?=\w{{1,64}}@))++@(?:{_NAME}|-)++
          (?:\.(?:{_NAME}|-)++)*+
        | (?<!{_NAME}|[.-])(?:(?:{_NAME}|-)++\.(?={_NAME}))++
          (?:{_DOMAINS}|[a-z]{{2,}}+(?=/\w))(?!{_NAME})(?:[/?](?=\w){_URL_REST})?
        | (?<!{_NAME})[A-Z]:\\(?=\w){_URL_REST}
        | (?<!{_NAME}|[/.~)<>-])(?:(?:~|\.\.?)/(?=\.?\w)|/(?=[a-z]|{_FILE}/\w)){_URL_REST}
        | (?<!{_NAME}|[/.-])(?:{_FILE}/)++(?:(?:{_NAME}|-)++\.(?=\w))++[a-z]{{2,4}}\b
        | (?<!{_NAME}|[@&\#])(?:\#\w++|@{_NAME}++(?:[.@/-]{_NAME}++)*+)
        | (?<!{_NAME}|-)--[A-Za-z](?:-?{_NAME})*+(?:=(?=\S){_URL_REST})?""",
    Kind.PLACEHOLDER: r"""
          (?<!\d)%(?:\d++\$|\(\w++\))?[-+\#0']*+(?:\d++|\*)?(?:\.(?:\d++|\*))?
          (?:hh?|ll?|[Lzjt])?[diouxXeEfFgGcsprvq@]
        | %% | (?<!\d)%\d++ | %[A-Z_]{2,}+%
        | [$%\#]?\{(?:[^{}\r\n]|\{(?:[^{}\r\n]|\{[^{}\r\n]*+\})*+\})*+\}
        | \$[A-Za-z_][A-Za-z\d_]*+ | \$\d++(?![.,]\d) | \\[nt]
        | (?<![A-Za-z\d\p{Latin}:)]):[A-Za-z_][A-Za-z\d_]*+(?![\w+-]*+:)""",
    Kind.ENTITY: r"&(?:[A-Za-z][A-Za-z\d]{1,31}|\#\d{1,7}|\#[xX][\da-fA-F]{1,6});",
    # Tokenizers take U+2581 for a space, and write U+2047 and U+FFFD for what they do not know.
    Kind.EMOJI: rf"""
          [\#*0-9]\ufe0f?\u20e3 | \p{{Regional_Indicator}}{{1,2}} | (?<!{_NAME}):[a-z\d_+-]++:
        | {_PICTURE}{_MODIFIERS}(?:\u200d{_PICTURE}{_MODIFIERS})*+ | [\u2581\u2047\ufffd]++""",
}
_BUILT_IN = regex.compile(
    "|".join(f"(?P<{kind.name}>{pattern})" for kind, pattern in _PATTERNS.items()), regex.VERBOSE
)
# All markup and every built-in span but a number holds one of these. Most sentences hold none.
TRIGGER = re.compile(
    r"[<>&%{$`@*_~\[\\/#+©®\u203c-\u2bff\u3030\u303d\u3297\u3299\ufffd\U0001f000-\U0001ffff]"
    r"|\.\w|:[\w-]|--"
)
_BLANK_LINE = re.compile(r"\n\r?\n")
_WORD_CHARACTER = regex.compile(
    r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Line_Break=SA}]]", regex.VERSION1
)
_TOKEN = regex.compile(rf"(\s*+)({_WORD_CHARACTER.pattern}+|\S|\Z)", regex.VERSION1)
_JOINED_KINDS = {Kind.PLACEHOLDER, Kind.CODE, Kind.TERM}


class SpanFinder:
    """Finds the built-in spans, the matches of `patterns`, and `terms` as whole words.

    A term may come with the translation that it must get: in a mapping, as a pair, or after a tab.
    """

    def __init__(self, patterns: Patterns = (), terms: Terms = ()) -> None:
        self._patterns = [_compiled(each) for each in _listed(patterns)]
        self._terms: dict[str, str] = {}
        # With every term's first word, first two words and so on, a long list costs no more time.
        self._prefixes: set[str] = set()
        for term, translation in map(_entry, _listed(terms)):
            visible = remove_invisible(term)
            forms = (unicodedata.normalize(form, visible) for form in ("NFC", "NFD"))
            for form in {term, html.escape(visible, quote=False), *forms}:
                key = " ".join(form.split())
                if key and (known := self._terms.setdefault(key, translation)) != translation:
                    raise UserError(
                        f"The term '{visible}' has two translations, '{known or visible}' and "
                        f"'{translation or visible}'. Keep one."
                    )
                self._prefixes.update(key[: token.end()] for token in _TOKEN.finditer(key))

    @property
    def has_requests(self) -> bool:
        """Whether the user gave any pattern or term."""
        return bool(self._patterns or self._terms)

    def may_find(self, text: str) -> bool:
        """Test quickly for spans and markup. It misses none, and is false for most sentences."""
        is_marked = TRIGGER.search(text) or _DIGIT.search(text)
        return bool(is_marked or (self.has_requests and self.find(text)))

    def find(self, text: str, markup: Sequence[Span] = ()) -> list[Span]:
        """Return the spans of `text` in order, with the `markup` that its reader found."""
        found = [*self._matches(text), *built_in(blanked(text, markup, " "))]
        if self._terms:
            found += self._found_terms(blanked(text, markup))
        spans = merged(text, [*markup, *found])
        return sorted(spans + find_numbers(blanked(text, spans)), key=lambda span: span.start)

    def _matches(self, text: str) -> Iterator[Span]:
        for pattern in self._patterns:
            for match in pattern.finditer(text):
                if not match[0]:
                    raise _matches_nothing(pattern)
                if kept := match[0].strip():
                    yield Span(match.start() + match[0].index(kept), kept, Kind.TERM)

    def _found_terms(self, text: str) -> Iterator[Span]:
        for first in _TOKEN.finditer(text):
            start, end, key = first.start(2), first.end(), first[2]
            while key and key in self._prefixes:
                if key in self._terms:
                    yield Span(start, text[start:end], Kind.TERM, translation=self._terms[key])
                token = _TOKEN.match(text, end)
                if not token or not token[2] or token[1].count("\n") > 1:
                    break
                end, key = token.end(), key + " " * bool(token[1]) + token[2]


def built_in(text: str) -> list[Span]:
    """Return the links, placeholders, entities and emoji of `text`."""
    if not TRIGGER.search(text):
        return []
    # The search is slow, so it skips the paragraphs that cannot hold any.
    edges = pairwise([0, *(gap.start() for gap in _BLANK_LINE.finditer(text)), len(text)])
    marked = (paragraph for paragraph in edges if TRIGGER.search(text, *paragraph))
    matches = (match for paragraph in marked for match in _BUILT_IN.finditer(text, *paragraph))
    return [Span(match.start(), match[0], Kind[match.lastgroup or ""]) for match in matches]


def find_numbers(text: str) -> list[Span]:
    """Return the numbers of `text`, with times, dates and versions."""
    matches = _NUMBER.finditer(text) if _DIGIT.search(text) else ()
    return [Span(match.start(), match[0], Kind.NUMBER) for match in matches]


def digits(number: str) -> str:
    """Return the digits of `number` in ASCII, whatever its script."""
    return "".join(str(int(character)) for character in number if character.isdecimal())


def quantity(number: str, language: str) -> tuple[str, str, str] | None:
    """Return the sign, whole part and fraction that `number` has in `language`.

    A time, a date or a version has none, and so only equals itself.
    """
    decimal = "." if base_language(language) in _DECIMAL_POINT else ","
    match = _QUANTITY[decimal].fullmatch(number.replace("\u2212", "-"))
    return (match[1], digits(match[2]), digits(match[3] or "")) if match else None


def merged(text: str, spans: Iterable[Span]) -> list[Span]:
    """Sort spans, and join those that overlap or that read as one word, such as `%d/%d`."""
    groups: list[tuple[Span, int, set[Kind]]] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end, not span.translation)):
        first, end, kinds = groups[-1] if groups else (span, -2, set())
        is_glossed = span.translation or first.translation
        touches = span.start - end <= 1 and not text[end : span.start].isspace()
        if span.start < end and (span.end <= end or is_glossed):
            kinds |= {span.kind} & {*MARKUP, Kind.CODE}
        elif span.start < end or (
            touches and not is_glossed and {span.kind, *kinds} <= _JOINED_KINDS
        ):
            groups[-1] = (Span(first.start, "", first.kind), span.end, kinds | {span.kind})
        else:
            groups.append((span, span.end, {span.kind}))
    return [
        # What holds markup among other text is an element, and so keeps its place among the tags.
        Span(first.start, text[first.start : end], Kind.CODE)
        if first.kind not in MARKUP and (kinds - {first.kind}) & {*MARKUP, Kind.CODE}
        else replace(first, text=text[first.start : end])
        for first, end, kinds in groups
    ]


def spliced(text: str, edits: Iterable[Edit]) -> list[Piece]:
    """Cut `text` into pieces, with each edit's pieces in the place of its range."""
    pieces: list[Piece] = []
    position = 0
    for start, end, replacement in sorted(edits, key=lambda edit: edit[:2]):
        pieces += [text[position:start], *replacement]
        position = max(position, end)
    return [piece for piece in (*pieces, text[position:]) if piece]


def joined(pieces: Iterable[Piece]) -> tuple[str, list[Span]]:
    """Return the text of `pieces`, and their spans at their places in it."""
    parts, spans, length = [], [], 0
    for piece in pieces:
        parts.append(piece if isinstance(piece, str) else piece.translation or piece.text)
        if isinstance(piece, Span):
            spans.append(replace(piece, start=length, text=parts[-1]))
        length += len(parts[-1])
    return "".join(parts), spans


def blanked(text: str, spans: Iterable[Span], filler: str = "\ufffc") -> str:
    """Replace each character of the spans by `filler`, so that `text` keeps its length."""
    parts, position = [], 0
    for span in spans:
        parts += [text[position : span.start], filler * len(span.text)]
        position = span.end
    return "".join(parts) + text[position:]


def within_word(text: str, position: int) -> bool:
    """Tell whether `position` is between two letters of a word, in a script that has spaces."""
    return len(_WORD_CHARACTER.findall(text[position - 1 : position + 1])) == 2


def _listed(value: object) -> Iterable[object]:
    if isinstance(value, Mapping):
        return value.items()
    if value is None:
        return ()
    return value if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _entry(entry: object) -> tuple[str, str]:
    """Return a term and its translation, which is empty if the term stays as it is."""
    match entry.partition("\t")[::2] if isinstance(entry, str) else entry:
        case (str(term), str() | None as given):
            translation = " ".join((given or "").split())
            return term, "" if translation == " ".join(term.split()) else translation
    raise UserError(f"A term must be a string, or a pair with its translation, not {entry!r}.")


def _compiled(pattern: object) -> re.Pattern[str]:
    if isinstance(pattern, str):
        try:
            pattern = re.compile(pattern)
        except (re.error, OverflowError) as fault:
            raise UserError(
                f"The pattern to protect, '{pattern}', is not a regular expression: {fault}."
            ) from None
    if not isinstance(pattern, re.Pattern) or not isinstance(pattern.pattern, str):
        raise UserError(f"A pattern to protect must be a regular expression, not {pattern!r}.")
    if pattern.search(""):
        raise _matches_nothing(pattern)
    return pattern


def _matches_nothing(pattern: re.Pattern[str]) -> UserError:
    return UserError(
        f"The pattern to protect, '{pattern.pattern}', matches empty text. "
        "Make it match at least one character, for example with + in place of *."
    )
