"""The autoregressive Transformer (Vaswani et al. 2017): our teacher, and the baseline for speed."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from nat_lightning.data.batch import content_ids, pad_sentences
from nat_lightning.layers.blocks import History
from nat_lightning.layers.network import LayerOutput, Memory, Network, PositionOutputs
from nat_lightning.layers.readout import token_log_probs
from nat_lightning.models.families import register_family
from nat_lightning.search.decoding import Decoding
from nat_lightning.search.protocols import IncrementalDecoder
from nat_lightning.search.registry import Search
from nat_lightning.text.vocabulary import BOS, EOS, PAD


@register_family("autoregressive")
class AutoregressiveNetwork(Network):
    """A decoder that predicts each token from those before it."""

    decoder = IncrementalDecoder
    searches = ("beam",)
    runtime = "ctranslate2"
    # A search generates at most this many tokens for each of the source's, plus a margin.
    tokens_per_source_token, length_margin = 2, 10

    def length_caps(self, source_present: Tensor) -> Tensor:
        """Return each sentence's longest output, eos included. It does not depend on the batch."""
        caps = self.tokens_per_source_token * source_present.sum(1) + self.length_margin
        return caps.clamp(self.architecture.least_length_cap, self.architecture.max_positions - 1)

    def decode(self, memory: Memory, tokens: Tensor) -> Tensor:
        """Return the states [batch, length, width], each of which predicts the following token."""
        length = tokens.size(1)
        causal = torch.ones(1, 1, length, length, dtype=torch.bool, device=tokens.device).tril()
        return self._run(memory, tokens, causal, [None] * self.depth)

    def step(
        self,
        memory: Memory,
        latest: Tensor,
        histories: list[History],
        visible: Tensor | None = None,
    ) -> Tensor:
        """Decode one more token, and extend each layer's history. The states are [batch, width]."""
        return self._run(memory, latest[:, None], visible, histories)[:, 0]

    def _run(
        self,
        memory: Memory,
        tokens: Tensor,
        visible: Tensor | None,
        histories: Sequence[History | None],
    ) -> Tensor:
        start = 0 if histories[0] is None else histories[0].start
        if self.architecture.starts_from_eos:
            tokens = tokens.masked_fill(tokens == BOS, EOS)
        states = self.positions(self.embed(tokens), start)
        for layer, source, history in zip(self.layers, memory.projected, histories, strict=True):
            states = layer(states, visible, source, memory.visible, history=history)
        output: Tensor = self.norm(states)
        return output

    def forced_scores(self, source: Tensor, targets: Tensor) -> Tensor:
        """Return each target token's log-probability after bos. Consecutive rows share a source."""
        following, with_mask = self.following_tokens(targets), self.architecture.mask_in_softmax
        states = self.decode(self.encode(source), targets[:, :-1])
        return token_log_probs(states, self.output_weight, following, with_mask)

    def trace(self, search: Search, source: Tensor, decoding: Decoding) -> list[LayerOutput]:
        """Trace the search's result as one pass of the last layer."""
        (row,) = target = self._best_target(search, source, decoding)
        scores = torch.nn.functional.pad(self.forced_scores(source, target)[0], (1, 0))
        return [LayerOutput(1, self.depth, row != PAD, row, scores, row.tolist())]

    def replay(
        self, search: Search, source: Tensor, decoding: Decoding
    ) -> Callable[[], PositionOutputs]:
        target = self._best_target(search, source, decoding)

        def teacher_force() -> PositionOutputs:
            self.decode(self.encode(source), target)
            # A token is written by the position before it.
            writers = (torch.arange(target.size(1)) - 1).clamp(min=0)
            return PositionOutputs(target[0].tolist(), writers=writers)

        return teacher_force

    def _best_target(self, search: Search, source: Tensor, decoding: Decoding) -> Tensor:
        best = content_ids(search(self, source, decoding).tokens[0, 0].tolist())
        return pad_sentences([best]).to(source.device)

    def keep_source_length(self) -> None:
        """Cap the output at the source's length. A model folder does not store this."""
        self.tokens_per_source_token, self.length_margin = 1, -1  # the source has a bos
