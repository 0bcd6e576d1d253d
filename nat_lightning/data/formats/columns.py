"""Tells which columns of a table, or which variants of a TMX unit, hold the two languages."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from nat_lightning.data.formats.source import Pair
from nat_lightning.text.languages import base_language, language_probabilities
from nat_lightning.text.normalization import comparison_key

Columns = tuple[int, int]

_ROLES = (
    {"source", "src", "quelle", "quelltext", "ausgangstext"},
    {"target", "tgt", "trg", "ziel", "zieltext"},
)
# Words that headers put beside a language or a role, as in "German text" or "sentence_deu".
_FILLERS = {"text", "sentence", "sentences", "segment", "string", "phrase", "language", "lang"}
_LABELS = {*_ROLES[0], *_ROLES[1], *_FILLERS, "original", "translation", "reference"}
_OTHER_LABELS = {
    *("column", "col", "field", "input", "output", "front", "back", "question", "answer", "ref"),
    *("orig", "translated", "prompt", "completion", "übersetzung", "ausgangssprache"),
    *("zielsprache", "texte", "traduction", "cible", "texto", "traducción", "origen", "destino"),
    *("原文", "译文", "訳文", "оригинал", "перевод"),
}
_CAMEL_CASE = re.compile("(?<=[a-z])(?=[A-Z])")
_TAG = re.compile(r"[a-z]{2,3}(-[a-z]{4})?(-[a-z]{2}|-\d{3})?")
_BRACKETS = re.compile(r"[()\[\]:,/]| - ")
_SYMBOL = re.compile("[A-Z0-9]|[\U0001f1e6-\U0001f1ff]{2}")
_LABEL = re.compile(r"\w{1,20}([ -]\w{1,20})?")
_LEAST_ROWS = 8  # to show that a table is one of sentences
_CLEAR = 10  # times as probable
_LONGEST_HEADING = 60  # characters
# Also a date with its time, and a key such as s-17 or menu.open.
_NUMBER = re.compile(r"[!-~]*(\d|_|\w\.\w)[!-~]*|[\d./-]+ [\d:]+")


@dataclass(frozen=True)
class _Named:
    """The language that a heading names."""

    language: str
    variety: frozenset[str] = frozenset()  # its script and region subtags
    is_plain: bool = True  # the heading says nothing else, unlike "German notes"


def _words(text: str) -> list[str]:
    spaced = _CAMEL_CASE.sub(" ", text)
    return [word for word in re.split(r"[\s_.\-#*\"]+", spaced.casefold()) if word]


def _from_tag(words: Sequence[str], is_plain: bool = True) -> _Named | None:
    if not _TAG.fullmatch("-".join(words)):
        return None
    return _Named(base_language(words[0]), frozenset(words[1:]), is_plain)


def _look_up(kind: str, name: str) -> list[str]:
    """Return the subtags of a language or territory from its name in any language, or none."""
    import langcodes  # slow to import

    # Short Latin words are the names of too many small languages.
    if len(name) > 3 or (name and not name.isascii()):
        with suppress(LookupError):
            found = langcodes.Language.find_name(kind, name).prefer_macrolanguage()
            return [tag.lower() for tag in (found.language, found.script, found.territory) if tag]
    return []


@lru_cache(maxsize=4096)
def _languages_named(heading: str) -> tuple[_Named, ...]:
    """Return each language that a heading can be taken to name."""
    if len(heading) > _LONGEST_HEADING or heading.rstrip('" ').endswith((".", "!", "?")):
        return ()
    pieces = ([w for w in _words(each) if w not in _LABELS] for each in _BRACKETS.split(heading))
    first, *others = [piece for piece in pieces if piece] or [[]]
    found = [_from_tag(first), *(_from_tag(piece, is_plain=False) for piece in others)]
    # The look-up also accepts any text that starts with a name, so more words must add something.
    name = _look_up("language", " ".join(first))
    if name and (len(first) == 1 or name != _look_up("language", first[0])):
        region = [tag for piece in others for tag in _region(piece)]
        found.append(_Named(base_language(name[0]), frozenset(name[1:] + region)))
    if len(words := _words(_BRACKETS.sub(" ", heading))) <= 4:
        names = filter(None, (_look_up("language", word) for word in words))
        found += [_Named(base_language(name[0]), is_plain=False) for name in names]
        if " " not in heading.strip():  # as in "title_de"
            found += [_from_tag([word], is_plain=False) for word in words]
    return tuple(filter(None, found))


def _region(words: list[str]) -> list[str]:
    name = " ".join(words)
    return [name] if re.fullmatch("[a-z]{2}", name) else _look_up("territory", name)


def _fit(heading: str, language: str) -> tuple[int, ...]:
    """Rank how well a heading names the language. The empty tuple means that it does not."""
    if _words(heading) == _words(language):
        return (2,)
    base, variety = base_language(language), frozenset(_words(language)[1:])
    ranks = (
        (int(named.is_plain), named.variety == variety, len(named.variety & variety))
        for named in _languages_named(heading)
        if named.language == base
    )
    return max(ranks, default=())


def columns_of_language(headings: Sequence[str], language: str) -> list[int]:
    """Return the columns whose headings name the language best. Several mean that it is unclear."""
    fits = [_fit(heading, language) for heading in headings]
    best = max(fits, default=())
    return [column for column, fit in enumerate(fits) if fit and fit == best]


def columns_of_languages(headings: Sequence[str], languages: Pair) -> Columns | None:
    """Return the source's and the target's column, if the headings name each language once."""
    return _one_each(*(columns_of_language(headings, language) for language in languages))


def columns_of_roles(headings: Sequence[str]) -> Columns | None:
    """Return the columns headed "source" and "target", or the like."""
    words = [set(_words(heading)) - _FILLERS for heading in headings]
    return _one_each(
        *([i for i, each in enumerate(words) if each and each <= role] for role in _ROLES)
    )


def are_numbers(cells: Sequence[str]) -> bool:
    """Tell whether nearly all of a column's filled cells are numbers or keys, and not text."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    numbers = (len(cell) <= _LONGEST_HEADING and bool(_NUMBER.fullmatch(cell)) for cell in filled)
    return sum(numbers) > 0.9 * len(filled)


