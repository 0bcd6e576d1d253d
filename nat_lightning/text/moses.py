"""The Moses tokeniser: sacremoses, corrected to match the Perl script and cached by word."""

from functools import cache, lru_cache

from nat_lightning.errors import import_extra

_LINE_EDGE = ""


class Moses:
    def __init__(self, language: str, split_hyphens: bool, escape: bool) -> None:
        sacremoses = import_extra("sacremoses", "moses")
        self._tokenizer = sacremoses.MosesTokenizer(language)
        self._detokenizer = sacremoses.MosesDetokenizer(language)
        self._options = {"aggressive_dash_splits": split_hyphens, "escape": escape}
        self._cached = lru_cache(maxsize=1 << 18)(self._tokenize_word)

    def tokenize(self, line: str) -> str:
        """A word's tokens depend only on whether it starts the line and how the next one starts."""
        words = line.split()
        last = len(words) - 1
        for index, word in enumerate(words):
            if not (word.isalnum() and (word.isalpha() or word.isascii())):
                after = _LINE_EDGE if index == last else _stand_in(word, words[index + 1])
                words[index] = self._cached(word, index == 0, after)
        return " ".join(filter(None, words))

    def _tokenize_word(self, word: str, starts_line: bool, after: str) -> str:
        before = _LINE_EDGE if starts_line else "A"
        tokens = self._tokenizer.tokenize(f"{before} {word} {after}", **self._options)
        tokens = tokens[bool(before) : len(tokens) - bool(after)]
        # The Perl script always splits off a line's last full stop, even from "U.S."
        if not after and tokens and tokens[-1].endswith(".") and tokens[-1].strip("."):
            tokens[-1:] = [tokens[-1][:-1], "."]
        return " ".join(tokens)

    def detokenize(self, line: str) -> str:
        return str(self._detokenizer.detokenize(line.split()))


def _stand_in(word: str, following: str) -> str:
    """A word that affects `word` as `following` does: only a full stop looks ahead."""
    if not word.endswith("."):
        return "A"
    return "a" if following[0].islower() else "0" if following[0] in "0123456789" else "A"


@cache
def moses(language: str, split_hyphens: bool = False, escape: bool = True) -> Moses:
    return Moses(language, split_hyphens, escape)
