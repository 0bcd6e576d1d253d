"""Cuts HTML into passages to translate, and puts their translations back between its tags.

The page is never parsed into a tree and written out again, so its markup stays byte for byte. A
model sees `<0>` and `</0>` for inline tags, and `{0}` for an element that must not be translated.
These are protected spans, so they come back exactly once, and the tags in their order.
"""

from __future__ import annotations

import html
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from itertools import groupby

_RAW_TEXT = "script|style|textarea|iframe|xmp"  # their content is not HTML
_BLOCKS = re.compile(
    rf"""{_RAW_TEXT}|address|article|aside|blockquote|body|br|button|caption|center|col|colgroup|dd
    |details|dialog|div|dl|dt|fieldset|figcaption|figure|footer|form|h[1-6]|head|header|hgroup|hr
    |html|label|legend|li|link|main|menu|meta|nav|noscript|ol|optgroup|option|p|pre|rt|section
    |select|summary|table|tbody|td|template|tfoot|th|thead|title|tr|ul""",
    re.VERBOSE,
)
_VOID = re.compile("area|base|br|col|embed|hr|img|input|link|meta|param|source|track|wbr")
_UNTRANSLATED = {"code", "kbd", "math", "pre", "samp", "svg", "var"}
# The open elements that a start tag ends, since their end tags may be left out.
_ENDED_BY = {
    **dict.fromkeys(("dd", "dt"), ("dd", "dt")),
    **dict.fromkeys(("td", "th"), ("td", "th")),
    "li": ("li",),
    "option": ("option",),
    "tr": ("td", "th", "tr"),
    "body": ("head",),
}
_PARAGRAPH_ENDS = re.compile(
    "address|article|aside|blockquote|d[dlt]|div|figure|footer|form|h[1-6r]|header|li|main|nav"
    "|[ou]l|p|pre|section|t[dhr]|table"
)

# As in a browser, what is not closed runs to the end of the text. That also keeps the scan linear.
_ATTRIBUTES = r"""(?:=\s*+"[^"]*+"?|=\s*+'[^']*+'?|[^>])*+"""
_MARKUP = re.compile(
    rf"""<!--(?:-?>|.*?(?:-->|\Z)) | <!\[CDATA\[.*?(?:\]\]>|\Z) | <[!?][^>]*+>?
    | <(?P<raw>{_RAW_TEXT})(?=[\s/>]){_ATTRIBUTES}(?:(?<=/)>|.*?(?:</(?P=raw)\b[^>]*+>?|\Z))
    | <(?P<end>/)?(?P<name>[a-z][^\s/>]*+)(?P<attributes>{_ATTRIBUTES})>?""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
_ATTRIBUTE = re.compile(r"""([^\s/=]++)(?:\s*+=\s*+(?:"([^"]*+)"?|'([^']*+)'?|(\S*+)))?""")
_ENTITY = re.compile(r"&#?\w{1,32};")
_PLACEHOLDER = r"\{\d+\}"
_IN_SOURCE = re.compile(rf"{_PLACEHOLDER}|&#?\w{{1,32}};?|<")
_IN_OUTPUT = re.compile(rf"</?\d+/?>|{_PLACEHOLDER}|{_ENTITY.pattern}|[<>&]")
_SPACE = " \t\r\n\f"


class _Kind(Enum):
    BLOCK = auto()  # no sentence runs across it
    TAG = auto()
    KEPT = auto()  # part of an element that is not translated
    TEXT = auto()


@dataclass(frozen=True)
class Passage:
    """What stands between two block tags: text, with inline markup."""

    original: str
    text: str  # what the model translates, on one line; empty if there is nothing to translate
    tags: tuple[tuple[str, str], ...] = ()  # each tag's stand-in and its markup, in order
    kept: tuple[str, ...] = ()  # the markup of {0}, {1}, ...

    def restored(self, translation: str) -> str:
        """Turn a translation of `text` into HTML. All but the source's own markup is escaped."""
        if translation == self.text:
            return self.original
        tags, entities = deque(self.tags), set(_ENTITY.findall(self.text))
        kept = {f"{{{number}}}": markup for number, markup in enumerate(self.kept)}

        def restore(match: re.Match[str]) -> str:
            if tags and match[0] == tags[0][0]:
                return tags.popleft()[1]
            if match[0] in kept:
                return kept.pop(match[0])
            return match[0] if match[0] in entities else html.escape(match[0])

        lead = self.original[: len(self.original) - len(self.original.lstrip(_SPACE))]
        trail = self.original[len(self.original.rstrip(_SPACE)) :]
        return lead + _IN_OUTPUT.sub(restore, translation) + trail


