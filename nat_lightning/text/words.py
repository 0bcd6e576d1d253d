"""What is done to raw text before it is cut into subwords, and undone after."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, lru_cache
from typing import Any, Literal

from nat_lightning.base.errors import UserError, import_extra
from nat_lightning.text.languages import UNSPACED_SCRIPTS, WIDE_PUNCTUATION, base_language
from nat_lightning.text.normalization import NO_BREAK_SPACES

_LINE_EDGE = ""
# A token that stands where the raw text had no space. With a code point, it is that space.
JOINT = "￭"
_JOINT_TOKEN = re.compile(f" ?{JOINT}(00a0|2007|202f)? ?")
_IN_WORD = r"[^\s.,!?;:\u060c\u061f]"
_SPAN = re.compile(
    r"((?<![\w.+-])(?:[\w+-]+://|www\.)[^\s<>\"]*[\w/=#]"  # a link
    r"|(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+"  # an e-mail address
    r"|(?<!\d)\d+(?:[:/]\d+)+"  # a time, a date or a fraction
    r"|(?<!\d)%(?:\(\w+\)|\d+\$)?[-+#]?\d*(?:\.\d+)?l{0,2}[a-zA-Z@]"  # printf's placeholders
    r"|\$?\{\{?[\w.:!$ ]{0,80}\}\}?|</?[a-zA-Z][^<>]{0,200}>|&#?\w+;"  # other ones, and markup
    rf"|(?<!{_IN_WORD})(?={_IN_WORD}*[\u200b-\u200d\ufe0f]){_IN_WORD}+"  # a word with a joiner
    rf"|[{UNSPACED_SCRIPTS}{WIDE_PUNCTUATION}]+"  # Moses would cut Thai at every tone mark
    r"|[\u060c\u061b\u061f\u06d4\u0964\u0965]"  # Arabic and Indic stops, which it never rejoins
    rf"|[{NO_BREAK_SPACES}])"
)
# Quotation marks, dashes, currencies, symbols and emoji, whose spacing Moses loses or guesses.
LOOSE_MARK = re.compile(
    r"[$%/*+=&#@|~^_<>\\\xa2-\xa9\xab\xac\xae-\xb1\xb4\xb6\xb7\xbb\xd7\xf7\u2010-\u2027"
    r"\u2030-\u205e\u20a0-\u20bf\u2122\u2190-\u2bff\U0001f000-\U0001faff]"
)
_SPAN_OR_MARK = re.compile(rf"{_SPAN.pattern[:-1]}|(?<!\w)\w+(?:’\w+)+|{LOOSE_MARK.pattern})")
_DISGUISE = "\ue000"  # before a mark, it makes Moses take that for a word
_LONE_MARK = re.compile(rf"(?<!\S)(?={LOOSE_MARK.pattern}(?!\S))")


class Moses:
    """Splits one language's text into Moses tokens, and joins them again."""

    def __init__(self, language: str, split_hyphens: bool, escape: bool) -> None:
        sacremoses = import_extra("sacremoses", "moses")
        self._tokenizer = sacremoses.MosesTokenizer(language)
        self._detokenizer = sacremoses.MosesDetokenizer(language)
        self._options = {"aggressive_dash_splits": split_hyphens, "escape": escape}
        self._cached = lru_cache(maxsize=1 << 18)(self._tokenize_word)

    def tokenize(self, line: str) -> str:
        """Tokenise a line as the Perl script does.

        A word's tokens depend only on whether it starts the line and on how the next word starts,
        so they can be cached.
        """
        words = line.split()
        last = len(words) - 1
        for index, word in enumerate(words):
            if not (word.isalnum() and (word.isalpha() or word.isascii())):
                after = _LINE_EDGE if index == last else _stand_in(word, words[index + 1])
                words[index] = self._cached(word, index == 0, after)
        return " ".join(filter(None, words))

    def tokenize_around_spans(self, line: str, around_marks: bool = False) -> str:
        """Tokenise a line, but keep links, times, placeholders, tags and no-break spaces whole."""
        spans = _SPAN_OR_MARK if around_marks else _SPAN
        parts = spans.split(line.strip())  # text and spans in turn
        tokens, after_space = [], True
        for index, part in enumerate(parts):
            if not part:
                continue
            if index % 2 and part in NO_BREAK_SPACES:
                tokens.append(f"{JOINT}{ord(part):04x}")
                after_space = True
                continue
            # Moses itself joins a full stop or a comma to the word before it.
            if not (after_space or part[0].isspace() or part[0] in ".,"):
                tokens.append(JOINT)
            tokens.append(self._tokenizer.escape_xml(part) if index % 2 else self.tokenize(part))
            after_space = part[-1].isspace()
        return " ".join(filter(None, tokens))

    def _tokenize_word(self, word: str, starts_line: bool, after: str) -> str:
        before = _LINE_EDGE if starts_line else "A"
        tokens = self._tokenizer.tokenize(f"{before} {word} {after}", **self._options)
        tokens = tokens[bool(before) : len(tokens) - bool(after)]
        # The Perl script always splits off a line's last full stop, even from "U.S."
        if not after and tokens and tokens[-1].endswith(".") and tokens[-1].strip("."):
            tokens[-1:] = [tokens[-1][:-1], "."]
        return " ".join(tokens)

    def detokenize(self, line: str) -> str:
        """Join Moses tokens into raw text."""
        return str(self._detokenizer.detokenize(line.split()))


