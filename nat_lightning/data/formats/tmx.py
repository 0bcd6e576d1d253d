"""Streams the pairs of a TMX translation memory. Entities are refused, and nothing is fetched."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import NoReturn
from xml.parsers import expat

from nat_lightning.base.errors import UserError
from nat_lightning.data.formats.columns import columns_of_language
from nat_lightning.data.formats.source import Pair, PairSource, Reading
from nat_lightning.text.lines import MAX_LINE_CHARACTERS, decode_blocks, open_bytes, undecodable
from nat_lightning.text.normalization import collapse_spaces

# These hold the original document's formatting codes, which are no part of the sentence.
_CODES = {"bpt", "ept", "it", "ph", "ut"}
_BREAK_CODE = re.compile(r"<(br|tab|w:br|w:tab)\b|\\(line|tab|n|t)\b", re.IGNORECASE)
# A code that is only a variable, such as %s, %1$d or {name}, stands for words of the sentence.
_VARIABLE = re.compile(r"%(\(\w+\)|\d+\$)?[-+#.\d]*l{0,2}[a-zA-Z@]|%\d+|[$%]?\{\{? ?[\w.]+ ?\}\}?")
_DECLARED = re.compile(rb"<\?xml[^>]*encoding\s*=\s*[\"']([\w.:-]+)")
_REFERENCE_OR_CONTROL = re.compile(
    r"&#(?:x([0-9a-fA-F]{1,8})|([0-9]{1,8}));|[\x01-\x08\v\f\x0e-\x1f]"
)


@dataclass(frozen=True)
class _Unit:
    line: int
    segments: dict[str, str]  # by language tag


class TranslationMemory(PairSource):
    """The pairs of a TMX file. Once it is read, `skipped` counts the units that lack a language."""

    def pairs(self) -> Iterator[Pair]:
        wanted = self.fields = self.reading.fields or self.reading.languages
        units, pairs, tags = 0, 0, set[str]()
        parser = _UnitParser(self.path, self.reading)
        for unit in parser.units():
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
        counts = {
            "lacking a language": units - pairs,
            "characters that XML forbids": parser.removed,
        }
        self.skipped = +Counter(counts)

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


def _declared_encoding(start: bytes) -> str:
    """Return the encoding that XML's rules give a file which starts with these bytes."""
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    declared = _DECLARED.match(start)
    unmarked = {b"<\0": "utf-16-le", b"\0<": "utf-16-be"}
    return declared[1].decode() if declared else unmarked.get(start[:2], "utf-8")


class _UnitParser:
    """Collects each <tu>'s segments as expat reports them, so no tree is ever built."""

    def __init__(self, path: Path, reading: Reading) -> None:
        self._path, self._reading = path, reading
        self.removed = 0  # characters
        self._parser = parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._text
        parser.EntityDeclHandler = parser.SkippedEntityHandler = self._refuse_entity
        self._finished: list[_Unit] = []
        self._unit, self._language = _Unit(0, {}), ""
        self._segment: list[str] | None = None  # the text so far, inside a <seg>
        self._code = ""  # the same, inside a formatting code
        self._length = self._code_depth = 0
        self._has_root = False

    def units(self) -> Iterator[_Unit]:
        rest = ""
        try:
            for block in self._blocks():
                # A reference that the block's end cuts in two waits for its other half.
                text = rest + block
                cut = text.rfind("&", -12)
                text, rest = (text, "") if cut < 0 else (text[:cut], text[cut:])
                self._parser.Parse(_REFERENCE_OR_CONTROL.sub(self._if_allowed, text))
                yield from self._finished
                self._finished.clear()
            self._parser.Parse(rest, True)
            yield from self._finished
        except expat.ExpatError as fault:
            self._fail(f"not well-formed XML ({expat.ErrorString(fault.code)}).")

    def _blocks(self) -> Iterator[str]:
        """Yield the text, in the encoding that the user has named or else the file declares."""
        encoding, line = self._reading.encoding, 1
        if encoding.name is None:
            with open_bytes(self._path) as stream:
                name = _declared_encoding(stream.read(200))
            try:
                encoding = replace(encoding, name=name)
            except UserError:
                self._fail(f"it declares the unknown encoding {name}. Set data.encoding.")
        with open_bytes(self._path) as stream:
            for text in decode_blocks(stream, str(self._path), encoding):
                if undecodable(text, encoding):
                    for number, each in enumerate(text.split("\n"), line):
                        if fault := undecodable(each, encoding):
                            raise UserError(f"{self._path}, line {number}: {fault}")
                line += text.count("\n")
                yield text

    def _if_allowed(self, found: re.Match[str]) -> str:
        """Remove a character that XML forbids, as translation tools often write them."""
        code = int(found[1], 16) if found[1] else int(found[2] or ord(found[0]))
        if code in (9, 10, 13) or 0x20 <= code < 0xD800 or 0xE000 <= code < 0xFFFE or code > 0xFFFF:
            return found[0]
        self.removed += 1
        return " " if code in (11, 12) else ""  # Word's line and page breaks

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
            if name == "ph" and self._reading.tmx_variables and _VARIABLE.fullmatch(self._code):
                self._segment.append(self._code)
            self._code = ""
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
        else:
            self._code += text

    def _refuse_entity(self, name: str, *_: object) -> None:
        self._fail(f"the entity &{name}; is not expanded. Write its text in its place.")

    def _fail(self, cause: str) -> NoReturn:
        raise UserError(f"{self._path}, line {self._parser.CurrentLineNumber}: {cause}") from None
