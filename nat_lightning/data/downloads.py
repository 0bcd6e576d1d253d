"""Downloads files so that they can resume, verifies them, and extracts archives safely."""

import gzip
import hashlib
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

import requests
from filelock import FileLock

from nat_lightning.base.errors import UserError
from nat_lightning.base.terminal import ProgressBar, say
from nat_lightning.data.settings import Download
from nat_lightning.store.files import file_hash, writing_folder


@contextmanager
def writing_to_cache(path: Path) -> Iterator[None]:
    """Turn a full disk or a file-size limit, whose errors name no file, into a `UserError`."""
    try:
        yield
    except OSError as fault:
        if fault.strerror is None:  # a damaged archive, which is no fault of the disk
            raise
        raise UserError(
            f"Cannot write {fault.filename or path}: {fault.strerror}. "
            "Put that right, or choose another place with data.cache_dir, and rerun the command."
        ) from None


_ARCHIVE_SUFFIXES = (".zip", ".tgz", ".tar", ".tar.gz", ".tar.bz2", ".tar.xz")
_ATTEMPTS = 3
_DAMAGED = (
    tarfile.TarError,
    zipfile.BadZipFile,
    shutil.ReadError,
    gzip.BadGzipFile,
    EOFError,
    zlib.error,
    lzma.LZMAError,
)


def file_name(download: Download) -> str:
    """Return the name under which a download is saved."""
    return PurePosixPath(urlsplit(download.url).path).name


def is_archive(path: Path) -> bool:
    """Tell whether the path is a zip or tar file, by its name."""
    return path.name.lower().endswith(_ARCHIVE_SUFFIXES) and path.is_file()


def fetch(download: Download, folder: Path, mirror: str | None) -> Path:
    """Download a file into `folder` unless it is there already, and return its path."""
    path = folder / file_name(download)
    url = f"{mirror.rstrip('/')}/{path.name}" if mirror else download.url
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        if not path.exists():
            partial = path.with_name(f".{path.name}.partial")
            with writing_to_cache(path):
                _download_with_retries(url, partial, f"Downloading {path.name}")
            if fault := _mismatch(partial, download):
                partial.unlink()
                raise UserError(f"The file from {url} {fault}, so it was discarded.")
            partial.rename(path)
    return path


def _download_with_retries(url: str, partial: Path, label: str) -> None:
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            return _download_rest(url, partial, label)
        except requests.RequestException as fault:
            response = fault.response
            if response is not None or not attempts_left:
                cause = type(fault).__name__ if response is None else f"HTTP {response.status_code}"
                raise UserError(f"Cannot download {url} ({cause}). A rerun resumes it.") from None


def _download_rest(url: str, partial: Path, label: str) -> None:
    have = partial.stat().st_size if partial.exists() else 0
    headers = {"Accept-Encoding": "identity", **({"Range": f"bytes={have}-"} if have else {})}
    with requests.get(url, headers=headers, stream=True, timeout=30) as response:
        if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # it was already whole
        response.raise_for_status()
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:
            have = 0
        length = response.headers.get("Content-Length")
        total = (have + int(length)) >> 10 if length else None
        with (
            partial.open("ab" if have else "wb") as file,
            ProgressBar(label, total, have >> 10) as bar,
        ):
            for block in response.iter_content(1 << 16):
                file.write(block)
                bar.update(file.tell() >> 10, "KiB")


def _mismatch(path: Path, download: Download) -> str | None:
    if download.size not in (None, size := path.stat().st_size):
        return f"has {size:,} bytes instead of {download.size:,}"
    if download.checksum is not None:
        algorithm, _, expected = download.checksum.partition(":")
        with path.open("rb") as stream:
            found = hashlib.file_digest(stream, algorithm).hexdigest()
        if found != expected:
            return f"has the {algorithm} checksum {found} instead of {expected}"
    return None


def extract(archive: Path, cache: Path) -> Path:
    """Extract an archive into the cache, once, and return its folder. Nothing lands outside it."""
    folder = cache / "extracted" / file_hash(archive)[:24]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if folder.exists():
            return folder
        say(f"Extracting {archive}")
        try:
            with writing_to_cache(folder), writing_folder(folder) as partial:
                if archive.suffix.lower() == ".zip":
                    shutil.unpack_archive(archive, partial, "zip")
                else:
                    _extract_tar(archive, partial)
        except tarfile.FilterError as fault:
            raise UserError(f"{archive} is not safe to extract: {fault}.") from None
        except _DAMAGED as fault:
            cause = str(fault).splitlines()[0].rstrip(":")
            raise UserError(
                f"{archive} is truncated or damaged ({cause}). Delete it and get it again."
            ) from None
    return folder


def _extract_tar(archive: Path, folder: Path) -> None:
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
        # A cut between two members looks like the end of the archive, until the rest is read.
        assert tar.fileobj is not None
        while tar.fileobj.read(1 << 20):
            pass