def columns_of_text(
    headings: Sequence[str], rows: Sequence[Sequence[str]], languages: Pair
) -> Columns | None:
    """Return the columns of the two languages or roles, but not `len_de` or `ID` over numbers."""

    def holds_numbers(column: int) -> bool:
        return are_numbers([row[column] for row in rows if column < len(row)])

    found = columns_of_languages(headings, languages) or columns_of_roles(headings)
    if found is None or not any(map(holds_numbers, found)):
        return found
    others = ["" if holds_numbers(column) else each for column, each in enumerate(headings)]
    return columns_of_languages(others, languages) or columns_of_roles(others) or found


def columns_of_names(headings: Sequence[str], names: Pair) -> Columns | None:
    """Return the columns with exactly these headings, whatever their case and spacing."""
    keys = [comparison_key(heading).strip('"') for heading in headings]
    wanted = [comparison_key(name) for name in names]
    return _one_each(*([i for i, key in enumerate(keys) if key == name] for name in wanted))


def columns_at(fields: Pair) -> Columns | None:
    """Return the columns that the fields give by their position from 1, if both are numbers."""
    if not all(field.isdecimal() and int(field) > 0 for field in fields):
        return None
    return int(fields[0]) - 1, int(fields[1]) - 1


def _one_each(sources: list[int], targets: list[int]) -> Columns | None:
    if len(sources) == len(targets) == 1 and sources != targets:
        return sources[0], targets[0]
    return None


def look_like_headings(cells: Pair, languages: Pair) -> bool:
    """Tell whether two cells are column headings, rather than a sentence and its translation."""
    labels = [{word.rstrip("0123456789") for word in _words(cell)} - {""} or {""} for cell in cells]
    is_label = [each <= _LABELS | _OTHER_LABELS for each in labels]
    if _cannot_be_a_pair(cells, languages):
        return True
    named = [_plain_language(cell, languages) for cell in cells]
    if named[0] == named[1]:  # "Deutsch" and "German" are a pair, and so are "Text" and "text"
        return all(is_label) and _words(cells[0]) != _words(cells[1])
    return all(language or label for language, label in zip(named, is_label, strict=True))


def start_with_headings(rows: Sequence[Pair], languages: Pair) -> bool:
    """Tell whether the first row's cells are headings, though they are in no list of labels.

    No row below is as bare as they are, and just one of them is in the other column's language.
    """
    is_bare = [all(map(_LABEL.fullmatch, row)) for row in rows]
    if len(rows) <= _LEAST_ROWS or not is_bare[0] or any(is_bare[1:]):
        return False
    src, tgt = map(base_language, languages)
    first, second = (language_probabilities(f" {cell.lower()} ") for cell in rows[0])
    if first == second or not {src, tgt} <= first.keys():
        return False
    return (first[tgt] > _CLEAR * first[src]) != (second[src] > _CLEAR * second[tgt])


def _cannot_be_a_pair(cells: Pair, languages: Pair) -> bool:
    """Tell whether the cells are different flags, letters or digits, or name a language each."""
    if all(_SYMBOL.fullmatch(cell) for cell in cells):
        return cells[0] != cells[1]
    if max(map(len, cells)) > _LONGEST_HEADING:
        return False
    ours = {base_language(language) for language in languages}
    names = ([_look_up("language", word) for word in _words(cell)] for cell in cells)
    first, second = ({base_language(name[0]) for name in each if name} & ours for each in names)
    return len(first) == len(second) == 1 and first != second


def _plain_language(cell: str, languages: Pair) -> str | None:
    ours = [base_language(language) for language in languages]
    # "Ja" and "Yes" are language codes too, but nobody writes a code that way.
    is_word = len(cell) <= 3 and (cell.istitle() or len(cell) == 3)
    named = (each.language for each in _languages_named(cell) if each.is_plain)
    return next((each for each in named if each in ours or not is_word), None)
