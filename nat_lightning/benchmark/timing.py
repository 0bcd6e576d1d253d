"""Tunes each system's threads and batch size, and then times the systems in turn, repeatedly.

Each system has a process of its own, so that none shares memory or thread pools.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from importlib import import_module
from itertools import islice
from multiprocessing import get_context
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
import psutil
import torch

from nat_lightning.base.errors import UserError
from nat_lightning.base.terminal import ProgressBar
from nat_lightning.benchmark.settings import Protocol
from nat_lightning.data.held_out import HeldOutSet
from nat_lightning.evaluation.scorer import BleuScorer
from nat_lightning.inference.backend import Backend, Library
from nat_lightning.inference.engine import Engine
from nat_lightning.search.decoding import Decoding

_WARM_UP, _TRIAL = 5, 20  # sentences for a warm-up, and for trying a number of threads


@dataclass(frozen=True)
class Hardware:
    """The device of every system, and how the PyTorch systems compute on it."""

    device: str
    precision: str
    compile: bool


@dataclass(frozen=True)
class Execution:
    """The threads and batch size that a system is run with."""

    threads: int
    streams: int = 1  # concurrent batches, which share the threads
    batch_tokens: int | None = None  # None is one sentence at a time


@dataclass(frozen=True)
class System:
    """A model in one runtime, with the decoding settings to time it under."""

    name: str
    model: Backend  # before any conversion
    runtime: str
    library: Library
    decodings: list[Decoding]
    # trained, untrained, or stand-in: a trained model's shape in a runtime that cannot run it.
    weights: str
    load: Callable[[], Backend]  # it is sent to the timing process


@dataclass(frozen=True)
class Sample:
    """The lines of a test set that are timed, by their indices."""

    held_out: HeldOutSet
    indices: list[int]
    is_scored: bool  # false if there are no references

    @classmethod
    def of(cls, held_out: HeldOutSet, models: list[Backend], count: int, is_scored: bool) -> Sample:
        """Take the first `count` lines that are neither blank nor too long for any model."""
        engines = [Engine(model, source_form=held_out.form) for model in models]
        usable = (
            index
            for index, line in enumerate(held_out.sources)
            if all(0 < len(x.encode([line])[0]) <= x.model.source_limit for x in engines)
        )
        if not (indices := list(islice(usable, count))):
            raise UserError("No source line can be timed: each is blank or too long for a model.")
        return cls(held_out, indices, is_scored)

    @property
    def lines(self) -> list[str]:
        """The chosen source lines."""
        return [self.held_out.sources[index] for index in self.indices]


class Stopwatch:
    """Loads one system, and measures its time and memory from text in to text out."""

    def __init__(self, load: Callable[[], Backend], library: str, device: str, form: str) -> None:
        self._load, self._library, self._device, self._form = load, library, device, form
        self._models: dict[tuple[int, int], Backend] = {}

    def seconds(self, lines: list[str], decoding: Decoding, execution: Execution) -> list[float]:
        """Return the seconds for each line or, if batched, one figure for all the lines.

        No GPU synchronisation is needed, because producing text waits for the GPU.
        """
        engine, times = self._engine(execution, "raw"), []
        for group in [lines] if execution.batch_tokens else [[line] for line in lines]:
            started = perf_counter()
            engine.translate(group, decoding)
            times.append(perf_counter() - started)
        return times

    def outputs(self, lines: list[str], decoding: Decoding, execution: Execution) -> list[str]:
        """Translate the lines into the tokenized form that a scorer takes."""
        return [x.text for x in self._engine(execution, "tokenized").translate(lines, decoding)]

    def megabytes(self, lines: list[str], decoding: Decoding, execution: Execution) -> float:
        """Return the memory that loading and translating add: RAM, or on a GPU the card's."""
        import_module(self._library)
        before = self._bytes_in_use()
        self.seconds(lines, decoding, execution)
        return (self._bytes_in_use() - before) / 1e6

    def _bytes_in_use(self) -> int:
        if self._device == "cpu":
            return int(psutil.Process().memory_info().rss)
        # The driver is asked, since torch's own count leaves out CTranslate2's memory.
        free, total = torch.cuda.mem_get_info(self._device)
        return total - free

    def _engine(self, execution: Execution, target_form: str) -> Engine:
        torch.set_num_threads(execution.threads)
        if (key := (execution.threads, execution.streams)) not in self._models:
            loaded = next(iter(self._models.values()), None) or self._load()
            self._models[key] = loaded.with_threads(*key)
        return Engine(self._models[key], execution.batch_tokens, None, self._form, target_form)


class StopwatchProcess(ProcessPoolExecutor):
    """A child process that holds one `Stopwatch`."""

    def __init__(self, stopwatch: Stopwatch) -> None:
        super().__init__(1, get_context("spawn"), _hold, (stopwatch,))

    def call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """Call a method of `Stopwatch` in the child, and return its result."""
        return self.submit(_call, method, *arguments).result()


_held: list[Stopwatch] = []


def _hold(stopwatch: Stopwatch) -> None:
    _held[:] = [stopwatch]


