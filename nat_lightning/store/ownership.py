"""The rule for every command: replace or delete only our own files, once their successor is whole.

A folder lists the files that we wrote in it, with their checksums. A file that is not listed, or
has changed since, is the user's. New files are written in `.nat-partial`, which is renamed to
`.nat-pending` once all are on disk. A stop before that rename leaves the old files, and after it
whoever next opens the folder moves the rest of the new ones into place.
"""

import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from nat_lightning.base.errors import UserError
from nat_lightning.base.terminal import say
from nat_lightning.store.files import (
    DamagedFileError,
    file_hash,
    read_as_stored,
    read_versioned,
    unused_path,
    write_versioned,
    writing_to,
)

PREFIX = ".nat-"  # of every name that this module adds to a folder
LISTING, _PARTIAL, _PENDING, _LOCK = (
    PREFIX + name for name in ("files.json", "partial", "pending", "lock")
)

_Listing = dict[str, dict[str, str]]  # checksums, by group and then by path within the folder


@dataclass(frozen=True)
class OwnFiles:
    """A group of files in a folder that we replace together, such as a model or a report."""

    folder: Path
    group: str
    # Finds the group's files by their content where the folder has no list of them.
    recognise: Callable[[], Iterable[Path]] = tuple

    @property
    def is_listed(self) -> bool:
        """Whether the folder's list has this group, so that no file needs to be recognised."""
        return self.group in _read_listing(self.folder)

    def listed(self) -> dict[str, str]:
        """Return the checksum that each file had when we wrote it, by its path in the folder."""
        finish_replacing(self.folder)
        if (listed := _read_listing(self.folder).get(self.group)) is not None:
            return listed
        found = (path for path in self.recognise() if path.is_file())
        return {path.relative_to(self.folder).as_posix(): file_hash(path) for path in found}

    def changed(self, expected: Iterable[Path]) -> list[Path]:
        """Return the `expected` files that are missing, damaged or edited."""
        listed = self.listed()
        names = ((path, path.relative_to(self.folder).as_posix()) for path in expected)
        return [
            path
            for path, name in names
            if not (path.is_file() and file_hash(path) == listed.get(name))
        ]

    def require_replaceable(self, new: dict[str, str | None]) -> None:
        """Refuse to write these files, with their checksums if known, over any of the user's."""
        listed = self.listed()
        users = [
            name
            for name, checksum in new.items()
            if _is_users(_inside(self.folder, name), listed.get(name), checksum)
        ]
        if users:
            why = "has changed since" if users[0] in listed else "exists, and nothing shows that"
            others = f" The same holds for {', '.join(users[1:])}." if users[1:] else ""
            raise UserError(
                f"{self.folder / users[0]} {why} nat-lightning wrote it, so it is not replaced."
                f"{others} Move it away, or choose another folder."
            )

    @contextmanager
    def replacing(self, set_aside: bool = False, keep: Collection[str] = ()) -> Iterator[Path]:
        """Yield an empty folder, whose files then replace all of the group's but those in `keep`.

        A file of the user's that is in the way is refused or, with `set_aside`, renamed.
        """
        partial = self.folder / _PARTIAL
        with _locked(self.folder):
            _move_into_place(self.folder)
            shutil.rmtree(partial, ignore_errors=True)
            try:
                with writing_to(self.folder):
                    partial.mkdir()
                yield partial
                with writing_to(self.folder):
                    self._commit(partial, set_aside, keep)
            except UserError as fault:
                fault.args = (str(fault).replace(str(partial), str(self.folder)),)
                raise
            finally:
                shutil.rmtree(partial, ignore_errors=True)
            _move_into_place(self.folder)

    def _commit(self, partial: Path, set_aside: bool, keep: Collection[str]) -> None:
        paths = (path for path in sorted(partial.rglob("*")) if path.is_file())
        new = {p.relative_to(partial).as_posix(): file_hash(p) for p in paths if p.name != _LOCK}
        for name in new:
            _inside(self.folder, name)
        if not set_aside:
            self.require_replaceable({**new})
        listing, listed = _read_listing(self.folder), self.listed()
        if listed and self.group not in listing:
            _write_listing(self.folder, listing | {self.group: listed})
        kept = {name: checksum for name, checksum in listed.items() if name in keep}
        _write_listing(partial, listing | {self.group: kept | new})
        partial.rename(self.folder / _PENDING)


