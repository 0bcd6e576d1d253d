"""An engine as people use it: on lines or documents, with their spans protected.

Validation, evaluation and distillation call the engine itself, and so see the model alone.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from nat_lightning.base.errors import UserError
from nat_lightning.documents.protection import Attempt
from nat_lightning.documents.spans import SpanFinder
from nat_lightning.documents.translation import Document, translate_documents
from nat_lightning.inference.engine import Candidate, Engine, Translation
from nat_lightning.search.decoding import Decoding
from nat_lightning.text.sentences import may_hold_sentences, require_translatable

if TYPE_CHECKING:
    from nat_lightning.inference.tracing import Trace


@dataclass
class CachedTranslator:
    """Translates sentences to plain text, and remembers their scores and candidates."""

    engine: Engine
    decoding: Decoding
    known: dict[str, Translation] = field(default_factory=dict)
    before_batch: Callable[[], None] | None = None

    def __call__(self, sentences: list[str]) -> list[str]:
        if new := [each for each in sentences if each not in self.known]:
            results = self.engine.translate(new, self.decoding, None, self.before_batch)
            self.known.update(zip(new, results, strict=True))
        return [self.known[each].text for each in sentences]

    def scored(self, attempt: Attempt, write: Callable[[Attempt], str]) -> Translation:
        """Return the result of a finished attempt, with the spans back in each candidate."""
        if not attempt.has_words:
            return Translation(write(attempt), None, 0, ())
        result = self.known[attempt.input]
        candidates = (
            replace(c, text=write(replace(attempt, output=c.text))) for c in result.candidates
        )
        return replace(result, text=write(attempt), candidates=tuple(candidates))


@dataclass(frozen=True)
class Pipeline:
    """Joins an engine and its settings to the handling of spans and documents."""

    engine: Engine
    decoding: Decoding
    finder: SpanFinder

    def translate_lines(self, lines: Sequence[str], first_line: int = 1) -> list[Translation]:
        """Translate each line into one line. `first_line` numbers the lines in messages."""
        for number, line in enumerate(lines, first_line):
            require_translatable(line, f"Line {number}")
        inputs = [line.replace("\n", " ") for line in lines]
        documents = {i: each for i, line in enumerate(inputs) if (each := self._document(line))}
        # The first sentence of each goes with the ordinary lines, under its line's number.
        for index, document in documents.items():
            inputs[index] = next((each.input for each in document.attempts if each.has_words), "")
        results = self.engine.translate(inputs, self.decoding, first_line)
        known = {inputs[index]: results[index] for index in documents}
        model = CachedTranslator(self.engine, self.decoding, known)
        translated = translate_documents(documents.values(), model)
        for index, document in zip(documents, translated, strict=True):
            results[index] = _scored_line(document, model)
        return results

    def traces(self, line: str) -> list[Trace]:
        """Trace what the model is given for a line in the end, sentence by sentence."""
        inputs = [line.replace("\n", " ")]
        if document := self._document(inputs[0]):
            (done,) = translate_documents([document], CachedTranslator(self.engine, self.decoding))
            inputs = [attempt.input for attempt in done.attempts if attempt.has_words] or [""]
        return [self.engine.trace(each, self.decoding) for each in inputs]

    def translate_document(
        self, text: str, format: str
    ) -> tuple[str, list[tuple[str, Translation]]]:
        """Return the document's translation, and each of its sentences with its own."""
        self._require_raw("Translating a document")
        model = CachedTranslator(self.engine, self.decoding)
        document = Document.parse(text, self.engine.model.languages, format, self.finder)
        (done,) = translate_documents([document], model)
        scored = [(x.source, model.scored(x, lambda x: x.translation)) for x in done.attempts]
        return done.text, scored

    def _document(self, line: str) -> Document | None:
        """Parse a line, unless it is blank or one plain sentence, which the model gets as it is."""
        if self.engine.source_form != "raw" and not self.finder.has_requests:
            return None
        self._require_raw("Protecting spans")
        is_plain = not (self.finder.may_find(line) or may_hold_sentences(line))
        if not line.strip() or (is_plain and any(map(str.isalpha, line))):
            return None
        line = " ".join(line.splitlines())  # no break may reach the output
        line = line.strip() if any(map(str.isalpha, line)) else line
        return Document.of(line, self.engine.model.languages, "line", self.finder)

    def _require_raw(self, task: str) -> None:
        if (form := self.engine.source_form) != "raw":
            raise UserError(f"{task} needs raw text, and this model is reading {form} text.")


def _scored_line(line: Document, model: CachedTranslator) -> Translation:
    """Give a line its one sentence's candidates, or the mean score of its several."""
    if len(line.attempts) == 1:
        return model.scored(
            line.attempts[0], lambda attempt: replace(line, attempts=[attempt]).text
        )
    results = [model.known[attempt.input] for attempt in line.attempts if attempt.has_words]
    if not (scores := [each.score for each in results if each.score is not None]):
        return Translation(line.text, None, 0, ())
    best = Candidate(line.text, sum(scores) / len(scores))
    return Translation(best.text, best.score, max(each.passes for each in results), (best,))
