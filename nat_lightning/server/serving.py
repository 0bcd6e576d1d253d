"""Opens the server's socket, loads its models, and runs it until a signal stops it."""

import errno
import ipaddress
import signal
import socket
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import uvicorn
from fastapi import FastAPI

from nat_lightning.base.errors import TranslationWarning, UserError, warn
from nat_lightning.base.terminal import say
from nat_lightning.inference.engine import RuntimeEngine
from nat_lightning.server.app import make_app
from nat_lightning.server.batching import Batcher, default_workers
from nat_lightning.server.direction import Direction, Job
from nat_lightning.server.limits import Limits
from nat_lightning.server.protocol import HttpProtocol
from nat_lightning.server.routing import Router
from nat_lightning.server.traces import TraceLine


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


def load_directions(
    paths: Sequence[str], load: Callable[[str], RuntimeEngine], defaults: Mapping[str, Any]
) -> list[Direction]:
    """Load each model and translate with it once, so that no request is the first to fail."""
    directions = []
    for path in paths:
        engine = load(path)
        try:
            direction = Direction(engine, defaults)
            direction.translate([Job(direction, direction.default, ["a"])])
        except UserError as fault:
            raise UserError(f"Cannot serve {path}. {fault}") from None
        directions.append(direction)
    return directions


def http_server(app: FastAPI) -> uvicorn.Server:
    """Make a server that logs only faults, since a request's address may hold its text or key."""
    config = uvicorn.Config(
        app,
        loop="asyncio",
        http=HttpProtocol,
        ws="none",
        lifespan="off",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
    )
    return uvicorn.Server(config)


def serve(
    listener: socket.socket,
    directions: Sequence[Direction],
    limits: Limits,
    key: str | None = None,
    workers: int | None = None,
    trace_line: TraceLine | None = None,
) -> None:
    """Serve until SIGTERM or SIGINT, then finish the requests that have begun and return."""
    router = Router(directions)
    host, port = listener.getsockname()[:2]
    if key is None and not ipaddress.ip_address(host).is_loopback:
        warn(f"Anyone who can reach {host} can use this server. NAT_API_KEY sets a key.")
    # The warning about a long sentence would write clients' text to the log, without bound.
    warnings.simplefilter("ignore", TranslationWarning)
    with Batcher(workers or default_workers(directions)) as batcher:
        server = http_server(make_app(router, batcher, limits, key, trace_line))
        # uvicorn passes a signal on once it has stopped. With these handlers, the exit status is 0.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        pairs = ", ".join(f"{each.source}-{each.target}" for each in directions)
        say(f"Serving {pairs} at http://{f'[{host}]' if ':' in host else host}:{port}")
        server.run([listener])
