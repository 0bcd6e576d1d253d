"""Cuts a line that is longer than a model's limit into pieces that fit."""

import re
from collections.abc import Callable

from nat_lightning.errors import UserError
from nat_lightning.text.sentences import split_sentences

MAX_CHARACTERS = 20_000

_CLAUSE_END = re.compile(r"(?<=[,;:])\s+|(?<=[，、；：])(?=\S)")  # noqa: RUF001
_WORD_END = re.compile(r"\s+")


def require_translatable(line: str, where: str) -> None:
    """Refuse a line that is too long to be a sentence."""
    if len(line) > MAX_CHARACTERS:
        raise UserError(
            f"{where} has {len(line):,} characters, and the limit is {MAX_CHARACTERS:,}. "
            "Put one sentence on each line."
        )


def split_to_fit(line: str, fits: Callable[[str], bool], language: str = "en") -> list[str]:
    """Cut a line into its sentences, since models learn single ones, and halve any too long."""
    return [piece for each in split_sentences(line, language) for piece in halve(each, fits)]


def halve(text: str, fits: Callable[[str], bool]) -> list[str]:
    """Cut near the middle until each piece fits: after a clause, or else after a word."""
    if len(text) <= 1 or fits(text):
        return [text]
    middle = len(text) // 2
    cuts = [
        match.end()
        for match in _CLAUSE_END.finditer(text)
        if abs(match.end() - middle) < len(text) // 4
    ] or [match.end() for match in _WORD_END.finditer(text)]
    cut = min(cuts, key=lambda position: abs(position - middle), default=middle)
    return halve(text[:cut].rstrip(), fits) + halve(text[cut:], fits)
