"""Finds the spans of a text that must not be translated: links, placeholders, tags and the like."""

from __future__ import annotations

import html
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

import regex

from nat_lightning.base.errors import UserError
from nat_lightning.text.languages import base_language
from nat_lightning.text.normalization import remove_invisible

NUMBER = re.compile(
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


def english_ordinal_suffix(number: str) -> str:
    """Return the "nd" of "22nd". Anything but a whole number has none."""
    if not number.isdecimal():
        return ""
    tens, units = divmod(int(number[-2:]), 10)
    return "th" if tens == 1 else {1: "st", 2: "nd", 3: "rd"}.get(units, "th")


Patterns = str | re.Pattern[str] | Iterable[str | re.Pattern[str]]


class Kind(Enum):
    """What a span is. The kind decides what a model is shown in its place."""

    BLOCK = auto()  # markup that no sentence runs across: <p>, a comment, fenced code
    TAG = auto()  # markup within a sentence: <b>, or Markdown's **
    CODE = auto()
    LINK = auto()  # or an e-mail address
    PLACEHOLDER = auto()
    ENTITY = auto()
    EMOJI = auto()
    TERM = auto()  # what the user asked for
    NUMBER = auto()


MARKUP = (Kind.BLOCK, Kind.TAG)


@dataclass(frozen=True)
class Span:
    """A protected piece of text, and where it starts."""

    start: int
    text: str
    kind: Kind

    @property
    def end(self) -> int:
        return self.start + len(self.text)


_BLOCK_NAMES = (
    "address|article|aside|blockquote|body|br|button|caption|dd|details|div|dl|dt|figcaption|"
    "figure|footer|form|h[1-6]|head|header|hr|html|label|li|link|main|meta|nav|ol|option|p|"
    "section|select|summary|table|tbody|td|tfoot|th|thead|title|tr|ul"
)
# A name in any other domain is a link only if a path follows it.
_DOMAINS = (
    "com|org|net|edu|gov|info|io|dev|app|ai|eu|de|at|ch|uk|fr|es|it|nl|pl|ru|cn|jp|ca|au|"
    "biz|xyz|shop|online|co|tv|se|dk|fi|cz|pt|br|nz|kr|ua|hu|ro|gr|tr"
)
_ATTRIBUTES = r"""(?:\s(?:[^<>"']|"[^"]{0,100000}+"|'[^'<]*+')*+)?/?>"""
# Chinese and Japanese go on after a link without a space.
_URL_CHARACTER = r"""(?:(?!(?<=[A-Za-z])[\p{Han}\p{Hiragana}])
    [^\s<>"`()\[\]«»“”„\u3000-\u303f\uff00-\uff65\p{Extended_Pictographic}])"""
# Brackets belong to a link only in pairs, and the sentence's punctuation does not end one.
_URL_REST = rf"(?:{_URL_CHARACTER}|\({_URL_CHARACTER}*+\)|\[{_URL_CHARACTER}*+\])*(?<![.,;:!?'’*…])"
_NAME = r"[\p{Latin}\p{Cyrillic}\p{Greek}\d_]"
_PICTURE = r"[\p{Extended_Pictographic}\p{Emoji_Modifier}]"
_MODIFIERS = r"[\p{Emoji_Modifier}\ufe0e\ufe0f\U000e0020-\U000e007f]*+"

# To stay linear, each pattern stops at the next possible start of its own kind, or is bounded.
_PATTERNS = {
    Kind.BLOCK: rf"""
          (?m:(?<![^\r\n\ufeff])[ \t>]*+(?P<fence>`{{3,}}+|~{{3,}}+)[^`\r\n]*+(?=[\r\n])
              (?s:.*?)(?:[\r\n][ \t>]*+(?P=fence)[`~]*+|\Z))
        | \A\ufeff?---\r?\n(?=[\w-]++:)(?s:.*?)\n---(?=[\r\n]|\Z)
        | <!--(?s:(?!<!--).)*?--> | <[!?][A-Za-z][^<>]*+>
        | (?i:<(?P<raw>script|style|pre)\b(?s:(?!<(?P=raw)\b).)*?</(?P=raw)>)
        | (?i:</?(?:{_BLOCK_NAMES})){_ATTRIBUTES}""",
    Kind.CODE: r"""
          (?<!`)(?P<ticks>`{1,3}+)(?!`)[^`\r\n]++(?:\r?\n[^`\r\n]++)?(?P=ticks)
        | (?i:<code\b(?s:(?!<code\b).)*?</code>)""",
    Kind.TAG: rf"""
          </?(?:[A-Za-z][\w.-]*+(?::[\w.-]++)?|\d++(?=/?>)){_ATTRIBUTES}
        | \[/?(?:[bius]|url|color|size|quote)(?:=[^\[\]\r\n]++)?\](?!\()""",
    Kind.LINK: rf"""
          (?<![A-Za-z\d])(?i:[a-z][a-z\d+]{{1,15}}://|www\.|mailto:)(?=[\w/\[]){_URL_REST}
        | (?<!{_NAME}|[.%+-])(?:{_NAME}|[.%+-]|(?<=\w)'(?=\w{{1,64}}@))++@(?:{_NAME}|-)++
          (?:\.(?:{_NAME}|-)++)*+
        | (?<!{_NAME}|[.-])(?:(?:{_NAME}|-)++\.(?={_NAME}))++
          (?:{_DOMAINS}|[a-z]{{2,}}+(?=/\w))(?!{_NAME})(?:[/?](?=\w){_URL_REST})?
        | (?<!{_NAME})[A-Z]:\\(?=\w){_URL_REST}""",
    Kind.PLACEHOLDER: r"""
          (?<!\d)%(?:\d++\$|\(\w++\))?[-+\#0']*+(?:\d++|\*)?(?:\.(?:\d++|\*))?
          (?:hh?|ll?|[Lzjt])?[diouxXeEfFgGcsprvq@]
        | %% | (?<!\d)%\d++ | %[A-Z_]{2,}+%
        | [$%\#]?\{(?:[^{}\r\n]|\{(?:[^{}\r\n]|\{[^{}\r\n]*+\})*+\})*+\}
        | \$[A-Za-z_][A-Za-z\d_]*+ | \\[nt]""",
    Kind.ENTITY: r"&(?:[A-Za-z][A-Za-z\d]{1,31}|\#\d{1,7}|\#[xX][\da-fA-F]{1,6});",
    Kind.EMOJI: rf"""
          [\#*0-9]\ufe0f?\u20e3 | \p{{Regional_Indicator}}{{1,2}}
        | {_PICTURE}{_MODIFIERS}(?:\u200d{_PICTURE}{_MODIFIERS})*+""",
}
_BUILT_IN = regex.compile(
    "|".join(f"(?P<{kind.name}>{pattern})" for kind, pattern in _PATTERNS.items()), regex.VERBOSE
)
# Markdown's links and emphasis. Only the two marks are protected; the text between is translated.
_MARKDOWN = [
    regex.compile(pattern)
    for pattern in (
        r"(?P<open>!?\[)[^\[\]]*+(?P<close>\]\((?:[^()\r\n]|\([^()\r\n]*+\))*+\))",
        r"(?<![\w\]])(?P<open>!?\[)(?=[^\d\]])[^\[\]]++(?P<close>\]\[[^\[\]\r\n]*+\])",
        r"(?<![\w*~])(?P<open>\*\*\*?+|__|~~)(?=\S).{1,500}?(?<=\S)(?P<close>(?P=open))(?![*_])",
        r"(?<![\w*])(?P<open>[*_])(?=[^\s*_])[^*_\r\n]++(?<=\S)(?P<close>(?P=open))(?![\w*])",
    )
]
# Every built-in span holds one of these, and most sentences hold none.
_TRIGGER = re.compile(
    r"[<&%{$`@*_~\[\\©®\u203c-\u2bff\u3030\u303d\u3297\u3299\U0001f000-\U0001ffff]"
    r"|://|\.\w|:\w|\n---"
)
_WORD_CHARACTER = regex.compile(
    r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Line_Break=SA}]]", regex.VERSION1
)
_TERM_START = regex.compile(rf"{_WORD_CHARACTER.pattern}+|\S", regex.VERSION1)
_ONE_BREAK = r"(?:[^\S\r\n]*+\r?\n[^\S\r\n]*+|[^\S\r\n]++)"
_JOINED_KINDS = {Kind.PLACEHOLDER, Kind.CODE, Kind.TERM}


