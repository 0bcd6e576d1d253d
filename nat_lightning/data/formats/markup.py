"""Reads IWSLT's and WMT's XML, IWSLT's tagged training text, and WMT's SGML.

IWSLT's and the SGML files are not well-formed, so no XML parser reads them.
"""

import html
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lxml import etree

from nat_lightning.base.errors import UserError
from nat_lightning.text.languages import base_language
from nat_lightning.text.lines import Encoding, format_suffix, read_lines

Segments = dict[tuple[str, str], str]  # the text of each document's segment, by their ids

_SEGMENT = re.compile(r"<seg\b[^>]*?(?:/>|>(.*?)(</seg>|(?=<seg\b)|\Z))", re.DOTALL | re.IGNORECASE)
_WMT_ELEMENT = re.compile(r"<(src|ref|hyp)(\s[^<>]*)?>\s*<(p|seg)\b")
_METADATA = re.compile(r"<(url|talkid|keywords|speaker|reviewer|translator)[ >]")
_HEADING_TAG = re.compile(r"</?(title|description)>")
_REFERENCE = re.compile(r"&(#[0-9]{1,8}|#[xX][0-9a-fA-F]{1,8}|amp|lt|gt|quot|apos);")


def read_segments(path: Path, encoding: Encoding) -> Iterator[str]:
    """Yield the text of each <seg>, with entities left alone, as sacrebleu reads WMT's sets."""
    document = "\n".join(read_lines(path, encoding=encoding))
    for segment in _SEGMENT.finditer(document):
        if segment[2] == "":
            number = document.count("\n", 0, segment.start()) + 1
            raise UserError(f"{path}, line {number}: this <seg> is never closed.")
        yield " ".join((segment[1] or "").split())


def read_xml(path: Path, encoding: Encoding, role: str, language: str) -> Iterator[str]:
    """Yield the decoded text of each <seg>. Of WMT's texts, it is that of `language` or `role`."""
    if (segments := read_wmt(path, encoding, role, language=language)) is not None:
        yield from segments.values()
        return
    for text in read_segments(path, encoding):
        decoded = _REFERENCE.sub(lambda found: html.unescape(found[0]), text)
        yield re.sub(r"[\t\r\n]+", " ", decoded)


def read_xml_as_recipe(path: Path, encoding: Encoding) -> Iterator[str]:
    """Read as the standard IWSLT14 preparation does: straight apostrophes, undecoded entities."""
    segments = read_segments(path, encoding)
    return (text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'") for text in segments)


def is_tagged(path: Path) -> bool:
    """Tell whether the file is IWSLT's training text, by its name."""
    return path.name.startswith("train.tags.")


def read_tagged(path: Path, encoding: Encoding) -> Iterator[str]:
    """Yield the sentences, titles and descriptions of IWSLT's `train.tags.*` files."""
    lines = read_lines(path, encoding=encoding)
    return (_HEADING_TAG.sub("", line) for line in lines if not _METADATA.search(line))


def _wmt_root(path: Path, encoding: Encoding) -> Any:
    """Parse XML with WMT's <src>, <ref> or <hyp> elements. Any other file gives None."""
    if format_suffix(path) != ".xml":
        return None
    document = "\n".join(read_lines(path, encoding=encoding))
    if not _WMT_ELEMENT.search(document):
        return None
    parser = etree.XMLParser(encoding="utf-8", resolve_entities=False, no_network=True)
    try:
        root = etree.fromstring(document.strip().encode(), parser)
    except etree.XMLSyntaxError as fault:
        raise UserError(f"{path} is not well-formed XML: {fault.msg}.") from None
    for entity in root.iter(etree.Entity):
        raise UserError(
            f"{path}: the entity {entity.text} is not expanded. Write its text instead."
        )
    return root


def read_wmt(
    path: Path, encoding: Encoding, role: str, author: str | None = None, language: str = ""
) -> Segments | None:
    """Return one text of a WMT XML file by document and segment, or None for any other file.

    `role` is src, ref or hyp, and `author` chooses among translators or systems. As in sacrebleu,
    test suites are left out, and so are segments that lack a reference where others have one.
    """
    if (root := _wmt_root(path, encoding)) is None:
        return None
    texts: dict[str, dict[str, Segments]] = {}  # by role, then by author
    for part in root.xpath("//*[self::src or self::ref or self::hyp][not(../@testsuite)]"):
        name = part.get("translator") or part.get("system") or ""
        text = texts.setdefault(part.tag, {}).setdefault(name, {})
        document = part.getparent().get("id", "") if part is not root else ""
        for segment in part.iter("seg"):
            key = document, segment.get("id", f"#{len(text)}")
            if key in text:
                raise UserError(f"{path}, line {segment.sourceline}: this <seg>'s id is repeated.")
            text[key] = " ".join("".join(segment.itertext()).split())
    tags = {each.tag: base_language(each.get("lang", "")) for each in root.iter("src", "ref")}
    in_language = [tag for tag in tags if language and tags[tag] == base_language(language)]
    if len(in_language) == 1:
        (role,) = in_language
    if role not in texts and len(texts) == 1 and (role, *texts) != ("hyp", "src"):
        (role,) = texts
    if role not in texts:
        raise UserError(f"{path} has no <{role}> text.")
    authors = texts[role]
    if author not in authors:
        if len(authors) > 1 or (author and role == "ref"):  # --system may only name the scores
            option = "--system" if role == "hyp" else "--translator"
            raise UserError(
                f"{path} has <{role}> texts by {', '.join(authors)}. Choose one with "
                f"nat-score's {option}, or save it as plain text."
            )
        (author,) = authors
    scored = {key for each in texts.get("ref", {}).values() for key, text in each.items() if text}
    return {key: text for key, text in authors[author].items() if key in scored or not scored}
