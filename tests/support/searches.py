"""Holds the runtime's searches, on NumPy arrays, to the PyTorch ones."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from nat_lightning.data.batch import content_ids, pad_sentences
from nat_lightning.inference.array_searches import ARRAY_SEARCHES
from nat_lightning.inference.sessions import OnnxNetwork
from nat_lightning.models.families import search_for

REPEATABLE = [7, 9]


def onnx_network(architecture, sessions):
    is_repeatable = np.isin(np.arange(architecture.vocab_size), REPEATABLE)
    return OnnxNetwork(architecture, is_repeatable, sessions, 1)


def both_searches(exported, eager, sources, decoding):
    """For each back end: every candidate's content and score, and each sentence's passes."""
    search, source = search_for(eager.architecture, decoding), pad_sentences(sources)
    eager.repeatable_ids = torch.tensor(REPEATABLE)
    with torch.inference_mode():
        found = search(
            eager, source, replace(decoding, layers=exported.architecture.decoder_layers)
        )
        ours = ARRAY_SEARCHES[search.name](exported, source.numpy(), decoding)
    theirs = found.tokens.tolist(), found.scores.tolist(), found.passes.tolist()
    for tokens, scores, passes in (ours, theirs):
        slots = [
            pair for each in zip(tokens, scores, strict=True) for pair in zip(*each, strict=True)
        ]
        filled = [(content_ids(row), score) for row, score in slots if score > -np.inf]
        yield *zip(*filled, strict=True), passes


def assert_searches_agree(exported, eager, sources, decoding):
    ours, theirs = both_searches(exported, eager, sources, decoding)
    assert (ours[0], ours[2]) == (theirs[0], theirs[2]), decoding
    assert ours[1] == pytest.approx(theirs[1], abs=1e-3, rel=1e-3), decoding
