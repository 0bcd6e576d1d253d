"""Recognises a teacher's plain failures, which a student should not learn from."""

import re

from nat_lightning.text.languages import count_words
from nat_lightning.text.normalization import comparison_key

# A stretch with a letter in it, three times over. "hahaha" is too short to count.
# Without a letter it takes six times, since 1 000 000 000 is a number.
_REPEATED, _LOOP_CHARACTERS = re.compile(r"([^\W\d_].{0,200}?)\1{2,}|(\S{1,20} )\2{5,}"), 9
_FEW_WORDS = 3  # a name or a heading may be its own translation, or have one of another length
_MOST_RATIO = 3


def teachers_failure(source: str, output: str) -> str | None:
    """Say what is plainly wrong with the teacher's `output`, if anything is."""
    if not output.strip():
        return "empty from the teacher"
    if _has_loop(output) and not _has_loop(source):
        return "looping from the teacher"
    words = count_words(source)
    if words > _FEW_WORDS and comparison_key(output) == comparison_key(source):
        return "copied by the teacher"
    fewer, more = sorted((words, count_words(output)))
    if more > _MOST_RATIO * fewer + _FEW_WORDS:
        return "far too short or long from the teacher"
    return None


def _has_loop(line: str) -> bool:
    repeats = _REPEATED.finditer(f"{line.casefold()} ")
    return any(len(each[0]) >= _LOOP_CHARACTERS for each in repeats)
