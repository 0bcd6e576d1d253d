"""Answers /trace: what every layer writes in every pass, for one sentence of a text.

A trace waits in the batcher's queue like a translation. A network records whatever runs through
it, so a trace must never share it with a batch, and the batcher runs PyTorch's models in turn.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nat_lightning.base.errors import UserError
from nat_lightning.base.settings import Setting
from nat_lightning.documents.translation import Document
from nat_lightning.inference.engine import RuntimeEngine
from nat_lightning.search.decoding import Decoding
from nat_lightning.server.batching import Batcher
from nat_lightning.server.direction import Direction, Job, Versions
from nat_lightning.server.fields import TranslationRequest, short_value, within_limits
from nat_lightning.server.limits import Limits
from nat_lightning.server.routing import Router

# Traces one line. The command passes it in, since it needs torch and this package does not.
TraceLine = Callable[[RuntimeEngine, str, Decoding], list[dict[str, Any]]]
_CURSOR = Setting("cursor", int, 0, "", {"ge": 0})


class Traces:
    """The traces of a server's models. Without `trace_line`, every request is refused."""

    def __init__(
        self, router: Router, batcher: Batcher, limits: Limits, trace_line: TraceLine | None
    ) -> None:
        self._router, self._batcher, self._limits = router, batcher, limits
        self._tracers = {
            each: _Tracer(each.engine, trace_line) for each in router.directions if trace_line
        }

    def refusal(self, direction: Direction) -> str | None:
        """Say why this model gives no trace, or return None if it gives one."""
        if direction.engine.model.origin is not None:
            return (
                "This model is an export, which gives the output of its last layer only. "
                "To see a trace, serve the run or model folder that it was made from."
            )
        return None if direction in self._tracers else "This server gives no traces."

    async def reply(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """Answer a request with these fields. Raise `UserError` for a wrong one."""
        asked, router = TranslationRequest.of(fields, self._limits), self._router
        if isinstance(fields["q"], list) or asked.is_html:
            raise UserError("A trace is of plain text, so q cannot be a list or HTML.")
        direction = router.direction(router.served(asked.source), router.served(asked.target))
        if direction is None:
            raise UserError("The source and the target are one language, so no model runs.")
        if reason := self.refusal(direction):
            raise UserError(reason)
        cursor = _CURSOR.checked(short_value(fields, "cursor") or 0)
        decoding = direction.decoding(asked.decoding, 0)
        decoding = within_limits(decoding, direction.default, self._limits)
        job = _TraceJob(self._tracers[direction], decoding, asked.texts, cursor=cursor)
        await self._batcher.submit(job)
        return job.reply


@dataclass(frozen=True)
class _TraceJob(Job):
    cursor: int = 0  # the number of characters before it
    reply: dict[str, Any] = field(default_factory=dict)  # filled by the worker


class _Tracer(Direction):
    """A served model as the batcher sees it, whose jobs are traced instead of translated."""

    def __init__(self, engine: RuntimeEngine, trace_line: TraceLine) -> None:
        super().__init__(engine)
        self._trace_line = trace_line

    def translate(self, jobs: Sequence[Job], share: int = 1) -> list[list[Versions]]:
        for job in jobs:
            assert isinstance(job, _TraceJob)
            sentence = self._sentence_at(job.texts[0], job.cursor)
            trace = self._trace_line(self.engine, sentence, job.decoding)
            job.reply.update(sentence=sentence, trace=trace)
        return [[] for _ in jobs]

    def _sentence_at(self, text: str, cursor: int) -> str:
        """Find the last sentence that starts at or before the cursor, or else the first."""
        sentences = Document.parse(text, self._languages).sentences
        begun = [each for each in sentences if each.lines[0][0] <= cursor] or sentences[:1]
        return begun[-1].text if begun else ""
