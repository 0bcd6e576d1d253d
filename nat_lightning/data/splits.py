"""A corpus and its splits, as streams of sentence pairs. A file's name chooses its reader."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from nat_lightning.base.errors import UserError
from nat_lightning.data import toy
from nat_lightning.data.formats import fairseq, markup
from nat_lightning.data.formats.records import JsonLines, Parquet
from nat_lightning.data.formats.source import Counted, Pair, PairSource, Reading
from nat_lightning.data.formats.tables import Table
from nat_lightning.data.formats.tmx import TranslationMemory
from nat_lightning.store.files import lines_hash
from nat_lightning.text.lines import UTF8, Encoding, format_suffix, read_lines, read_pairs
from nat_lightning.text.listed_pieces import piece_marker
from nat_lightning.text.words import looks_tokenized

# The readers of files that hold both languages.
TABLES: dict[str, type[PairSource]] = {
    **dict.fromkeys((".tsv", ".csv", ".txt", ".tab"), Table),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), JsonLines),
    ".parquet": Parquet,
    ".tmx": TranslationMemory,
}
_FORMS = {".bin": "segmented", ".sgm": "raw", ".sgml": "raw", ".xml": "raw"}
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
GRAMMARS = {"toy": toy.GRAMMAR, "demo": toy.DEMO_GRAMMAR}


def read_any(
    path: Path, encoding: Encoding = UTF8, role: str = "src", language: str = ""
) -> Iterator[str]:
    """Yield the sentences of plain text, XML, SGML or a fairseq `.bin`.

    Of the texts in WMT's XML, it reads that of `language`, or else that of `role`.
    """
    if markup.is_tagged(path):
        return markup.read_tagged(path, encoding)
    match format_suffix(path):
        case ".bin":
            return fairseq.read_binarised(path)
        case ".sgm" | ".sgml":
            return markup.read_segments(path, encoding)
        case ".xml":
            return markup.read_xml(path, encoding, role, language)
    return read_lines(path, encoding=encoding)


def table(path: Path, reading: Reading) -> PairSource:
    """Open a file that holds both languages. An unknown suffix is taken for TSV or CSV."""
    suffix = format_suffix(path)
    if suffix in _WORKBOOKS:
        raise UserError(f"{path} is a workbook. Save its sheet as CSV in UTF-8, and give that.")
    return TABLES.get(".tmx" if suffix == ".xml" else suffix, Table)(path, reading)


class TwoFiles(PairSource):
    """The sentences of two aligned files."""

    def __init__(self, source: Path, target: Path, reading: Reading) -> None:
        super().__init__(source, reading)
        self.files, self.from_ids = [source, target], source.suffix == ".bin"
        if self.from_ids:
            self.files += [*fairseq.companions(source), *fairseq.companions(target)]
        self.form = _FORMS.get(format_suffix(source))

    def pairs(self) -> Iterator[Pair]:
        source, target = self.files[:2]
        return read_pairs(source, target, (self._side(0, "src"), self._side(1, "ref")))

    def _side(self, side: int, role: str) -> Iterator[str]:
        path, reading = self.files[side], self.reading
        if reading.iwslt_recipe and format_suffix(path) == ".xml":
            return markup.read_xml_as_recipe(path, reading.encoding)
        return read_any(path, reading.encoding, role, reading.languages[side])

    def fingerprint(self) -> list[object]:
        return [*super().fingerprint(), markup.is_tagged(self.path)]


class Generated(PairSource):
    """A split of one of the `GRAMMARS`, in either direction."""

    form, is_trusted = "raw", True

    def __init__(self, grammar: str, split: str, reading: Reading) -> None:
        super().__init__(Path(f"{grammar}:{split}"), reading)
        self._grammar, self._split = GRAMMARS[grammar], split
        if set(reading.languages) != {"de", "en"}:
            raise UserError(
                f"data={grammar} is German and English. For your own files, use data=text."
            )
        if split not in self._grammar.sizes:
            raise UserError(f"There is no {self.name}. The splits are train, valid and test.")

    def pairs(self) -> Iterator[Pair]:
        drawn = self._grammar.pairs(self._split)
        return drawn if self.reading.languages[0] == "de" else ((en, de) for de, en in drawn)

    def fingerprint(self) -> list[object]:
        return [lines_hash(map("\t".join, self.pairs()))]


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
    files = TwoFiles(Path(source), Path(reference), Reading())
    files.name, files.form, files.is_trusted = f"sacrebleu:{name}", "raw", True
    return files


@dataclass(frozen=True)
class Split:
    """The training, validation or test pairs: those of each part in turn."""

    parts: list[PairSource]
    form: str  # raw, tokenized or segmented

    def __iter__(self) -> Iterator[Pair]:
        return chain.from_iterable(self.parts)

    @property
    def name(self) -> str:
        """The parts' names, for messages."""
        return " + ".join(part.name for part in self.parts)

    @property
    def skipped(self) -> Counter[str]:
        """How many rows gave no pair, by reason. It is complete once the split has been read."""
        return sum((part.skipped for part in self.parts), Counter())

    def count(self) -> int:
        """Return the number of pairs. An empty split is refused."""
        if count := sum(part.survey.count for part in self.parts):
            return count
        raise UserError(f"{self.name} is empty.")

    def thinned(self, most: int) -> Iterator[Pair]:
        """Yield at most so many pairs, at equal distances."""
        return islice(self, 0, None, -(-self.count() // most))

    def sample(self) -> list[Pair]:
        """Return pairs from all over each part."""
        return [pair for part in self.parts for pair in part.survey.sample]

    def fingerprint(self) -> list[object]:
        """Return plain values that change whenever the pairs do."""
        return [self.form, [part.fingerprint() for part in self.parts]]


@dataclass(frozen=True)
class Corpus:
    """A corpus's splits by name, and the subword codes that come with it."""

    splits: dict[str, Split]  # without "valid" if `valid_every` is set
    valid_every: int | None  # every Nth training pair that passes cleaning is validation
    codes: Path | None
    sources: list[PairSource]  # all that the splits are read or drawn from

    @property
    def train(self) -> Split:
        """The training split."""
        return self.splits["train"]


def form_of(split: Split, may_differ: bool = False) -> str:
    """Return the split's expected form, unless its first lines plainly have another."""
    sample = list(chain(*islice(split, 500)))
    if piece_marker(sample):
        return "segmented"
    if split.form != "raw" and may_differ:
        return "tokenized" if looks_tokenized(sample) else "raw"
    return split.form


def count_and_hash(lines: Iterable[str]) -> tuple[int, str]:
    """Read all the lines, showing progress, and return their number and their hash."""
    counted = Counted(lines)
    digest = lines_hash(counted)
    return counted.count, digest


def count_and_hash_sources(split: Split) -> tuple[int, str]:
    """Return the number of pairs and the hash of their sources. An empty split is refused."""
    count, source_hash = count_and_hash(source for source, _ in split)
    if count == 0:
        raise UserError(f"{split.name} is empty.")
    return count, source_hash
