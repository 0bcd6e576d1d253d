"""The settings of a search."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field
from typing import Any, Literal

from nat_lightning.base.settings import setting, settings, settings_of

MAX_CANDIDATES = 256
MAX_ITERATIONS = 1000


@settings()
class Decoding:
    """The settings that our searches share, and in `options` those of a plug-in's search."""

    iterations: int = setting(1, "Decoder passes, T.", ge=1, le=MAX_ITERATIONS)
    length_beam: int = setting(1, "Target lengths to try, m.", ge=1, le=MAX_CANDIDATES)
    layers: int | None = setting(None, "The decoder layer to exit at; by default the last.", ge=1)
    length_candidates: Literal["window", "top"] = setting(
        "window", "Whether the m lengths lie around the likeliest, or are the m likeliest."
    )
    kept_scores: Literal["recompute", "keep", "rewrite"] = setting(
        "recompute", "What a pass does with the score of a kept token; rewrite changes it too."
    )
    path: Literal["greedy", "lookahead", "viterbi", "beam"] = setting(
        "lookahead", "How a graph is read. beam sums the paths that spell the same sentence."
    )
    blank_penalty: int | float = setting(
        0.0, "Taken from the score of CTC's blank, which lengthens the output.", ge=-100, le=100
    )
    remove_repeats: bool = setting(False, "Merge a token with the same token beside it.")
    beam: int = setting(1, "Width of the beam; 1 is greedy search.", ge=1, le=MAX_CANDIDATES)
    length_penalty: int | float = setting(
        1.0, "A candidate's score is its log-probability / length ^ this.", ge=0, le=10
    )
    threshold: int | float | None = setting(
        None, "Keep each token whose confidence reaches this, and stop when all have.", ge=0, le=1
    )
    search: str | None = setting(None, "The search, by name; by default the model's own.")
    options: dict[str, Any] = field(default_factory=dict, hash=False)

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Decoding:
        """Make one from flat values. Those that are not shared settings become its `options`."""
        shared = {name: value for name, value in values.items() if name in settings_of(Decoding)}
        return cls(**shared, options={k: v for k, v in values.items() if k not in shared})

    def flat(self) -> dict[str, Any]:
        """Return every setting by the name that users give it: the inverse of `of`."""
        return {name: getattr(self, name) for name in settings_of(Decoding)} | self.options
