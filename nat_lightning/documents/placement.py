"""Puts spans that a model did not see into its translation.

There is no word alignment to follow. Tokens that both sentences share, such as punctuation, names
and numbers, are anchors, and a span goes the same share of the way between two anchors. The
words between two tags are also translated alone, and the tags go round those words in the sentence.
"""

import html
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import groupby, pairwise

import regex

from nat_lightning.documents.spans import MARKUP, Kind, Span, blanked
from nat_lightning.text.sentences import QUOTES, UNSPACED_CHARACTER

_LETTER = rf"[\w--{UNSPACED_CHARACTER.pattern}]"
_TOKEN = regex.compile(rf"\ufffc|{_LETTER}+(?:['’-]{_LETTER}+)*|(?!\s)\X", regex.VERSION1)
_ENCLOSING = {"()", "[]", "<>", '""', "''", "„“", "“”", "«»", "»«", "「」", "（）"}  # noqa: RUF001
_ASCII_MARKS = str.maketrans("。，、！？：；（）", ".,,!?:;()")  # noqa: RUF001
_PHRASE = regex.compile(r"\p{L}[\p{L}\p{M}-]*+(?: \p{L}[\p{L}\p{M}-]*+){0,5}")
_REACH = 12  # tokens that a phrase may lie from where the anchors put it
_OPENING = "([„¿¡「（"  # noqa: RUF001


@dataclass(frozen=True)
class Run:
    """Neighbouring spans that are taken out of a sentence, and put back, together."""

    start: int
    text: str
    kinds: tuple[Kind, Kind]  # of the first span and the last
    is_markup: bool  # tags take no room of their own, and so need no spaces
    has_space: bool  # whether it parts two words itself, as "&nbsp;" and "</b> <i>" do

    @property
    def end(self) -> int:
        return self.start + len(self.text)


@dataclass(frozen=True)
class _Token:
    start: int
    end: int
    key: str  # equal for the tokens that may anchor each other


def runs_of(source: str, spans: Sequence[Span]) -> list[Run]:
    """Group spans with only white space between them, and take in brackets round a group."""
    groups: list[list[Span]] = []
    for span in spans:
        if groups and not source[groups[-1][-1].end : span.start].strip():
            groups[-1].append(span)
        else:
            groups.append([span])
    runs: list[Run] = []
    for group in groups:
        start, end = group[0].start, group[-1].end
        is_markup = all(span.kind in MARKUP or _is_space(span) for span in group)
        is_free = start > (runs[-1].end if runs else 0)
        if is_free and not is_markup and source[start - 1] + source[end : end + 1] in _ENCLOSING:
            start, end = start - 1, end + 1
        has_space = any(span.kind == Kind.BLOCK or _is_space(span) for span in group) or any(
            left.end < right.start for left, right in pairwise(group)
        )
        kinds = group[0].kind, group[-1].kind
        runs.append(Run(start, source[start:end], kinds, is_markup, has_space))
    return runs


def enclosed_phrases(source: str, runs: Sequence[Run]) -> dict[int, str]:
    """Find the short phrases within a pair of tags, by the index of the opening run."""
    phrases = {}
    for index, (opening, closing) in enumerate(pairwise(runs)):
        phrase = source[opening.end : closing.start]
        is_pair = opening.kinds[1] == closing.kinds[0] == Kind.TAG and index - 1 not in phrases
        is_inner = opening.start > 0 or closing.end < len(source)
        if is_pair and is_inner and _PHRASE.fullmatch(phrase):
            phrases[index] = phrase
    return phrases


def insert_runs(
    source: str,
    runs: Sequence[Run],
    target: str,
    placed: Sequence[tuple[Span, Span]],
    glosses: Mapping[str, str],
    unspaced: bool,
) -> str:
    """Insert the `runs` of `source` into `target`, in their order.

    `placed` pairs each other span of the source with its copy in the target, and `glosses` holds
    the translations of `enclosed_phrases`.
    """
    holes = [Span(run.start, run.text, Kind.TERM) for run in runs]
    keys = [f"\ufffc{index}" for index in range(len(placed))]
    ours = _tokens(blanked(source, holes, " "), [pair[0] for pair in placed], keys)
    theirs = _tokens(target, [pair[1] for pair in placed], keys)
    starts = [token.start for token in ours]
    wanted = [bisect_left(starts, run.start) for run in runs]
    gaps = _project(wanted, ours, theirs)
    for index, phrase in enclosed_phrases(source, runs).items():
        words = {token.key for token in _tokens(glosses.get(phrase, ""), (), ())}
        size = wanted[index + 1] - wanted[index]
        gaps[index : index + 2] = _locate(words, size, theirs, gaps[index], gaps[index + 1])
    for index in range(1, len(runs)):
        gaps[index] = max(gaps[index - 1 : index + 1])
        # Two tags that enclose words in the source enclose at least one in the target.
        if gaps[index - 1] == gaps[index] and runs[index - 1].is_markup and runs[index].is_markup:
            gap = gaps[index]
            if gap < len(theirs) and theirs[gap].key[0].isalnum():
                gaps[index] += 1
            elif gap > (gaps[index - 2] if index > 1 else 0):
                gaps[index - 1] -= 1

    parts, position = [], 0
    for gap, members in groupby(zip(gaps, runs, strict=True), key=lambda pair: pair[0]):
        start = theirs[gap - 1].end if gap else 0
        end = theirs[gap].start if gap < len(theirs) else len(target)
        inserted = [run for _, run in members]
        around = target[start - 1 : start], target[start:end], target[end : end + 1]
        parts += [target[position:start], _spaced(source, inserted, *around, unspaced)]
        position = end
    return "".join(parts) + target[position:]