def finish_replacing(folder: Path) -> None:
    """Complete a replacement that a stop cut short. A reader calls this before it opens a file."""
    if (folder / _PENDING).is_dir():
        with _locked(folder):
            _move_into_place(folder)


def move_aside(path: Path) -> None:
    """Rename a file that is in our way and may be the user's, and say so."""
    kept = path.rename(unused_path(path.with_name(f"{path.name}.kept")))
    say(f"warning: {path} is not as nat-lightning wrote it, and is kept as {kept.name}.")


def described_files(folder: Path, kind: str) -> OwnFiles:
    """Return the files of a model or an export, whose KIND.json holds the others' checksums."""

    def recognise() -> Iterator[Path]:
        if checksums := described_checksums(folder, kind):
            yield folder / f"{kind}.json"
            yield from (folder / n for n in checksums if _holds(folder / n, checksums[n]))

    return OwnFiles(folder, kind, recognise)


def described_checksums(folder: Path, kind: str) -> dict[str, str]:
    """Read the checksums in a folder's KIND.json. A missing or damaged file gives none."""
    finish_replacing(folder)
    with suppress(DamagedFileError, KeyError, AttributeError):
        stored = read_as_stored(folder / f"{kind}.json", kind)["sha256"]
        return {Path(name).name: checksum for name, checksum in stored.items()}
    return {}


def require_place_for(folder: Path, kind: str) -> None:
    """Refuse a destination for a model or an export unless it is empty or holds an earlier one."""
    if folder.is_file():
        raise UserError(f"{folder} is a file, and the {kind} is written as a folder.")
    own = described_files(folder, kind)
    if listed := own.listed():
        own.require_replaceable(dict.fromkeys([*listed, *described_checksums(folder, kind)]))
    elif folder.exists() and any(not each.name.startswith(PREFIX) for each in folder.iterdir()):
        article = "an" if kind == "export" else "a"
        raise UserError(f"{folder} exists and is not {article} {kind}. Choose another folder.")


def _move_into_place(folder: Path) -> None:
    """Carry out the pending replacement, if any. It can be cut short and repeated at any point."""
    pending = folder / _PENDING
    with writing_to(folder):
        if (pending / LISTING).exists():
            # A damaged new listing must raise. Read as empty, it would delete every old file.
            listings = _read_listing(folder), _groups(_inside(folder, f"{_PENDING}/{LISTING}"))
            old, new = (
                {n: c for group in each.values() for n, c in group.items()} for each in listings
            )
            for name, checksum in new.items():
                if (pending / name).exists():
                    target = _inside(folder, name)
                    if _is_users(target, old.get(name), checksum):
                        move_aside(target)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    _inside(folder, f"{_PENDING}/{name}").replace(target)
            for name in old.keys() - new.keys():
                if _holds(stale := _inside(folder, name), old[name]):
                    stale.unlink()
            (pending / LISTING).replace(folder / LISTING)
        if pending.exists():
            shutil.rmtree(pending)


def _holds(path: Path, *checksums: str | None) -> bool:
    return path.is_file() and not path.is_symlink() and file_hash(path) in checksums


def _is_users(path: Path, listed: str | None, new: str | None) -> bool:
    """Tell whether writing a file with the `new` checksum at `path` would lose anything."""
    return os.path.lexists(path) and not _holds(path, listed, new)


def _inside(folder: Path, name: str) -> Path:
    """Return a listed file's path. Neither a link nor an edited list may lead out of the folder."""
    path = folder / name
    if path.name == ".." or not path.parent.resolve().is_relative_to(folder.resolve()):
        raise UserError(f"{path} leads out of {folder}, so it is left alone.")
    return path


def _groups(path: Path) -> _Listing:
    groups = read_versioned(path, "own-files").get("groups")
    if not isinstance(groups, dict) or not all(isinstance(each, dict) for each in groups.values()):
        raise DamagedFileError(f"{path} is damaged: it lists no files.")
    return groups


def _read_listing(folder: Path) -> _Listing:
    try:
        return _groups(folder / LISTING)
    except DamagedFileError:
        return {}


def _write_listing(folder: Path, listing: _Listing) -> None:
    write_versioned(folder / LISTING, "own-files", {"groups": listing})


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    from filelock import FileLock  # slow to import, and loading a model seldom needs it

    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / _LOCK).acquire()
    with lock:
        yield
