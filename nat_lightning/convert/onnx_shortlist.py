"""The graphs of an export that has a lexical shortlist.

The encoder lists each sentence's ids, and they reach the decoder as the memory's last two tensors.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nat_lightning.data.shortlist import Shortlist
from nat_lightning.inference.graphs import (
    DecoderGraph,
    EncoderGraph,
    best_content_tokens,
    reserved_outputs,
)
from nat_lightning.layers.network import Network
from nat_lightning.text.vocabulary import PAD

SHORTLIST_NAMES = ["shortlist", "shortlist_bias"]
_NEVER = -1e4  # added to the logit of padding, and of an id that is listed already


class ShortlistEncoderGraph(EncoderGraph):
    """Also gives each sentence's own ids and the bias of their logits, both [sentences, listed]."""

    def __init__(self, network: Network, shortlist: Shortlist) -> None:
        super().__init__(network)
        self.by_source = nn.Buffer(torch.from_numpy(shortlist.by_source))
        self.outputs = len(network.output_weight)

    def forward(self, source: Tensor, depth: int | None = None) -> list[Tensor]:
        # The last position is eos or padding, which have no translations.
        ids = F.embedding(source[:, :-1], self.by_source).flatten(1).long()
        places = torch.arange(ids.size(1), dtype=torch.int32).expand_as(ids)
        one_place = places.new_zeros(ids.size(0), self.outputs).scatter(1, ids, places)
        bias = torch.where((one_place.gather(1, ids) == places) & (ids != PAD), 0.0, _NEVER)
        outputs = super().forward(source, depth)
        end = len(outputs) - self.network.predicts_length
        return [*outputs[:end], ids, bias, *outputs[end:]]


class ShortlistDecoderGraph(DecoderGraph):
    """One pass in which every read-out is over the common ids and the sentence's own."""

    def __init__(self, network: Network, shortlist: Shortlist) -> None:
        super().__init__(network, None)
        self.common = nn.Buffer(torch.from_numpy(shortlist.common).long())
        self.projection = nn.Linear(1, 1, bias=False, device="meta")
        self.projection.weight = nn.Parameter(network.output_weight.detach()[self.common])

    def forward(self, tokens: Tensor, memory: list[Tensor], *inputs: Tensor) -> list[Tensor]:
        *memory, own, bias = memory
        weight = self.network.output_table(own)

        def logits(states: Tensor) -> Tensor:
            by_sentence = states.reshape(own.size(0), -1, states.size(-1))
            of_own = by_sentence @ weight.mT + bias[:, None]
            return torch.cat([self.projection(by_sentence), of_own], -1)

        ids = torch.cat([self.common.expand(own.size(0), -1), own], 1)
        readout = _ShortlistReadout(ids, logits, self.network)
        return self.one_pass(tokens, memory, readout, *inputs)


@dataclass(frozen=True)
class _ShortlistReadout:
    ids: Tensor  # [sentences, listed]; the reserved ids stand at their own places
    logits: Callable[[Tensor], Tensor]  # [sentences, the positions of all its candidates, listed]
    network: Network

    def __call__(self, states: Tensor) -> list[Tensor]:
        reserved, config = reserved_outputs(self.network), self.network.architecture
        places, *scores = best_content_tokens(self.logits(states), reserved, config.mask_in_softmax)
        return [each.view(states.shape[:2]) for each in (self.ids.gather(1, places), *scores)]

    def guesser(self) -> Callable[[Tensor], Tensor]:
        def guess(states: Tensor) -> Tensor:
            first = self.network.first_output
            places = self.logits(states)[..., first:].argmax(-1) + first
            return self.ids.gather(1, places).view(states.shape[:2])

        return guess