class SpanFinder:
    """Finds the built-in spans, the matches of `patterns`, and `terms` as whole words."""

    def __init__(self, patterns: Patterns = (), terms: str | Iterable[str] = ()) -> None:
        self._patterns = [_compiled(each) for each in _listed(patterns)]
        # Terms are indexed by their first word, so that a long list costs no more than a short one.
        self._terms: dict[str, list[str]] = defaultdict(list)
        for term in _listed(terms):
            if not isinstance(term, str):
                raise UserError(f"A term must be a string, not {term!r}.")
            visible = remove_invisible(term)
            for form in {term, *(unicodedata.normalize(form, visible) for form in ("NFC", "NFD"))}:
                if first := _TERM_START.search(form):
                    self._terms[first[0]].append(_ONE_BREAK.join(map(re.escape, form.split())))

    @property
    def has_requests(self) -> bool:
        """Whether the user gave any pattern or term."""
        return bool(self._patterns or self._terms)

    def find(self, text: str, numbers: bool = True) -> list[Span]:
        """Return the spans of `text`, in order. Those that overlap become one."""
        spans = [*_built_in(text), *self._requested(text)]
        spans = _merged(text, spans) if spans else spans
        if not numbers:
            return spans
        return sorted(spans + find_numbers(blanked(text, spans)), key=lambda span: span.start)

    def _requested(self, text: str) -> Iterator[Span]:
        for pattern in self._patterns:
            for match in pattern.finditer(text):
                if not match[0]:
                    raise _matches_nothing(pattern)
                if kept := match[0].strip():
                    yield Span(match.start() + match[0].index(kept), kept, Kind.TERM)
        for word in _TERM_START.finditer(text) if self._terms else ():
            for term in self._terms.get(word[0], ()):
                found = re.compile(term).match(text, word.start())
                if found and not within_word(text, found.end()):
                    yield Span(found.start(), found[0], Kind.TERM)


