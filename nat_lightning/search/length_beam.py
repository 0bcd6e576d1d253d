"""The length beam: decode several lengths, merge accidental repeats, and rank the sentences."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from nat_lightning.base.errors import UserError
from nat_lightning.data.batch import is_content, masked_targets
from nat_lightning.layers.architecture import MIN_LENGTH
from nat_lightning.layers.length import class_to_length, upsampled_lengths
from nat_lightning.layers.network import Memory
from nat_lightning.search.decoding import Decoding
from nat_lightning.search.protocols import Hypotheses, LengthPredictor, SourceEncoder
from nat_lightning.text.vocabulary import PAD

# Target positions in a group: enough for a CPU's matrix products to run at full speed.
_GROUP_POSITIONS = 512


class Filled(NamedTuple):
    """Decoded targets. Each sentence has m consecutive rows, one for each length."""

    tokens: Tensor  # [sentences * m, length]
    scores: Tensor  # the tokens' log-probabilities; 0 at bos, eos and padding
    passes: Tensor | int  # decoder passes used: [sentences], or one number for all


def search_lengths(
    network: SourceEncoder,
    source: Tensor,
    decoding: Decoding,
    fill: Callable[[Memory, Tensor], Filled],
) -> Hypotheses:
    """Encode the sources, choose their target lengths, `fill` those masks and rank the results.

    Sources of one length have targets of many, so a CPU regroups them and skips the padding.
    """
    memory = network.encode(source, decoding.layers)
    lengths = candidate_lengths(network, memory, decoding)
    group_count = min(len(source), int(lengths.sum()) // _GROUP_POSITIONS) if source.is_cpu else 1
    rank = partial(_ranked, repeatable=network.repeatable_ids, decoding=decoding)
    fill = partial(_checked_fill, fill)
    if group_count <= 1:
        return rank(fill(memory, masked_targets(lengths)), source)
    order, longest = lengths.amax(1).argsort(stable=True), int(lengths.max())
    groups = [
        rank(fill(memory.select(rows), masked_targets(lengths[rows])), source[rows])
        for rows in order.tensor_split(group_count)
    ]
    tokens = [F.pad(each.tokens, (0, longest - each.tokens.size(2)), value=PAD) for each in groups]
    columns = tokens, [each.scores for each in groups], [each.passes for each in groups]
    return Hypotheses(*(torch.cat(column)[order.argsort()] for column in columns))


def candidate_lengths(network: SourceEncoder, memory: Memory, decoding: Decoding) -> Tensor:
    """Choose the decoder's lengths, [sentences, m], counting bos and eos."""
    if network.architecture.upsample is not None:
        return upsampled_lengths(network.architecture, memory.present.sum(1, keepdim=True))
    logits, count = cast(LengthPredictor, network).length_logits(memory), decoding.length_beam
    if decoding.length_candidates == "top":
        classes = logits.topk(count).indices
    else:
        window = torch.arange(count, device=logits.device) - count // 2
        classes = logits.argmax(-1, keepdim=True) + window
    lengths = class_to_length(classes, memory.present.sum(1, keepdim=True))
    return lengths.clamp(MIN_LENGTH, network.architecture.max_positions)


def sentence_scores(tokens: Tensor, token_scores: Tensor, length_penalty: float) -> Tensor:
    """Score rows by log-probability / length ^ penalty. bos and eos count only in the length."""
    scores: Tensor = token_scores.sum(-1) / (tokens != PAD).sum(-1) ** length_penalty
    return scores


def _checked_fill(
    fill: Callable[[Memory, Tensor], Filled], memory: Memory, masks: Tensor
) -> Filled:
    """Call `fill`, and refuse a result whose shapes would broadcast into wrong scores."""
    filled = fill(memory, masks)
    tokens, scores = [*filled[0].shape], [*filled[1].shape]
    if tokens[:-1] != [len(masks)] or scores != tokens:
        raise UserError(
            "A search's fill function must return Filled(tokens, scores, passes), with tokens and "
            f"scores of the shape [{len(masks)}, length]. Their shapes are {tokens} and {scores}."
        )
    return filled


def _ranked(filled: Filled, source: Tensor, repeatable: Tensor, decoding: Decoding) -> Hypotheses:
    """Score each sentence's m rows, and sort them."""
    tokens, token_scores, passes = filled
    if decoding.remove_repeats:
        meant = meant_repeats(tokens, token_scores, source, repeatable)
        tokens, token_scores = without_repeats(tokens, token_scores, meant)
    scores = sentence_scores(tokens, token_scores, decoding.length_penalty)
    if isinstance(passes, int):
        passes = torch.full((len(source),), passes, device=tokens.device)
    by_sentence = tokens.unflatten(0, (len(source), -1))
    return Hypotheses.ranked(by_sentence, scores.view(len(source), -1), passes)


def is_repeat(tokens: Tensor) -> Tensor:
    """Mark the content positions that hold the same token as the one before."""
    return (tokens == tokens.roll(1, -1)) & is_content(tokens)


def doubled_words(source: Tensor, repeatable: Tensor) -> Tensor:
    """Count each source's repeats of a token that is not among the `repeatable`, [sentences, 1]."""
    return (is_repeat(source) & ~torch.isin(source, repeatable)).sum(1, keepdim=True)


def meant_repeats(tokens: Tensor, scores: Tensor, source: Tensor, repeatable: Tensor) -> Tensor:
    """Mark the repeats that must stay. Consecutive rows of `tokens` may share a row of `source`.

    A `repeatable` token, a digit or a byte, is always meant. So is one of the other repeats, the
    surest, for each token that the source itself repeats, as in "very very".
    """
    repeatable = repeatable.to(tokens.device)
    is_repeatable = torch.isin(tokens, repeatable)
    allowed = doubled_words(source, repeatable).repeat_interleave(len(tokens) // len(source), 0)
    sureness = torch.minimum(scores, scores.roll(1, -1))
    sureness = sureness.masked_fill(is_repeatable | ~is_repeat(tokens), -torch.inf)
    ranks = sureness.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
    return is_repeatable | (ranks < allowed)


def without_repeats(
    tokens: Tensor, token_scores: Tensor, meant: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Merge each run of one token into its first position, which takes the run's best score.

    The other positions become padding, unless they are `meant`.
    """
    repeats = is_repeat(tokens) if meant is None else is_repeat(tokens) & ~meant
    runs = (~repeats).cumsum(-1) - 1
    best = torch.zeros_like(token_scores).scatter_reduce(
        -1, runs, token_scores, "amax", include_self=False
    )
    return tokens.masked_fill(repeats, PAD), best.gather(-1, runs).masked_fill(repeats, 0)
