"""Writes that a kill cannot leave half done, and JSON files that carry a format version."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from nat_lightning.errors import UserError


@contextmanager
def writing_file(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, and replace it only once the whole file is on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    except OSError as fault:
        raise UserError(
            f"Cannot write {path}: {fault.strerror}. Files saved earlier are intact: "
            "put that right and rerun the command."
        ) from None
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def writing_folder(path: Path) -> Iterator[Path]:
    """Fill a folder beside `path`, which then takes its place. The caller holds a lock."""
    partial = path.with_name(f".{path.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        shutil.rmtree(path, ignore_errors=True)
        partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def write_bytes(path: Path, content: bytes) -> None:
    with writing_file(path) as stream:
        stream.write(content)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with writing_file(path) as stream:
        stream.writelines(f"{line}\n".encode() for line in lines)


def write_versioned(path: Path, kind: str, version: int, content: dict[str, Any]) -> None:
    document = {"format": f"nat-lightning/{kind}", "version": version, **content}
    write_lines(path, [json.dumps(document, indent=2, ensure_ascii=False)])


def read_versioned(path: Path, kind: str, version: int) -> dict[str, Any]:
    """The content of a file of this kind, written at `version` or before."""
    try:
        document = json.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as fault:
        raise UserError(f"Cannot read {path}: {fault.strerror}.") from None
    except ValueError as fault:
        raise UserError(f"{path} is damaged or truncated: {fault}.") from None
    if not isinstance(document, dict) or document.pop("format", None) != f"nat-lightning/{kind}":
        raise UserError(f"{path} is not a nat-lightning {kind} file.")
    require_version(path, document.pop("version", None), version)
    return document


def stored_kind(path: Path) -> str | None:
    """None for a file that `read_versioned` would refuse, whatever its kind."""
    try:
        stored = json.loads(path.read_text(encoding="utf-8-sig"))["format"]
        return str(stored).removeprefix("nat-lightning/")
    except (OSError, ValueError, LookupError, TypeError):
        return None


def require_version(path: Path, found: object, newest: int) -> None:
    if not isinstance(found, int) or not 1 <= found <= newest:
        raise UserError(
            f"{path} has format version {found}, and this release reads up to version {newest}. "
            "If a newer release wrote it, upgrade nat-lightning."
        )


def file_hash(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def lines_hash(lines: Iterable[str]) -> str:
    """The same for every way of saving the text: line ends, BOM, gzip."""
    digest = hashlib.sha256()
    for line in lines:
        digest.update(f"{line}\n".encode())
    return digest.hexdigest()
