"""Checks the fields of a request against LibreTranslate's API and the server's limits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nat_lightning.base.errors import UserError
from nat_lightning.base.settings import Setting, settings_of
from nat_lightning.documents.translation import require_document
from nat_lightning.search.decoding import Decoding
from nat_lightning.server.limits import Limits

_LONGEST_VALUE = 64  # characters of any field but the text and the key
_ALTERNATIVES = Setting("alternatives", int, 0, "", {"ge": 0})
# A request cannot name a search, since a plug-in's search has costs that no limit bounds.
_DECODING = {name: each for name, each in settings_of(Decoding).items() if name != "search"}


@dataclass(frozen=True)
class TranslationRequest:
    """The checked fields of a call to /translate. Unknown fields are ignored."""

    texts: list[str]
    source: str
    target: str
    is_html: bool
    alternatives: int
    decoding: tuple[tuple[str, Any], ...]  # the settings that it gives, by name

    @classmethod
    def of(cls, fields: Mapping[str, Any], limits: Limits) -> TranslationRequest:
        """Raise `UserError` for a field that is missing, wrong or beyond the `limits`."""
        texts = checked_texts(fields, limits)
        source, target = _language(fields, "source"), _language(fields, "target")
        if (form := str(short_value(fields, "format") or "text").lower()) not in ("text", "html"):
            raise UserError(f"format must be text or html, not {form!r}.")
        given = {
            name: each.checked(value)
            for name, each in (_DECODING | {"alternatives": _ALTERNATIVES}).items()
            if (value := short_value(fields, name)) is not None
        }
        for name, value in given.items():
            if (most := ceiling(name, limits)) is not None and value > most:
                raise UserError(f"{name}={value} is above this server's limit of {most}.")
        alternatives = given.pop("alternatives", 0)
        return cls(texts, source, target, form == "html", alternatives, (*given.items(),))


def ceiling(name: str, limits: Limits) -> int | None:
    """Return the most that a request may ask of a setting whose cost grows with its value."""
    if name in ("length_beam", "beam", "alternatives"):
        return limits.max_candidates
    return limits.max_iterations if name == "iterations" else None


def within_limits(decoding: Decoding, default: Decoding, limits: Limits) -> Decoding:
    """Lower what a request implies without stating it, such as the width of `path=beam`.

    The server's own `default` is allowed, whatever the limits.
    """
    for name in ("iterations", "length_beam", "beam"):
        most = max(getattr(default, name), ceiling(name, limits) or 0)
        if getattr(decoding, name) > most:
            decoding = Decoding.of(decoding.flat() | {name: most})
    return decoding


def checked_texts(fields: Mapping[str, Any], limits: Limits) -> list[str]:
    """Check the field q, and return it as a list, whether it was one or a single text."""
    if (q := fields.get("q")) in (None, "", []):
        raise UserError("The field q, the text, is missing or empty.")
    texts = q if isinstance(q, list) else [q]
    if len(texts) > limits.max_texts:
        raise UserError(f"q has {len(texts):,} texts, and the limit is {limits.max_texts:,}.")
    if not all(isinstance(text, str) for text in texts):
        raise UserError("q must be a string or a list of strings.")
    if (size := sum(map(len, texts))) > limits.max_characters:
        raise UserError(
            f"q has {size:,} characters, and the limit is {limits.max_characters:,}. "
            "Send it in parts."
        )
    for text in texts:
        require_document(text)
    return texts


def short_value(fields: Mapping[str, Any], name: str) -> Any:
    """Return a short field's value, or None if it is missing or empty."""
    if (value := fields.get(name)) is None or value == "":
        return None
    if isinstance(value, list | dict) or len(str(value)) > _LONGEST_VALUE:
        raise UserError(f"{name} must be one value, of at most {_LONGEST_VALUE} characters.")
    return value


def _language(fields: Mapping[str, Any], name: str) -> str:
    if not isinstance(code := short_value(fields, name), str):
        raise UserError(f"The field {name} must be a language code. /languages lists them.")
    return code.strip().lower()
