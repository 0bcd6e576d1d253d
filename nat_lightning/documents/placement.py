"""Puts spans that a model did not see into its translation.

There is no word alignment to follow. Tokens that both sentences share, such as punctuation, names
and numbers, are anchors, and a span goes the same share of the way between two anchors. The
words between two tags are also translated alone, and the tags go round those words in the sentence.
"""

import html
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import groupby, pairwise

import regex

from nat_lightning.documents.spans import MARKUP, Edit, Kind, Piece, Span, blanked, spliced
from nat_lightning.text.sentences import QUOTES, UNSPACED_CHARACTER

_LETTER = rf"[\w--{UNSPACED_CHARACTER.pattern}]"
_TOKEN = regex.compile(rf"\ufffc|{_LETTER}+(?:['’.,-]{_LETTER}+)*|(?!\s)\X", regex.VERSION1)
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
    spans: Sequence[Span]
    is_markup: bool  # tags take no room of their own, and so need no spaces
    has_space: bool  # whether it parts two words itself, as "&nbsp;" and "</b> <i>" do
    closes: bool  # whether it belongs to the word before it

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
        has_space = any(map(_is_space, group)) or any(a.end < b.start for a, b in pairwise(group))
        left, mark = source[start - 1 : start], group[0].tag or group[0].text
        clings = not (group[0].tag or left.isspace() or left in _OPENING)
        closes = clings or mark.startswith(("</", "]("))
        runs.append(Run(start, source[start:end], group, is_markup, has_space, closes))
    return runs


def enclosed_phrases(source: str, runs: Sequence[Run]) -> dict[int, str]:
    """Find the short phrases within a pair of tags, by the index of the opening run."""
    phrases = {}
    for index, (opening, closing) in enumerate(pairwise(runs)):
        phrase = source[opening.end : closing.start]
        is_pair = opening.spans[-1].kind == closing.spans[0].kind == Kind.TAG
        is_inner = opening.start > 0 or closing.end < len(source)
        if is_pair and is_inner and index - 1 not in phrases and _PHRASE.fullmatch(phrase):
            phrases[index] = phrase
    return phrases


def find_gaps(
    source: str,
    runs: Sequence[Run],
    target: str,
    placed: Sequence[tuple[Span, Span]],
    glosses: Mapping[str, str],
) -> list[tuple[int, int]]:
    """Find the space between two tokens of `target` that each run goes into, in their order.

    `placed` pairs each other span of the source with its copy in the target, and `glosses` holds
    the translations of `enclosed_phrases`.
    """
    holes = [Span(run.start, run.text, Kind.TERM) for run in runs]
    keys = [f"\ufffc{index}" for index in range(len(placed))]
    ours = _tokens(blanked(source, holes, " "), [pair[0] for pair in placed], keys)
    theirs = _tokens(target, [pair[1] for pair in placed], keys)
    starts = [token.start for token in ours]
    wanted = [bisect_left(starts, run.start) for run in runs]
    gaps = _project(wanted, runs, ours, theirs)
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
    ends, starts = [0, *(each.end for each in theirs)], [each.start for each in theirs]
    return [(ends[gap], starts[gap] if gap < len(theirs) else len(target)) for gap in gaps]


def insertions(
    source: str, runs: Sequence[Run], target: str, gaps: Sequence[tuple[int, int]], unspaced: bool
) -> Iterator[Edit]:
    """Yield the edits that put the `runs` of `source` into their `gaps`, with the right spaces."""
    for (start, end), members in groupby(zip(gaps, runs, strict=True), key=lambda pair: pair[0]):
        inserted = [run for _, run in members]
        around = target[start - 1 : start], target[start:end], target[end : end + 1]
        lead, trail = _spaces(source, inserted, *around, unspaced)
        between = "" if all(run.is_markup for run in inserted) else " "
        pieces: list[Piece] = []
        for run in inserted:
            edits = [(span.start - run.start, span.end - run.start, [span]) for span in run.spans]
            pieces += [between if pieces else lead, *spliced(run.text, edits)]
        yield start, end, [*pieces, trail]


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


def _project(
    gaps: Sequence[int], runs: Sequence[Run], ours: list[_Token], theirs: list[_Token]
) -> list[int]:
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
    for gap, run in zip(gaps, runs, strict=True):
        encloses_all = run.is_markup and runs[0].is_markup and gaps[0] == 0
        if gap == len(ours) and (gap > final[0] or encloses_all):
            projected.append(len(theirs))
            continue
        after = bisect_right(anchors, (gap, -2))
        (left, left_twin), (right, right_twin) = anchors[after - 1], anchors[after]
        words = right - left - 1
        share = (gap - left - 1) / words if words else float(gap > 0 and not run.closes)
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


def _spaces(
    source: str, runs: Sequence[Run], before: str, space: str, after: str, unspaced: bool
) -> tuple[str, str]:
    """Return what leads and trails runs that replace the `space` between `before` and `after`."""
    first, last, text = runs[0], runs[-1], "".join(run.text for run in runs)
    left, right = source[first.start - 1 : first.start], source[last.end : last.end + 1]
    if all(run.is_markup for run in runs):
        if left.isspace() and right.isspace() and space:
            return " ", " "
        if any(run.has_space for run in runs) and not (left.isspace() or right.isspace()):
            return "", ""
        return ("", space) if first.closes else (space, "")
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
    lead = lead and not (first.spans[0].kind in MARKUP and left.strip())
    trail = trail and not (last.spans[-1].kind in MARKUP and right.isalnum())
    return " " * lead, " " * trail


def _is_space(span: Span) -> bool:
    return span.kind == Kind.ENTITY and html.unescape(span.text).isspace()
