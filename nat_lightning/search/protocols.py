"""What a search returns, and what it asks of an eager, compiled or exported network."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from nat_lightning.layers.architecture import Architecture
from nat_lightning.layers.blocks import History
from nat_lightning.layers.network import Memory


@dataclass(frozen=True)
class Hypotheses:
    """Each sentence's candidates, best first. A score of -inf marks an empty slot."""

    tokens: Tensor  # [sentences, candidates, length]; only content ids count
    scores: Tensor  # [sentences, candidates]
    passes: Tensor  # [sentences], decoder passes used

    @classmethod
    def ranked(cls, tokens: Tensor, scores: Tensor, passes: Tensor) -> Hypotheses:
        """Sort each sentence's candidates by their scores."""
        scores, order = scores.sort(dim=1, descending=True, stable=True)
        return cls(tokens.take_along_dim(order[..., None], 1), scores, passes)


class SourceEncoder(Protocol):
    """Encodes a batch of sources. Every search needs this."""

    architecture: Architecture
    repeatable_ids: Tensor  # the tokens whose repeats are never merged: digits and bytes

    def encode(self, source: Tensor, depth: int | None = None) -> Memory:
        """Encode a padded batch, for a decoder that exits at layer `depth`."""


class DistributionReader(SourceEncoder, Protocol):
    """Gives whole distributions, for a search that needs more than the best token."""

    def log_probs(
        self, memory: Memory, tokens: Tensor, depth: int | None = None, **inputs: Tensor
    ) -> Tensor:
        """Return every id's log-probability at every position, [batch, length, ids].

        Ids below `FIRST_CONTENT_ID` are reserved. DisCo also takes `sees`.
        """


class LengthPredictor(SourceEncoder, Protocol):
    """Predicts the target's length from the encoded source."""

    def length_logits(self, memory: Memory) -> Tensor:
        """Score the target's length as an offset from the source's, [sentences, classes]."""


class ParallelDecoder(LengthPredictor, DistributionReader, Protocol):
    """Predicts the masked tokens of a target from its visible ones."""

    def predict(
        self, memory: Memory, tokens: Tensor, wanted: Tensor, depth: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the best tokens and their log-probabilities, shaped like `tokens`.

        Only the positions at which `wanted` is true have a meaning.
        """


class DiscoDecoder(LengthPredictor, DistributionReader, Protocol):
    """Predicts every position from its own subset of the others."""

    def predict(
        self,
        memory: Memory,
        tokens: Tensor,
        wanted: Tensor,
        depth: int | None = None,
        sees: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Predict as `ParallelDecoder` does, where `sees[b, i, j]` shows token j to position i."""


class CtcDecoder(DistributionReader, Protocol):
    """Labels each of its frames with a token or the blank."""

    def predict_frames(
        self, memory: Memory, tokens: Tensor, depth: int | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return each frame's best token, its log-probability, and the blank's log-probability."""


class DagDecoder(DistributionReader, Protocol):
    """Predicts a token at each vertex of a graph, and links to later vertices."""

    def predict_graph(
        self, memory: Memory, masks: Tensor, depth: int | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return each vertex's best token and its log-probability, and links [batch, from, to]."""


class IncrementalDecoder(SourceEncoder, Protocol):
    """Writes one token at a time, from left to right."""

    @property
    def output_weight(self) -> Tensor:
        """The output projection, [tokens, width]."""

    def length_caps(self, source_present: Tensor) -> Tensor:
        """Return the longest output for each sentence, eos included."""

    def step(self, memory: Memory, latest: Tensor, histories: list[History]) -> Tensor:
        """Decode one more token, and extend each layer's history. The states are [batch, width]."""
