"""Numbers in text, and whether a translation has written the same one in its own way."""

import re

from nat_lightning.text.languages import base_language

NUMBER = re.compile(
    r"""
      (?<![A-Za-z\d]) [A-Za-z]{1,12} \d [A-Za-z\d]* (?:\.\d+)*     # A4, mp3, v1.2.3
    | (?:(?<![^\s(\u3000-\u9fff]) [-+\u2212])?
      (?: \d+ (?:-\d+){2,}                                         # 2024-01-31
        | \d++ (?:[-\u2013x\u00d7]\d++)+ (?![.,:\s]\d)             # 10-20, 3x4
        | \d{1,3} (?:[ \u00a0\u202f]\d{3}(?!\d))+ (?:[.,]\d+)?     # 10 000
        | \d+ (?:[.,:/'\u2019\u066b\u066c]\d+)* (?:[A-Z]\b)?       # 1.000,5, 10:30, 3D
      )
    """,
    re.VERBOSE,
)

# Other languages write a decimal comma.
_DECIMAL_POINT = {
    *("am", "ar", "bn", "cy", "en", "fa", "ga", "gu", "he", "hi", "ja", "km", "kn", "ko", "ml"),
    *("mr", "ms", "mt", "my", "ne", "pa", "si", "sw", "ta", "te", "th", "tl", "ur", "yue", "zh"),
}
_GROUP_MARKS = " '\u2019\u00a0\u202f\u066c"
_QUANTITY = {
    decimal: re.compile(
        rf"([-+]?)(\d{{1,3}}(?:[{group}{_GROUP_MARKS}]\d{{3}})+|\d+)(?:[{decimal}\u066b](\d+))?"
    )
    for decimal, group in (".,", ",.")
}


def digits(number: str) -> str:
    """Return the digits of `number` in ASCII, whatever its script."""
    return "".join(str(int(character)) for character in number if character.isdecimal())


def quantity(number: str, language: str) -> tuple[str, str, str] | None:
    """Return the sign, whole part and fraction that `number` has in `language`.

    A time, a date or a version has none, and so only equals itself.
    """
    decimal = "." if base_language(language) in _DECIMAL_POINT else ","
    match = _QUANTITY[decimal].fullmatch(number.replace("\u2212", "-"))
    return (match[1], digits(match[2]), digits(match[3] or "")) if match else None


def english_ordinal_suffix(number: str) -> str:
    """Return the "nd" of "22nd". Anything but a whole number has none."""
    if not number.isdecimal():
        return ""
    tens, units = divmod(int(number[-2:]), 10)
    return "th" if tens == 1 else {1: "st", 2: "nd", 3: "rd"}.get(units, "th")
