"""Chooses the model for a request, by its language codes or by the language of its text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from nat_lightning.base.errors import UserError
from nat_lightning.documents.translation import Document
from nat_lightning.server.direction import Direction
from nat_lightning.text.languages import (
    base_language,
    language_code,
    language_names,
    language_probabilities,
)

_SURE = 0.8  # the probability from which the identifier is believed over the served languages
_SAMPLE = 1000  # characters that the identifier reads
_LIKELY = 0.25  # the probability from which a text speaks for the others in its list
_NO_LANGUAGE = "zxx"
_ALIASES = {"zt": "zh-Hant", "pb": "pt-BR"}  # LibreTranslate's own codes
_TRADITIONAL = {"TW", "HK", "MO"}  # Chinese of any other region, or of none, is simplified


@dataclass(frozen=True)
class Detection:
    """A text's language, and the identifier's probability for it, from 0 to 100."""

    confidence: float
    language: str


@dataclass(frozen=True)
class _Tag:
    """A language code's parts."""

    language: str
    script: str  # empty if it is not known
    region: tuple[str, ...]  # with any variants

    @classmethod
    def of(cls, code: str) -> _Tag:
        language, *others = language_code(_ALIASES.get(code, code)).split("-")
        script = next((each for each in others if len(each) == 4 and each.isalpha()), "")
        region = tuple(each for each in others if each != script)
        if language == "zh" and not script:
            script = "Hans" if _TRADITIONAL.isdisjoint(region) else "Hant"
        return cls(language, script, region)

    def distance(self, other: _Tag) -> int | None:
        """Count the parts that only one of the tags names, or return None if a part differs."""
        parts = (self.script, other.script), (self.region, other.region)
        if self.language != other.language or any(a and b and a != b for a, b in parts):
            return None
        return sum(a != b for a, b in parts)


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

    def targets(self, source: str) -> list[str]:
        """List the languages into which `source` is translated."""
        return [each.target for each in self.directions if each.source == source]

    def served(self, code: str) -> str:
        """Find the served language of `code`: the closest one whose script and region fit.

        `pt` stands for `pt-BR`, and `de-AT` for `de`. `zh` is simplified, so `zh-TW` misses it.
        """
        if code in self.names:
            return code
        tag = _Tag.of(code)
        distances = {each: tag.distance(_Tag.of(each)) for each in self.names}
        least = min((each for each in distances.values() if each is not None), default=-1)
        if len(closest := [each for each in distances if distances[each] == least]) == 1:
            return closest[0]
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

    def detect_sources(self, texts: Sequence[str], target: str) -> list[Detection]:
        """Detect each text's language for `source=auto`.

        A text that no model reads goes with the others, since LibreTranslate takes a list to be in
        one language. If there are no others, `UserError` is raised.
        """
        if not (sources := [each.source for each in self.directions if each.target == target]):
            raise UserError(f"No model writes {target}. This server translates {self._pairs()}.")
        # A language that the identifier does not know would be taken for a related one.
        known = language_probabilities("")
        if unknown := [code for code in sources if base_language(code) not in known]:
            if len(sources) == 1:
                return [Detection(0.0, sources[0])] * len(texts)
            raise UserError(f"{unknown[0]} cannot be detected. Give the source language's code.")
        found = [self._likeliest(text, sources) for text in texts]
        characters = Counter[str]()
        for text, each in zip(texts, found, strict=True):
            if each.language in sources and each.confidence >= 100 * _LIKELY:
                characters[each.language] += len(text)

        def routed(detection: Detection) -> Detection:
            if detection.language in sources:
                return detection
            if detection.language == base_language(target):
                return Detection(detection.confidence, target)
            if characters:
                return Detection(0.0, characters.most_common(1)[0][0])
            raise UserError(
                f"The text seems to be in {detection.language}, and this server translates "
                f"{self._pairs()}. If it is not, give the source language's code."
            )

        return list(map(routed, found))

    def _likeliest(self, text: str, expected: Sequence[str]) -> Detection:
        ranked = language_probabilities(text.strip()[:_SAMPLE])
        best = max(expected, key=lambda code: ranked.get(base_language(code), 0.0))
        first, probability = next(iter(ranked.items()))
        if probability < _SURE or first in (_NO_LANGUAGE, base_language(best)):
            first, probability = best, ranked.get(base_language(best), 0.0)
        return Detection(round(100 * probability, 1), first)

    def _pairs(self) -> str:
        return ", ".join(f"{source} to {target}" for source, target in self._by_pair)


def prose(text: str, format: str) -> str:
    """Return the words of a text, from which its language is told."""
    if format == "text":
        return text
    return " ".join(each.prose for each in Document.parse(text, ("en", "en"), format).attempts)
