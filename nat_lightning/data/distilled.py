"""A teacher's translation of each training source: our distilled corpus, or a plain file."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from itertools import compress, islice
from pathlib import Path
from typing import Any

from nat_lightning.base.errors import UserError
from nat_lightning.data.checks import require_aligned
from nat_lightning.data.formats.source import Pair
from nat_lightning.data.sampling import Unsampled
from nat_lightning.data.settings import DataSettings
from nat_lightning.data.splits import Split, count_and_hash, count_and_hash_sources
from nat_lightning.store.files import lines_hash, read_versioned, write_versioned
from nat_lightning.text.lines import in_blocks, only_copy, read_lines
from nat_lightning.text.listed_pieces import piece_marker
from nat_lightning.text.words import WordRules, looks_tokenized

RECORD = "distillation.json"
_SAMPLE_LINES = 500


class _WithBlankEnds(Split):
    """A split in which the blank lines that end a file are pairs too."""

    def __iter__(self) -> Iterator[Pair]:
        return (pair for part in self.parts for pair in part.pairs())

    def count(self) -> int:
        return sum(1 for _ in self)


@dataclass(frozen=True)
class MonolingualRecord:
    """Describes the extra source text that the teacher translated."""

    lines: int
    dropped: dict[str, int]  # by reason
    source_sha256: str
    target_sha256: str | None = None


@dataclass(frozen=True)
class Distillation:
    """The record of a folder that nat-distill writes, and access to the text in it."""

    folder: Path
    corpus: str
    src: str
    tgt: str
    text: str  # the sources' form: raw, tokenized or segmented
    lines: int
    source_sha256: str
    teacher: dict[str, Any]  # its name, weights' hash and decoding settings
    chunk_lines: int
    target_sha256: str | None = None  # None until every line is translated
    monolingual: MonolingualRecord | None = None
    teacher_system: str | None = None  # a hash that the teacher's other seeds share

    @property
    def files(self) -> list[Path]:
        """The training targets and then, if there is monolingual text, its sources and targets."""
        extra = [f"extra.{self.src}", f"extra.{self.tgt}"] if self.monolingual else []
        return [self.folder / name for name in (f"train.{self.tgt}", *extra)]

    @property
    def all_lines(self) -> int:
        """The number of lines that are translated, with those of the monolingual text."""
        return self.lines + (self.monolingual.lines if self.monolingual else 0)

    def save(self) -> None:
        """Write the record into the folder."""
        record = {name: value for name, value in asdict(self).items() if name != "folder"}
        write_versioned(self.folder / RECORD, "distillation", record)

    @classmethod
    def read(cls, folder: Path) -> Distillation:
        """Read the record of a distillation, finished or not."""
        record = read_versioned(folder / RECORD, "distillation")
        try:
            extra = record.pop("monolingual", None)
            return cls(folder, **record, monolingual=MonolingualRecord(**extra) if extra else None)
        except TypeError:
            raise UserError(f"{folder / RECORD} is damaged: its keys have changed.") from None

    @classmethod
    def load(cls, folder: Path) -> Distillation:
        """Read the record of a finished distillation, and check its files."""
        folder = folder.expanduser()
        if not (folder / RECORD).is_file():
            raise UserError(
                f"data.distilled={folder} is not a folder written by nat-distill, or a file."
            )
        distillation = cls.read(folder)
        if distillation.target_sha256 is None:
            raise UserError(f"The distillation in {folder} is unfinished. Rerun nat-distill.")
        distillation.require_whole()
        return distillation

    def require_whole(self) -> None:
        """Raise `UserError` unless each file holds what nat-distill wrote."""
        expected = [(self.lines, self.target_sha256)]
        if extra := self.monolingual:
            expected += [(extra.lines, extra.source_sha256), (extra.lines, extra.target_sha256)]
        for path, (count, digest) in zip(self.files, expected, strict=True):
            if only_copy(path) is None:
                raise UserError(f"{path} is missing. Rerun nat-distill to translate it again.")
            lines = _saved_lines(path)
            if lines_hash(islice(lines, count)) != digest or any(map(str.strip, lines)):
                raise UserError(
                    f"{only_copy(path)} is truncated or has been edited since nat-distill wrote "
                    "it. Move it away and rerun nat-distill."
                )

    def fingerprint(self) -> str:
        """Return text that changes whenever what a student would train on does."""
        about = [self.source_sha256, self.target_sha256, self.src, self.tgt, self.teacher["text"]]
        if extra := self.monolingual:
            about += [extra.source_sha256, extra.target_sha256]
        return " ".join(map(str, about))

    def targets(self) -> Iterator[str]:
        """Yield the teacher's translation of each training source."""
        return islice(_saved_lines(self.files[0]), self.lines)

    def extra_pairs(self) -> Iterator[Pair]:
        """Yield each monolingual line with the teacher's translation of it."""
        if self.monolingual is not None:
            sources, targets = map(_saved_lines, self.files[1:])
            yield from islice(zip(sources, targets, strict=False), self.monolingual.lines)

    def for_student(self, targets: Iterable[str], rules: WordRules) -> Iterator[str]:
        """Bring the teacher's output into the form that a student's word rules would give it."""
        for block in in_blocks(targets, 10_000):
            if self.teacher["text"] == "raw":
                yield from rules.tokenize(block, "target")
            elif self.text == "raw" and not rules.moses:
                moses = replace(rules, moses=True)
                yield from rules.tokenize([moses.detokenize(t, "target") for t in block], "target")
            else:
                yield from (line.lower() if rules.lowercase else line for line in block)

    def aligned(self, train: Split, settings: DataSettings) -> Split:
        """Return the training split whose lines the targets match, or raise `UserError`."""
        lines, source_hash = count_and_hash_sources(train)
        if (*settings.languages, train.form) == (self.src, self.tgt, self.text):
            if source_hash == self.source_sha256:
                return train
            with_blanks = _WithBlankEnds(train.parts, train.form)  # the record may count them
            if lines < self.lines and count_and_hash_sources(with_blanks)[1] == self.source_sha256:
                return with_blanks
        raise UserError(
            f"{self.folder} is the distillation of another corpus: {self.corpus} "
            f"{self.src}-{self.tgt}, {self.lines:,} {self.text} lines, source hash "
            f"{self.source_sha256[:12]}. This run's is {settings.name} {settings.src}-"
            f"{settings.tgt}, {lines:,} {train.form} lines, source hash {source_hash[:12]}."
        )


