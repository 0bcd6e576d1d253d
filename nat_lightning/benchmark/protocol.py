"""Tunes each system's threads and batch size, and then times the systems in turn, repeatedly."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from statistics import median
from typing import Any

import numpy as np

from nat_lightning.base.errors import UserError
from nat_lightning.base.terminal import ProgressBar
from nat_lightning.benchmark.settings import Protocol
from nat_lightning.benchmark.stopwatch import Execution, Hardware, Stopwatch, StopwatchProcess
from nat_lightning.benchmark.systems import ExternalSystem, System
from nat_lightning.data.held_out import HeldOutSet
from nat_lightning.evaluation.scorer import BleuScorer
from nat_lightning.evaluation.scores import Bleu
from nat_lightning.inference.folder import is_export
from nat_lightning.inference.model import Model
from nat_lightning.search.decoding import Decoding
from nat_lightning.text.words import WordRules


@dataclass(frozen=True)
class Sample:
    """The lines of a test set that are timed, by their indices."""

    held_out: HeldOutSet
    indices: list[int]
    is_scored: bool  # false if there are no references

    @classmethod
    def of(cls, held_out: HeldOutSet, models: list[Model], count: int, is_scored: bool) -> Sample:
        """Take the first `count` lines that are neither blank nor too long for any model."""

        def fits(line: str, model: Model) -> bool:
            (ids,) = model.tokenizer.encode([line], "source", held_out.form)
            return 0 < len(ids) <= model.source_limit

        usable = (
            index
            for index, line in enumerate(held_out.sources)
            if line.strip() and all(fits(line, model) for model in models)
        )
        if not (indices := list(islice(usable, count))):
            raise UserError("No source line can be timed: each is blank or too long for a model.")
        return cls(held_out, indices, is_scored)

    @property
    def lines(self) -> list[str]:
        """The chosen source lines."""
        return [self.held_out.sources[index] for index in self.indices]

    @property
    def form(self) -> str:
        """How the lines are written: raw, tokenized or segmented."""
        return self.held_out.form

    def bleu(self, outputs: list[str], rules: WordRules) -> Bleu:
        """Score a system's translations of the chosen lines."""
        return BleuScorer(self.held_out, rules).bleu(outputs, only=self.indices)


_WARM_UP, _TRIAL = 5, 20  # sentences for a warm-up, and for trying a number of threads


@dataclass
class _Measurement:
    """The timings of one system under one decoding setting."""

    system: System | ExternalSystem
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
        if is_export(self.system.files.model):  # it opens its streams on first use
            self.seconds(lines, Execution(most, 1, sizes[0]))
        # CTranslate2 tries each way to share the threads among workers. An export chooses.
        shares = [most // count for count in protocol.thread_counts]
        streams = sorted({most, *shares}) if self.system.files.converted else [1]
        shared = fastest(
            [Execution(most, count, sizes[(len(sizes) - 1) // 2]) for count in streams], lines
        )
        self.batched = fastest([replace(shared, batch_tokens=size) for size in sizes], lines)


def measure(
    systems: list[System | ExternalSystem], sample: Sample, protocol: Protocol, hardware: Hardware
) -> list[dict[str, Any]]:
    """Time every system, and return one row of results for each of its decoding settings."""
    lines, few = sample.lines, sample.lines[: protocol.latency_sentences]
    count = sum(len(system.decodings) for system in systems)
    measurements: list[_Measurement] = []
    with ExitStack() as stack, ProgressBar("Timing", count * (1 + protocol.repeats)) as bar:
        for system in systems:
            process = stack.enter_context(StopwatchProcess(system.files, hardware, sample.form))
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
        bleu = sample.bleu(outputs, system.rules)
    return {
        "system": system.name,
        "runtime": system.runtime,
        "device": device,
        "weights": system.weights,
        **system.described(decoding),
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
