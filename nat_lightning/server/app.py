"""The routes of LibreTranslate's API, the trace and the page, and the server that runs them."""

from __future__ import annotations

import asyncio
import signal
import socket
import time
import warnings
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass
from importlib.resources import files
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from nat_lightning.base.errors import TranslationWarning, UserError, warn
from nat_lightning.base.terminal import say
from nat_lightning.search.decoding import Decoding
from nat_lightning.server.batching import Batcher, default_workers
from nat_lightning.server.direction import Direction, Job, Versions
from nat_lightning.server.requests import (
    Limits,
    Refusal,
    TranslationRequest,
    checked_texts,
    is_key,
    whole_number,
)
from nat_lightning.server.routing import Router, prose
from nat_lightning.server.transport import (
    EarlyReply,
    Preflights,
    Reply,
    http_server,
    is_local,
    is_loopback,
    read_fields,
    while_connected,
)

_TYPING_PAUSE_MS = 100  # after which a page sends what has been typed
_PAGE_FILES = {"/": ("page.html", "text/html"), "/page.js": ("page.js", "text/javascript")}
# Only the page's own script runs, and nothing else loads.
_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'unsafe-inline'; connect-src 'self'; "
    "img-src data:"
)


def serve(
    listener: socket.socket, router: Router, limits: Limits, key: str | None, workers: int | None
) -> None:
    """Serve until SIGTERM or SIGINT, then finish the requests that have begun and return."""
    host, port = listener.getsockname()[:2]
    if key is None and not is_loopback(host):
        warn(f"Anyone who can reach {host} can use this server. NAT_API_KEY sets a key.")
    # The warning about a long sentence would write clients' text to the log, without bound.
    warnings.simplefilter("ignore", TranslationWarning)
    with Batcher(workers or default_workers(router.directions)) as batcher:
        server = http_server(make_app(router, batcher, limits, key))
        # uvicorn passes a signal on once it has stopped. With these handlers, the exit status is 0.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        pairs = ", ".join(f"{each.source}-{each.target}" for each in router.directions)
        say(f"Serving {pairs} at http://{f'[{host}]' if ':' in host else host}:{port}")
        server.run([listener])


def make_app(router: Router, batcher: Batcher, limits: Limits, key: str | None) -> Starlette:
    """Make the application. With a `key`, the routes that take text refuse a request without it."""
    api, app = _Api(router, batcher, limits, key), Starlette()
    app.add_middleware(
        Preflights, allow_origins=["*"], allow_methods=["GET", "POST"], allow_headers=["*"]
    )
    app.add_route("/translate", api.translate, ["POST"])
    app.add_route("/detect", api.detect, ["POST"])
    app.add_route("/trace", api.trace, ["POST"])
    app.add_route("/languages", api.languages, ["GET", "POST"])
    app.add_route("/health", _health, ["GET"])
    app.add_route("/frontend/settings", api.frontend_settings, ["GET", "POST"])
    for path in _PAGE_FILES:
        app.add_route(path, _page, ["GET"])
    for path in ("/translate_file", "/suggest"):
        app.add_route(path, _disabled, ["POST"])
    for kind in (UserError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _error)
    return app


