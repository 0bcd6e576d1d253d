"""Each network family's search, and the decoding settings that it honours."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from torch import Tensor

from nat_lightning.search.beam import beam_search
from nat_lightning.search.dag import path_search
from nat_lightning.search.decoding import Decoding, Hypotheses
from nat_lightning.search.easy_first import easy_first
from nat_lightning.search.mask_predict import mask_predict, mask_predict_frames


@dataclass(frozen=True)
class Search:
    run: Callable[[Any, Tensor, Decoding], Hypotheses]
    settings: tuple[str, ...]
    manner: str  # completes "it ...", to say why another setting is refused


_PARALLEL = ("iterations", "length_beam", "layers", "length_candidates", "remove_repeats")

SEARCHES = {
    "parallel": Search(
        mask_predict,
        (*_PARALLEL, "length_penalty", "kept_scores"),
        "fills all positions at once, with length_beam candidates",
    ),
    "ctc": Search(
        mask_predict_frames,
        ("iterations", "layers", "blank_penalty"),
        "labels a fixed number of frames, and then merges their runs and drops their blanks",
    ),
    "dag": Search(
        path_search,
        ("path", "layers", "remove_repeats", "length_penalty"),
        "finds one path through the graph that a single pass gives",
    ),
    "disco": Search(
        easy_first,
        (*_PARALLEL, "length_penalty"),
        "rewrites all positions in each pass, with length_beam candidates",
    ),
    "autoregressive": Search(
        beam_search,
        ("beam", "length_penalty"),
        "is autoregressive: it writes one token at a time from its last layer, with a beam",
    ),
}


def honoured_settings(family: str, decoding: Decoding) -> dict[str, Any]:
    """Every setting, with None for those that the family's search does not read."""
    honoured = {*SEARCHES[family].settings, "layers"}
    return {name: value if name in honoured else None for name, value in asdict(decoding).items()}
