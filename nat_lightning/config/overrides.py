"""Reads a command line before Hydra does, so that Hydra takes each value as it was typed."""

import re
from collections.abc import Collection, Iterable, Mapping

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString, ValueType
from hydra.errors import HydraException

from nat_lightning.base.settings import Setting

_QUOTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_ASSIGNMENT = re.compile(r"([+~]{0,2}[\w./@]+)=(.*)", re.DOTALL)


def _parse(argument: str) -> Override | None:
    try:
        return OverridesParser.create().parse_override(argument)
    except HydraException:
        return None


def quoted(argument: str) -> str:
    """Quote a value that Hydra would reject, as it does bare non-ASCII, "=", "~" and braces."""
    assignment = _ASSIGNMENT.fullmatch(argument)
    if assignment is None or _parse(argument) is not None:
        return argument
    key, value = assignment.groups()

    def each_quoted(values: str) -> str:
        return ",".join("'{}'".format(each.replace("'", "\\'")) for each in values.split(","))

    if value.startswith("[") and value.endswith("]"):
        return f"{key}=[{each_quoted(value[1:-1])}]"
    return argument if value.startswith(("[", "'", '"')) else f"{key}={each_quoted(value)}"


def as_typed(argument: str, keys: Mapping[str, Setting], is_sweep: bool) -> str:
    """Quote the value of a key that holds text, wherever Hydra would not keep its characters.

    Hydra reads 0.10 and 2024_01 as numbers, [v2] as a list, and a,b as a sweep.
    """
    assignment = _ASSIGNMENT.fullmatch(argument)
    if assignment is None or argument.startswith("~"):
        return argument
    key, value = assignment.groups()
    declared = keys.get(key.lstrip("+"))
    kinds = {str} if key.lstrip("+") == "hydra.sweep.dir" else declared.kinds if declared else set()
    takes_list = list[str] in kinds or key.lstrip("+").startswith("decode.")  # a grid
    if not (str in kinds or takes_list) or kinds & {int, float, bool}:
        return quoted(argument)
    whole = _parse(argument)
    is_function = whole is not None and whole.value_type != ValueType.SIMPLE_CHOICE_SWEEP
    if whole is not None and is_function and whole.is_sweep_override() and is_sweep:
        return argument

    def text(typed: str) -> str:
        # Job folders are named by these strings. If one value needs quotes, all have them.
        is_kept = _is_kept(typed) and (whole is not None or typed in ("null", "???"))
        return typed if is_kept or _QUOTED.fullmatch(typed) else in_quotes(typed)

    def choice(typed: str) -> str:
        if takes_list and _is_list(typed):
            items = _split(typed[1:-1]) if typed[1:-1].strip() else []
            return f"[{','.join(text(each.strip()) for each in items)}]"
        return text(typed)

    return f"{key}={','.join(map(choice, _split(value) if is_sweep else [value]))}"


def _is_kept(text: str) -> bool:
    """Tell whether Hydra reads `text` as null, or as a value that is written in the same way."""
    parsed = _parse(f"key={text}")
    if parsed is None or parsed.is_sweep_override() or text != text.strip():
        return False
    value = parsed.value()
    if isinstance(value, str):  # as typed, or with Hydra's own escapes
        return value == text or "\\" in text
    return text == "null" or (type(value) in (int, float) and str(value) == text)


def in_quotes(text: str) -> str:
    """Write text as a value that Hydra takes for text."""
    return QuotedString(text, Quote.single).with_quotes()


def _is_list(text: str) -> bool:
    """Tell whether the text is one pair of brackets, as [a,b] is and [v2]/test[12] is not."""
    bare = _QUOTED.sub("", text) if re.match(r"\[\s*['\"]", text) else text
    depths = [bare[: end + 1].count("[") - bare[: end + 1].count("]") for end in range(len(bare))]
    return text.startswith("[") and depths[-1] == 0 and all(depths[:-1])


def _split(text: str) -> list[str]:
    """Split at each comma that is not escaped, in brackets or in a quoted value."""
    parts, start, depth, index = [], 0, 0, 0
    while index < len(text):
        starts_value = text[:index].rstrip()[-1:] in ("", ",", "[")
        if starts_value and (quote := _QUOTED.match(text, index)):
            index = quote.end()
            continue
        depth += (text[index] in "[({") - (text[index] in "])}")
        if text[index] == "," and depth <= 0:
            parts.append(text[start:index])
            start = index + 1
        index += 2 if text[index] == "\\" else 1
    return [*parts, text[start:]]


def with_keys_added(
    arguments: list[str], keys: Mapping[str, Setting], left_alone: Collection[str] = ()
) -> list[str]:
    """Make each dotted key in the schema's sections mean "set, or add", with or without a plus.

    The schema then decides whether a key exists, and not whether a YAML file happens to hold it.
    """
    sections = {key.partition(".")[0] for key in keys if "." in key}

    def added(argument: str) -> str:
        typed = argument.partition("=")[0]
        parts = typed.lstrip("+").split(".")
        is_ours = parts[0] in sections or (parts[0] in {"callbacks"} & {*keys} and len(parts) > 2)
        if not is_ours or len(parts) == 1 or "@" in typed or typed in left_alone:
            return argument
        return f"++{argument.lstrip('+')}"

    return [added(each) if _ASSIGNMENT.fullmatch(each) else each for each in arguments]


def typed_values(overrides: Iterable[str]) -> dict[str, str]:
    """Return the text of each override by its key, without any plus."""
    pairs = (each.partition("=") for each in overrides)
    return {key.lstrip("+"): value for key, _, value in pairs}


def overrides_in(arguments: Iterable[str]) -> list[Override]:
    """Return the key=value arguments that Hydra can parse."""
    parsed = (_parse(argument) for argument in arguments if _ASSIGNMENT.fullmatch(argument))
    return [override for override in parsed if override is not None]
