"""An export's graphs as a network, with NumPy arrays in and out. docs/deploying.md lists them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nat_lightning.layers.architecture import Architecture
from nat_lightning.runtime.sessions import DECODER_FILE, ENCODER_FILE, ONE_PASS_FILE, Sessions
from nat_lightning.search.registry import FamilySearches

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
    family: FamilySearches
    parameters_by_layer: list[int]
    is_repeatable: Array  # for each id, whether it is a digit or a byte, whose repeats are meant
    sessions: Sessions
    threads: int

    @property
    def depth(self) -> int:
        """The number of decoder layers."""
        return self.architecture.decoder_layers

    @property
    def has_one_pass(self) -> bool:
        """Whether `one_pass` is there. Exports of format version 1 lack it."""
        return ONE_PASS_FILE in self.sessions.files

    def parameter_count(self, depth: int) -> int:
        """Count the parameters used when the decoder exits at layer `depth`."""
        return self.parameters_by_layer[depth - 1]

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
        return outputs