def _tokens(text: str, spans: Sequence[Span], keys: Sequence[str]) -> list[_Token]:
    """Split `text` into words and marks. Each span is one token, with its key."""
    rest = blanked(text, sorted(spans, key=lambda span: span.start), " ")
    tokens = [_Token(span.start, span.end, key) for span, key in zip(spans, keys, strict=True)]
    tokens += [_Token(m.start(), m.end(), _key(m[0])) for m in _TOKEN.finditer(rest)]
    return sorted(tokens, key=lambda token: token.start)


def _key(token: str) -> str:
    if token in QUOTES:
        return '"'
    # Five letters also match many cognates. Full-width marks match their ASCII twins.
    return token.casefold()[:5].translate(_ASCII_MARKS)


def _project(gaps: Sequence[int], ours: list[_Token], theirs: list[_Token]) -> list[int]:
    """Map gaps between the source's tokens to gaps between the target's, in the same order."""
    keys = [token.key for token in ours], [token.key for token in theirs]
    anchors = [
        (block.a + offset, block.b + offset)
        for block in SequenceMatcher(None, *keys).get_matching_blocks()
        for offset in range(block.size)
        # A short word in both languages is mostly chance, as "an" or "die".
        if len(key := keys[0][block.a + offset]) > 3 or not key.isalpha()
    ]
    # The final mark anchors the end, whichever mark the model chose.
    final = [len(side) - bool(side and side[-1] in (".", "!", "?")) for side in keys]
    anchors = [(-1, -1), *(each for each in anchors if each[0] < final[0] and each[1] < final[1])]
    anchors.append((final[0], final[1]))
    projected = []
    for gap in gaps:
        if gap == len(ours) and gap > final[0]:
            projected.append(len(theirs))
            continue
        after = bisect_right(anchors, (gap, -2))
        (left, left_twin), (right, right_twin) = anchors[after - 1], anchors[after]
        share = (gap - left - 1) / (right - left - 1) if right > left + 1 else float(gap > 0)
        projected.append(left_twin + 1 + int(share * (right_twin - left_twin - 1) + 0.5))
    return projected


def _locate(words: set[str], size: int, tokens: list[_Token], start: int, end: int) -> list[int]:
    """Find the gaps round the best stretch of `words` near `start` and `end`, or keep those two.

    A phrase of `size` tokens is expected. Long words count most, as articles are everywhere.
    """
    best, best_score = [start, end], 0.0
    for first in range(max(0, start - _REACH), min(len(tokens), start + _REACH)):
        letters = 0
        for last, token in enumerate(tokens[first : first + 2 * size], first + 1):
            if token.key not in words or not token.key[0].isalpha():
                break
            letters += len(token.key.encode())  # a Chinese character weighs as much as a word
            score = letters - 2 - 2.5 * abs(last - first - size) - abs(first - start) / _REACH
            if score > best_score:
                best, best_score = [first, last], score
    return best


def _spaced(
    source: str, runs: Sequence[Run], before: str, space: str, after: str, unspaced: bool
) -> str:
    """Return what replaces the `space` between the target's characters `before` and `after`."""
    first, last = runs[0], runs[-1]
    text = ("" if all(run.is_markup for run in runs) else " ").join(run.text for run in runs)
    left, right = source[first.start - 1 : first.start], source[last.end : last.end + 1]
    if all(run.is_markup for run in runs):
        # An icon before or after the sentence keeps the space that parts it from the words.
        if len(runs) == 1 and not left and right == " " and after:
            return f"{text} "
        if len(runs) == 1 and not right and left == " " and before and not after:
            return f" {text}"
        if left.isspace() and right.isspace() and space:
            return f" {text} "
        if any(run.has_space for run in runs) and not (left.isspace() or right.isspace()):
            return text
        closes = text.startswith(("</", "](")) or not (left.isspace() or left in _OPENING)
        return text + space if closes else space + text
    # A space is needed where the span would otherwise run into a word or another span.
    if unspaced and not space and "/" not in text and "@" not in text:
        lead = before.isascii() and before.isalnum()
        trail = after.isascii() and after.isalnum()
    else:
        clings = not left.isspace() and not text[0].isascii()  # as an emoji may
        lead = before not in _OPENING and not clings and (bool(space) or not after.isalnum())
        lead = lead or (before.isalnum() and not clings)
        trail = bool(after) and (bool(space) or after not in f".,;:!?)]{QUOTES}")
    # A tag at the edge of a run stays on the word that it touches in the source.
    lead = lead and not (first.kinds[0] in MARKUP and left.strip())
    trail = trail and not (last.kinds[1] in MARKUP and right.isalnum())
    return " " * lead + text + " " * trail


def _is_space(span: Span) -> bool:
    return span.kind == Kind.ENTITY and html.unescape(span.text).isspace()
