"""Translates a training source in chunks, which is what makes it resumable and shardable."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from nat_lightning.base.errors import UserError
from nat_lightning.base.settings import listed
from nat_lightning.base.terminal import ProgressBar, say
from nat_lightning.data.checks import require_right_sides
from nat_lightning.data.corpus import open_corpus
from nat_lightning.data.distilled import RECORD, Distillation, MonolingualRecord
from nat_lightning.data.held_out import HeldOutSentences
from nat_lightning.data.settings import DataSettings
from nat_lightning.data.splits import (
    Corpus,
    Split,
    count_and_hash,
    count_and_hash_sources,
    read_any,
)
from nat_lightning.distillation.settings import DistillationSettings
from nat_lightning.distillation.teacher import Teacher
from nat_lightning.inference.external import DEFAULT_BEAM, ExternalSettings, is_ours
from nat_lightning.inference.folder import model_folder
from nat_lightning.search.decoding import Decoding
from nat_lightning.store.files import lines_hash, write_lines
from nat_lightning.store.run_folder import run_of_model
from nat_lightning.text.lines import Encoding, in_blocks, only_copy, read_lines
from nat_lightning.text.listed_pieces import piece_marker
from nat_lightning.text.normalization import comparison_key
from nat_lightning.text.sentences import MAX_CHARACTERS
from nat_lightning.text.words import looks_tokenized

# With the teacher, these decide what a distillation holds.
_DECIDING = ("src", "tgt", "text", "source_sha256", "monolingual")
_CHECKED_LINES, _CHECKED_CHARACTERS = 48, 300


def distill_shard(
    settings: DistillationSettings,
    external: ExternalSettings,
    data: DataSettings,
    decode: dict[str, Any],
    beam: int = DEFAULT_BEAM,
) -> int:
    """Translate this process's shard. Returns the number of chunks that other shards still owe.

    An autoregressive teacher has that `beam`, unless `decode` gives one.
    """
    corpus = open_corpus(data)
    require_right_sides(corpus)
    paths = [Path(each).expanduser() for each in listed(settings.monolingual)]
    monolingual = MonolingualText.open(paths, corpus, data.reading.encoding) if paths else None
    teacher = Teacher(settings, external, data.languages, corpus.train.form, decode, beam)
    return distill(teacher, corpus.train, monolingual, data, settings)


def teachers_corpus(teacher: str) -> dict[str, Any]:
    """Return the `data` section of the run that trained `teacher`."""
    run = run_of_model(model_folder(Path(teacher))) if is_ours(teacher) else None
    if run is None:
        raise UserError(
            f"teacher={teacher} is not a run folder, so name the corpus to distil, as in "
            "data=text data.dir=DIR data.src=en data.tgt=de."
        )
    return dict(run.read_config().get("data", {}))


@dataclass
class MonolingualText:
    """The files' lines, without those that are blank, too long, or in a held-out set."""

    paths: list[Path]
    encoding: Encoding
    held_out: HeldOutSentences
    dropped: Counter[str] = field(default_factory=Counter)  # by reason, in the last reading

    @classmethod
    def open(cls, paths: list[Path], corpus: Corpus, encoding: Encoding) -> "MonolingualText":
        """Open the files, which must be in the form of the corpus's training text."""
        form = corpus.train.form
        for path in paths:
            sample = list(islice(filter(str.strip, read_any(path, encoding)), 500))
            if not sample:
                raise UserError(f"{path} is empty.")
            is_segmented = piece_marker(sample) is not None
            if is_segmented != (form == "segmented") or (
                form == "tokenized" and _looks_raw(sample, corpus)
            ):
                raise UserError(
                    f"The corpus is {form} text, and {path} does not look so. "
                    "Prepare it in the same way as the corpus's training source."
                )
        splits = (split for name, split in corpus.splits.items() if name != "train")
        return cls(paths, encoding, HeldOutSentences(chain(*chain(*splits))))

    def __iter__(self) -> Iterator[str]:
        self.dropped.clear()
        for path in self.paths:
            for line in read_any(path, self.encoding):
                if len(line) > MAX_CHARACTERS:
                    self.dropped["too long"] += 1
                elif not comparison_key(line):
                    self.dropped["blank"] += 1
                elif line in self.held_out:
                    self.dropped["in a held-out set"] += 1
                else:
                    # What is saved must read back the same, wherever in the file it falls.
                    yield line.replace("\r", " ").lstrip("\ufeff")

    def record(self) -> MonolingualRecord:
        """Read the text once, and describe what is kept of it."""
        lines, source_hash = count_and_hash(self)
        if lines == 0:
            raise UserError(f"{self.paths[0]} has no line that is not in a held-out set.")
        return MonolingualRecord(lines, dict(self.dropped), source_hash)


