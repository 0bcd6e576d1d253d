"""Reads TMX, WMT and IWSLT XML, and SGML. Entities are refused, and nothing is fetched."""

import html
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NoReturn
from xml.parsers import expat

from nat_lightning.base.errors import UserError
from nat_lightning.data.formats.columns import Pair, PairReader, Reading, columns_of_language
from nat_lightning.text.lines import (
    MAX_LINE_CHARACTERS,
    Encoding,
    decode_blocks,
    open_bytes,
    read_lines,
    undecodable,
)
from nat_lightning.text.normalization import collapse_spaces

_SEGMENT = re.compile(r"<seg\b[^>]*?(?:/>|>(.*?)(</seg>|(?=<seg\b)|\Z))", re.DOTALL | re.IGNORECASE)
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


def read_xml(path: Path, encoding: Encoding) -> Iterator[str]:
    """Yield the text of each <seg>, with XML's entities and character references decoded."""
    for text in read_segments(path, encoding):
        decoded = _REFERENCE.sub(lambda found: html.unescape(found[0]), text)
        yield re.sub(r"[\t\r\n]+", " ", decoded)


def read_xml_as_recipe(path: Path, encoding: Encoding) -> Iterator[str]:
    """Read as the standard IWSLT14 preparation does: straight apostrophes, undecoded entities."""
    segments = read_segments(path, encoding)
    return (text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'") for text in segments)


def read_tagged(path: Path, encoding: Encoding) -> Iterator[str]:
    """Yield the sentences, titles and descriptions of IWSLT's `train.tags.*` files."""
    lines = read_lines(path, encoding=encoding)
    return (_HEADING_TAG.sub("", line) for line in lines if not _METADATA.search(line))


_BLOCK_BYTES = 1 << 18
# These hold the original document's formatting codes, which are no part of the sentence.
_CODES = {"bpt", "ept", "it", "ph", "ut"}
_BREAK_CODE = re.compile(r"<(br|tab|w:br|w:tab)\b|\\(line|tab|n|t)\b", re.IGNORECASE)


@dataclass(frozen=True)
class _Unit:
    line: int
    segments: dict[str, str]  # by language tag


class TranslationMemory(PairReader):
    """The pairs of a TMX file. Once it is read, `skipped` counts the units that lack a language."""

    def __iter__(self) -> Iterator[Pair]:
        wanted = self.reading.fields or self.reading.languages
        units, pairs, tags = 0, 0, set[str]()
        for unit in _UnitParser(self.path, self.reading).units():
            units += 1
            found = [self._tag_of(language, unit) for language in wanted]
            if found[0] and found[1] and found[0] != found[1]:
                pairs += 1
                yield unit.segments[found[0]], unit.segments[found[1]]
            elif not pairs:
                tags.update(unit.segments)
        if not pairs:
            raise UserError(
                f"{self.path} has no unit with both {' and '.join(wanted)}. Its languages are: "
                f"{', '.join(sorted(tags))[:200] or 'none'}. "
                "Name two of them with 'data.fields=[SOURCE,TARGET]'."
            )
        self.skipped.clear()
        self.skipped += Counter({"lacking a language": units - pairs})

    def _tag_of(self, language: str, unit: _Unit) -> str | None:
        tags = _tags_of(language, tuple(unit.segments))
        if len(tags) > 1:
            raise UserError(
                f"{self.path}, line {unit.line}: {language} could be {' or '.join(tags)}. "
                "Name the two tags with 'data.fields=[SOURCE,TARGET]'."
            )
        return tags[0] if tags else None


@lru_cache(maxsize=4096)
def _tags_of(language: str, tags: tuple[str, ...]) -> list[str]:
    """Return the tags that fit a language best. `pt` takes `pt-PT`, but `pt-BR` does not."""
    wanted = set(re.split("[-_]", language.lower())[1:])
    best = (tags[index] for index in columns_of_language(tags, language))
    varieties = {tag: set(re.split("[-_]", tag.lower())[1:]) for tag in best}
    return [tag for tag, variety in varieties.items() if wanted <= variety or variety <= wanted]


class _UnitParser:
    """Collects each <tu>'s segments as expat reports them, so no tree is ever built."""

    def __init__(self, path: Path, reading: Reading) -> None:
        self._path, self._encoding = path, reading.encoding
        self._parser = parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._text
        parser.EntityDeclHandler = parser.SkippedEntityHandler = self._refuse_entity
        self._finished: list[_Unit] = []
        self._unit, self._language = _Unit(0, {}), ""
        self._segment: list[str] | None = None  # the text so far, inside a <seg>
        self._length = self._code_depth = 0
        self._has_root = False

    def units(self) -> Iterator[_Unit]:
        try:
            for block in self._blocks():
                self._parser.Parse(block)
                yield from self._finished
                self._finished.clear()
            self._parser.Parse(b"", True)
            yield from self._finished
        except UserError:
            raise
        except (expat.ExpatError, LookupError, ValueError) as fault:
            cause = expat.ErrorString(fault.code) if isinstance(fault, expat.ExpatError) else fault
            self._fail(
                f"not well-formed XML ({cause}). If the file is not in the encoding that it "
                "declares, or that is not UTF-8, UTF-16 or a one-byte one, set data.encoding."
            )

    def _blocks(self) -> Iterator[bytes | str]:
        """Yield bytes, whose encoding the file declares, unless the user has named another."""
        with open_bytes(self._path) as stream:
            if self._encoding.name is None:
                yield from iter(lambda: stream.read(_BLOCK_BYTES), b"")
                return
            for text in decode_blocks(stream, str(self._path), self._encoding):
                if fault := undecodable(text, self._encoding):
                    raise UserError(f"{self._path}: {fault}")
                yield text

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        name = name.rpartition(":")[2]
        if not self._has_root and name != "tmx":
            self._fail(
                f"not a TMX file, since it starts with <{name}>. "
                "For one file a language, write {lang} in the pattern."
            )
        self._has_root = True
        if self._segment is not None:
            self._code_depth += name in _CODES
            if attributes.get("type") in ("lb", "x-lb", "x-tab"):
                self._segment.append(" ")
        elif name == "tu":
            self._unit = _Unit(self._parser.CurrentLineNumber, {})
        elif name == "tuv":
            self._language = attributes.get("xml:lang") or attributes.get("lang", "")  # TMX 1.1
        elif name == "seg":
            self._segment, self._length = [], 0

    def _end(self, name: str) -> None:
        name = name.rpartition(":")[2]
        if self._segment is None:
            if name == "tu":
                self._finished.append(self._unit)
        elif name in _CODES:
            self._code_depth -= 1
        elif name == "seg":
            if text := collapse_spaces("".join(self._segment)):
                self._unit.segments.setdefault(self._language.strip(), text)
            self._segment = None

    def _text(self, text: str) -> None:
        if self._segment is None:
            return
        self._length += len(text)
        if self._length > MAX_LINE_CHARACTERS:
            self._fail(f"a segment is longer than the limit of {MAX_LINE_CHARACTERS:,} characters.")
        if not self._code_depth:
            self._segment.append(text)
        elif _BREAK_CODE.match(text):
            self._segment.append(" ")

    def _refuse_entity(self, name: str, *_: object) -> None:
        self._fail(f"the entity &{name}; is not expanded. Write its text in its place.")

    def _fail(self, cause: str) -> NoReturn:
        raise UserError(f"{self._path}, line {self._parser.CurrentLineNumber}: {cause}") from None
