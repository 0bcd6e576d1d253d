"""A corpus and its splits, as streams of sentence pairs. A file's name chooses its reader."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from nat_lightning.base.errors import UserError, import_extra
from nat_lightning.base.terminal import ProgressBar
from nat_lightning.data import toy
from nat_lightning.data.formats import fairseq, markup, records
from nat_lightning.data.formats.columns import Pair, Reading
from nat_lightning.data.formats.markup import TranslationMemory
from nat_lightning.data.formats.tables import Table
from nat_lightning.store.files import file_hash, lines_hash
from nat_lightning.text.lines import UTF8, Encoding, format_suffix, read_lines, read_pairs
from nat_lightning.text.listed_pieces import piece_marker
from nat_lightning.text.words import looks_tokenized


def line_reader(path: Path, reading: Reading) -> Callable[..., Iterator[str]]:
    """Return the function that reads this file's sentences, given its path and `encoding`."""
    if path.name.startswith("train.tags."):
        return markup.read_tagged
    readers: dict[str, Callable[..., Iterator[str]]] = {
        ".bin": fairseq.read_binarised,
        ".sgm": markup.read_segments,
        ".sgml": markup.read_segments,
        ".xml": markup.read_xml_as_recipe if reading.iwslt_recipe else markup.read_xml,
    }
    return readers.get(format_suffix(path), read_lines)


def read_any(path: Path, encoding: Encoding = UTF8) -> Iterator[str]:
    """Yield the sentences of plain text, IWSLT XML, WMT SGML or a fairseq `.bin`."""
    return line_reader(path, Reading())(path, encoding=encoding)


_RECORD_READERS = {
    ".jsonl": records.read_json_lines,
    ".ndjson": records.read_json_lines,
    ".json": records.read_json_lines,
    ".parquet": records.read_parquet,
}
TABLE_SUFFIXES = (".tsv", ".csv", ".txt", ".tab", ".tmx", *_RECORD_READERS)
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")

GRAMMARS = {"toy": toy.GRAMMAR, "demo": toy.DEMO_GRAMMAR}


@dataclass(frozen=True)
class PairSource:
    """Sentence pairs that can be read any number of times."""

    name: str
    pairs: Callable[[], Iterator[Pair]]
    fingerprint: Callable[[], str]  # changes whenever the pairs do, and is quicker to find
    form: str | None = None  # raw or segmented, where the format itself decides it
    from_ids: bool = False  # the text is rebuilt from a data-bin
    # How many rows gave no pair, by reason. It is complete once the pairs have been read.
    skipped: Counter[str] = field(default_factory=Counter)


def two_files(source: Path, target: Path, reading: Reading) -> PairSource:
    """Pair the sentences of two aligned files."""

    def read(path: Path) -> Iterator[str]:
        return line_reader(path, reading)(path, encoding=reading.encoding)

    from_ids = source.suffix == ".bin"
    files = [source, target]
    if from_ids:
        files += [*fairseq.companions(source), *fairseq.companions(target)]
    is_markup = format_suffix(source) in (".xml", ".sgm", ".sgml")
    form = "segmented" if from_ids else "raw" if is_markup else None
    reader = line_reader(source, reading).__name__
    fingerprint = partial(_fingerprint, files, reader, reading.fingerprint())
    return PairSource(
        str(source), partial(read_pairs, source, target, read), fingerprint, form, from_ids
    )


def table(path: Path, reading: Reading) -> PairSource:
    """Read a file that holds both languages. An unknown suffix is taken for TSV or CSV."""
    suffix = format_suffix(path)
    fingerprint = partial(_fingerprint, [path], suffix, reading.fingerprint())
    if suffix in _WORKBOOKS:
        raise UserError(f"{path} is a workbook. Save its sheet as CSV in UTF-8, and give that.")
    if suffix in _RECORD_READERS:
        return PairSource(str(path), partial(_RECORD_READERS[suffix], path, reading), fingerprint)
    rows = TranslationMemory(path, reading) if suffix in (".tmx", ".xml") else Table(path, reading)
    return PairSource(str(path), rows.__iter__, fingerprint, skipped=rows.skipped)


def _fingerprint(files: list[Path], *settings: Any) -> str:
    for path in files:
        if not path.is_file():
            raise UserError(f"{path} is missing.")
    return json.dumps([[file_hash(path) for path in files], settings])


def generated(grammar: str, split: str, languages: Pair) -> PairSource:
    """Generate a split of one of the `GRAMMARS`, in either direction."""
    if set(languages) != {"de", "en"}:
        raise UserError(f"data={grammar} is German and English. For your own files, use data=text.")
    if split not in GRAMMARS[grammar].sizes:
        raise UserError(f"There is no {grammar}:{split}. The splits are train, valid and test.")

    def pairs() -> Iterator[Pair]:
        drawn = GRAMMARS[grammar].pairs(split)
        return (pair if languages[0] == "de" else (pair[1], pair[0]) for pair in drawn)

    name = f"{grammar}:{split}"
    return PairSource(name, pairs, lambda: lines_hash(map("\t".join, pairs())), "raw")


