"""The routes of LibreTranslate's API, the trace, and the page."""

from __future__ import annotations

import asyncio
import base64
import hashlib
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import HTMLResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from nat_lightning.base.errors import UserError
from nat_lightning.server.batching import Batcher
from nat_lightning.server.bodies import EarlyReply, Reply, read_fields
from nat_lightning.server.direction import Direction, Job, Versions
from nat_lightning.server.fields import TranslationRequest, ceiling, checked_texts, within_limits
from nat_lightning.server.keys import require_key
from nat_lightning.server.limits import Limits, Refusal
from nat_lightning.server.routing import Router
from nat_lightning.server.traces import TraceLine, Traces

_TYPING_PAUSE_MS = 100  # after which a page sends what has been typed


def make_app(
    router: Router,
    batcher: Batcher,
    limits: Limits,
    key: str | None = None,
    trace_line: TraceLine | None = None,
) -> FastAPI:
    """Make the application. With a `key`, the routes that take text refuse a request without it."""
    api = _Api(router, batcher, limits, key, Traces(router, batcher, limits, trace_line))
    # FastAPI's own documentation pages load scripts from other hosts.
    app = FastAPI(openapi_url=None)
    app.add_middleware(
        CORSMiddleware, allow_origins=["*"], allow_methods=["GET", "POST"], allow_headers=["*"]
    )
    # The handlers read their own bodies, which may be JSON or a form, and must be bounded.
    app.add_route("/translate", api.translate, ["POST"])
    app.add_route("/detect", api.detect, ["POST"])
    app.add_route("/trace", api.trace, ["POST"])
    app.add_route("/languages", api.languages, ["GET", "POST"])
    app.add_route("/health", _health, ["GET"])
    app.add_route("/frontend/settings", api.frontend_settings, ["GET"])
    app.add_route("/", _page, ["GET"])
    for path in ("/translate_file", "/suggest"):
        app.add_route(path, _disabled, ["POST"])
    for kind in (UserError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _error)
    return app


