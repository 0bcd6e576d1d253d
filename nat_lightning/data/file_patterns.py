"""Finds the files that a pattern such as `news-*.{lang}` names."""

import glob
from fnmatch import fnmatchcase
from pathlib import Path

from nat_lightning.base.errors import UserError
from nat_lightning.data.formats.columns import Pair
from nat_lightning.text.lines import uncompressed_name


def find_files(pattern: str, roots: list[Path], languages: Pair) -> dict[str, list[Path]]:
    """Return the files of each language, or of the one table, by the name that was looked for.

    "a|b" means a, or else b.
    """
    found: dict[str, list[Path]] = {}
    for choice in pattern.split("|"):
        choice = choice.replace("{src}", languages[0]).replace("{tgt}", languages[1])
        names = dict.fromkeys(choice.replace("{lang}", language) for language in languages)
        files = {name: _matches(Path(name).expanduser(), roots) for name in names}
        if not found or sum(map(bool, files.values())) > sum(map(bool, found.values())):
            found = files
    return found


def _matches(pattern: Path, roots: list[Path]) -> list[Path]:
    """Return the matching files under the first root that has any."""
    places = [(Path(pattern.anchor), pattern.parts[1:])] if pattern.is_absolute() else []
    for root in [] if places else roots:
        places.append((root, pattern.parts))
        if root.name in pattern.parts[:-1]:  # the root is itself a folder that the pattern names
            places.append((root, pattern.parts[pattern.parts.index(root.name) + 1 :]))
    for root, parts in (place for place in places if place[1]):
        folders = [root]
        for part in parts[:-1]:
            folders = [each for folder in folders for each in _subfolders(folder, part)]
        if files := [file for folder in folders for file in _files_in(folder, parts[-1])]:
            return sorted(files, key=lambda file: str(file.with_name(uncompressed_name(file))))
    return []


def _subfolders(folder: Path, pattern: str) -> list[Path]:
    if (folder / pattern).is_dir():
        return [folder / pattern]
    return _named(pattern, {each: {each.name} for each in _entries(folder) if each.is_dir()})


def _files_in(folder: Path, pattern: str) -> list[Path]:
    entries = {each: _names_of(each) for each in _entries(folder)}
    return [each for each in _named(pattern, entries) if not each.is_dir()]


def _names_of(file: Path) -> set[str]:
    """Return the names that a file answers to: `a.TSV.gz` is also `a.TSV` and `a.tsv`."""
    name = Path(uncompressed_name(file))
    return {file.name, name.name, name.stem + name.suffix.lower()}


def _entries(folder: Path) -> list[Path]:
    return list(folder.iterdir()) if folder.is_dir() else []


def _named(pattern: str, entries: dict[Path, set[str]]) -> list[Path]:
    """Match brackets as text before trying them as a glob, and exact case before any case."""
    # Without a suffix, a pattern in any case would take too much: `*code*` and CODE_OF_CONDUCT.
    for fold in (str, str.lower) if "." in pattern else (str,):
        for wanted in (fold(pattern).replace("[", "[[]"), fold(pattern)):
            found = [
                path
                for path, names in entries.items()
                if any(fnmatchcase(fold(name), wanted) for name in names)
                and (pattern.startswith(".") or not path.name.startswith("."))
            ]
            if found:
                return found
    return []


def only_copy(path: Path) -> Path | None:
    """Return the file as it is saved, plain or compressed, or None if it is absent.

    Two copies may hold different text, so that raises `UserError`.
    """
    name = uncompressed_name(path)
    alike = path.parent.glob(f"{glob.escape(name)}*")
    copies = sorted(each for each in alike if uncompressed_name(each) == name)
    if len(copies) > 1:
        raise UserError(
            f"{copies[0]} lies beside {copies[1].name}, and they may hold different text. "
            "Move away the one that is not meant."
        )
    return copies[0] if copies else None
