"""Reads nat-translate's input and writes its output, as text or JSON. It needs no torch."""

import csv
import json
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from io import BufferedIOBase
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any, BinaryIO

from nat_lightning.base.errors import UserError
from nat_lightning.documents.translation import MAX_DOCUMENT_CHARACTERS, require_document
from nat_lightning.inference.engine import Engine, PairScore
from nat_lightning.inference.pipeline import Pipeline
from nat_lightning.text.lines import (
    Encoding,
    decode_blocks,
    read_lines,
    uncompressed_name,
    undecodable,
)
from nat_lightning.text.sentences import MAX_CHARACTERS


def read_document(stream: BufferedIOBase, encoding: Encoding) -> str:
    """Read all of the input, with its line ends. Reading stops as soon as it is too long."""
    text = ""
    for block in decode_blocks(stream, "standard input", encoding):
        text += block
        if len(text) > MAX_DOCUMENT_CHARACTERS:
            break
    for number, line in enumerate(text.split("\n"), 1):
        if fault := undecodable(line, encoding):
            raise UserError(f"standard input, line {number}: {fault}")
    require_document(text)
    return text


def read_terms(path: Path) -> Iterator[tuple[str, str]]:
    """Yield each term of a file, with its translation if a second column gives one."""
    lines, suffix = list(read_lines(path)), Path(uncompressed_name(path)).suffix.lower()
    is_table, delimiter = suffix == ".csv" or any("\t" in line.strip() for line in lines), "\t"
    if suffix == ".csv":  # spreadsheets write any of these
        delimiter = max(",;\t", key=lambda mark: sum(mark in line for line in lines))
    elif suffix == ".tsv" and not is_table and any(re.search(r";|\D,\S", x) for x in lines[:1]):
        raise UserError(
            f"{path} has no tab. If commas or semicolons part its columns, name it .csv."
        )
    for number, line in enumerate(lines, 1):
        try:
            row = next(csv.reader([line], delimiter=delimiter, strict=True)) if is_table else [line]
        except csv.Error as fault:
            raise UserError(f"{path}, line {number}: {fault}. Check its quotation marks.") from None
        term, translation, *_ = *dropwhile(lambda cell: not cell.strip(), row), "", ""
        yield term, translation


def write_document(
    pipeline: Pipeline, document: str, format: str, out: BinaryIO, as_json: bool
) -> None:
    """Translate a document, and write it to `out` in UTF-8."""
    text, scored = pipeline.translate_document(document, format)
    if as_json:
        sentences = [{"source": source, **asdict(result)} for source, result in scored]
        text = json.dumps({"source": document, "text": text, "sentences": sentences}) + "\n"
    out.write(text.encode())
    out.flush()


def write_scores(
    engine: Engine,
    blocks: Iterator[list[str]],
    path: Path,
    encoding: Encoding,
    out: BinaryIO,
    as_json: bool,
) -> None:
    """Score each block of sources against its targets in `path`, and write to `out` in UTF-8."""
    remaining, count = read_lines(path, encoding=encoding), 0
    for sources in blocks:
        targets = list(islice(remaining, len(sources)))
        scores = engine.score(sources[: len(targets)], targets, count + 1)
        for source, target, pair in zip(sources, targets, scores, strict=False):
            line = (
                _as_json(source, target, pair) if as_json else f"{pair.score:.4f}\t{pair.mean:.4f}"
            )
            out.write(f"{line}\n".encode())
        out.flush()
        count += len(targets)
        if any(map(str.strip, sources[len(targets) :])):
            raise UserError(f"{path} ends after {count} lines, and standard input has more.")
    if any(map(str.strip, remaining)):
        raise UserError(f"Standard input ends after {count} lines, and {path} has more.")


def _as_json(source: str, target: str, pair: PairScore) -> str:
    def finite(number: float) -> float | None:  # JSON has no other numbers
        return number if math.isfinite(number) else None

    return json.dumps(
        {
            "source": source,
            "target": target,
            "score": finite(pair.score),
            "mean": finite(pair.mean),
            "tokens": pair.tokens,
            "token_scores": list(map(finite, pair.token_scores)),
        }
    )


def write_lines(
    pipeline: Pipeline, blocks: Iterable[list[str]], out: BinaryIO, as_json: bool, is_traced: bool
) -> None:
    """Translate each block of lines as it arrives, and write it to `out` in UTF-8."""
    number = 1
    if is_traced:
        pipeline.traces("")  # refuses an export before anyone has typed a line
    for arrived in blocks:
        # The lines before one that is refused are still translated.
        fit = next(
            (i for i, line in enumerate(arrived) if len(line) > MAX_CHARACTERS), len(arrived)
        )
        for lines in (arrived[:fit], arrived[fit:]):
            results = pipeline.translate_lines(lines, number)
            for line, result in zip(lines, results, strict=True):
                text = result.text
                record: dict[str, Any] = {"source": line, **asdict(result)} if as_json else {}
                if is_traced:
                    traces = pipeline.traces(line)
                    record["trace"] = [stage for trace in traces for stage in trace]
                    text = "\n".join([*(each.as_text(out.isatty()) for each in traces), text, ""])
                out.write(f"{json.dumps(record) if as_json else text}\n".encode())
            out.flush()
            number += len(lines)