def passages(page: str) -> list[Passage]:
    """Cut all of `page` into passages. Joined, the `original` of each gives it back."""
    groups = groupby(_pieces(page), lambda piece: piece[0] is _Kind.BLOCK)
    return [_passage(list(pieces)) for _, pieces in groups]


def _passage(pieces: list[tuple[_Kind, str]]) -> Passage:
    original = "".join(text for _, text in pieces)
    if not any(kind is _Kind.TEXT and text.strip() for kind, text in pieces):
        return Passage(original, "")
    parts: list[str] = []
    tags: list[tuple[str, str]] = []
    kept: list[str] = []
    opened: list[int] = []

    def keep(markup: str) -> str:
        kept.append(markup)
        return f"{{{len(kept) - 1}}}"

    def disambiguate(match: re.Match[str]) -> str:
        """Rewrite text that could be taken for a stand-in, and entities that lack their `;`."""
        if match[0].startswith("{"):
            return keep(match[0])
        if match[0].endswith(";") or (match[0] != "<" and html.unescape(match[0]) == match[0]):
            return match[0]
        return html.escape(html.unescape(match[0]))

    for kind, group in groupby(pieces, lambda piece: piece[0]):
        texts = [text for _, text in group]
        if kind is _Kind.KEPT:
            parts.append(keep("".join(texts)))
        elif kind is _Kind.TEXT:
            parts.append(_IN_SOURCE.sub(disambiguate, "".join(texts)))
        for tag in texts if kind is _Kind.TAG else ():
            if tag.startswith("</"):
                parts.append(f"</{opened.pop() if opened else len(tags)}>")
            else:
                opened.append(len(tags))
                parts.append(f"<{len(tags)}>")
            tags.append((parts[-1], tag))
    text = re.sub(f"[{_SPACE}]+", " ", "".join(parts)).strip(" ")
    return Passage(original, text, (*tags,), (*kept,))


def _pieces(page: str) -> Iterator[tuple[_Kind, str]]:
    """Yield every tag and every text of the page, in order."""
    elements, position = _OpenElements(), 0
    for match in [*_MARKUP.finditer(page), None]:
        if text := page[position : match.start() if match else len(page)]:
            yield _Kind.TEXT if elements.translates else _Kind.KEPT, text
        if match is None:
            return
        position, translated = match.end(), elements.translates
        name = (match["name"] or match["raw"] or "").lower()
        if match["end"]:
            elements.close(name)
        elif match["name"]:
            elements.open(name, match["attributes"])
        if _BLOCKS.fullmatch(name):
            yield _Kind.BLOCK, match[0]
        else:
            yield _Kind.TAG if translated and elements.translates else _Kind.KEPT, match[0]


class _OpenElements:
    """The elements that enclose a position, and whether text there is translated."""

    def __init__(self) -> None:
        self._stack = [("", True)]
        self._counts: Counter[str] = Counter()

    @property
    def translates(self) -> bool:
        return self._stack[-1][1]

    def open(self, name: str, attributes: str) -> None:
        if self._counts["p"] and _PARAGRAPH_ENDS.fullmatch(name):
            self.close("p")
        while self._stack[-1][0] in _ENDED_BY.get(name, ()):
            self.close(self._stack[-1][0])
        if not _VOID.fullmatch(name) and not attributes.endswith("/"):
            self._stack.append((name, self._would_translate(name, _ATTRIBUTE.findall(attributes))))
            self._counts[name] += 1

    def close(self, name: str) -> None:
        is_open = self._counts[name] > 0
        while is_open:
            closed, _ = self._stack.pop()
            self._counts[closed] -= 1
            is_open = closed != name

    def _would_translate(self, name: str, attributes: Iterable[tuple[str, ...]]) -> bool:
        values = {key.lower(): "".join(value).lower() for key, *value in attributes}
        if values.get("translate") in ("yes", "no"):
            return values["translate"] == "yes"
        is_marked = "notranslate" in values.get("class", "").split()
        return self.translates and not is_marked and name not in _UNTRANSLATED