def _looks_raw(sample: list[str], corpus: Corpus) -> bool:
    """Tell whether the sample lacks the signs of tokenisation that the corpus's sources have."""
    sources = [source for source, _ in islice(corpus.train, 500)]
    return looks_tokenized(sources) and not looks_tokenized(sample)


def distill(
    teacher: Teacher,
    train: Split,
    monolingual: MonolingualText | None,
    data: DataSettings,
    settings: DistillationSettings,
) -> int:
    """Translate this shard's missing chunks, and return how many other shards still owe.

    The chunks run through the training sources, and then through the monolingual lines.
    """
    folder = Path(settings.run_dir).expanduser()
    if (folder / RECORD).exists():
        with suppress(UserError):  # a mismatch is reported below, by its key
            train = Distillation.read(folder).aligned(train, data)
    lines, source_hash = count_and_hash_sources(train)
    about = (str(data.name), *data.languages, train.form, lines, source_hash, teacher.record)
    wanted = Distillation(folder, *about, settings.chunk_lines, teacher_system=teacher.system)
    if monolingual is not None:
        extra = monolingual.record()
        wanted = replace(wanted, monolingual=extra)
        dropped = "".join(f", dropped {n:,} {reason}" for reason, n in extra.dropped.items())
        say(f"Monolingual text: {extra.lines:,} lines{dropped}")
    _require_no_human_text(wanted)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        record = _start_or_resume(wanted)
        if record.target_sha256 is not None:
            return 0
        mark = _mark_chunks(replace(wanted, chunk_lines=record.chunk_lines))

    chunks = _chunk_sizes(record)
    sources = chain((source for source, _ in train), monolingual or ())
    try:
        with FileLock(folder / f".shard-{settings.shard}.lock", timeout=0):
            mine = list(chunks)[settings.shard :: settings.shards]
            _translate_chunks(teacher, sources, record, {path: chunks[path] for path in mine})
    except Timeout:
        raise UserError(
            f"Another process is already distilling shard {settings.shard} in {folder}."
        ) from None
    with FileLock(folder / ".lock"):
        if Distillation.read(folder).target_sha256 is not None:
            return 0
        if missing := sum(not chunk.exists() for chunk in chunks):
            return missing
        _join(record, chunks, mark, monolingual or ())
    return 0


def _require_no_human_text(wanted: Distillation) -> None:
    """Refuse a folder in which the teacher's output would replace or pass for a corpus's text."""
    # Beside train.SRC, a new train.TGT would be taken for its human translation.
    for path in (*wanted.files, wanted.folder / f"train.{wanted.src}", *_chunk_sizes(wanted)):
        # The record is looked for last: another shard writes it before any of these files.
        if (found := only_copy(path)) and not (wanted.folder / RECORD).exists():
            raise UserError(
                f"{found} exists, and the teacher's output must not replace or pass for human "
                "text. Choose a run_dir that holds no corpus."
            )


def _start_or_resume(wanted: Distillation) -> Distillation:
    """Return the record to work on. A finished one has had its files checked."""
    if (wanted.folder / RECORD).exists():
        found = Distillation.read(wanted.folder)
        before, now = _identity(found), _identity(wanted)
        for name in (*_DECIDING, *wanted.teacher):
            if before.get(name) != now[name]:
                raise UserError(
                    f"{wanted.folder} holds another distillation: "
                    f"{name} was {before.get(name)} and is now {now[name]}. "
                    "Choose another run_dir."
                )
        if found.target_sha256 is None:
            return found
        if all(map(only_copy, found.files)):
            found.require_whole()
            return found
        # The teacher may not write the same again, and what is left might then not match.
        if left := [str(copy) for path in found.files if (copy := only_copy(path))]:
            raise UserError(
                f"A file of the distillation in {wanted.folder} is missing. To translate it all "
                f"again, move away {' and '.join(left)} too."
            )
    wanted.save()
    return wanted


