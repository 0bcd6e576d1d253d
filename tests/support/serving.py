"""A server on a loopback port of this process, and models whose output a test can predict."""

import http.client
import json
import re
import threading
import time
from collections.abc import Callable
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cache
from pathlib import Path

from nat_lightning.inference.backends.onnx import Export
from nat_lightning.inference.engine import Candidate, Engine, Translation
from nat_lightning.server.app import make_app
from nat_lightning.server.batching import Batcher
from nat_lightning.server.direction import Direction
from nat_lightning.server.requests import Limits
from nat_lightning.server.routing import Router
from nat_lightning.server.transport import http_server, listen

RELEASED = Path(__file__).parents[1] / "released/0.1.0"


def shout(line):
    """Puts words in capitals, and copies entities."""
    return re.sub(r"&\w+;|(\w+)", lambda match: match[0].upper() if match[1] else match[0], line)


class Held:
    """A model that stops at the word "Warte" until it is released, and fails at "Fehler"."""

    def __init__(self):
        self.entered, self.released = threading.Semaphore(0), threading.Event()
        self.seen = []

    def __call__(self, line):
        self.seen.append(line)
        if line == "Warte":
            self.entered.release()
            assert self.released.wait(30)
        if line == "Fehler":
            raise RuntimeError("a private detail")
        return shout(line)


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@dataclass(frozen=True)
class FakeEngine(Engine):
    """Writes what `write` gives. Each further length candidate has one more "ALSO" before it."""

    write: Callable = shout
    calls: list = field(default_factory=list)

    def translate(self, lines, decoding, first_line=1, before_batch=None):
        self.calls.append((list(lines), decoding))
        found = []
        for line in lines:  # each is a batch
            if before_batch:
                before_batch()
            text, ranks = self.write(line), range(decoding.length_beam)
            found.append(tuple(Candidate("ALSO " * rank + text, -rank) for rank in ranks))
        return [Translation(each[0].text, 0.0, 1, each) for each in found]

    def trace(self, line, decoding):
        """The words in one layer of each pass. Only the first pass has masks."""
        text = self.write(line)
        words = text.split()
        stage = {"layer": 1, "text": text, "tokens": words, "probabilities": [0.5] * len(words)}
        return [
            {"pass": done + 1, "masked": [not done] * len(words), **stage}
            for done in range(decoding.iterations if words else 0)
        ]


class LikePyTorch(Export):
    can_trace = True

    def __post_init__(self):
        super().__post_init__()
        self.threads, self.exits = None, range(1, self.depth + 1)


@cache
def _export():
    return Export.load(RELEASED / "int8", threads=1)


def fake(source="de", target="en", write=shout, layers=None):
    """A LayerGLAT export in all but its output. With `layers`, it passes for a PyTorch model."""
    model = _export()
    rules = replace(model.tokenizer.rules, source_language=source, target_language=target)
    model = replace(model, tokenizer=replace(model.tokenizer, rules=rules))
    if layers:
        heads = dict.fromkeys(("decoder_heads", "cross_heads"), (2,) * layers)
        network = replace(model.network, architecture=replace(model.network.architecture, **heads))
        model = LikePyTorch(network, *(getattr(model, each.name) for each in fields(model)[1:]))
    return Direction(FakeEngine(model, write=write))


@dataclass
class Client:
    port: int
    batcher: Batcher | None = None

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)

    def send(self, path, body=None, headers=(), method=None):
        """The status and the JSON of the reply. A dict is sent as JSON."""
        if isinstance(body, dict):
            body, headers = json.dumps(body), {"Content-Type": "application/json", **dict(headers)}
        with closing(self.connect()) as connection:
            connection.request(
                method or ("GET", "POST")[body is not None], path, body, dict(headers)
            )
            reply = connection.getresponse()
            assert reply.headers["Access-Control-Allow-Origin"] == "*"
            return reply.status, json.load(reply)

    def ask(self, q, **fields):
        return self.send("/translate", {"q": q, "source": "de", "target": "en", **fields})

    def trace(self, q, **fields):
        return self.send("/trace", {"q": q, "source": "de", "target": "en", **fields})

    def translated(self, q, **fields):
        status, reply = self.ask(q, **fields)
        assert status == 200, reply
        return reply["translatedText"]


@contextmanager
def running(*directions, key=None, workers=1, port=0, examples=(), **limits):
    for direction, example in zip(directions, examples, strict=False):
        direction.public_example = example
    with listen("127.0.0.1", port) as listener, Batcher(workers) as batcher:
        server = http_server(make_app(Router(directions), batcher, Limits(**limits), key))
        client = Client(listener.getsockname()[1], batcher)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield client
        finally:
            server.should_exit = True
            thread.join(30)