def hub(dataset: str, subset: str | None, split: str, reading: Reading) -> PairSource:
    """Load a split of a Hugging Face dataset. The subset defaults to the language pair."""
    datasets = import_extra("datasets", "hub")
    try:
        if subset is None:
            subsets = datasets.get_dataset_config_names(dataset)
            pairs = ("-".join(reading.languages), "-".join(reversed(reading.languages)))
            subset = next((name for name in subsets if name.endswith(pairs)), None)
        rows = datasets.load_dataset(dataset, subset, split=split)
    except Exception as fault:  # its errors have no common base
        raise UserError(
            f"Cannot load the {split} split of the dataset {dataset}: "
            + " ".join(str(fault).split())
        ) from None
    name = f"{dataset} ({split})"

    def read() -> Iterator[Pair]:
        for start in range(0, len(rows), 10_000):
            block = rows.with_format("arrow")[start : start + 10_000].to_pylist()
            for number, record in enumerate(block, start + 1):
                yield records.pair_in(record, reading, f"{name}, row {number}")

    files = [Path(cached["filename"]) for cached in rows.cache_files]
    return PairSource(name, read, partial(_fingerprint, files, split, reading.fingerprint()))


def sacrebleu_set(name: str, languages: Pair) -> PairSource:
    """Get one of sacrebleu's test sets, which it downloads once."""
    from sacrebleu import DATASETS

    pair = "-".join(languages)
    if name not in DATASETS or pair not in DATASETS[name].langpairs:
        known = [other for other, dataset in DATASETS.items() if pair in dataset.langpairs]
        raise UserError(
            f"sacrebleu has no {pair} set {name}. It has: {', '.join(known) or 'none'}."
        )
    try:
        source = DATASETS[name].get_source_file(pair)
        reference = DATASETS[name].get_reference_files(pair)[0]
    except (OSError, SystemExit) as fault:
        raise UserError(
            f"sacrebleu cannot download {name} ({fault}). Give the split as files instead, "
            "with data.valid=PATTERN or data.test=PATTERN."
        ) from None
    files = two_files(Path(source), Path(reference), Reading())
    return PairSource(f"sacrebleu:{name}", files.pairs, files.fingerprint, "raw")


@dataclass(frozen=True)
class Split:
    """The training, validation or test pairs: those of each part in turn."""

    parts: list[PairSource]
    form: str  # raw, tokenized or segmented
    keeps_blank_ends: bool = False  # the blank lines that end a file count as pairs

    def __iter__(self) -> Iterator[Pair]:
        for part in self.parts:
            yield from part.pairs() if self.keeps_blank_ends else _without_blank_end(part.pairs())

    @property
    def name(self) -> str:
        """The parts' names, for messages."""
        return " + ".join(part.name for part in self.parts)

    @property
    def skipped(self) -> Counter[str]:
        """How many rows gave no pair, by reason. It is complete once the split has been read."""
        return sum((part.skipped for part in self.parts), Counter())

    def fingerprint(self) -> list[object]:
        """Return plain values that change whenever the pairs do."""
        return [self.form, [part.fingerprint() for part in self.parts]]


def _without_blank_end(pairs: Iterator[Pair]) -> Iterator[Pair]:
    blanks: list[Pair] = []
    for pair in pairs:
        if not pair[0].strip() and not pair[1].strip():
            blanks.append(pair)
            continue
        if blanks:
            yield from blanks
            blanks = []
        yield pair


@dataclass(frozen=True)
class Corpus:
    """A corpus's splits by name, and the subword codes that come with it."""

    splits: dict[str, Split]  # without "valid" if `valid_every` is set
    valid_every: int | None  # every Nth training pair that passes cleaning is validation
    codes: Path | None

    @property
    def train(self) -> Split:
        """The training split."""
        return self.splits["train"]

    def fingerprint(self) -> list[object]:
        """Return plain values that change whenever any split does."""
        return [{name: each.fingerprint() for name, each in self.splits.items()}, self.valid_every]


def form_of(split: Split, may_differ: bool = False) -> str:
    """Return the split's expected form, unless its first lines plainly have another."""
    sample = [line for pair in islice(split, 500) for line in pair if line.strip()]
    if piece_marker(sample):
        return "segmented"
    if split.form != "raw" and may_differ:
        return "tokenized" if looks_tokenized(sample) else "raw"
    return split.form


def count_and_hash(lines: Iterable[str]) -> tuple[int, str]:
    """Read all the lines, showing progress, and return their number and their hash."""
    count = 0

    def counted(bar: ProgressBar) -> Iterator[str]:
        nonlocal count
        for count, line in enumerate(lines, 1):
            if count % 10_000 == 0:
                bar.update(count, "lines")
            yield line

    with ProgressBar("Reading", None) as bar:
        digest = lines_hash(counted(bar))
    return count, digest


def count_and_hash_sources(split: Split) -> tuple[int, str]:
    """Return the number of pairs and the hash of their sources. An empty split is refused."""
    count, source_hash = count_and_hash(source for source, _ in split)
    if count == 0:
        raise UserError(f"{split.name} is empty.")
    return count, source_hash