def _call(method: Callable[..., Any], *arguments: Any) -> Any:
    return method(_held[0], *arguments)


@dataclass
class _Measurement:
    """The timings of one system under one decoding setting."""

    system: System
    decoding: Decoding
    process: StopwatchProcess
    megabytes: float
    is_compiled: bool
    unbatched: Execution = field(init=False)
    batched: Execution = field(init=False)
    latencies: list[list[float]] = field(default_factory=list)  # [repeats, sentences]
    batched_seconds: list[float] = field(default_factory=list)

    def seconds(self, lines: list[str], execution: Execution) -> list[float]:
        """Time `lines` after a warm-up, which also brings the weights back into the CPU caches."""
        # Compiled code is slow the first time that it meets each shape.
        warm_up = lines if self.is_compiled else lines[:_WARM_UP]
        self.process.call(Stopwatch.seconds, warm_up, self.decoding, execution)
        return list(self.process.call(Stopwatch.seconds, lines, self.decoding, execution))

    def tune(self, lines: list[str], protocol: Protocol) -> None:
        """Find the fastest threads for single sentences, and streams and size for batches."""
        times: dict[Execution, float] = {}

        def fastest(executions: list[Execution], sample: list[str]) -> Execution:
            for execution in executions:
                if len(executions) > 1 and execution not in times:
                    times[execution] = median(self.seconds(sample, execution))
            return min(executions, key=lambda execution: times.get(execution, 0))

        self.unbatched = fastest(
            [Execution(threads) for threads in protocol.thread_counts], lines[:_TRIAL]
        )
        most, sizes = max(protocol.thread_counts), sorted(protocol.batch_tokens)
        # Batches of one line each start any streams that a model opens only on first use.
        self.seconds(lines[: 2 * most], Execution(most, batch_tokens=1))
        shares = [most // count for count in protocol.thread_counts]
        streams = sorted({most, *shares}) if self.system.library.has_workers else [1]
        shared = fastest(
            [Execution(most, count, sizes[(len(sizes) - 1) // 2]) for count in streams], lines
        )
        self.batched = fastest([replace(shared, batch_tokens=size) for size in sizes], lines)


def measure(
    systems: list[System], sample: Sample, protocol: Protocol, hardware: Hardware
) -> list[dict[str, Any]]:
    """Time every system, and return one row of results for each of its decoding settings."""
    lines, few = sample.lines, sample.lines[: protocol.latency_sentences]
    count = sum(len(system.decodings) for system in systems)
    measurements: list[_Measurement] = []
    with ExitStack() as stack, ProgressBar("Timing", count * (1 + protocol.repeats)) as bar:
        for system in systems:
            stopwatch = Stopwatch(
                system.load, system.library.module, hardware.device, sample.held_out.form
            )
            process = stack.enter_context(StopwatchProcess(stopwatch))
            execution = Execution(max(protocol.thread_counts))
            megabytes = process.call(
                Stopwatch.megabytes, lines[:_TRIAL], system.decodings[0], execution
            )
            for decoding in system.decodings:
                measurement = _Measurement(system, decoding, process, megabytes, hardware.compile)
                measurement.tune(lines, protocol)
                measurements.append(measurement)
                bar.update(len(measurements), "choosing threads and batches")
        for done, measurement in enumerate(measurements * protocol.repeats, count + 1):
            measurement.latencies.append(measurement.seconds(few, measurement.unbatched))
            measurement.batched_seconds += measurement.seconds(lines, measurement.batched)
            bar.update(done)
        return [_row(measurement, sample, hardware.device) for measurement in measurements]


def _row(measurement: _Measurement, sample: Sample, device: str) -> dict[str, Any]:
    system, decoding = measurement.system, measurement.decoding
    milliseconds = 1000 * np.array(measurement.latencies)
    rates = [len(sample.lines) / each for each in measurement.batched_seconds]
    bleu = None
    if system.weights == "trained" and sample.is_scored:
        outputs = measurement.process.call(
            Stopwatch.outputs, sample.lines, decoding, measurement.batched
        )
        scorer = BleuScorer(sample.held_out, system.model.tokenizer.rules)
        bleu = scorer.bleu(outputs, only=sample.indices)
    return {
        "system": system.name,
        "runtime": system.runtime,
        "device": device,
        "weights": system.weights,
        **system.model.declared_search(decoding).recorded(decoding),
        "reranker": None,
        "parameters": system.model.parameter_count(decoding.layers),
        "memory_mb": round(measurement.megabytes),
        "bleu": bleu and bleu.score,
        "bleu_interval": bleu and bleu.interval,
        "signature": bleu and bleu.signature,
        "latency": {
            "median_ms": float(np.median(milliseconds)),
            "p95_ms": float(np.percentile(milliseconds, 95)),
            "median_ms_by_repeat": np.median(milliseconds, 1).tolist(),
            "threads": measurement.unbatched.threads,
        },
        "throughput": {
            "sentences_per_second": median(rates),
            "by_repeat": rates,
            **asdict(measurement.batched),
        },
    }
