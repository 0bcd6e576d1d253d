"""Measures nat-serve on the loopback against the same model called from Python.

    python benchmarks/serving.py MODEL SOURCE [--clients 32] [--seconds 4] [--rounds 4]

Each request is one line of SOURCE. Every round times `Translator.translate` on the first 2,000
lines, and then the clients on the same lines, so that both meet the same machine. The clients run
in this process, so the server's share is of what the cores that they leave would translate offline.
Other flags go to nat-serve.
"""

import argparse
import asyncio
import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from statistics import median, quantiles

import psutil
from shared import command, cpu_seconds, megabytes

from nat_lightning import Translator
from nat_lightning.base.cores import usable_cores
from nat_lightning.text.lines import read_lines

LINES, LONE_REQUESTS, MAX_REQUESTS = 2000, 300, 50_000  # the last in one round
LONG_CHARACTERS = 15_000
Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def encoded(method: str, path: str, fields: dict[str, str]) -> bytes:
    """Encode a whole request. The clients send prepared bytes, so that they cost little."""
    body = json.dumps(fields).encode()
    head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


async def exchange(connection: Connection, request: bytes) -> tuple[bool, bytes]:
    """Send a request, and return whether the reply's status is 200, and its body."""
    reader, writer = connection
    writer.write(request)
    head = await reader.readuntil(b"\r\n\r\n")
    body = await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
    return head.startswith(b"HTTP/1.1 200"), body


async def under_load(
    port: int, requests: Iterator[bytes], clients: int, seconds: float
) -> tuple[float, list[float], int]:
    """Run the clients, and return sentences a second, each request's seconds, and the errors."""
    latencies, errors, started = [], 0, time.perf_counter()

    async def client() -> None:
        nonlocal errors
        connection = await asyncio.open_connection("127.0.0.1", port)
        while (sent := time.perf_counter()) < started + seconds and len(latencies) < MAX_REQUESTS:
            is_ok, _ = await exchange(connection, next(requests))
            latencies.append(time.perf_counter() - sent)
            errors += not is_ok
        connection[1].close()

    await asyncio.gather(*(client() for _ in range(clients)))
    return (len(latencies) - errors) / (time.perf_counter() - started), latencies, errors


async def after_abandoned(port: int, long: bytes, short: bytes) -> float:
    """Send a long request ten times and hang up. Return the seconds that a short one then takes."""
    *gone, staying = [await asyncio.open_connection("127.0.0.1", port) for _ in range(11)]
    for _, writer in gone:
        writer.write(long)
    await asyncio.sleep(0.05)
    for _, writer in gone:
        writer.close()
    started = time.perf_counter()
    await exchange(staying, short)
    staying[1].close()
    return time.perf_counter() - started


async def measure(options: argparse.Namespace, server: psutil.Popen, port: int) -> int:
    """Print the figures, and return the number of errors."""
    lines = list(islice(filter(str.strip, read_lines(options.source)), LINES))
    translator = Translator.load(options.model)
    connection = await asyncio.open_connection("127.0.0.1", port)
    _, settings = await exchange(connection, encoded("GET", "/frontend/settings", {}))
    pair = {side: each["code"] for side, each in json.loads(settings)["language"].items()}
    requests = [encoded("POST", "/translate", {"q": line, **pair}) for line in lines]

    direct, served, errors = [], [], 0
    for line, request in islice(zip(lines, requests, strict=True), LONE_REQUESTS):
        started = time.perf_counter()
        expected = translator.translate_document(line, format="text")
        direct.append((sent := time.perf_counter()) - started)
        _, reply = await exchange(connection, request)
        served.append(time.perf_counter() - sent)
        errors += json.loads(reply) != {"translatedText": expected}
    connection[1].close()
    extra = median(ours - theirs for ours, theirs in zip(served, direct, strict=True))
    print(
        f"One client: {1e3 * median(served):.2f} ms. A direct call: {1e3 * median(direct):.2f} ms. "
        f"Median difference: {1e3 * extra:.2f} ms. Wrong replies: {errors}."
    )

    stream, shares = cycle(requests), []
    translator.translate(lines)  # both open their sessions for batches before the timing
    await under_load(port, stream, options.clients, 0.5)
    print("Offline/s  Served/s  Share  Median ms  99% ms  Errors  Server MB  CPU ms a sentence")
    for _ in range(options.rounds):
        started, own_cpu = time.perf_counter(), time.process_time()
        translator.translate(lines)
        offline = len(lines) / (time.perf_counter() - started)
        own_cpu, server_cpu = time.process_time() - own_cpu, cpu_seconds(server)
        clients_cpu = time.process_time()
        speed, latencies, failed = await under_load(port, stream, options.clients, options.seconds)
        left = 1 - (time.process_time() - clients_cpu) / (options.seconds * usable_cores())
        server_cpu = cpu_seconds(server) - server_cpu
        shares.append(speed / (offline * left))
        errors += failed
        print(
            f"{offline:9.0f} {speed:9.0f} {shares[-1]:6.0%} {1e3 * median(latencies):10.1f} "
            f"{1e3 * quantiles(latencies, n=100)[-1]:7.1f} {failed:7} "
            f"{megabytes(server):10.1f}  {1e3 * own_cpu / len(lines):.2f} offline, "
            f"{1e3 * server_cpu / len(latencies):.2f} served"
        )
    print(f"{options.clients} clients get {median(shares):.0%} of the offline throughput.")

    long = encoded("POST", "/translate", {"q": "\n".join(lines)[:LONG_CHARACTERS], **pair})
    waited = await after_abandoned(port, long, requests[0])
    print(f"One client after ten long requests were abandoned: {1e3 * waited:.0f} ms.")
    return errors


def main() -> None:
    """Start a server on a free port, measure it and stop it."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model")
    parser.add_argument("source", type=Path)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=4, help="of load in each round")
    parser.add_argument("--rounds", type=int, default=4)
    options, flags = parser.parse_known_args()
    serve = command("serve", options.model, "--port", "0", *flags)
    with psutil.Popen(serve, stderr=subprocess.PIPE, text=True) as server:
        try:
            while not (line := server.stderr.readline()).startswith("Serving"):
                print(line or sys.exit("nat-serve did not start."), end="", file=sys.stderr)
            errors = asyncio.run(measure(options, server, int(line.rpartition(":")[2])))
        finally:
            server.terminate()
    if errors:
        sys.exit(f"{errors} requests failed or got another translation than the direct call.")


if __name__ == "__main__":
    main()
