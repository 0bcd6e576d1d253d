"""Writes that a kill cannot leave half done, and JSON files that carry a format version."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from nat_lightning.base.errors import UserError
from nat_lightning.store.migrate import VERSIONS, upgrade


class DamagedFileError(UserError):
    """A file is missing, or is not a whole file of the kind that was expected."""


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turn a failed write into a `UserError` that names `path`, as a full disk's error does not."""
    try:
        yield
    except OSError as fault:
        raise UserError(
            f"Cannot write {path}: {fault.strerror}. Files saved earlier are intact: "
            "put that right and rerun the command."
        ) from None


@contextmanager
def writing_file(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, and replace it only once the whole file is on disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with writing_to(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(path)
    finally:
        if partial.exists():
            partial.unlink()


@contextmanager
def writing_folder(path: Path) -> Iterator[Path]:
    """Fill a new folder, which appears at `path` once it is whole. The caller holds a lock.

    It replaces nothing: `OwnFiles` does that.
    """
    partial = path.with_name(f".{path.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def unused_path(path: Path) -> Path:
    """Return `path`, or else the first of PATH-2, PATH-3 and so on that does not exist."""
    numbered = (path.with_name(f"{path.name}-{n}") if n > 1 else path for n in count(1))
    return next(each for each in numbered if not os.path.lexists(each))


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file whole or not at all."""
    with writing_file(path) as stream:
        stream.write(content)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Write lines of UTF-8 text, whole or not at all."""
    with writing_file(path) as stream:
        stream.writelines(f"{line}\n".encode() for line in lines)


def write_versioned(path: Path, kind: str, content: dict[str, Any]) -> None:
    """Write a JSON file that names its kind and its format version."""
    document = {"format": f"nat-lightning/{kind}", "version": VERSIONS[kind], **content}
    write_lines(path, [json.dumps(document, indent=2, ensure_ascii=False)])


def read_versioned(path: Path, kind: str) -> dict[str, Any]:
    """Read a file of this kind in today's layout, whichever release wrote it."""
    document = read_as_stored(path, kind)
    try:
        upgrade(kind, document.pop("version", None), document, path)
    except (AttributeError, LookupError, TypeError) as fault:
        raise DamagedFileError(f"{path} is damaged: its keys have changed ({fault}).") from None
    return document


def read_as_stored(path: Path, kind: str) -> dict[str, Any]:
    """Read a file of this kind as it is, even if a newer release wrote it."""
    try:
        document = json.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as fault:
        error = UserError if path.is_file() else DamagedFileError
        raise error(f"Cannot read {path}: {fault.strerror}.") from None
    except ValueError as fault:
        raise DamagedFileError(f"{path} is damaged or truncated: {fault}.") from None
    if not isinstance(document, dict) or document.pop("format", None) != f"nat-lightning/{kind}":
        raise DamagedFileError(f"{path} is not a nat-lightning {kind} file.")
    return document


def stored_kind(path: Path) -> str | None:
    """Return the kind that a file of `write_versioned` names, or None for any other file."""
    try:
        stored = str(json.loads(path.read_text(encoding="utf-8-sig"))["format"])
    except (OSError, ValueError, LookupError, TypeError):
        return None
    maker, _, kind = stored.partition("/")
    return kind if maker == "nat-lightning" else None


def file_hash(path: Path) -> str:
    """Return the SHA-256 of a file, in hexadecimal."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def lines_hash(lines: Iterable[str]) -> str:
    """Hash lines, so that line ends, a BOM and compression do not change the result."""
    digest = hashlib.sha256()
    for line in lines:
        digest.update(f"{line}\n".encode())
    return digest.hexdigest()
