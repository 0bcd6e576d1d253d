"""The settings that a search takes, and what it returns."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor

from nat_lightning.errors import checked_flag, require_choice, require_number, require_whole_number

MAX_CANDIDATES = 256
MAX_ITERATIONS = 1000


@dataclass(frozen=True)
class Decoding:
    iterations: int = 1  # decoder passes, T
    length_beam: int = 1  # target lengths tried, m
    layers: int | None = None  # the exit layer; None is the last
    length_candidates: str = "window"  # around the best length, or the "top" m
    kept_scores: str = "recompute"  # of tokens kept between passes; "rewrite" changes the token too
    path: str = "lookahead"  # through a DA-Transformer's graph
    blank_penalty: float = 0.0  # taken from the log-probability of CTC's blank, to lengthen outputs
    remove_repeats: bool = False
    beam: int = 1  # of the autoregressive search
    length_penalty: float = 1.0  # score = log-probability / length ** length_penalty

    def __post_init__(self) -> None:
        require_whole_number("iterations", self.iterations, most=MAX_ITERATIONS)
        require_whole_number("length_beam", self.length_beam, most=MAX_CANDIDATES)
        require_whole_number("beam", self.beam, most=MAX_CANDIDATES)
        if self.layers is not None:
            require_whole_number("layers", self.layers)
        require_choice("length_candidates", self.length_candidates, ("window", "top"))
        require_choice("kept_scores", self.kept_scores, ("recompute", "keep", "rewrite"))
        require_choice("path", self.path, ("greedy", "lookahead", "viterbi"))
        checked_flag("remove_repeats", self.remove_repeats)
        require_number("blank_penalty", self.blank_penalty, -100, 100)
        require_number("length_penalty", self.length_penalty, 0, 10)


@dataclass(frozen=True)
class Hypotheses:
    """Each sentence's candidates, best first. A score of -inf marks an empty slot."""

    tokens: Tensor  # [sentences, candidates, length]; only content ids count
    scores: Tensor  # [sentences, candidates]
    passes: Tensor  # [sentences], decoder passes used

    @classmethod
    def ranked(cls, tokens: Tensor, scores: Tensor, passes: Tensor) -> Hypotheses:
        scores, order = scores.sort(dim=1, descending=True, stable=True)
        return cls(tokens.take_along_dim(order[..., None], 1), scores, passes)
