"""Our searches on NumPy arrays, for exports.

`search/` explains each method. A test holds these to its results, under every setting. Targets
here are [sentences, candidates, length] throughout, as the decoder's graph takes them.
"""

from collections.abc import Callable

from nat_lightning.inference.backends.onnx import Array, OnnxNetwork
from nat_lightning.inference.searches.dag import path_search, prefix_beam_search
from nat_lightning.inference.searches.filling import (
    ctc_search,
    easy_first,
    mask_predict,
    threshold_search,
)
from nat_lightning.inference.searches.length_beam import Found
from nat_lightning.search.decoding import Decoding

ArraySearch = Callable[[OnnxNetwork, Array, Decoding], Found]

ARRAY_SEARCHES: dict[str, ArraySearch] = {
    "ctc": ctc_search,
    "dag": path_search,
    "dag_beam": prefix_beam_search,
    "easy_first": easy_first,
    "mask_predict": mask_predict,
    "threshold": threshold_search,
}
