"""CTC decoding: label every frame, merge runs of one token, and drop the blanks."""

from dataclasses import replace

import torch
from torch import Tensor

from nat_lightning.layers.network import Memory
from nat_lightning.search.decoding import BUILT_IN, Decoding
from nat_lightning.search.length_beam import Filled, search_lengths, without_repeats
from nat_lightning.search.mask_predict import refine
from nat_lightning.search.protocols import CtcDecoder, Hypotheses
from nat_lightning.search.registry import implements
from nat_lightning.text.vocabulary import BLANK


@implements(BUILT_IN["ctc"])
def ctc_search(network: CtcDecoder, source: Tensor, decoding: Decoding) -> Hypotheses:
    """Take each frame's best label. Further passes are mask-predict over the frames."""

    def predict(
        memory: Memory, tokens: Tensor, _: Tensor, depth: int | None
    ) -> tuple[Tensor, Tensor]:
        return with_blanks(*network.predict_frames(memory, tokens, depth), decoding.blank_penalty)

    def fill(memory: Memory, masks: Tensor) -> Filled:
        # CTC's loss scores revealed frames too, so every pass rewrites them all.
        frames = refine(predict, replace(decoding, kept_scores="rewrite"), memory, masks)
        return Filled(*without_repeats(frames.tokens, frames.scores), frames.passes)

    return search_lengths(network, source, decoding, fill)


def with_blanks(
    best: Tensor, scores: Tensor, blanks: Tensor, penalty: float | Tensor
) -> tuple[Tensor, Tensor]:
    """Label and score each frame: the blank where, less `penalty`, it beats the best token."""
    is_blank = blanks - penalty >= scores
    return best.masked_fill(is_blank, BLANK), torch.where(is_blank, blanks, scores)