def _saved_lines(path: Path) -> Iterator[str]:
    """Read a file that the user may have compressed since it was written."""
    return read_lines(only_copy(path) or path)


@dataclass(frozen=True)
class DistilledFile(Distillation):
    """A distillation without a record, whose `folder` is the file itself."""

    is_training: bytes | None = None  # for each line, where some belong to a sample's pairs

    @classmethod
    def open(cls, path: Path, train: Split, settings: DataSettings) -> DistilledFile:
        """Check the file against the training split: its number of lines, its form, its order."""
        filled = max((n for n, line in enumerate(read_lines(path), 1) if line.strip()), default=0)
        whole, is_training, (part, *_) = train, None, train.parts
        if isinstance(part, Unsampled) and filled > train.count():
            whole, is_training = part.corpus, part.is_training
        count, source_hash = count_and_hash_sources(whole)
        found, target_hash = count_and_hash(islice(read_lines(path), max(count, filled)))
        if found != count:
            pairs = part.corpus.count() if isinstance(part, Unsampled) else count
            raise UserError(
                f"{path} has {found:,} lines but {train.name} has {pairs:,} pairs. It needs one "
                "line for each, in order, including the pairs that are dropped or held out."
            )
        if target_hash == source_hash:
            raise UserError(f"{path} holds the training sources, not their translations.")
        _require_form(path, train)
        require_aligned(path, zip(whole, read_lines(path), strict=False), count)
        about = (str(settings.name), *settings.languages, train.form, count, source_hash)
        return cls(path, *about, {"text": train.form}, count, target_hash, is_training=is_training)

    @property
    def origin(self) -> dict[str, Any]:
        """What the data report keeps of the file. The hash is that of its text."""
        return {"file": self.folder.name, "lines": self.lines, "sha256": self.target_sha256}

    def targets(self) -> Iterator[str]:
        lines = islice(read_lines(self.folder), self.lines)
        return lines if self.is_training is None else compress(lines, self.is_training)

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
