"""The PyTorch back end of the engine that every command translates through."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from nat_lightning.base.errors import UserError
from nat_lightning.data.batch import pad_sentences
from nat_lightning.inference.backends.onnx import OnnxNetwork
from nat_lightning.inference.compiled import compiled
from nat_lightning.inference.devices import inference_context
from nat_lightning.inference.engine import Candidate, RuntimeEngine, Translation
from nat_lightning.inference.external_model import ExternalModel
from nat_lightning.inference.model import Model
from nat_lightning.inference.plugin_search import torch_search
from nat_lightning.inference.reranking import require_reranker, teacher_scores
from nat_lightning.inference.searches.length_beam import Found
from nat_lightning.layers.network import Network
from nat_lightning.search.decoding import Decoding

__all__ = ["Candidate", "Engine", "Translation"]


@dataclass(frozen=True)
class Engine(RuntimeEngine):
    """A model, with the precision, the batch size and the forms of text that it runs with."""

    model: Model
    reranker: Model | ExternalModel | None = None
    plugin_search: Callable[..., Found] | None = field(default=torch_search, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reranker is not None:
            require_reranker(self.model, self.reranker)

    @property
    def device(self) -> torch.device:
        network = self.model.network
        return torch.device("cpu") if isinstance(network, OnnxNetwork) else network.device

    @property
    def token_budget(self) -> int:
        if self.model.origin is not None:
            return super().token_budget
        return self.batch_tokens or (4096 if self.device.type == "cpu" else 32768)

    def compiled(self) -> Engine:
        """Return the same engine, with its network under torch.compile."""
        return replace(self, model=replace(self.model, network=compiled(self.model.module)))

    def forced_scores(
        self, sources: list[list[int]], targets: list[list[int]]
    ) -> list[list[float]]:
        """Score one batch of ids with the network's `forced_scores`."""
        network = self.model.network
        if not isinstance(network, Network):
            raise UserError("A compiled model can only translate. To score, do not compile it.")
        with inference_context(self.device, self.precision, "Lower batch_tokens."):
            padded = (pad_sentences(side).to(self.device) for side in (sources, targets))
            return network.forced_scores(*padded).tolist()

    def _search(
        self, network: Any, texts: list[str], sources: list[list[int]], decoding: Decoding
    ) -> Found:
        if self.model.origin is not None and self.reranker is None:
            return super()._search(network, texts, sources, decoding)
        advice = "Lower batch_tokens or, in training, data.micro_batch_tokens."
        with inference_context(self.device, self.precision, advice):
            if self.model.origin is not None:
                found = super()._search(network, texts, sources, decoding)
            else:
                source = pad_sentences(sources).to(self.device)
                best = self.model.search(decoding)(network, source, decoding)
                found = Found(best.tokens.tolist(), best.scores.tolist(), best.passes.tolist())
            return found if self.reranker is None else self._reranked(self.reranker, texts, found)

    def _reranked(self, teacher: Model | ExternalModel, texts: list[str], found: Found) -> Found:
        if (count := max(map(len, found.tokens))) == 1:
            return found
        rows = [row for each in found.tokens for row in [*each, *[each[0]] * (count - len(each))]]
        candidates = [self.text_of(row, self.source_form) for row in rows]
        judged = teacher_scores(teacher, texts, candidates, self.source_form).tolist()
        reranked = Found([], [], found.passes)
        for tokens, own, theirs in zip(found.tokens, found.scores, judged, strict=True):
            # An empty slot stays empty.
            scores = [a if a == -math.inf else b for a, b in zip(own, theirs, strict=False)]
            order = sorted(range(len(scores)), key=scores.__getitem__, reverse=True)
            reranked.tokens.append([tokens[index] for index in order])
            reranked.scores.append([scores[index] for index in order])
        return reranked
