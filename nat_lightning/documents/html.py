"""Finds the markup of HTML, and writes a translation between it.

Python's parser cuts the tags. No tree is built, so that a page stays as it is byte for byte: the
open elements are followed only to learn what is translated.
"""

import html
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from html.parser import HTMLParser
from itertools import pairwise

from nat_lightning.documents.spans import Kind, Piece, Span, merged

_RAW_TEXT = "script", "style", "textarea", "iframe", "xmp"  # their content is not HTML
_BLOCKS = re.compile(
    r"""address|article|aside|blockquote|body|br|button|caption|center|col|colgroup|dd|details
    |dialog|div|dl|dt|fieldset|figcaption|figure|footer|form|h[1-6]|head|header|hgroup|hr|html
    |iframe|label|legend|li|link|main|menu|meta|nav|noscript|ol|optgroup|option|p|pre|rt|script
    |section|select|style|summary|table|tbody|td|template|textarea|tfoot|th|thead|title|tr|ul|xmp""",
    re.VERBOSE,
)
_VOID = re.compile("area|base|br|col|embed|hr|img|input|link|meta|param|source|track|wbr")
UNTRANSLATED = {"code", "kbd", "math", "pre", "samp", "svg", "var", *_RAW_TEXT}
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
# Some Pythons fail on a huge entity or a stray "<![", and end comments where browsers do not.
_MISREAD = re.compile(r"&|(?<=<!)(?:\[(?!CDATA\[)|-(?=--?>))|(?<=-)-(?=\s+>)")


def write_html(pieces: Iterable[Piece]) -> str:
    """Join pieces as HTML. All but the source's own markup is escaped."""
    return "".join(
        html.escape(piece, quote=False)
        if isinstance(piece, str)
        else html.escape(piece.translation, quote=False) or piece.written
        for piece in pieces
    )


@dataclass(frozen=True)
class _Tag:
    """A tag. A comment or a declaration is one without a name."""

    name: str = ""
    opens: bool = False
    closes: bool = False
    attributes: dict[str, str | None] = field(default_factory=dict)


class _Parser(HTMLParser):
    """Notes where each tag starts, and each stretch of text, for which the tag is None."""

    CDATA_CONTENT_ELEMENTS = _RAW_TEXT  # type: ignore[misc]

    def __init__(self, text: str) -> None:
        super().__init__()
        self.found: list[tuple[int, _Tag | None]] = []
        # On a single line, a column is an offset. The space settles a final "<".
        self.feed(_MISREAD.sub("_", text).replace("\n", " ") + " ")
        # As in a browser, what is not closed runs to the end. close() would take quadratic time.
        self._note(_Tag())

    def _note(self, tag: _Tag | None) -> None:
        self.found.append((self.getpos()[1], tag))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._note(_Tag(tag, opens=True, attributes=dict(attrs)))

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._note(_Tag(tag, opens=True, closes=True))

    def handle_endtag(self, tag: str) -> None:
        self._note(_Tag(tag, closes=True))

    def handle_data(self, data: str) -> None:
        self._note(None)

    def handle_comment(self, data: str) -> None:
        self._note(_Tag())

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]


def _tags(text: str, ranges: Iterable[tuple[int, int]] | None) -> list[tuple[int, int, _Tag]]:
    if ranges is not None:
        return [(a, b, _Parser(text[a:b]).found[0][1] or _Tag()) for a, b in ranges]
    found = pairwise([*_Parser(text).found, (len(text), None)])
    return [(start, end, tag) for (start, tag), (end, _) in found if tag and start < end]


class Elements:
    """The elements that are open at a position of a page, and whether text there is translated."""

    def __init__(self) -> None:
        self._stack = [("", True)]
        self._counts: Counter[str] = Counter()

    def read(self, text: str, tags: Iterable[tuple[int, int]] | None = None) -> list[Span]:
        """Return the tags of `text`, and the stretches that are not translated.

        `tags` are their ranges, where another format decides what counts as one.
        """
        return merged(text, self._spans(text, _tags(text, tags)))

    def _spans(self, text: str, tags: Iterable[tuple[int, int, _Tag]]) -> Iterator[Span]:
        position = 0
        for start, end, tag in [*tags, (len(text), len(text), _Tag())]:
            parent, translated = self._stack[-1]
            if position < start and parent in _RAW_TEXT:
                yield Span(position, text[position:start], Kind.BLOCK)
            elif position < start and not translated:
                yield Span(position, text[position:start], Kind.CODE)
            if tag.opens:
                self.open(tag.name, tag.attributes)
            if tag.closes or _VOID.fullmatch(tag.name):
                self.close(tag.name)
            if start < end:
                kind = Kind.TAG if translated and self._stack[-1][1] else Kind.CODE
                is_block = _BLOCKS.fullmatch(tag.name)
                yield Span(start, text[start:end], Kind.BLOCK if is_block else kind)
            position = end

    def open(self, name: str, attributes: dict[str, str | None]) -> None:
        """Open an element, and close those that it ends."""
        if _PARAGRAPH_ENDS.fullmatch(name):
            self.close("p")
        while self._stack[-1][0] in _ENDED_BY.get(name, ()):
            self.close(self._stack[-1][0])
        wish, classes = ((attributes.get(key) or "").lower() for key in ("translate", "class"))
        is_kept = wish == "no" or "notranslate" in classes.split() or name in UNTRANSLATED
        self._stack.append((name, wish == "yes" or (self._stack[-1][1] and not is_kept)))
        self._counts[name] += 1

    def close(self, name: str) -> None:
        """Close the innermost element of this name, if one is open, and all within it."""
        is_open = self._counts[name] > 0
        while is_open:
            closed, _ = self._stack.pop()
            self._counts[closed] -= 1
            is_open = closed != name