@dataclass
class _Api:
    router: Router
    batcher: Batcher
    limits: Limits
    key: str | None
    admitted: int = 0  # the requests that wait or are being translated

    async def translate(self, request: Request) -> Response:
        async with self._admission(request) as fields:
            started, router = time.perf_counter(), self.router
            asked = TranslationRequest.of(fields, self.limits)
            target, reply = router.served(asked.target), dict[str, list[Any]]()
            if asked.source == "auto":
                detected = await asyncio.to_thread(
                    lambda: router.detect_sources(
                        [prose(q, asked.format) for q in asked.texts], target
                    )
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
            if direction := self.router.direction(source, target):
                texts = [q for q, own in zip(asked.texts, sources, strict=True) if own == source]
                decoding = self._decoding(direction, asked, asked.alternatives)
                jobs[source] = Job(direction, decoding, texts, asked.format, asked.alternatives)
        done = {source: iter(await self.batcher.run(job)) for source, job in jobs.items()}
        return [
            next(done[source]) if source in done else [text]
            for text, source in zip(asked.texts, sources, strict=True)
        ]

    async def detect(self, request: Request) -> Response:
        async with self._admission(request) as fields:
            text = " ".join(checked_texts(fields, self.limits))
            return Reply([asdict(await asyncio.to_thread(self.router.detect, text))])

    async def trace(self, request: Request) -> Response:
        async with self._admission(request) as fields:
            asked, router = TranslationRequest.of(fields, self.limits), self.router
            if isinstance(fields["q"], list) or asked.format != "text":
                raise UserError(
                    "A trace is of plain text, so q cannot be a list, HTML or Markdown."
                )
            direction = router.direction(router.served(asked.source), router.served(asked.target))
            if direction is None:
                raise UserError("The source and the target are one language, so no model runs.")
            if direction.why_no_trace:
                raise UserError(direction.why_no_trace)
            decoding, cursor = self._decoding(direction, asked, 0), whole_number(fields, "cursor")
            job = Job(direction, decoding, asked.texts, cursor=cursor)
            return Reply(await self.batcher.run(job))

    def _decoding(self, model: Direction, asked: TranslationRequest, alternatives: int) -> Decoding:
        decoding = model.decoding(asked.decoding, alternatives)
        return asked.within(self.limits.ceilings(model.default), decoding)

    @asynccontextmanager
    async def _admission(self, request: Request) -> AsyncIterator[dict[str, Any]]:
        """Give the request's fields, and hold its place in the queue until its client goes."""
        fields = await read_fields(request, self.limits)
        if self.key is not None and not is_key(given := _given_key(request, fields), self.key):
            missing = "This server needs an API key. Send it in the field api_key."
            raise Refusal(403, "Invalid API key." if given else missing)
        if self.admitted >= self.limits.max_queue:
            raise Refusal(
                429, f"The server is busy with {self.admitted} requests. Try again shortly."
            )
        self.admitted += 1
        try:
            async with while_connected(request):
                yield fields
        finally:
            self.admitted -= 1

    async def languages(self, request: Request) -> Response:
        router = self.router
        return Reply(
            [self._named(code) | {"targets": router.targets(code)} for code in router.names]
        )

    async def frontend_settings(self, request: Request) -> Response:
        first, fields = self.router.directions[0], await read_fields(request, self.limits)
        has_key = self.key is not None and is_key(_given_key(request, fields), self.key)
        is_trusted = is_local(request) if self.key is None else has_key
        return Reply(
            {
                "apiKeys": self.key is not None,
                "keyRequired": self.key is not None,
                "keyAccepted": has_key,
                "charLimit": self.limits.max_characters,
                "frontendTimeout": _TYPING_PAUSE_MS,
                "suggestions": False,
                "filesTranslation": False,
                "supportedFilesFormat": [],
                "language": self._pair(first),
                "models": [self._described(each, is_trusted) for each in self.router.directions],
            }
        )

    def _named(self, code: str) -> dict[str, Any]:
        return {"code": code, "name": self.router.names[code]}

    def _pair(self, direction: Direction) -> dict[str, Any]:
        return {"source": self._named(direction.source), "target": self._named(direction.target)}

    def _described(self, direction: Direction, is_trusted: bool) -> dict[str, Any]:
        model, public = direction.engine.model, direction.public_example
        ceilings = self.limits.ceilings(direction.default) | {"layers": model.depth}
        # The model's own example is from its corpus, which a stranger may have no right to see.
        own_example = direction.example if is_trusted else None
        return self._pair(direction) | {
            "name": model.card.name,
            "settings": {
                name: {"default": default, "max": ceilings[name]}
                for name, default in direction.controls.items()
            },
            "whyNoTrace": direction.why_no_trace,
            "example": own_example if public is None else public or None,
        }


def _given_key(request: Request, fields: Mapping[str, Any]) -> object:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return fields.get("api_key") or (token.strip() if scheme.lower() == "bearer" else None)


async def _health(request: Request) -> Response:
    return Reply({"status": "ok"})


async def _disabled(request: Request) -> Response:
    return EarlyReply({"error": f"{request.url.path} is disabled on this server."}, 403)


async def _page(request: Request) -> Response:
    name, kind = _PAGE_FILES[request.scope["path"]]
    content = files("nat_lightning.server").joinpath(name).read_bytes()
    return Response(content, 200, {"Content-Security-Policy": _PAGE_POLICY}, kind)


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
