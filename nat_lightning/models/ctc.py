"""CTC for translation (Libovický and Helcl 2018), and glancing over it (Qian et al. 2021).

The decoder has more frames than the target has tokens, and each frame predicts a token or the
blank. Merging runs and dropping blanks turns a path of frames into a sentence, so

    p(y | x) = Σ over the paths a that give y of Π_t p(a_t | x)
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from nat_lightning.data.batch import Batch, is_content, masked_targets
from nat_lightning.layers.alignment import (
    AlignmentBatch,
    GlanceAlignment,
    symbol_log_probs,
    symbol_logits,
)
from nat_lightning.layers.bigrams import f1_over_frames
from nat_lightning.layers.cross_entropy import log_normalisers, smoothed_cross_entropy
from nat_lightning.layers.ctc_paths import best_path, log_path_sum, next_token_scores
from nat_lightning.layers.length import upsampled_lengths
from nat_lightning.layers.network import Memory
from nat_lightning.layers.readout import put, read_out, take
from nat_lightning.models.families import register_family
from nat_lightning.models.layerglat import wrong_share
from nat_lightning.models.mask_filling import MaskFillingNetwork
from nat_lightning.search.ctc import with_blanks
from nat_lightning.search.decoding import Decoding
from nat_lightning.search.length_beam import without_repeats
from nat_lightning.search.protocols import CtcDecoder
from nat_lightning.text.vocabulary import BLANK, MASK, PAD


@register_family("ctc")
class CtcNetwork(MaskFillingNetwork):
    """A decoder over `upsample` frames for each source token."""

    switches = ("feedback", "causal_attention", "upsample")
    decoder = CtcDecoder
    searches = ("ctc",)
    can_glance = repeats_need_room = True
    first_output = BLANK
    graph_outputs = ("best", "scores", "blanks")

    @property
    def floats_per_position_pair(self) -> int:
        # Each scored layer keeps a few tables of frames by target tokens, or by frames for bigrams.
        return 4 * (self.depth if self.has_feedback else 1)

    def predict_frames(
        self, memory: Memory, tokens: Tensor, depth: int | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return each frame's best token, its log-probability, and the blank's log-probability."""
        return self._read_frames(self.decode(memory, tokens, depth), tokens)

    def _read_frames(self, states: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        weight = self.output_weight
        best, scores = read_out(states, weight, (tokens == MASK) | is_content(tokens))
        # Two log-probabilities differ as their logits do.
        return best, scores, scores + (states * (weight[BLANK] - weight[best])).sum(-1)

    def read_layer(
        self, states: Tensor, tokens: Tensor, memory: Memory, decoding: Decoding
    ) -> tuple[Tensor, Tensor]:
        best, scores = with_blanks(*self._read_frames(states, tokens), decoding.blank_penalty)
        return torch.where(self.rewritten(tokens, decoding), best, tokens), scores

    def rewritten(self, tokens: Tensor, decoding: Decoding) -> Tensor:
        return (tokens == MASK) | is_content(tokens)

    def written(self, filled: Tensor, decoding: Decoding) -> Tensor:
        return without_repeats(filled, torch.zeros_like(filled))[0]

    def forced_scores(self, source: Tensor, targets: Tensor) -> Tensor:
        """Return each token's log-probability after those before it, summed over all paths."""
        masks = masked_targets(upsampled_lengths(self.architecture, (source != PAD).sum(1)))
        states, following = self.decode(self.encode(source), masks), self.following_tokens(targets)
        log_probs = symbol_log_probs(self, states, F.pad(following, (1, 0), value=BLANK))
        return next_token_scores(log_probs, masks == MASK, following)

    def glance_alignments(
        self, memory: Memory, batch: Batch
    ) -> tuple[Tensor, list[GlanceAlignment]]:
        frames = AlignmentBatch.of(self, batch)
        layers = self.layer_states(memory, frames.masks)
        return frames.masks, [align_glance(self, self.norm(each), frames) for each in layers]


def normaliser_loss(
    network: CtcNetwork, states: Tensor, frames: AlignmentBatch, smoothing: float
) -> tuple[Tensor, Tensor]:
    """Return the first term of -log p(y | x) = Σ normalisers - log Σ paths, and the best symbols.

    Its gradient does not depend on the alignment, so each chunk of full logits is needed only once.
    """
    return smoothed_cross_entropy(
        take(states, frames.positions), network.output_weight, None, smoothing, BLANK
    )


def path_loss(
    network: CtcNetwork, layers: list[Tensor], frames: AlignmentBatch, smoothing: float
) -> Tensor:
    """Compute the second term, -log Σ paths, as a mean over the layers with these outputs.

    The layers go through torch's CTC together, since on a GPU each call waits for it six times.
    """
    count, (lengths, tokens) = len(layers), frames.on_host
    logits = torch.cat([_frame_logits(network, states, frames) for states in layers])
    paths = log_path_sum(logits, frames.target.repeat(count, 1), lengths * count, tokens * count)
    return -(1 - smoothing) * (paths.view(count, -1).mean(0) * (frames.tokens > 0)).sum()


def bigram_loss(
    network: CtcNetwork, states: Tensor, frames: AlignmentBatch
) -> tuple[Tensor, Tensor]:
    """Return 1 - the expected bigram F1, summed over target tokens, and the best symbols."""
    found, best = log_normalisers(take(states, frames.positions), network.output_weight, BLANK)
    normalisers = put(found.new_zeros(frames.masks.shape), frames.positions, found)[:, 1:-1, None]
    is_frame = frames.scored[:, 1:-1]
    log_probs = (_frame_logits(network, states, frames) - normalisers) * is_frame[..., None]
    with torch.autocast(states.device.type, enabled=False):
        f1 = f1_over_frames(log_probs, is_frame, frames.target)
    return ((1 - f1) * frames.tokens).sum(), best


def align_glance(network: CtcNetwork, states: Tensor, frames: AlignmentBatch) -> GlanceAlignment:
    """Compare a glance with the target's best path. A revealed blank shows the next token."""
    logits = _frame_logits(network, states, frames)
    path = F.pad(best_path(logits, frames.target, frames.counts, frames.tokens), (1, 1))
    following = frames.target.gather(1, path // 2)
    shown = torch.where(frames.scored & is_content(following), following, frames.masks)
    aligned = torch.where(path % 2 == 1, shown, frames.masks)
    predicted = network.argmax_feed(frames.masks, frames.positions)(states)
    return GlanceAlignment(aligned, shown, wrong_share(predicted, aligned, frames.scored))


def _frame_logits(network: CtcNetwork, states: Tensor, frames: AlignmentBatch) -> Tensor:
    """Compute the blank's logit and then each target token's, [batch, frames, 1 + tokens]."""
    return symbol_logits(network, states[:, 1:-1], F.pad(frames.target, (1, 0), value=BLANK))
