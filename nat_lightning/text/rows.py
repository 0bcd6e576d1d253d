"""Sentences as rows of token ids, and their grouping into batches."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nat_lightning.text.vocabulary import BOS, EOS, FIRST_CONTENT_ID, PAD

TokenIds = Sequence[int] | NDArray[Any]


def padded_rows(sentences: Sequence[TokenIds]) -> NDArray[np.int64]:
    """Make a row of bos, content, eos and padding for each sentence."""
    rows = np.full((len(sentences), max(map(len, sentences)) + 2), PAD, dtype=np.int64)
    rows[:, 0] = BOS
    for row, ids in zip(rows, sentences, strict=True):
        row[1 : len(ids) + 1] = ids
        row[len(ids) + 1] = EOS
    return rows


def content_ids(row: list[int]) -> list[int]:
    """Return the row without bos, eos, padding and blanks."""
    return [token for token in row if token >= FIRST_CONTENT_ID]


def batches_by_length(lengths: Sequence[int], max_tokens: int) -> Iterator[list[int]]:
    """Yield batches of indices, longest first, so that running out of memory shows at once."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    start = 0
    while start < len(order):
        rows = max(1, max_tokens // (lengths[order[start]] + 2))
        yield order[start : start + rows]
        start += rows
