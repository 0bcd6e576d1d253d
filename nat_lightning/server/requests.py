"""What a request may hold: the server's limits, its key, and the fields of LibreTranslate's API."""

from __future__ import annotations

import hashlib
import hmac
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nat_lightning.base.errors import UserError
from nat_lightning.base.settings import Setting, setting, settings, settings_of
from nat_lightning.documents.translation import FORMATS, require_document
from nat_lightning.search.decoding import Decoding
from nat_lightning.text.lines import read_lines

KEY_VARIABLE = "NAT_API_KEY"
_BYTES_PER_CHARACTER = 12  # at most: an emoji is \ud83d\ude00 in JSON, and %F0%9F%98%80 in a form
_OTHER_FIELDS_BYTES = 16_384
_LONGEST_VALUE = 64  # characters of any field but the text and the key
_COUNTS = {name: Setting(name, int, 0, "", {"ge": 0}) for name in ("alternatives", "cursor")}
# A request cannot name a search, since a plug-in's search has costs that no limit bounds.
_DECODING = {name: each for name, each in settings_of(Decoding).items() if name != "search"}


class Refusal(UserError):
    """A request that is answered with this HTTP status. Any other `UserError` gets 400."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@settings()
class Limits:
    """The limits on one request, and on how many may wait. Each is a flag of nat-serve."""

    max_characters: int = setting(20_000, "Characters in a request's texts.", ge=1, le=1_000_000)
    max_texts: int = setting(256, "Texts in a request whose q is a list.", ge=1)
    max_iterations: int = setting(16, "Decoder passes that a request may ask for.", ge=1)
    max_candidates: int = setting(
        20, "The length_beam, beam or alternatives that a request may ask for.", ge=1
    )
    max_queue: int = setting(256, "Requests that wait or are being translated.", ge=1)
    upload_seconds: int | float = setting(30, "Time in which a request's body must arrive.", gt=0)

    @property
    def max_bytes(self) -> int:
        """The longest body. It holds `max_characters`, however they are escaped."""
        return _BYTES_PER_CHARACTER * (self.max_characters + self.max_texts) + _OTHER_FIELDS_BYTES

    def ceilings(self, default: Decoding) -> dict[str, int]:
        """Return the most that a request may ask of each setting whose cost grows with its value.

        The server's own `default` is allowed, whatever the limits.
        """
        return {
            "iterations": max(self.max_iterations, default.iterations),
            "length_beam": max(self.max_candidates, default.length_beam),
            "beam": max(self.max_candidates, default.beam),
        }


def read_key(path: Path | None, given: str | None) -> str | None:
    """Read the key from a file, a flag or the environment. An empty one is refused, as unsafe."""
    if path is not None:
        origin, lines = str(path), list(read_lines(path))
    elif given is not None:
        origin, lines = "--api-key", [given]
    elif KEY_VARIABLE in os.environ:
        origin, lines = KEY_VARIABLE, [os.environ[KEY_VARIABLE]]
    else:
        return None
    keys = [line.strip() for line in lines if line.strip()]
    if len(keys) != 1:
        raise UserError(f"{origin} must hold one API key, and it holds {len(keys) or 'none'}.")
    return keys[0]


def is_key(given: object, key: str) -> bool:
    """Compare API keys, in a time that tells nothing about the right one."""
    digests = (hashlib.sha256(str(x).encode(errors="surrogatepass")).digest() for x in (given, key))
    return isinstance(given, str | int) and hmac.compare_digest(*digests)


@dataclass(frozen=True)
class TranslationRequest:
    """The checked fields of a call to /translate. Unknown fields are ignored."""

    texts: list[str]
    source: str
    target: str
    format: str
    alternatives: int
    decoding: tuple[tuple[str, Any], ...]  # the settings that it gives, by name

    @classmethod
    def of(cls, fields: Mapping[str, Any], limits: Limits) -> TranslationRequest:
        """Raise `UserError` for a field that is missing, wrong or beyond the `limits`."""
        texts = checked_texts(fields, limits)
        source, target = _language(fields, "source"), _language(fields, "target")
        if (form := str(_short_value(fields, "format") or "text").lower()) not in FORMATS:
            raise UserError(f"format must be text, html or markdown, not {form!r}.")
        given = {
            name: each.checked(value)
            for name, each in _DECODING.items()
            if (value := _short_value(fields, name)) is not None
        }
        alternatives = whole_number(fields, "alternatives")
        _require_at_most(limits.max_candidates, "alternatives", alternatives)
        return cls(texts, source, target, form, alternatives, (*given.items(),))

    def within(self, ceilings: Mapping[str, int], decoding: Decoding) -> Decoding:
        """Refuse a setting that the request states above its ceiling, and lower an implied one.

        `path=beam`, for example, implies a width.
        """
        for name, most in ceilings.items():
            if getattr(decoding, name) > most:
                _require_at_most(most, name, dict(self.decoding).get(name, 0))
                decoding = Decoding.of(decoding.flat() | {name: most})
        return decoding


def _require_at_most(most: int, name: str, value: int) -> None:
    if value > most:
        raise UserError(f"{name}={value} is above this server's limit of {most}.")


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


def whole_number(fields: Mapping[str, Any], name: str) -> int:
    """Check a field that counts something, and is 0 unless it is given."""
    value = _short_value(fields, name)
    return 0 if value is None else int(_COUNTS[name].checked(value))


def _short_value(fields: Mapping[str, Any], name: str) -> Any:
    """Return a short field's value, or None if it is missing or empty."""
    if (value := fields.get(name)) is None or value == "":
        return None
    if isinstance(value, list | dict) or len(str(value)) > _LONGEST_VALUE:
        raise UserError(f"{name} must be one value, of at most {_LONGEST_VALUE} characters.")
    return value


def _language(fields: Mapping[str, Any], name: str) -> str:
    if not isinstance(code := _short_value(fields, name), str):
        raise UserError(f"The field {name} must be a language code. /languages lists them.")
    return code.strip().lower()
