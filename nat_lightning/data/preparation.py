"""Turns a corpus into prepared data, once: the cache is keyed by content and settings."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, compress, islice
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from nat_lightning.base.errors import UserError
from nat_lightning.base.terminal import ProgressBar
from nat_lightning.data.checks import require_right_sides
from nat_lightning.data.corpus import open_corpus
from nat_lightning.data.distilled import Distillation, DistilledFile
from nat_lightning.data.downloads import writing_to_cache
from nat_lightning.data.formats.source import Pair
from nat_lightning.data.held_out import HeldOutSentences, HeldOutSet
from nat_lightning.data.prepared import (
    DESCRIPTION,
    ID_TYPE,
    LENGTH_TYPE,
    PreparedData,
    summarise,
    warn_of_unknown_tokens,
)
from nat_lightning.data.settings import DataSettings
from nat_lightning.data.splits import Corpus
from nat_lightning.data.tokenizing import Cleaner, make_tokenizer, training_sample
from nat_lightning.store.files import (
    file_hash,
    lines_hash,
    write_bytes,
    write_versioned,
    writing_folder,
)
from nat_lightning.store.migrate import VERSIONS
from nat_lightning.text.lines import in_blocks
from nat_lightning.text.listed_pieces import ListedPieces
from nat_lightning.text.tokenizer import Tokenizer
from nat_lightning.text.vocabulary import UNK
from nat_lightning.text.words import SIDES

_BLOCK_PAIRS, _BLOCK_BYTES = 10_000, 1 << 24
_CASE_PAIRS = 50_000  # from which the usual case of source words is learned
_REVISION = 3  # raise it when reading or a check changes, so that no cached corpus escapes that
# The settings on which prepared data depends, besides those that decide how files are read.
CONTENT_SETTINGS = (
    *("src", "tgt", "tokenizer", "vocab_size", "character_coverage", "lowercase", "romanian"),
    *("max_length", "max_words", "max_ratio", "convention", "robust"),
)


def prepare(
    settings: DataSettings, tokenizer: Tokenizer | None = None, renumber: bool = False
) -> PreparedData:
    """Clean and encode a corpus with `tokenizer`, or else with one that is made for it.

    A new tokenizer numbers the targets' pieces first. With `renumber`, so does the given one.
    """
    corpus = open_corpus(settings)
    distilled = Path(settings.distilled).expanduser() if settings.distilled else None
    plain = distilled if distilled and distilled.is_file() else None
    distillation = Distillation.load(distilled) if distilled and not plain else None
    given_files = tokenizer.files() if tokenizer else {}
    key = [
        VERSIONS["prepared-data"],
        _REVISION,
        {name: split.fingerprint() for name, split in corpus.splits.items()},
        corpus.valid_every,
        {name: getattr(settings, name) for name in CONTENT_SETTINGS},
        corpus.codes and file_hash(corpus.codes),
        [plain.name, file_hash(plain)] if plain else distillation and distillation.fingerprint(),
        {name: hashlib.sha256(content).hexdigest() for name, content in given_files.items()},
        renumber,
        settings.drop_failures,
    ]
    folder = settings.cache / "prepared" / lines_hash([json.dumps(key)])[:24]
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not folder.exists():  # unless another process made it while this one waited
                require_right_sides(corpus)
                if plain:
                    distillation = DistilledFile.open(plain, corpus.train, settings)
                with writing_folder(folder) as partial:
                    _write(partial, corpus, settings, tokenizer, distillation, renumber)
    data = PreparedData.load(folder, None if renumber else tokenizer)
    if tokenizer is not None:
        warn_of_unknown_tokens(data.report)
    return data


def prepare_again(
    settings: DataSettings,
    tokenizer: Tokenizer | None,
    stored: Tokenizer,
    fingerprint: str,
    renumber: bool = False,
) -> PreparedData | None:
    """Get back the data that a stored run began with, or None if its corpus has changed since.

    The run gave `prepare` its `tokenizer` and `renumber`, and got `stored` and `fingerprint`.
    """
    # Another version of SentencePiece may learn other pieces from the same text.
    attempts = (prepare(settings, *each) for each in ((tokenizer, renumber), (stored, False)))
    return next((data for data in attempts if data.fingerprint == fingerprint), None)


def _write(
    folder: Path,
    corpus: Corpus,
    settings: DataSettings,
    tokenizer: Tokenizer | None,
    distillation: Distillation | None,
    renumber: bool,
) -> None:
    # Everything is read once before the slow steps, so that a faulty file shows early.
    held_out = {
        name: HeldOutSet.of(split, settings.convention)
        for name, split in corpus.splits.items()
        if name != "train"
    }
    if distillation is not None:
        train = distillation.aligned(corpus.train, settings)
        corpus = replace(corpus, splits=corpus.splits | {"train": train})
    is_new = tokenizer is None
    tokenizer = tokenizer or make_tokenizer(corpus, settings, distillation)

    clean = Cleaner(settings, tokenizer.rules, corpus.train.form, corpus.valid_every)
    blocks = _training_blocks(corpus, clean, distillation)
    if distillation is not None and distillation.monolingual is not None:
        blocks = chain(blocks, _monolingual_blocks(distillation, clean, held_out))
    total = distillation.all_lines if distillation else corpus.train.count()
    unknown = _write_ids(folder, _with_progress(blocks, total), corpus, tokenizer, clean)
    if isinstance(tokenizer.subwords, ListedPieces):
        tokenizer.subwords.close()
    is_target = _ids_in(folder / "target.ids", tokenizer.id_count)
    is_target[tokenizer.fallback_ids] = True
    if is_new and tokenizer.rules.robust and not tokenizer.rules.lowercase:
        sample = training_sample(corpus.train, distillation, _CASE_PAIRS)
        tokenizer = tokenizer.with_cases_of(source for source, _ in sample)
    if is_new or renumber:
        old_ids = np.argsort(~is_target, kind="stable")
        order = np.array(tokenizer.order or range(len(tokenizer)))[old_ids]
        tokenizer, is_target = replace(tokenizer, order=tuple(order.tolist())), is_target[old_ids]
        for side in SIDES:
            _renumber(folder / f"{side}.ids", old_ids.argsort().astype(ID_TYPE))
    if corpus.valid_every:
        held_out["valid"] = HeldOutSet.of(corpus.train, settings.convention, clean.held_out)
    for name, sentences in held_out.items():
        sentences.save(folder / f"{name}.json")
    for name, content in tokenizer.files().items():
        write_bytes(folder / name, content)

    files = sorted(folder.iterdir())
    report = summarise(folder, corpus, tokenizer, clean, held_out, unknown)
    if isinstance(distillation, DistilledFile):
        report["distilled"] = distillation.origin
    description = {
        "fingerprint": lines_hash(map(file_hash, files)),
        "output_size": int(is_target.nonzero()[0][-1]) + 1,
        "bytes": {path.name: path.stat().st_size for path in files},
        "report": report,
    }
    write_versioned(folder / DESCRIPTION, "prepared-data", description)


def _ids_in(path: Path, vocab_size: int) -> NDArray[np.bool_]:
    """Mark the ids that the file holds, and the reserved ones."""
    seen = np.arange(vocab_size) <= UNK
    with path.open("rb") as stream:
        while block := stream.read(_BLOCK_BYTES):
            seen[np.frombuffer(block, ID_TYPE)] = True
    return seen


def _renumber(path: Path, new_ids: NDArray[Any]) -> None:
    with writing_to_cache(path), path.open("r+b") as stream:
        while block := stream.read(_BLOCK_BYTES):
            stream.seek(-len(block), os.SEEK_CUR)
            stream.write(new_ids[np.frombuffer(block, ID_TYPE)].tobytes())
        os.fsync(stream.fileno())


def _with_progress(blocks: Iterator[list[Pair]], total: int) -> Iterator[list[Pair]]:
    with ProgressBar("Preparing", total) as bar:
        for done, block in enumerate(blocks, 1):
            yield block
            bar.update(min(total, done * _BLOCK_PAIRS), "pairs")


def _training_blocks(
    corpus: Corpus, clean: Cleaner, distillation: Distillation | None
) -> Iterator[list[Pair]]:
    """Yield the cleaned training pairs, with the teacher's targets if there is one."""
    targets = None
    if distillation is not None:
        targets = distillation.for_student(distillation.targets(), clean.rules)
    for block in in_blocks(corpus.train, _BLOCK_PAIRS):
        yield clean(block, None if targets is None else list(islice(targets, len(block))))
    clean.dropped += corpus.train.skipped


