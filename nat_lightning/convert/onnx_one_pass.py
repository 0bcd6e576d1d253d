"""The two steps around the decoder that make a pass one call: its masks, and its choice of tokens.

They are traced from the functions that the searches use, and joined to the encoder's graph and the
decoder's by the names of their inputs and outputs.
"""

from types import SimpleNamespace
from typing import cast

import torch
from torch import Tensor, nn

from nat_lightning.data.batch import masked_targets
from nat_lightning.layers.architecture import Architecture
from nat_lightning.layers.network import Memory
from nat_lightning.search.ctc import with_blanks
from nat_lightning.search.dag import walked_vertices
from nat_lightning.search.decoding import Decoding
from nat_lightning.search.length_beam import candidate_lengths
from nat_lightning.search.protocols import SourceEncoder
from nat_lightning.text.vocabulary import MASK, PAD


class FirstInput(nn.Module):
    """Gives masks of the likeliest length, and further inputs that show no token to any other."""

    def __init__(self, config: Architecture, further_inputs: int) -> None:
        super().__init__()
        self.config, self.further_inputs, self.decoding = config, further_inputs, Decoding()

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        present, length_logits = inputs[0], inputs[-1]
        network = SimpleNamespace(architecture=self.config, length_logits=lambda _: length_logits)
        memory = Memory(present, present, [])
        lengths = candidate_lengths(cast(SourceEncoder, network), memory, self.decoding)
        longest = cast(int, lengths.max().item())
        torch._check(longest > 2)
        masks = masked_targets(lengths, longest)[:, None]
        blind = (masks.new_zeros(*masks.shape, longest).bool() for _ in range(self.further_inputs))
        return [masks, *blind]


class BestTokens(nn.Module):
    """Puts the best token at each mask. It gives [sentences, length] tokens and scores."""

    inputs: tuple[str, ...] = ("tokens", "best", "scores")

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.config = config

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        masks, best, scores = inputs
        is_masked = masks == MASK
        is_scored = masks != PAD if self.config.scored_ends else is_masked
        filled = torch.where(is_masked, best, masks), torch.where(is_scored, scores, 0)
        return [each.squeeze(1) for each in filled]


class BestFrames(BestTokens):
    """Labels each of CTC's frames with its best token or the blank."""

    inputs = (*BestTokens.inputs, "blanks", "blank_penalty")

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        return super().forward(inputs[0], *with_blanks(*inputs[1:]))


class BestPath(BestTokens):
    """Gives the tokens along a graph's greedy or lookahead path, and then padding."""

    inputs = (*BestTokens.inputs, "links", "lookahead")

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        (tokens, scores), (links, lookahead) = super().forward(*inputs[:3]), inputs[3:]
        last = (tokens != PAD).sum(1) - 1
        steps = links + (scores * lookahead)[:, None]
        path = walked_vertices(steps, last, self.config.max_positions)
        order = torch.arange(tokens.size(1))
        path = path.index_select(1, order)
        is_past_end = order > (path < last[:, None]).sum(1, keepdim=True)
        return [tokens.gather(1, path).masked_fill(is_past_end, PAD), scores.gather(1, path)]


# By the protocol that a family answers. A family with a protocol of its own has no one-pass graph.
LAST_STEPS: dict[str, type[BestTokens]] = {
    "ParallelDecoder": BestTokens,
    "DiscoDecoder": BestTokens,
    "CtcDecoder": BestFrames,
    "DagDecoder": BestPath,
}
