"""An engine as people use it: on lines or documents, with their spans protected.

Validation, evaluation and distillation call the engine itself, and so see the model alone.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from nat_lightning.base.errors import UserError, warn
from nat_lightning.documents.lines import is_paragraph, protected_lines
from nat_lightning.documents.protection import Attempt, translate_protected
from nat_lightning.documents.spans import SpanFinder
from nat_lightning.documents.translation import Document, translate_documents
from nat_lightning.inference.engine import Engine, Translation
from nat_lightning.search.decoding import Decoding
from nat_lightning.text.sentences import require_translatable


class Pipeline:
    """Joins an engine to the handling of spans and documents."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._languages = engine, engine.model.languages
        self._has_warned = False

    def translate_lines(
        self, lines: Sequence[str], decoding: Decoding, finder: SpanFinder, first_line: int = 1
    ) -> list[Translation]:
        """Translate each line. `first_line` numbers the lines in messages."""
        for number, line in enumerate(lines, first_line):
            require_translatable(line, f"Line {number}")
        inputs = [line.replace("\n", " ") for line in lines]
        if self._engine.source_form != "raw" and not finder.has_requests:
            return self._engine.translate(inputs, decoding, first_line)
        self._require_raw("Protecting spans")
        self._warn_of_paragraphs(enumerate(lines, first_line), finder)

        attempts = protected_lines(inputs, self._languages, finder)
        for index, attempt in attempts.items():
            inputs[index] = attempt.input if attempt.has_words else ""
        results = self._engine.translate(inputs, decoding, first_line)
        model = CachedTranslator(self._engine, decoding, {inputs[i]: results[i] for i in attempts})
        done = translate_protected(list(attempts.values()), model)
        for index, attempt in zip(attempts, done, strict=True):
            results[index] = model.scored(attempt)
        return results

    def translate_document(
        self, text: str, decoding: Decoding, finder: SpanFinder
    ) -> tuple[str, list[tuple[str, Translation]]]:
        """Return the document's translation, and each of its sentences with its own."""
        self._require_raw("Translating a document")
        model = CachedTranslator(self._engine, decoding)
        (result,) = translate_documents([Document.parse(text, self._languages, finder)], model)
        return result.text, [(each.source, model.scored(each)) for each in result.sentences]

    def _require_raw(self, task: str) -> None:
        if (form := self._engine.source_form) != "raw":
            raise UserError(f"{task} needs raw text, and this model is reading {form} text.")

    def _warn_of_paragraphs(self, lines: Iterable[tuple[int, str]], finder: SpanFinder) -> None:
        for number, line in () if self._has_warned else lines:
            if is_paragraph(line, self._languages[0], finder):
                self._has_warned = True
                warn(
                    f"Line {number} holds several sentences or lines, and the model may drop some. "
                    "To translate paragraphs, use --document, or translate_document in Python."
                )
                return


@dataclass
class CachedTranslator:
    """Translates sentences to plain text, and remembers their scores and candidates."""

    engine: Engine
    decoding: Decoding
    known: dict[str, Translation] = field(default_factory=dict)

    def __call__(self, sentences: list[str]) -> list[str]:
        if new := [each for each in dict.fromkeys(sentences) if each not in self.known]:
            self.known.update(
                zip(new, self.engine.translate(new, self.decoding, None), strict=True)
            )
        return [self.known[each].text for each in sentences]

    def scored(self, attempt: Attempt) -> Translation:
        """Return the result of a finished attempt, with the spans back in each candidate."""
        if not attempt.has_words:
            return Translation(attempt.source, None, 0, ())
        result = self.known[attempt.input]
        candidates = tuple(replace(c, text=attempt.restore(c.text)) for c in result.candidates)
        return replace(result, text=attempt.translation, candidates=candidates)
