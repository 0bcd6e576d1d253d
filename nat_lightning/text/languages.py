"""Language tags as people write them, what their scripts need, and the language of a text."""

import re
from collections.abc import Iterable
from functools import cache
from threading import Lock
from typing import Any

from nat_lightning.base.errors import UserError

CHINESE = ("zh", "yue", "wuu", "lzh")  # with Cantonese, Wu and Classical Chinese
# Also Japanese, Thai, Lao, Khmer, Burmese, Shan, Tibetan and Dzongkha.
_UNSPACED_LANGUAGES = {*CHINESE, "ja", "th", "lo", "km", "my", "shn", "bo", "dz"}
_SIDE_NAMES = ("src", "tgt", "trg")  # registered codes too, but corpora do not mean those

# The bodies of regular-expression character classes.
SOUTHEAST_ASIAN = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese, Khmer
HAN_AND_KANA = r"\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
UNSPACED_SCRIPTS = rf"{SOUTHEAST_ASIAN}\u0f00-\u0fff{HAN_AND_KANA}"  # and Tibetan
WIDE_PUNCTUATION = r"\u3001-\u303f\uff01-\uff0f\uff1a-\uff1f"

# How many characters of each script say as much as one English word, roughly.
_CHARACTERS_PER_WORD = {
    re.compile(r"[\u3040-\u30ff]"): 3.5,  # kana
    re.compile(r"[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]"): 1.5,  # Han
    re.compile(r"[\u0e00-\u0eff]"): 4.5,  # Thai and Lao
    re.compile(r"[\u0f00-\u109f\u1780-\u17ff]"): 6.0,  # Tibetan, Burmese and Khmer
}
_UNSPACED_RUN = re.compile(f"[{UNSPACED_SCRIPTS}{WIDE_PUNCTUATION}]+")
_LOADING = Lock()


def _subtags(tag: str) -> list[str]:
    return re.split(r"[-_.@ ]", tag.strip().lower())


@cache
def base_language(tag: str) -> str:
    """Return the tag's language in its shortest code: `fr` for `fr-CA`, `FR_ca`, `fra` or `fre`.

    A name that is no language code, such as `simple`, comes back in lower case.
    """
    code = _subtags(tag)[0]
    if not re.fullmatch("[a-z]{3}", code):
        return code
    import langcodes  # slow to import, and only three-letter codes need it

    return langcodes.Language.get(code).prefer_macrolanguage().language or code


def language_code(tag: str) -> str:
    """Return the tag in its usual form: `pt-BR` for `por_br`, `zh-Hant` for `ZH-HANT`."""
    first, *others = _subtags(tag)
    if re.fullmatch("[a-z]{3}", first) and first not in _SIDE_NAMES:
        first = base_language(first)
    cases = {2: str.upper, 4: str.title}  # of a region and of a script
    return "-".join([first, *(cases.get(len(each), str.lower)(each) for each in others)])


def language_names(codes: Iterable[str]) -> dict[str, str]:
    """Return each code's English name, such as `Portuguese (BR)`, or the code if it has none."""
    # langcodes' own display names would need another 30 MB of data.
    from langcodes.registry_parser import parse_registry

    registered = {
        entry["Subtag"]: entry["Description"][0].partition(" (")[0]
        for entry in parse_registry()  # type: ignore[no-untyped-call]
        if entry.get("Type") == "language"
    }
    names = {}
    for code in codes:
        first, _, rest = code.partition("-")
        name = first if first in _SIDE_NAMES else registered.get(first, first)
        names[code] = f"{name} ({rest})" if rest else name
    return names


def is_unspaced(tag: str) -> bool:
    """Tell whether the language is written without spaces between its words."""
    return base_language(tag) in _UNSPACED_LANGUAGES and "latn" not in _subtags(tag)


def count_words(line: str) -> float:
    """Count a line's words. In scripts without spaces, estimate them from the characters."""
    if line.isascii() or not _UNSPACED_RUN.search(line):
        return len(line.split())
    estimated = sum(len(each.findall(line)) / size for each, size in _CHARACTERS_PER_WORD.items())
    others = _UNSPACED_RUN.sub(" ", line).split()
    return max(1, estimated + sum(any(map(str.isalnum, word)) for word in others))


def language_probabilities(text: str) -> dict[str, float]:
    """Return the text's probability of being in each language that py3langid knows, best first."""
    with _LOADING:
        identifier = _identifier()
    return dict(identifier.rank(text))


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier  # takes 80 MB and half a second

    try:
        return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    except OSError as fault:  # which names no file
        raise UserError(
            f"Cannot unpack the language identifier in the temporary folder: {fault.strerror}. "
            "Put that right, or choose another folder with TMPDIR."
        ) from None