def find_numbers(text: str) -> list[Span]:
    """Return the numbers of `text`, with times, dates and versions."""
    return [Span(match.start(), match[0], Kind.NUMBER) for match in NUMBER.finditer(text)]


def blanked(text: str, spans: Iterable[Span], filler: str = "\ufffc") -> str:
    """Replace each character of the spans by `filler`, so that `text` keeps its length."""
    parts, position = [], 0
    for span in spans:
        parts += [text[position : span.start], filler * len(span.text)]
        position = span.end
    return "".join(parts) + text[position:]


def decode_letters(text: str) -> str:
    """Spell out entities such as `&auml;`, which are part of a word and so are not spans."""
    if "&" not in text:
        return text
    return re.sub(
        r"&#?\w{1,32};", lambda m: html.unescape(m[0]) if _is_letter(m[0]) else m[0], text
    )


def _listed(value: object) -> Iterable[object]:
    if value is None:
        return ()
    return value if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _is_letter(entity: str) -> bool:
    return html.unescape(entity).isalpha()


def within_word(text: str, position: int) -> bool:
    """Tell whether `position` is between two letters of a word, in a script that has spaces."""
    return len(_WORD_CHARACTER.findall(text[position - 1 : position + 1])) == 2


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


def _built_in(text: str) -> list[Span]:
    if not _TRIGGER.search(text):
        return []
    spans = [Span(m.start(), m[0], Kind[m.lastgroup or ""]) for m in _BUILT_IN.finditer(text)]
    spans = [span for span in spans if span.kind != Kind.ENTITY or not _is_letter(span.text)]
    rest = blanked(text, spans)
    return spans + [
        Span(match.start(mark), text[slice(*match.span(mark))], Kind.TAG)
        for pattern in _MARKDOWN
        for match in pattern.finditer(rest)
        for mark in ("open", "close")
    ]


def _merged(text: str, spans: list[Span]) -> list[Span]:
    """Join spans that overlap, and those that read as one word, such as `%d/%d`."""
    ranges: list[tuple[int, int, Kind]] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if ranges:
            start, end, kind = ranges[-1]
            one_word = span.start - end <= 1 and not text[end : span.start].isspace()
            if span.start < end or (one_word and {kind, span.kind} <= _JOINED_KINDS):
                ranges[-1] = (start, max(end, span.end), kind)
                continue
        ranges.append((span.start, span.end, span.kind))
    return [Span(start, text[start:end], kind) for start, end, kind in ranges]