def _identity(record: Distillation) -> dict[str, Any]:
    extra = record.monolingual
    monolingual = extra and f"{extra.lines:,} lines with the hash {extra.source_sha256[:12]}"
    return {**Decoding().flat(), **record.teacher, **asdict(record), "monolingual": monolingual}


def _mark_chunks(record: Distillation) -> Path:
    """Leave a file in chunks/ that says what makes them, and refuse a folder with another's."""
    about = _identity(record)
    names = (*_DECIDING, "chunk_lines", *sorted(record.teacher))
    lines = [f"{name}: {about[name]}" for name in names]
    mark = record.folder / "chunks" / f"made-by-{lines_hash(lines)[:12]}"
    for other in set(mark.parent.glob("made-by-*")) - {mark}:
        differences = "; ".join(line for line in read_lines(other) if line not in lines)
        raise UserError(
            f"{mark.parent} holds chunks of another distillation, with {differences}. Every shard "
            "needs the same teacher, corpus and settings. Move the folder away and rerun."
        )
    write_lines(mark, lines)
    return mark


def _chunk_sizes(record: Distillation) -> dict[Path, int]:
    """Return each chunk's file, with its number of lines."""
    total = record.all_lines
    return {
        record.folder / "chunks" / f"{index:06d}.txt": min(record.chunk_lines, total - start)
        for index, start in enumerate(range(0, total, record.chunk_lines))
    }


def _translate_chunks(
    teacher: Teacher, sources: Iterator[str], record: Distillation, mine: dict[Path, int]
) -> None:
    # Decided once: another shard may join the chunks and remove them while this one reads.
    missing = {path for path in mine if not path.exists()}
    if not missing or Distillation.read(record.folder).target_sha256 is not None:
        return
    done = sum(count for path, count in mine.items() if path not in missing)
    head = list(islice(sources, _CHECKED_LINES))  # the same for each shard, and after a kill
    teacher.prefer_int8([line[:_CHECKED_CHARACTERS] for line in head])
    blocks = zip(
        _chunk_sizes(record), in_blocks(chain(head, sources), record.chunk_lines), strict=False
    )
    with ProgressBar("Distilling", sum(mine.values()), done) as bar:

        def show(count: int) -> None:
            bar.update(done + count, "sentences")

        for index, (path, block) in enumerate(blocks):
            if path in missing:
                # A line past the hard limit gets a blank; training drops it either way.
                lines = [source if len(source) <= MAX_CHARACTERS else "" for source in block]
                write_lines(path, teacher.translate(lines, index * record.chunk_lines + 1, show))
                show(len(block))
                done += len(block)


def _join(
    record: Distillation, chunks: dict[Path, int], mark: Path, extra_sources: Iterable[str]
) -> None:
    """Write the final files from the chunks, mark the record finished, and remove the chunks."""
    for chunk, expected in chunks.items():
        if (found := chunk.read_bytes().count(b"\n")) != expected:
            raise UserError(
                f"{chunk} has {found} whole lines instead of {expected}. Delete it and rerun."
            )

    def translations(start: int, stop: int | None) -> Iterator[str]:
        return islice(chain.from_iterable(map(read_lines, chunks)), start, stop)

    target_hash = _write_new(record.files[0], translations(0, record.lines))
    extra = record.monolingual
    if extra is not None:
        _write_new(record.files[1], iter(extra_sources))
        extra_hash = _write_new(record.files[2], translations(record.lines, None))
        extra = replace(extra, target_sha256=extra_hash)
    replace(record, target_sha256=target_hash, monolingual=extra).save()
    for path in (*chunks, mark):
        path.unlink()
    with suppress(OSError):  # the user has files of their own in it
        (record.folder / "chunks").rmdir()


def _write_new(path: Path, lines: Iterator[str]) -> str:
    """Write the lines and return their hash. A file that holds other text is never replaced."""
    if (found := only_copy(path)) is None:
        write_lines(path, lines)
        return lines_hash(read_lines(path))
    if (digest := lines_hash(lines)) != lines_hash(read_lines(found)):
        raise UserError(
            f"{found} exists and is not the teacher's output. Move it away and rerun: "
            "the translations are kept."
        )
    return digest
