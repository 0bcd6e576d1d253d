"""A prepared corpus on disk: memory-mapped training ids, the held-out text, and a report."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nat_lightning.base.errors import UserError
from nat_lightning.data.held_out import HeldOutSet
from nat_lightning.store.files import read_versioned
from nat_lightning.text.tokenizer import Tokenizer

VERSION = 2
DESCRIPTION = "prepared.json"
ID_TYPE, LENGTH_TYPE = np.dtype("<u4"), np.dtype("<u2")


class Sentences:
    """One side of the training data. Every process that opens it shares the mapped ids."""

    def __init__(self, folder: Path, side: str) -> None:
        self._ids = np.asarray(np.memmap(folder / f"{side}.ids", ID_TYPE, "r"))
        self.lengths = np.fromfile(folder / f"{side}.lengths", LENGTH_TYPE).astype(np.int32)
        self._ends = self.lengths.cumsum(dtype=np.int64)

    def __getitem__(self, index: int) -> NDArray[Any]:
        return self._ids[self._ends[index] - self.lengths[index] : self._ends[index]]

    def joined(self, indices: NDArray[Any]) -> NDArray[Any]:
        """Return the ids of these sentences, end to end."""
        lengths = self.lengths[indices]
        offsets = np.repeat(self._ends[indices] - lengths.cumsum(), lengths)
        return np.asarray(self._ids[offsets + np.arange(len(offsets))])

    def counts(self, vocab_size: int) -> NDArray[Any]:
        """Count each id. It works in blocks, since counting widens the ids to 64 bits."""
        blocks = np.array_split(self._ids, 1 + len(self._ids) // (1 << 23))
        return np.asarray(sum(np.bincount(block, minlength=vocab_size) for block in blocks))

    def repeats(self) -> NDArray[Any]:
        """Count, for each sentence, the tokens that equal the one before them."""
        places = np.flatnonzero(self._ids[1:] == self._ids[:-1]) + 1
        owners = np.searchsorted(self._ends, places, side="right")
        is_inside = places > self._ends[owners] - self.lengths[owners]
        return np.bincount(owners[is_inside], minlength=len(self.lengths))


@dataclass(frozen=True)
class PreparedData:
    """A corpus that is ready for training, with the tokenizer that encoded it."""

    tokenizer: Tokenizer
    sources: Sentences
    targets: Sentences
    held_out: dict[str, HeldOutSet]
    fingerprint: str  # of the content, however the corpus's files were saved
    output_size: int  # every target id is below it
    report: dict[str, Any]

    @classmethod
    def load(cls, folder: Path) -> PreparedData:
        """Open a folder that `prepare` wrote, and check that its files have their sizes."""
        description = read_versioned(folder / DESCRIPTION, "prepared-data", VERSION)
        for name, size in description["bytes"].items():
            if not (folder / name).is_file() or (folder / name).stat().st_size != size:
                raise UserError(f"{folder / name} is damaged. Delete {folder} to prepare it again.")
        return cls(
            Tokenizer.load(folder),
            Sentences(folder, "source"),
            Sentences(folder, "target"),
            {split: HeldOutSet.load(folder / f"{split}.json") for split in ("valid", "test")},
            description["fingerprint"],
            description["output_size"],
            description["report"],
        )
