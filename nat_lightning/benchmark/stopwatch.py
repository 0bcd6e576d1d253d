"""Times one system. Each has a process of its own, so that none shares memory or thread pools."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from importlib import import_module
from multiprocessing import get_context
from time import perf_counter
from typing import Any

import psutil
import torch

from nat_lightning.base.errors import UserError
from nat_lightning.benchmark.systems import ModelFiles
from nat_lightning.convert.to_ctranslate2 import ConvertedTeacher
from nat_lightning.inference.backends.pytorch import Engine
from nat_lightning.inference.devices import choose_device
from nat_lightning.inference.external import ctranslate2_folder
from nat_lightning.inference.external_model import ExternalModel
from nat_lightning.inference.folder import is_export
from nat_lightning.inference.loading import load_engine
from nat_lightning.search.decoding import Decoding

Translate = Callable[[list[str]], list[str]]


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
    streams: int = 1  # concurrent batches, which share the threads; CTranslate2 only
    batch_tokens: int | None = None  # None is one sentence at a time


class Stopwatch:
    """Loads one system, and measures its time and memory from text in to text out."""

    def __init__(self, files: ModelFiles, hardware: Hardware, source_form: str) -> None:
        self._files, self._hardware, self._form = files, hardware, source_form
        self._engines: dict[int, Engine] = {}
        self._converted: dict[tuple[int, int], ConvertedTeacher] = {}

    def seconds(self, lines: list[str], decoding: Decoding, execution: Execution) -> list[float]:
        """Return the seconds for each line or, if batched, one figure for all the lines.

        No GPU synchronisation is needed, because producing text waits for the GPU.
        """
        translate, times = self._translator(decoding, execution), []
        for group in [lines] if execution.batch_tokens else [[line] for line in lines]:
            started = perf_counter()
            translate(group)
            times.append(perf_counter() - started)
        return times

    def outputs(self, lines: list[str], decoding: Decoding, execution: Execution) -> list[str]:
        """Translate the lines into the tokenized form that a scorer takes."""
        return self._translator(decoding, execution, "tokenized")(lines)

    def megabytes(self, lines: list[str], decoding: Decoding, execution: Execution) -> float:
        """Return the memory that loading and translating add: RAM, or on a GPU the card's."""
        if self._files.converted:
            self._engine(execution.threads)  # only its tokenizer is needed
            import_module("ctranslate2")
        elif is_export(self._files.model):
            import_module("onnxruntime")
        before = self._bytes_in_use()
        try:
            self.seconds(lines, decoding, execution)
        except RuntimeError as fault:
            if self._files.converted and "cublas" in str(fault):
                raise UserError(
                    f"CTranslate2 cannot use the GPU: {fault}. It needs CUDA 12's cuBLAS, which "
                    "torch's cu126 build brings and its CUDA 13 builds do not. Install that build, "
                    "or use runtime=pytorch or device=cpu."
                ) from None
            raise
        return (self._bytes_in_use() - before) / 1e6

    def _bytes_in_use(self) -> int:
        if self._hardware.device == "cpu":
            return int(psutil.Process().memory_info().rss)
        # The driver is asked, since torch's own count leaves out CTranslate2's memory.
        free, total = torch.cuda.mem_get_info(self._hardware.device)
        return total - free

    def _engine(self, threads: int) -> Engine:
        torch.set_num_threads(threads)
        files, hardware = self._files, self._hardware
        if files.converted or is_export(files.model):
            hardware = Hardware("cpu", "fp32", False)
        key = threads if is_export(files.model) else 0  # an export's threads are fixed
        if key not in self._engines:
            engine = self._engines[key] = load_engine(
                files.model, hardware.device, hardware.precision, text=self._form
            )
            if files.forces_lengths and engine.model.origin is None:
                engine.model.module.keep_source_length()
            if hardware.compile:
                self._engines[key] = engine.compiled()
        return self._engines[key]

    def _translator(self, decoding: Decoding, execution: Execution, form: str = "raw") -> Translate:
        engine = replace(
            self._engine(execution.threads), batch_tokens=execution.batch_tokens, target_form=form
        )
        if self._files.converted is None:
            return lambda lines: [each.text for each in engine.translate(lines, decoding)]
        key = execution.threads, execution.streams
        if key not in self._converted:
            device = choose_device(self._hardware.device)
            self._converted[key] = ConvertedTeacher(self._files.converted, *key, device)
        teacher, forced = self._converted[key], self._files.forces_lengths
        return lambda lines: teacher.translate(engine, lines, decoding, forced)


class ExternalStopwatch(Stopwatch):
    """Times a Hugging Face or CTranslate2 model."""

    def __init__(self, files: ModelFiles, hardware: Hardware, source_form: str) -> None:
        super().__init__(files, hardware, source_form)
        self._models: dict[int, ExternalModel] = {}

    def megabytes(self, lines: list[str], decoding: Decoding, execution: Execution) -> float:
        is_converted = ctranslate2_folder(self._files.model) is not None
        import_module("ctranslate2" if is_converted else "transformers.modeling_utils")
        return super().megabytes(lines, decoding, execution)

    def _translator(self, decoding: Decoding, execution: Execution, form: str = "raw") -> Translate:
        assert self._files.external is not None
        torch.set_num_threads(execution.threads)
        # CTranslate2 fixes its threads when it loads.
        is_converted = ctranslate2_folder(self._files.model) is not None
        key = execution.threads if is_converted else 0
        if key not in self._models:
            # CTranslate2 runs as it was saved, and T5 must be left to avoid fp16.
            precision = "auto" if is_converted else self._hardware.precision.replace("fp16", "auto")
            self._models[key] = self._files.external.open(self._hardware.device, precision)
        model = self._models[key]
        model.batch_tokens = execution.batch_tokens or model.batch_tokens
        return lambda lines: model.translate(lines, decoding)


class StopwatchProcess(ProcessPoolExecutor):
    """A child process that holds one `Stopwatch`."""

    def __init__(self, files: ModelFiles, hardware: Hardware, source_form: str) -> None:
        super().__init__(1, get_context("spawn"), _create, (files, hardware, source_form))

    def call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """Call a method of `Stopwatch` in the child, and return its result."""
        return self.submit(_call, method, *arguments).result()


_process_stopwatch: list[Stopwatch] = []


def _create(files: ModelFiles, *arguments: Any) -> None:
    kind = Stopwatch if files.external is None else ExternalStopwatch
    _process_stopwatch.append(kind(files, *arguments))


def _call(method: Callable[..., Any], *arguments: Any) -> Any:
    return getattr(_process_stopwatch[0], method.__name__)(*arguments)
