"""Cuts paragraphs into sentences and long lines into pieces, and joins their translations."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

import regex
import sentencex

from nat_lightning.base.errors import UserError
from nat_lightning.text.languages import base_language, is_unspaced

MAX_CHARACTERS = 20_000  # in a line
QUOTES = '"«»‹›“”„‘‚「」『』'  # noqa: RUF001
# A character that the splitter looks past, as it does a quotation mark. It stands for markup.
IGNORED = "\ufffc"
UNSPACED_CHARACTER = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}\u3000-\u303f\u30fc\uff01-\uff65]"
)

_WINDOW = 3000  # characters in one call, since sentencex takes quadratic time on some text
_BLANK_MARKS = str.maketrans(dict.fromkeys(QUOTES + IGNORED + "\r\n\u200b\u200e\u200f\u2060", " "))
_INNER_END = regex.compile(r"[\p{Sentence_Terminal}…]\W{0,20}\w")
_LOWER_CASE_START = re.compile(r"(?<=[^\W\d]{2}[.!?] )[^\W\d](?!\.)")
_DIGIT_START = regex.compile(r"(?<=(?:\p{L}{4}\.|[!?])\s{1,20})\d")
_BETWEEN = re.compile(r"(?<!\s)(?<!\s«)\s++(?!»\s)")
_CLOSING = re.compile(f"[”’」』）{IGNORED}]*")  # noqa: RUF001
_CONTINUES = regex.compile(r"[,;:]|(?<=[」』])\p{Hiragana}|(?<=[\"”“«»]\s{1,20})\p{Ll}")
_CLAUSE_END = re.compile(r"(?<=[,;:])\s+|(?<=[，、；：])(?=\S)")  # noqa: RUF001
# With a capital, these words start a sentence. Other capitals may be names or German nouns.
OPENERS = re.compile(
    r"(?:Der|Die|Das|De[mn]|Eine?[mnr]?|Ich|Du|Er|Es|Wir|Im|Am|Zu|Hier|Heute|Dies\w*|Bitte|"
    r"The|An?|This|These|It|He|She|We|You|They|There|In|Please)\b"
)
_AFTER_NUMBER = re.compile(
    rf"{OPENERS.pattern}|(?:Sie|Man|Und|Aber|Doch|Auch|Wenn|Als|Mit|Nach|Da(?:nn|nach|bei|mit)?)\b"
)
# sentencex lacks these abbreviations.
_ABBREVIATIONS = {
    "de": r"(?i:abb|abs|anm|bspw|dipl|ehem|exkl|febr|hl|inkl|jahrh|kap|tab|tel|zzgl|\w+str)",
    "en": r"(?:Ms|Mx|Ft|Mt|Jr|Sr|Sen|Rep|Gov|Gen|Lt|Col|Sgt|Capt|Rev|Prof|approx)",
}


def may_hold_sentences(text: str) -> bool:
    """Test quickly for several sentences. It misses none, and is seldom true of only one."""
    return bool(_INNER_END.search(text))


def sentence_ranges(text: str, language: str) -> list[tuple[int, int]]:
    """Return the start and end of each sentence. Only white space lies outside them."""
    cuts = _cuts(text, base_language(language)) if may_hold_sentences(text) else ()
    ranges = []
    for start, end in pairwise([0, *cuts, len(text)]):
        if sentence := text[start:end].strip():
            start = text.index(sentence[0], start)
            ranges.append((start, start + len(sentence)))
    return ranges


def split_sentences(text: str, language: str) -> list[str]:
    """Return the sentences of one paragraph."""
    return [text[start:end] for start, end in sentence_ranges(text, language)]


def sentence_separator(before: str, after: str, language: str) -> str:
    """Return what stands between two sentences: a space, unless the script writes none."""
    # Thai, Lao, Khmer and Burmese have no spaces between words, but do between sentences.
    if not is_unspaced(language) or base_language(language) in ("th", "lo", "km", "my"):
        return " "
    ends_in_word = re.fullmatch(r"[A-Za-z0-9/]", before[-1:])
    return " " if ends_in_word or (before[-1:] + after[:1]).isascii() else ""


def join_sentences(sentences: Iterable[str], language: str) -> str:
    """Join sentences as `language` writes them."""
    parts: list[str] = []
    for sentence in filter(None, sentences):
        parts += [sentence_separator(parts[-1], sentence, language)] if parts else []
        parts.append(sentence)
    return "".join(parts)


def _cuts(text: str, language: str) -> Iterator[int]:
    # sentencex keeps a quotation whole, however many sentences it holds, so it sees no marks.
    plain = text.translate(_BLANK_MARKS)
    if plain.islower():  # it also takes a small letter to mean that the sentence goes on
        plain = _LOWER_CASE_START.sub(lambda match: match[0].upper()[0], plain)
    plain = _DIGIT_START.sub("A", plain)  # and likewise a digit, as in "Nr. 5"
    for start in _starts(plain, language):
        end = start
        while end and plain[end - 1].isspace():
            end -= 1
        if _CONTINUES.match(text, start) or _goes_on(plain, end, start, language):
            continue
        if space := _BETWEEN.search(text, end, start):
            yield space.end()
        elif not text[end - 1].isascii() or IGNORED in text[end:start]:  # but not in "os.Path"
            closing = _CLOSING.match(text, end, start)
            yield closing.end() if closing else end


def _goes_on(text: str, end: int, start: int, language: str) -> bool:
    """Tell whether the mark before `end` belongs to a name, an ordinal or an abbreviation."""
    tail, known = text[max(0, end - 40) : end], _ABBREVIATIONS.get(language)
    if language == "de" and re.search(r"(?<![\w.,:])\d{1,3}\.$", tail):
        return not _AFTER_NUMBER.match(text[start : start + 20].title())
    if re.search(r"\b[A-Z]\.[A-Z]\.$", tail):
        return not OPENERS.match(text, start)
    if tail.endswith(("!", "?")):
        return text[start].islower()
    return bool(known and re.search(rf"\b{known}\.$", tail))


def _starts(text: str, language: str) -> Iterator[int]:
    """Yield where sentencex starts each sentence but the first."""
    offset = 0
    while offset < len(text):
        window, position, last = text[offset : offset + _WINDOW], 0, 0
        for sentence in filter(None, map(str.strip, sentencex.segment(language, window))):
            start = window.index(sentence, position)
            if position:
                yield offset + start
                last = start
            position = start + len(sentence)
        if offset + _WINDOW >= len(text):
            return
        offset += last or _WINDOW - 100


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
    ] or [match.end() for match in re.finditer(r"\s+", text)]
    cut = min(cuts, key=lambda position: abs(position - middle), default=middle)
    return halve(text[:cut].rstrip(), fits) + halve(text[cut:], fits)