def _stand_in(word: str, following: str) -> str:
    """Return a word that affects `word` as `following` does. Only a full stop looks ahead."""
    if not word.endswith("."):
        return "A"
    return "a" if following[0].islower() else "0" if following[0] in "0123456789" else "A"


_shared_moses = cache(Moses)  # one for each set of options, so that its cache of words is shared

Side = Literal["source", "target"]
SIDES: tuple[Side, Side] = ("source", "target")

_NO_BREAK_SPACE = re.compile(f"[{NO_BREAK_SPACES}]")
_ROMANIAN = {
    "keep": {},
    "comma": str.maketrans("şţŞŢ", "șțȘȚ"),
    "cedilla": str.maketrans("șțȘȚ", "şţŞŢ"),
    "strip": str.maketrans("şţŞŢșțȘȚăĂâÂîÎ", "stSTstSTaAaAiI"),
}


def looks_tokenized(lines: Sequence[str]) -> bool:
    """Tell whether most final punctuation stands apart from its word."""
    ends = [line.rstrip()[-2:] for line in lines if line.rstrip().endswith((".", "?", "!"))]
    return sum(end.startswith(" ") for end in ends) > len(ends) / 2


def romanian_spelling(text: str) -> str:
    """Tell how `text` writes Romanian diacritics, as a value of `data.romanian`."""
    cedillas, commas = (len(re.findall(letters, text)) for letters in ("[şţ]", "[șț]"))
    return "cedilla" if cedillas > commas else "comma" if commas else "strip"


@dataclass(frozen=True)
class WordRules:
    """The steps between raw text and words: Unicode form, Romanian letters, Moses and case."""

    source_language: str
    target_language: str
    moses: bool = False
    lowercase: bool = False
    split_hyphens: bool = False  # Moses's "-a"
    escape: bool = True  # Moses writes &apos; for an apostrophe
    romanian: str = "comma"
    writes_commas: bool = False  # where only the corpus, not the user, chose cedillas
    robust: bool = False  # the vocabulary has bytes and single digits, and keeps no-break spaces
    knows_languages: bool = False  # fr-CA has the rules of fr, and unspaced words are counted
    keeps_spacing: bool = False  # robust Moses also records the spaces around each `LOOSE_MARK`

    def __post_init__(self) -> None:
        if self.romanian not in _ROMANIAN:  # as from a stored tokenizer that has been edited
            raise UserError(
                f"romanian must be one of {', '.join(_ROMANIAN)}, not {self.romanian!r}."
            )

    def stored(self) -> dict[str, Any]:
        """Return the fields to store. Rules that use no newer switch are stored as they were."""
        newer = ("robust", "knows_languages", "keeps_spacing")
        return {name: value for name, value in asdict(self).items() if value or name not in newer}

    def language(self, side: Side) -> str:
        """Return the language whose rules apply to `side`."""
        tag = self.source_language if side == "source" else self.target_language
        return base_language(tag) if self.knows_languages else tag

    def tokenize(self, lines: Sequence[str], side: Side) -> Sequence[str]:
        """Turn raw lines into the text that is cut into subwords."""
        lines = [unicodedata.normalize("NFC", line) for line in lines]
        if self.robust and side == "source":  # the kind of a space never changes a translation
            lines = [_NO_BREAK_SPACE.sub(" ", line) for line in lines]
        if self.language(side) == "ro":
            lines = [line.translate(_ROMANIAN[self.romanian]) for line in lines]
        if self.moses:
            splitter = self._moses(side)
            if self.robust:
                lines = [splitter.tokenize_around_spans(line, self.keeps_spacing) for line in lines]
            else:
                lines = list(map(splitter.tokenize, lines))
        return [line.lower() for line in lines] if self.lowercase else lines

    def detokenize(self, line: str, side: Side) -> str:
        """Turn words back into raw text."""
        if self.language(side) == "ro" and self.writes_commas:
            line = line.translate(_ROMANIAN["comma"])
        if not self.moses:
            return line
        if self.keeps_spacing:
            line = _LONE_MARK.sub(_DISGUISE, line)
        line = self._moses(side).detokenize(line)
        if self.keeps_spacing:
            line = line.replace(_DISGUISE, "")
        if self.robust:  # restore the spacing that `tokenize_around_spans` recorded
            line = _JOINT_TOKEN.sub(lambda joint: chr(int(joint[1], 16)) if joint[1] else "", line)
        return line

    def _moses(self, side: Side) -> Moses:
        return _shared_moses(self.language(side), self.split_hyphens, self.escape)

    def as_seen_in(self, sources: Sequence[str], targets: Sequence[str]) -> WordRules:
        """Infer the rules that made these tokenised lines, so that new text can match them."""
        source, target = " ".join(sources), " ".join(targets)
        text = f"{source} {target}"
        romanian = source if self.language("source") == "ro" else target
        return replace(
            self,
            lowercase=text.islower(),
            split_hyphens=" @-@ " in text,
            escape="&apos;" in text or "&quot;" in text or not re.search("['\"]", text),
            romanian=romanian_spelling(romanian),
            writes_commas=True,
        )