class _Api:
    def __init__(
        self, router: Router, batcher: Batcher, limits: Limits, key: str | None, traces: Traces
    ) -> None:
        self._router, self._batcher, self._limits, self._key = router, batcher, limits, key
        self._traces = traces
        self._admitted = 0

    async def translate(self, request: Request) -> Response:
        async with self._admission(request) as fields:
            started, router = time.perf_counter(), self._router
            asked = TranslationRequest.of(fields, self._limits)
            target, reply = router.served(asked.target), dict[str, list[Any]]()
            if asked.source == "auto":
                detected = await asyncio.to_thread(
                    lambda: [router.detect_source(q, target, asked.is_html) for q in asked.texts]
                )
                sources = [each.language for each in detected]
                reply["detectedLanguage"] = [asdict(each) for each in detected]
            else:
                sources = [router.served(asked.source)] * len(asked.texts)
            results = await self._translated(asked, sources, target)
        reply["translatedText"] = [each[0] for each in results]
        if asked.alternatives:
            reply["alternatives"] = [each[1:] for each in results]
        timing = {"Server-Timing": f"translate;dur={1000 * (time.perf_counter() - started):.2f}"}
        is_list = isinstance(fields["q"], list)
        return Reply(reply if is_list else {k: v[0] for k, v in reply.items()}, 200, timing)

    async def _translated(
        self, asked: TranslationRequest, sources: list[str], target: str
    ) -> list[Versions]:
        """Translate each text. One that is in the target language already comes back as it is."""
        jobs = {}
        for source in dict.fromkeys(sources):
            if direction := self._router.direction(source, target):
                texts = [q for q, own in zip(asked.texts, sources, strict=True) if own == source]
                decoding = direction.decoding(asked.decoding, asked.alternatives)
                decoding = within_limits(decoding, direction.default, self._limits)
                jobs[source] = Job(direction, decoding, texts, asked.is_html, asked.alternatives)
        done = {source: iter(await self._batcher.submit(job)) for source, job in jobs.items()}
        return [
            next(done[source]) if source in done else [text]
            for text, source in zip(asked.texts, sources, strict=True)
        ]

    async def detect(self, request: Request) -> Response:
        async with self._admission(request) as fields:
            text = " ".join(checked_texts(fields, self._limits))
            return Reply([asdict(await asyncio.to_thread(self._router.detect, text))])

    async def trace(self, request: Request) -> Response:
        async with self._admission(request) as fields:
            return Reply(await self._traces.reply(fields))

    @asynccontextmanager
    async def _admission(self, request: Request) -> AsyncIterator[dict[str, Any]]:
        """Give the request's fields, and hold its place in the queue."""
        fields = await read_fields(request, self._limits)
        if self._key is not None:
            scheme, _, token = request.headers.get("authorization", "").partition(" ")
            bearer = token.strip() if scheme.lower() == "bearer" else None
            require_key(fields.get("api_key") or bearer, self._key)
        if self._admitted >= self._limits.max_queue:
            raise Refusal(
                429, f"The server is busy with {self._admitted} requests. Try again shortly."
            )
        self._admitted += 1
        try:
            yield fields
        finally:
            self._admitted -= 1

    async def languages(self, request: Request) -> Response:
        router = self._router
        return Reply(
            [self._named(code) | {"targets": router.targets(code)} for code in router.names]
        )

    async def frontend_settings(self, request: Request) -> Response:
        first = self._router.directions[0]
        return Reply(
            {
                "apiKeys": self._key is not None,
                "keyRequired": self._key is not None,
                "charLimit": self._limits.max_characters,
                "frontendTimeout": _TYPING_PAUSE_MS,
                "suggestions": False,
                "filesTranslation": False,
                "supportedFilesFormat": [],
                "language": self._pair(first),
                "models": [self._described(each) for each in self._router.directions],
            }
        )

    def _named(self, code: str) -> dict[str, Any]:
        return {"code": code, "name": self._router.names[code]}

    def _pair(self, direction: Direction) -> dict[str, Any]:
        return {"source": self._named(direction.source), "target": self._named(direction.target)}

    def _described(self, direction: Direction) -> dict[str, Any]:
        model = direction.engine.model
        controls = {
            name: {"default": default, "max": ceiling(name, self._limits) or model.network.depth}
            for name, default in direction.controls.items()
        }
        return self._pair(direction) | {
            "name": model.card.name,
            "settings": controls,
            "whyNoTrace": self._traces.refusal(direction),
        }


async def _health(request: Request) -> Response:
    return Reply({"status": "ok"})


async def _disabled(request: Request) -> Response:
    return EarlyReply({"error": f"{request.url.path} is disabled on this server."}, 403)


async def _page(request: Request) -> Response:
    """Serve the page, with a policy under which only its own script runs and nothing else loads."""
    page = files("nat_lightning.server").joinpath("page.html").read_text("utf-8")
    (script,) = re.findall("<script>(.*?)</script>", page, re.DOTALL)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; "
        "connect-src 'self'; img-src data:"
    )
    return HTMLResponse(page, headers={"Content-Security-Policy": policy})


async def _error(request: Request, fault: Exception) -> Response:
    """Answer any fault with {"error": message}. An unexpected one's traceback goes to the log."""
    if isinstance(fault, HTTPException):
        message = f"{fault.detail}: {request.method} {request.scope['path']}"
        return Reply({"error": message}, fault.status_code, fault.headers)
    if isinstance(fault, Refusal):
        kind = EarlyReply if fault.status in (408, 413) else Reply
        headers = {"Retry-After": "1"} if fault.status == 429 else None
        return kind({"error": str(fault)}, fault.status, headers)
    if isinstance(fault, UserError | ClientDisconnect):
        return Reply({"error": str(fault)}, 400)
    # uvicorn closes the connection once it has logged the fault.
    message = "The server failed to translate this request. Its log has the cause."
    return Reply({"error": message}, 500, {"Connection": "close"})
