"""A plain file of another teacher's output, with one line for each training line."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from nat_lightning.data.distilled import Distillation
from nat_lightning.data.settings import DataSettings
from nat_lightning.data.splits import Split, count_and_hash, count_and_hash_sources
from nat_lightning.errors import UserError
from nat_lightning.text.lines import read_lines
from nat_lightning.text.listed_pieces import piece_marker
from nat_lightning.text.words import looks_tokenized

_SAMPLE_LINES = 500


class DistilledFile(Distillation):
    """A distillation without a record, whose `folder` is the file itself."""

    @classmethod
    def open(cls, path: Path, train: Split, settings: DataSettings) -> "DistilledFile":
        """Check the file against the training split: its number of lines, and its form."""
        count, source_hash = count_and_hash_sources(train)
        lines = read_lines(path)
        found, target_hash = count_and_hash(islice(lines, count))
        found += max((number for number, line in enumerate(lines, 1) if line.strip()), default=0)
        if found != count:
            raise UserError(
                f"{path} has {found:,} lines but {train.name} has {count:,} pairs. It needs one "
                "line for each, in order, including the pairs that cleaning drops."
            )
        if target_hash == source_hash:
            raise UserError(f"{path} holds the training sources, not their translations.")
        _require_form(path, train)
        about = (str(settings.name), *settings.languages, train.form, count, source_hash)
        return cls(path, *about, {"text": train.form}, count, target_hash)

    @property
    def origin(self) -> dict[str, Any]:
        """What the data report keeps of the file. The hash is that of its text."""
        return {"file": self.folder.name, "lines": self.lines, "sha256": self.target_sha256}

    def targets(self) -> Iterator[str]:
        return islice(read_lines(self.folder), self.lines)

    def aligned(self, train: Split, settings: DataSettings) -> Split:
        return train


def _require_form(path: Path, train: Split) -> None:
    theirs, human = (
        list(islice(filter(str.strip, lines), _SAMPLE_LINES))
        for lines in (read_lines(path), (target for _, target in train))
    )
    if not theirs:
        raise UserError(f"{path} is empty.")
    if (found := _look_of(theirs)) != (expected := _look_of(human)):
        raise UserError(
            f"{path} looks {found}, and the corpus's own targets look {expected}. "
            "Give the teacher's output in the corpus's form."
        )


def _look_of(lines: list[str]) -> str:
    if marker := piece_marker(lines):
        return f"cut into {marker} subwords"
    return "tokenised" if looks_tokenized(lines) else "raw"
