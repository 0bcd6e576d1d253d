"""Chooses the model for a request, by its language codes or by the language of its text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from threading import Lock
from typing import Any

from nat_lightning.base.errors import UserError
from nat_lightning.documents.html import passages
from nat_lightning.server.direction import Direction
from nat_lightning.text.languages import base_language, language_code, language_names

_SURE = 0.8  # the probability from which the identifier is believed over the served languages
_SAMPLE = 1000  # characters that the identifier reads
_NO_LANGUAGE = "zxx"


@dataclass(frozen=True)
class Detection:
    """A text's language, and the identifier's probability for it, from 0 to 100."""

    confidence: float
    language: str


class Router:
    """The served directions."""

    def __init__(self, directions: Sequence[Direction]) -> None:
        self.directions = list(directions)
        self._by_pair: dict[tuple[str, str], Direction] = {}
        for each in directions:
            if self._by_pair.setdefault((each.source, each.target), each) is not each:
                raise UserError(
                    f"Two of the models translate {each.source} to {each.target}, and a request "
                    "names only its languages. Serve one of them on another port."
                )
        self.names = language_names([code for pair in self._by_pair for code in pair])
        self._identifier: Any = None
        self._lock = Lock()

    def targets(self, source: str) -> list[str]:
        """List the languages into which `source` is translated."""
        return [each.target for each in self.directions if each.source == source]

    def served(self, code: str) -> str:
        """Find the served language of `code`. `pt` stands for `pt-BR`, and `de-AT` for `de`."""
        if code in self.names:
            return code
        tag = language_code(code)
        within = [each for each in self.names if each.startswith(f"{tag}-")]
        for each in (tag, tag.partition("-")[0], *(within if len(within) == 1 else ())):
            if each in self.names:
                return each
        raise UserError(f"{code!r} is not supported. This server translates {self._pairs()}.")

    def direction(self, source: str, target: str) -> Direction | None:
        """Return the model for two served languages, or None if they are the same one."""
        if source != target and (source, target) not in self._by_pair:
            raise UserError(
                f"{source} to {target} is not supported. This server translates {self._pairs()}."
            )
        return self._by_pair.get((source, target))

    def detect(self, text: str) -> Detection:
        """Detect the language of `text`. If that is unsure, take the likeliest served one."""
        return self._likeliest(text, list(self.names))

    def detect_source(self, text: str, target: str, is_html: bool) -> Detection:
        """Detect the language for `source=auto`. Raise `UserError` if no model reads the text."""
        if not (sources := [each.source for each in self.directions if each.target == target]):
            raise UserError(f"No model writes {target}. This server translates {self._pairs()}.")
        if is_html:
            text = " ".join(re.sub(r"<.*?>|\{\d+\}", "", each.text) for each in passages(text))
        # A language that the identifier does not know would be taken for a related one.
        known = self._loaded().labels
        if unknown := [code for code in sources if base_language(code) not in known]:
            if len(sources) == 1:
                return Detection(0.0, sources[0])
            raise UserError(f"{unknown[0]} cannot be detected. Give the source language's code.")
        found = self._likeliest(text, sources)
        if base_language(found.language) == base_language(target) and found.language not in sources:
            return Detection(found.confidence, target)
        if found.language not in sources:
            raise UserError(
                f"The text seems to be in {found.language}, and this server translates "
                f"{self._pairs()}. If it is not, give the source language's code."
            )
        return found

    def _likeliest(self, text: str, expected: Sequence[str]) -> Detection:
        ranked: dict[str, float] = dict(self._loaded().rank(text.strip()[:_SAMPLE]))
        best = max(expected, key=lambda code: ranked.get(base_language(code), 0.0))
        first, probability = next(iter(ranked.items()))
        if probability < _SURE or first in (_NO_LANGUAGE, base_language(best)):
            first, probability = best, ranked.get(base_language(best), 0.0)
        return Detection(round(100 * probability, 1), first)

    def _loaded(self) -> Any:
        """Load the language identifier when it is first needed, since it takes 80 MB."""
        with self._lock:
            if self._identifier is None:
                from py3langid.langid import MODEL_FILE, LanguageIdentifier

                self._identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
        return self._identifier

    def _pairs(self) -> str:
        return ", ".join(f"{source} to {target}" for source, target in self._by_pair)
