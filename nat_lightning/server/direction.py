"""One served model: the settings that it honours, its translations and its traces."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from nat_lightning.base.errors import UserError
from nat_lightning.documents.protection import Attempt
from nat_lightning.documents.translation import Document, translate_documents
from nat_lightning.inference.decoding import checked_decoding, resolve_decoding
from nat_lightning.inference.engine import Engine, Translation
from nat_lightning.inference.pipeline import CachedTranslator
from nat_lightning.search.decoding import Decoding
from nat_lightning.search.registry import declaration
from nat_lightning.text.languages import language_code

_WIDTHS = "length_beam", "beam"  # the settings that give a search several candidates
# For each text: its translation, and then its alternatives.
Versions = list[str]


@dataclass(frozen=True)
class Job:
    """The texts of one request that go to one model."""

    direction: Direction
    decoding: Decoding
    texts: Sequence[str]
    format: str = "text"
    alternatives: int = 0
    cursor: int | None = None  # a job with one asks for the trace of the sentence there


class Direction:
    """A model that serves one pair of languages. `defaults` replace its own decoding settings."""

    def __init__(self, engine: Engine, defaults: Mapping[str, Any] | None = None) -> None:
        if engine.source_form != "raw":
            raise UserError(
                f"The {engine.model.card.name} model was trained without its subword codes, so it "
                "cannot read the raw text that a server is sent."
            )
        self.example = engine.model.card.example
        self.public_example: str | None = None  # if one was chosen for everyone to see
        self.engine, self._defaults = engine, dict(defaults or {})
        self._languages = engine.model.languages
        self.source, self.target = map(language_code, self._languages)
        self.default = checked_decoding(engine.model, engine.reranker, self._defaults)
        # Checking settings costs more than reading a request, and few differ.
        self.decoding = lru_cache(256)(self._decoding)

    @property
    def threads(self) -> int | None:
        """The threads of one call, or None for a model whose calls share a pool."""
        return self.engine.model.threads

    @property
    def controls(self) -> dict[str, int]:
        """The settings that are worth changing for this model, with their default values."""
        model = self.engine.model
        keys = model.declared_search(self.default).keys
        can_exit = model.card.early_exit and len(model.exits) > 1
        is_useful = {"iterations": model.card.iterative, "layers": can_exit}
        return {
            name: getattr(self.default, name)
            for name in ("iterations", *_WIDTHS, "layers")
            if name in keys and is_useful.get(name, True)
        }

    @property
    def why_no_trace(self) -> str | None:
        """The reason why this model gives no trace, or None if it gives one."""
        if self.engine.model.can_trace:
            return None
        return (
            "This model is an export, which gives the output of its last layer only. "
            "To see a trace, serve the run or model folder that it was made from."
        )

    def _decoding(self, given: tuple[tuple[str, Any], ...], alternatives: int) -> Decoding:
        """Combine the defaults with the `given` settings. The search widens for `alternatives`."""
        model, asked = self.engine.model, dict(given)
        decoding = resolve_decoding(model, **self._defaults | asked)
        if not alternatives or asked.keys() & {*_WIDTHS, "path"}:
            return decoding
        # A graph's default search finds one path, but its family also has a beam.
        current = model.declared_search(decoding)
        for search in (current, *map(declaration, model.searches.searches)):
            for name in (name for name in _WIDTHS if name in search.reads):
                own = {} if search is current else search.defaults
                width = max(own.get(name, getattr(decoding, name)), alternatives + 1)
                wider = {**own, "search": search.name, name: width}
                return resolve_decoding(model, **self._defaults | asked | wider)
        return decoding

    def translate(
        self, jobs: Sequence[Job], share: int = 1, before_batch: Callable[[], None] | None = None
    ) -> list[list[Versions]]:
        """Translate jobs with equal settings together, on one part in `share` of the threads."""
        cached = CachedTranslator(self._engine_for(share), jobs[0].decoding, {}, before_batch)
        documents = [
            Document.parse(q, self._languages, job.format) for job in jobs for q in job.texts
        ]
        done = iter(translate_documents(documents, cached))
        return [
            [_versions(next(done), job.alternatives, cached.known) for _ in job.texts]
            for job in jobs
        ]

    def trace(self, job: Job, before_batch: Callable[[], None] | None = None) -> dict[str, Any]:
        """Trace the last sentence that starts at or before the job's cursor, or else the first.

        It is translated first, since only that tells which of its spans the model gets to see.
        """
        document = Document.parse(job.texts[0], self._languages, job.format)
        if not document.attempts:
            return {"sentence": "", "input": "", "translation": "", "trace": []}
        index = max(0, bisect_right(document.starts, job.cursor or 0) - 1)
        alone = replace(document, attempts=[document.attempts[index]])
        cached = CachedTranslator(self.engine, job.decoding, {}, before_batch)
        (attempt,) = translate_documents([alone], cached)[0].attempts
        given = attempt.input if attempt.has_words else ""
        return {
            "sentence": attempt.source,
            "input": given,
            "translation": attempt.translation,
            "trace": self.engine.trace(given, job.decoding),
        }

    def _engine_for(self, share: int) -> Engine:
        if share == 1 or self.threads is None:
            return self.engine
        threads = max(1, self.threads // share)
        return replace(self.engine, model=self.engine.model.with_threads(threads))


def _versions(best: Document, count: int, found: Mapping[str, Translation]) -> Versions:
    """Build a version for each rank, from every sentence's candidate there or its best."""
    others = [_other_candidates(each, found) for each in best.attempts if count]
    versions = [best.text]
    for rank in range(min(count, max(map(len, others), default=0))):
        pairs = zip(others, best.attempts, strict=True)
        chosen = [each[rank] if rank < len(each) else first for each, first in pairs]
        versions.append(replace(best, attempts=chosen).text)
    return list(dict.fromkeys(versions))


def _other_candidates(best: Attempt, found: Mapping[str, Translation]) -> list[Attempt]:
    """List the sentence with each candidate that reads differently from the best, in order."""
    if not best.has_words:
        return []
    distinct = {best.translation: best}
    for candidate in (each for each in found[best.input].candidates if each.text):
        attempt = replace(best, output=candidate.text)
        distinct.setdefault(attempt.translation, attempt)
    return list(distinct.values())[1:]
