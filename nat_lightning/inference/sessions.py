"""An export's graphs in ONNX Runtime, with NumPy arrays in and out."""

from __future__ import annotations

import mmap
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nat_lightning.base.errors import UserError, import_extra
from nat_lightning.layers.architecture import Architecture

ONE_PASS_FILE, ENCODER_FILE, DECODER_FILE = "one_pass.onnx", "encoder.onnx", "decoder.onnx"
DISTRIBUTION_FILE = "distributions.onnx"  # only for plug-ins' searches
WEIGHTS_FILE = "weights.bin"  # the external data of them all

SLOWER_FUSIONS = ["SkipLayerNormFusion"]  # five times slower than the two nodes that it replaces
_MEMORY_NAMES = "states", "present", "keys_", "values_", "shortlist"
_WITHOUT_COPY = "session.use_external_initializer_file_buffers_directly"


class Sessions:
    """The sessions of one export. Threads may share it.

    The files are mapped at once, so the folder may be moved, replaced or deleted while in use.
    """

    def __init__(self, folder: Path, names: Collection[str]) -> None:
        self._runtime, self._folder = import_extra("onnxruntime", "export"), folder
        ours = ONE_PASS_FILE, ENCODER_FILE, DECODER_FILE, DISTRIBUTION_FILE, WEIGHTS_FILE
        self.files = {name: _mapped(folder / name) for name in ours if name in names}
        self.opened: dict[tuple[str, int], tuple[Any, list[str]]] = {}
        self._lock = Lock()

    def get(self, name: str, threads: int) -> tuple[Any, list[str]]:
        """Return the session that runs this graph on so many threads, and its inputs' names."""
        if (name, threads) not in self.opened:
            with self._lock:
                if (name, threads) not in self.opened:
                    session = self._open(name, threads)
                    self.opened[name, threads] = session, [x.name for x in session.get_inputs()]
        return self.opened[name, threads]

    def _open(self, name: str, threads: int) -> Any:
        if name == DISTRIBUTION_FILE and name not in self.files:
            raise UserError(
                f"{self._folder} gives only the best tokens, and this search reads distributions. "
                "Export the model again, with the search's plug-in installed or in --config-dir."
            )
        options = self._runtime.SessionOptions()
        options.log_severity_level = 3  # errors
        options.intra_op_num_threads = threads
        # Otherwise an idle graph's threads keep spinning on the cores that another needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # A memory plan is kept for every shape, and few batches have the same one.
        options.enable_mem_pattern = False
        if WEIGHTS_FILE in self.files:
            weights = self.files[WEIGHTS_FILE]
            options.add_session_config_entry(_WITHOUT_COPY, "1")
            options.add_external_initializers_from_files_in_memory(
                [WEIGHTS_FILE], [weights], [len(weights)]
            )
        try:
            return self._runtime.InferenceSession(
                self.files[name][:],
                options,
                ["CPUExecutionProvider"],
                disabled_optimizers=SLOWER_FUSIONS,
            )
        except Exception as fault:  # its errors share no narrower class
            raise UserError(f"ONNX Runtime cannot load {self._folder / name}: {fault}") from None
        finally:
            # The session has repacked most weights, so their pages need not stay in memory.
            for content in self.files.values() if hasattr(mmap, "MADV_DONTNEED") else ():
                content.madvise(mmap.MADV_DONTNEED)


def _mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as stream:
        return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)


Array = NDArray[Any]


class Encoded(list[Array]):
    """The encoder's outputs that the decoder reads: states, present, then keys and values."""

    @property
    def present(self) -> Array:
        """[sentences, source length], false at padding."""
        return self[1]

    def select(self, rows: Array) -> Encoded:
        """Return the memory of these sentences alone."""
        return Encoded(each[rows] for each in self)


@dataclass(frozen=True)
class OnnxNetwork:
    """Runs an export's graphs, each call on `threads` threads."""

    architecture: Architecture
    is_repeatable: Array  # for each id, whether it is a digit or a byte, whose repeats are meant
    sessions: Sessions
    threads: int
    lengths: Array | None = None  # of one batch's targets, in place of the predicted ones

    @property
    def further_inputs(self) -> list[str]:
        """The decoder's inputs after the tokens and the memory."""
        names = self.sessions.get(DECODER_FILE, self.threads)[1][1:]
        return [x for x in names if not x.startswith(_MEMORY_NAMES)]

    @property
    def has_one_pass(self) -> bool:
        """Whether `one_pass` can be used. It predicts its own lengths."""
        return ONE_PASS_FILE in self.sessions.files and self.lengths is None

    def one_pass(self, source: Array, **options: float) -> tuple[Array, Array]:
        """Translate in one call. The tokens and their scores are [sentences, 1, length]."""
        session, _ = self.sessions.get(ONE_PASS_FILE, self.threads)
        feed = {name: np.array([value], np.float32) for name, value in options.items()}
        tokens, scores = session.run(None, {"source": source, **feed})
        return tokens[:, None], scores[:, None]

    def encode(self, source: Array) -> tuple[Encoded, Array | None]:
        """Return the memory of a padded batch, and its length logits if the family has them."""
        outputs = self.run(ENCODER_FILE, source)
        if len(outputs) % 2:  # a memory's arrays come in pairs
            return Encoded(outputs[:-1]), outputs[-1]
        return Encoded(outputs), None

    def decode(self, memory: Encoded, tokens: Array, *inputs: Array) -> list[Array]:
        """Run one pass over `tokens`, [sentences, m, length], with the family's further inputs."""
        return self.run(DECODER_FILE, tokens, *memory, *inputs)

    def run(self, graph: str, *inputs: Array) -> list[Array]:
        """Run one graph, whose inputs are given in its own order."""
        session, names = self.sessions.get(graph, self.threads)
        outputs: list[Array] = session.run(None, dict(zip(names, inputs, strict=True)))
        if graph == ENCODER_FILE and self.lengths is not None:
            classes = outputs[-1].shape[1]
            wanted = self.lengths - outputs[1].sum(1) + classes // 2
            outputs[-1] = -abs(np.arange(classes) - wanted[:, None]).astype(np.float32)
        return outputs
