"""The settings of a search, and what each search suits and reads. This needs no torch.

Our searches run in PyTorch and, but for `beam`, on NumPy arrays in `array_searches`. Both take
their declaration from here.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from nat_lightning.base.errors import UserError
from nat_lightning.base.settings import Setting, parse, setting, settings, settings_of, unknown_key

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


# The settings that `search_lengths` honours, for a network that predicts its length.
LENGTH_BEAM_SETTINGS = (
    *("length_beam", "length_candidates", "length_penalty", "layers", "remove_repeats"),
)
TOKENS_PER_SOURCE_TOKEN = 2  # the longest path through a graph that Viterbi and the beam try
REPEAT_PENALTY = 5.0  # what threshold decoding takes from the log-probability of a doubled token


@dataclass(frozen=True)
class Declaration:
    """A search's name, the networks that it suits and the settings that it reads."""

    name: str
    decoder: str  # the name of the protocol that a network must answer
    reads: tuple[str, ...]  # the fields of Decoding that it honours
    settings: type | None = None  # its own
    # Its values of shared settings, for a model that was made for another search.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    # Whether these settings ask for it without its name.
    chosen_when: Callable[[Decoding], bool] | None = None

    @property
    def own_settings(self) -> dict[str, Setting]:
        return {} if self.settings is None else settings_of(self.settings)

    @property
    def keys(self) -> tuple[str, ...]:
        """The name of every setting that it honours."""
        return (*self.reads, *self.own_settings)

    def checked_options(self, options: dict[str, Any]) -> dict[str, Any]:
        """Check the given values of its own settings, and give the rest their defaults."""
        if unknown := [key for key in options if key not in self.own_settings]:
            raise UserError(f"In the search {self.name}: {unknown_key(unknown[0], self.keys)}")
        return {} if self.settings is None else asdict(parse(self.settings, options))

    def recorded(self, decoding: Decoding) -> dict[str, Any]:
        """Return the settings as a row of results holds them, with None for those it ignores."""
        honoured = {*self.reads, "layers"}
        shared = {k: getattr(decoding, k) if k in honoured else None for k in settings_of(Decoding)}
        own = self.checked_options(decoding.options)
        return shared | {"search": self.name, "search_settings": own}


_PATH_SETTINGS = "layers", "remove_repeats", "length_penalty"
_OURS = (
    Declaration("beam", "IncrementalDecoder", ("beam", "length_penalty")),
    Declaration("ctc", "CtcDecoder", ("iterations", "layers", "blank_penalty")),
    Declaration("dag", "DagDecoder", ("path", *_PATH_SETTINGS)),
    Declaration(
        "dag_beam",
        "DagDecoder",
        ("path", "beam", *_PATH_SETTINGS),
        defaults={"path": "beam", "beam": 20},
        chosen_when=lambda decoding: decoding.path == "beam",
    ),
    Declaration("easy_first", "DiscoDecoder", ("iterations", *LENGTH_BEAM_SETTINGS)),
    Declaration(
        "mask_predict", "ParallelDecoder", ("iterations", "kept_scores", *LENGTH_BEAM_SETTINGS)
    ),
    Declaration(
        "threshold",
        "ParallelDecoder",
        ("threshold", "iterations", *LENGTH_BEAM_SETTINGS),
        defaults={"threshold": 0.35, "iterations": 10},
        chosen_when=lambda decoding: decoding.threshold is not None,
    ),
)
BUILT_IN = {each.name: each for each in _OURS}