def _monolingual_blocks(
    distillation: Distillation, clean: Cleaner, held_out: dict[str, HeldOutSet]
) -> Iterator[list[Pair]]:
    """Yield the cleaned pairs that the teacher made from monolingual text."""
    # This run's held-out sets may differ from those that nat-distill knew of.
    sides = [side for each in held_out.values() for side in (each.sources, each.targets)]
    sentences = HeldOutSentences(chain(*sides, *clean.held_out))
    clean = replace(clean, valid_every=None)  # validation stays human; the counts are shared
    for block in in_blocks(distillation.extra_pairs(), _BLOCK_PAIRS):
        kept = [pair for pair in block if pair[0] not in sentences]
        clean.dropped += Counter({"in a held-out set": len(block) - len(kept)})
        yield clean(kept, list(distillation.for_student((t for _, t in kept), clean.rules)))


def _write_ids(
    folder: Path, blocks: Iterator[list[Pair]], corpus: Corpus, tokenizer: Tokenizer, clean: Cleaner
) -> int:
    """Encode the pairs and write those that fit. Returns the number of unknown tokens written."""
    form = "segmented" if corpus.train.form == "segmented" else "tokenized"
    limit, written, unknown = clean.settings.max_length, 0, 0
    for pairs in blocks:
        encoded = [
            tokenizer.encode([p[i] for p in pairs], side, form) for i, side in enumerate(SIDES)
        ]
        lengths = np.array([list(map(len, side)) for side in encoded], dtype=np.int64)
        is_blank = (lengths == 0).any(0)
        is_long = (lengths > limit).any(0) & ~is_blank
        clean.dropped += Counter({"blank": int(is_blank.sum()), "too long": int(is_long.sum())})
        usable = ~is_blank & ~is_long
        for side, sentences, side_lengths in zip(SIDES, encoded, lengths, strict=True):
            ids = np.fromiter(chain.from_iterable(compress(sentences, usable)), ID_TYPE)
            unknown += int((ids == UNK).sum())
            _append(folder / f"{side}.ids", ids)
            _append(folder / f"{side}.lengths", side_lengths[usable].astype(LENGTH_TYPE))
        written += int(usable.sum())
    if written == 0:
        raise UserError(
            f"{corpus.train.name} has no usable pair: {clean.describe_dropped()} "
            f"(data.max_length={limit})."
        )
    return unknown


def _append(path: Path, values: NDArray[Any]) -> None:
    with writing_to_cache(path), path.open("ab") as stream:
        stream.write(values.tobytes())
