"""What line mode adds to a model: protected spans, and a warning about paragraphs."""

from collections.abc import Sequence

from nat_lightning.documents.layout import outline
from nat_lightning.documents.protection import Attempt
from nat_lightning.documents.spans import SpanFinder
from nat_lightning.text.sentences import may_hold_sentences, split_sentences


def protected_lines(
    lines: Sequence[str], languages: tuple[str, str], finder: SpanFinder
) -> dict[int, Attempt]:
    """Make the first attempt for each line that has a span, by its index.

    Numbers alone do not count, so that an ordinary sentence gets the model's own translation.
    """
    attempts = {}
    for index, line in enumerate(lines):
        if finder.find(line, numbers=False):
            source = " ".join(line.splitlines()).strip()  # no break may reach the output
            attempts[index] = Attempt.first(source, finder.find(source), languages)
    return attempts


def is_paragraph(line: str, language: str, finder: SpanFinder) -> bool:
    """Tell whether `line` holds a line break or several sentences."""
    if "\n" in line.strip():
        return True
    if not may_hold_sentences(line):
        return False
    sentences = split_sentences(outline(line, finder.find(line, numbers=False)), language)
    return sum(any(map(str.isalpha, each.replace("X", ""))) for each in sentences) > 1
