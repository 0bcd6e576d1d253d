"""Reads Markdown with markdown-it, and writes a translation that has the same elements."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.dollarmath.index import math_block_dollar
from mdit_py_plugins.footnote import footnote_plugin

from nat_lightning.base.errors import warn
from nat_lightning.documents.html import Elements, write_html
from nat_lightning.documents.layout import FORMULA, FRONT_MATTER, Passage
from nat_lightning.documents.spans import MARKUP, Kind, Piece, Span, blanked, merged

_InlineRule = Callable[[StateInline, bool], bool]
_KINDS = {
    **dict.fromkeys(("code_inline", "math_inline", "math_inline_double"), Kind.CODE),
    "footnote_ref": Kind.TAG,
}
# How a block is written to check it. Any other is read as inline text, as after "#".
_FRAMES = {"p": "{}", "=": "{}\n===", "-": "{}\n---"}
_NOTE = re.compile(r"\[\^[^\s\]]{1,200}+\]")
_FORMULA = re.compile(rf"\\\\ | {FORMULA}", re.VERBOSE)
_ESCAPES = r"\\[!-/:-@\[-`{-~]|&#?\w{1,32};"
# Some renderers make a link of any address, so the last line parts those too.
_ACTIVE = re.compile(
    r"""(?P<harmless>(?<=\s)\[[\w ,.-]++\](?![(\[])) | [\\`*\[\]<|~] | &(?=\#?\w+;)
    | (?<![^\W_])_ | _(?![^\W_]) | \$(?=[^\s\d.,]) | (?<!\w)\#(?!\w) | \A(?:>|[-+=](?!\w))
    | :(?=//) | (?<=www)\.""",
    re.VERBOSE,
)
_PUNCTUATION = re.compile(r"[\\`*\[\]<|~&_$]|\A[!-'(*+\-:=>]|(?<!\w)#|!\Z|:(?=//)|(?<=www)\.")
_LIST_NUMBER = re.compile(r"(?:\A|[\r\n][ \t>]*+)\d{1,9}(?=[.)](?!\S))")
_ELEMENT = re.compile(r"(?s)<code>.*?</code>|<[^<>]*+>")


def read_markdown(text: str, start: int) -> Iterator[Passage]:
    """Yield each paragraph, heading, table cell and block of HTML that follows `start`."""
    # The plug-in knows no TOML, and takes any text between two rules for front matter.
    start = front.end() if (front := FRONT_MATTER.match(text, start)) else start
    lines = [
        line.span(1) for line in re.compile(r"([^\r\n]*+)(?:\r\n?|\n|\Z)").finditer(text, start)
    ]
    readable = text.replace("\0", "\ufffd")  # as the parser sees it
    env: dict[str, Any] = {"references": {}}
    elements, parent, frame, cursor = Elements(), "", "", 0
    for token in _parser().parse(text[start:], env):
        if token.type == "html_block" and token.map:
            content = token.content.rstrip(" \t\n")
            markup = elements.read(content := content.lstrip(" \t"))
            # The first tag is what makes this a block of HTML, so nothing may move it.
            markup[:1] = [replace(first, kind=Kind.BLOCK) for first in markup[:1]]
            offsets = _offsets(readable, content, lines, token.map[0])
            yield Passage(content, offsets, markup, write_html, False).decoded(r"&#?\w{1,32};?")
        elif token.type == "inline" and token.map and token.content:
            content = re.sub(r"\n[ \t]+", "\n", token.content)
            if parent in ("th", "td"):
                content = content.replace("|", "\\|")
                begin = readable.index(content, max(cursor, lines[token.map[0]][0]))
                offsets = list(range(begin, begin + len(content) + 1))
            else:
                offsets = _offsets(readable, content, lines, token.map[0])
            cursor = offsets[-1]
            write = partial(_written, text[offsets[0] : cursor], frame, env["references"])
            markup = _markup(content, env, elements)
            yield Passage(content, offsets, markup, write, True).decoded(_ESCAPES)
        parent, frame = token.tag, _FRAMES.get(token.markup or token.tag, "# {}")


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"maxNesting": 32}).enable(["table", "strikethrough"])
    parser.use(footnote_plugin, inline=False, move_to_end=False, always_match_refs=True)
    parser.use(dollarmath_plugin, allow_space=False, allow_digits=False, double_inline=True)
    parser.validateLink = lambda url: True  # type: ignore[method-assign]
    # Unbounded, the plug-ins look for the end of each unclosed formula or note in all that follows.
    display = math_block_dollar(allow_blank_lines=False)
    parser.block.ruler.at("math_block", lambda s, i, end, x: display(s, i, min(end, i + 100), x))
    ruler = parser.inline.ruler
    for name, rule in zip(ruler.get_active_rules(), ruler.getRules(""), strict=True):
        if name != "text":
            ruler.at(name, partial(_located, name, rule))
    return parser.disable(["inline", "text_join"])


def _located(name: str, rule: _InlineRule, state: StateInline, silent: bool) -> bool:
    """Run an inline rule, and note where its tokens stand, which markdown-it does not."""
    start, count = state.pos, len(state.tokens)
    if (name == "footnote_ref" and not _NOTE.match(state.src, start)) or not rule(state, silent):
        return False
    end = state.pos
    if name in ("emphasis", "strikethrough"):  # a token for each mark that may come to be one
        for token in reversed(state.tokens[count:]):
            token.meta["range"] = (end - len(token.content), end)
            end -= len(token.content)
    elif len(state.tokens) > count:
        state.tokens[-1].meta["range"] = (start, end)
        if name == "link":
            state.tokens[-1].meta["label_end"] = state.md.helpers.parseLinkLabel(state, start)
    return True


def _offsets(text: str, content: str, lines: list[tuple[int, int]], first: int) -> list[int]:
    """Find each character of a block's `content`, whose lines have lost their margins."""
    offsets: list[int] = []
    for number, line in enumerate(content.split("\n"), first):
        kept = line.lstrip(" \t")
        start = text.rindex(kept, *lines[number])
        offsets += [start] * (len(line) - len(kept)) + [*range(start, start + len(kept) + 1)]
    return offsets


def _markup(content: str, env: dict[str, Any], elements: Elements) -> list[Span]:
    """Find the inline markup of a block. Its HTML may leave `elements` open for the next."""
    spans, tags = [], []
    for token in _parser().inline.parse(content, _parser(), env, []):
        start, end = token.meta.get("range", (0, 0))
        if token.type == "html_inline":
            tags.append((start, end))
        elif token.type == "image" or (token.type == "link_close" and token.info != "auto"):
            spans += _link(content, token, start, end)
        elif token.tag in ("em", "strong", "s"):
            if token.tag == "strong":  # its token is the inner of two
                start, end = (start - 1, end) if token.nesting > 0 else (start, end + 1)
            tag = f"<{'/' * (token.nesting < 0)}{token.tag}>"
            spans.append(Span(start, content[start:end], Kind.TAG, tag=tag))
        elif token.type == "hardbreak" and content[start] == "\\":
            spans.append(Span(start, "\\", Kind.BLOCK))
        elif token.type in _KINDS or token.type == "link_close":
            spans.append(Span(start, content[start:end], _KINDS.get(token.type, Kind.CODE)))
    elements.open("p", {})
    # At the start of a line, a comment would begin a block of HTML.
    for span in elements.read(content, tags):
        spans.append(replace(span, kind=Kind.BLOCK) if span.text[:2] in ("<!", "<?") else span)
    elements.close("p")
    for match in _FORMULA.finditer(blanked(content, merged(content, spans))):
        if match[0] != "\\\\":
            spans.append(Span(match.start(), content[slice(*match.span())], Kind.CODE))
    return merged(content, spans)


def _link(content: str, token: Token, start: int, end: int) -> list[Span]:
    """Return the marks on both sides of a link's text or an image's description."""
    is_image = token.type == "image"
    begin = start + 1 + is_image
    label_end = begin + len(token.content) if is_image else token.meta["label_end"]
    label, closing = content[begin:label_end], content[label_end:end]
    # A description is a sentence of its own, unless the image stands for a word of another.
    is_alone = is_image and not re.fullmatch(r"\w ", content[max(0, start - 2) : start])
    has_markup = any(not child.type.startswith("text") for child in token.children or ())
    if has_markup or not any(map(str.isalpha, re.sub("`[^`]*+`", "", label))):
        return [Span(start, content[start:end], Kind.BLOCK if is_alone else Kind.CODE)]
    # "[text]" finds its address by its text, so the translation must name the old one.
    written = f"][{' '.join(label.split())}]" if closing in ("]", "][]") else ""
    kind = Kind.BLOCK if is_alone else Kind.TAG
    opening = Span(start, content[start:begin], kind, tag="<a>")
    return [opening, Span(label_end, closing, kind, written, tag="</a>")]


def _written(source: str, frame: str, references: dict[str, Any], pieces: Sequence[Piece]) -> str:
    """Write a block in the plainest way in which the parser finds the `source`'s elements."""
    expected, numbers = _elements(source, frame, references), set(_LIST_NUMBER.findall(source))
    for care in range(4):
        text = "".join(_spelled(piece, care) for piece in pieces)
        text = _LIST_NUMBER.sub(lambda m: m[0] if m[0] in numbers else f"{m[0]}\\", text)
        if _elements(text, frame, references) == expected:
            return text
    warn(f'The text "{source[:30]}..." is not translated, since its markup would change.')
    return source


def _spelled(piece: Piece, care: int) -> str:
    """Spell a piece. Each step of `care` escapes more, at the cost of looks.

    The first escapes doubtful punctuation. The second writes emphasis as HTML, since its marks
    only count in certain places. The third also escapes the text that was kept.
    """
    if isinstance(piece, Span) and not piece.translation:
        if care >= 2 and piece.tag and piece.text[0] in "*_~":
            return piece.tag
        if care < 3 or piece.kind in (*MARKUP, Kind.CODE, Kind.ENTITY):
            return piece.written
    text = piece if isinstance(piece, str) else piece.text.replace("\n", " ")
    text = (_PUNCTUATION if care else _ACTIVE).sub(lambda m: "\\" * (not m.lastgroup) + m[0], text)
    # Tables are cut at bars before any backslash is understood.
    text = text.replace("\\|", "&#124;") if care else text
    return text[:-2] + "&#92;" if text.endswith("\\") else text


def _elements(text: str, frame: str, references: dict[str, Any]) -> tuple[list[str], list[str]]:
    """Return the elements that a block renders to, and the order of its emphasis."""
    parser, env = _parser(), {"references": ChainMap({}, references)}
    block = frame.format(re.sub(r"(?:\r\n?|\n)[ \t>]*", "\n", text))
    tokens = parser.parse(block, env)
    for token in (token for token in tokens if token.type == "inline"):
        children = parser.inline.parse(token.content, parser, env, [])
        children += [inner for image in children for inner in image.children or ()]
        token.children = [x.copy(children=None) for x in children if not x.type.startswith("text")]
    found = _ELEMENT.findall(parser.renderer.render(tokens, parser.options, env))
    return sorted(found), [each for each in found if each.strip("</>") in ("em", "strong", "s")]
