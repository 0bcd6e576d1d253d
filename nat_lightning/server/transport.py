"""HTTP itself: the socket, the protocol, the reading of bodies and the writing of replies."""

import asyncio
import errno
import ipaddress
import json
import re
import socket
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import parse_qsl

import uvicorn
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from nat_lightning.base.errors import UserError
from nat_lightning.server.requests import Limits, Refusal

_MAX_FORM_FIELDS = 1000
_LINGER_SECONDS = 2
_PROXY_HEADERS = "forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-real-ip"
_MAX_HEADER_BYTES = 65_536
_UPGRADE = re.compile(rb"\r\nupgrade:[^\r\n]*(?=\r\n)", re.IGNORECASE)


def listen(host: str, port: int) -> socket.socket:
    """Open a listening socket. Port 0 takes any free one."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as fault:
        if getattr(fault, "errno", None) == errno.EADDRINUSE:
            raise UserError(f"Port {port} of {host} is in use. Choose another --port.") from None
        raise UserError(f"Cannot listen on {host!r}, port {port}: {fault}") from None
    # Connections inherit this. Without it, a reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def http_server(app: ASGIApp) -> uvicorn.Server:
    """Make a server that logs only faults, since a request's address may hold its text or key."""
    config = uvicorn.Config(
        app,
        loop="asyncio",
        http=_Protocol,
        ws="none",
        lifespan="off",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
    )
    return uvicorn.Server(config)


class _Protocol(HttpToolsProtocol):
    """uvicorn's fast protocol, with its slower one's bound on headers and reading of upgrades."""

    _is_in_headers = True
    _header_bytes = 0

    def data_received(self, data: bytes) -> None:
        if self._is_in_headers:
            # Java's HttpClient offers HTTP/2 by default, and httptools would then drop the body.
            headers, blank, body = data.partition(b"\r\n\r\n")
            data = _UPGRADE.sub(b"", headers + blank) + body
            self._header_bytes += len(headers)
        if self._header_bytes > _MAX_HEADER_BYTES:
            self.send_400_response(f"The headers are larger than {_MAX_HEADER_BYTES:,} bytes.")
        else:
            super().data_received(data)

    def on_headers_complete(self) -> None:
        self._is_in_headers, self._header_bytes = False, 0
        # Clients append /translate to an address that may end in a slash, as LibreTranslate allows.
        self.url = re.sub(b"^/+", b"/", self.url)
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._is_in_headers = True
        super().on_message_complete()


class Reply(Response):
    """A JSON reply, which a page from any origin may read."""

    media_type = "application/json"

    def __init__(
        self, content: Any, status: int = 200, headers: Mapping[str, str] | None = None
    ) -> None:
        # An error may quote a lone surrogate, whose backslash escape is valid JSON.
        body = json.dumps(content, ensure_ascii=False).encode(errors="backslashreplace")
        super().__init__(body, status, {"Access-Control-Allow-Origin": "*", **(headers or {})})


class Preflights(CORSMiddleware):
    """Answers a browser's preflight requests, and spares the others, whose `Reply` is enough."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (super().__call__ if scope["method"] == "OPTIONS" else self.app)(scope, receive, send)


class EarlyReply(Reply):
    """A reply to a client that may still be sending its body.

    The reply goes out at once. The rest of the body is then discarded for a moment, since closing
    a socket with unread data resets it, and the client would never see the reply.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = [*self.raw_headers, (b"connection", b"close")]
        await send({"type": "http.response.start", "status": self.status_code, "headers": headers})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        with suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                while (await receive()).get("more_body"):
                    pass
        await send({"type": "http.response.body"})


@asynccontextmanager
async def while_connected(request: Request) -> AsyncIterator[None]:
    """Cancel the block if the client goes. The request's body must have been read."""

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        scope.reschedule(0)

    try:
        async with asyncio.timeout(None) as scope:
            watcher = asyncio.create_task(watch())
            try:
                yield
            finally:
                watcher.cancel()
    except TimeoutError:
        if scope.expired():
            raise ClientDisconnect from None
        raise


def is_loopback(host: str | None) -> bool:
    """Tell whether `host` names this machine, and can name no other."""
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def is_local(request: Request) -> bool:
    """Tell whether a request is from this machine, and neither from a proxy nor another site."""
    headers, host = request.headers, request.headers.get("host", "")
    return (
        is_loopback(request.client and request.client.host)
        and is_loopback(re.sub(r":\d+$", "", host).strip("[]"))
        and headers.get("origin") in (None, f"http://{host}")
        and not any(name in headers for name in _PROXY_HEADERS)
        and request.scope["http_version"] != "1.0"  # the only sign that nginx gives by default
    )


async def read_fields(request: Request, limits: Limits) -> dict[str, Any]:
    """Read the fields of the query string and the body. A form's repeated field becomes a list."""
    body = await _read_body(request, limits)
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    try:
        fields = _url_encoded(request.scope["query_string"])
        if kind == "multipart/form-data":
            return fields | await _multipart(request, body, limits)
        # `curl -d` and `fetch` label JSON as a form or as plain text, unless they are told.
        if kind.endswith("json") or body.lstrip().startswith(b"{"):
            return fields | _json(body)
        return fields | _url_encoded(body)
    except UnicodeDecodeError:
        raise UserError("The request is not valid UTF-8.") from None


async def _read_body(request: Request, limits: Limits) -> bytes:
    size = int(request.headers.get("content-length", 0))  # a chunked body states none
    body = bytearray()
    try:
        async with asyncio.timeout(limits.upload_seconds):
            while size <= limits.max_bytes:
                message = await request.receive()
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
                body += message.get("body", b"")
                size = len(body)
                if size <= limits.max_bytes and not message.get("more_body"):
                    return bytes(body)
    except TimeoutError:
        raise Refusal(408, f"The body did not arrive within {limits.upload_seconds} s.") from None
    raise Refusal(
        413,
        f"The request is larger than {limits.max_bytes:,} bytes. "
        f"Send at most {limits.max_characters:,} characters at a time.",
    )


def _json(body: bytes) -> dict[str, Any]:
    text = body.decode("utf-8-sig")
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as fault:
        raise UserError(f"The request is not valid JSON: {fault}.") from None
    if not isinstance(fields, dict):
        raise UserError("The request must be a JSON object, with the fields q, source and target.")
    return fields


def _url_encoded(data: bytes) -> dict[str, Any]:
    if data.count(b"&") >= _MAX_FORM_FIELDS:
        raise UserError(f"The form has more than {_MAX_FORM_FIELDS} fields.")
    # Starlette's parser would read the bare UTF-8 of `curl -d q=Mädchen` as Latin-1.
    return _gathered(parse_qsl(data.decode("utf-8-sig"), errors="strict")) if data else {}


async def _multipart(request: Request, body: bytes, limits: Limits) -> dict[str, Any]:
    async def stream() -> AsyncGenerator[bytes, None]:
        yield body

    parser = MultiPartParser(
        request.headers,
        stream(),
        max_files=0,
        max_fields=_MAX_FORM_FIELDS,
        max_part_size=limits.max_bytes,
    )
    try:
        return _gathered((await parser.parse()).multi_items())
    except (MultiPartException, ValueError) as fault:
        raise UserError(f"The request is not a valid form of text fields: {fault}") from None


def _gathered(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, list[Any]] = {}
    for name, value in pairs:
        values.setdefault(name, []).append(value)
    return {name: each if len(each) > 1 else each[0] for name, each in values.items()}
