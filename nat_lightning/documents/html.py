"""Finds the markup of HTML, and writes a translation between it.

Python's and lxml's parsers give no exact offsets, so they cannot leave a page byte for byte. This
reader cuts tags as a browser does, and follows the open elements only to learn what is translated.
"""

import html
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from nat_lightning.documents.spans import Kind, Piece, Span, merged

_RAW_TEXT = "script|style|textarea|iframe|xmp"  # their content is not HTML
_BLOCKS = re.compile(
    rf"""{_RAW_TEXT}|address|article|aside|blockquote|body|br|button|caption|center|col|colgroup|dd
    |details|dialog|div|dl|dt|fieldset|figcaption|figure|footer|form|h[1-6]|head|header|hgroup|hr
    |html|label|legend|li|link|main|menu|meta|nav|noscript|ol|optgroup|option|p|pre|rt|section
    |select|summary|table|tbody|td|template|tfoot|th|thead|title|tr|ul""",
    re.VERBOSE,
)
_VOID = re.compile("area|base|br|col|embed|hr|img|input|link|meta|param|source|track|wbr")
UNTRANSLATED = {"code", "kbd", "math", "pre", "samp", "svg", "var", *_RAW_TEXT.split("|")}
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


def write_html(pieces: Iterable[Piece]) -> str:
    """Join pieces as HTML. All but the source's own markup is escaped."""
    return "".join(
        html.escape(piece, quote=False)
        if isinstance(piece, str)
        else html.escape(piece.translation, quote=False) or piece.written
        for piece in pieces
    )


class Elements:
    """The elements that are open at a position of a page, and whether text there is translated."""

    def __init__(self) -> None:
        self._stack = [("", True)]
        self._counts: Counter[str] = Counter()

    @property
    def translates(self) -> bool:
        return self._stack[-1][1]

    def read(self, text: str, tags: Iterable[tuple[int, int]] | None = None) -> list[Span]:
        """Return the tags of `text`, and the stretches that are not translated.

        `tags` are their ranges, where another format decides what counts as one.
        """
        if tags is None:
            tags = (match.span() for match in _MARKUP.finditer(text))
        return merged(text, self._spans(text, tags))

    def _spans(self, text: str, tags: Iterable[tuple[int, int]]) -> Iterator[Span]:
        position = 0
        for start, end in [*tags, (len(text), len(text))]:
            translated = self.translates
            if not translated and position < start:
                yield Span(position, text[position:start], Kind.CODE)
            if start < end:
                name = self.follow(text[start:end])
                kind = Kind.TAG if translated and self.translates else Kind.CODE
                yield Span(start, text[start:end], Kind.BLOCK if _BLOCKS.fullmatch(name) else kind)
            position = end

    def follow(self, tag: str) -> str:
        """Open or close the element of a tag, and return its name. A comment has none."""
        if not (match := _MARKUP.match(tag)):
            return ""
        name = (match["name"] or match["raw"] or "").lower()
        if match["end"]:
            self._close(name)
        elif match["name"] or (match["raw"] and "</" not in tag and not tag.endswith("/>")):
            self._open(name, match["attributes"] or "")
        return name

    def _open(self, name: str, attributes: str) -> None:
        if self._counts["p"] and _PARAGRAPH_ENDS.fullmatch(name):
            self._close("p")
        while self._stack[-1][0] in _ENDED_BY.get(name, ()):
            self._close(self._stack[-1][0])
        if not _VOID.fullmatch(name) and not attributes.endswith("/"):
            self._stack.append((name, self._would_translate(name, _ATTRIBUTE.findall(attributes))))
            self._counts[name] += 1

    def _close(self, name: str) -> None:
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
        return self.translates and not is_marked and name not in UNTRANSLATED
