"""Finds a corpus's three splits: in the user's folder or archive, or else by download."""

import re
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path

from nat_lightning.base.errors import UserError
from nat_lightning.data.downloads import extract, fetch, file_name, is_archive
from nat_lightning.data.formats.records import HubSplit
from nat_lightning.data.formats.source import Pair, PairSource, Reading
from nat_lightning.data.sampling import with_samples
from nat_lightning.data.settings import (
    NAMED_SET,
    SPLITS,
    DataSettings,
    Layout,
    is_in_working_folder,
)
from nat_lightning.data.splits import (
    GRAMMARS,
    TABLES,
    Corpus,
    Generated,
    Split,
    TwoFiles,
    form_of,
    sacrebleu_set,
    table,
)
from nat_lightning.text.lines import format_suffix, only_copy, uncompressed_name

# For each pattern: the files of each language, or of the one table, by the name looked for.
_Found = dict[str, dict[str, list[Path]]]
_NOT_A_CORPUS = re.compile(r"[._]|(readme|licen[cs]e|copying|about)\b", re.IGNORECASE)


def open_corpus(settings: DataSettings) -> Corpus:
    """Open the first of the corpus's layouts whose files are all there."""
    has_download = any(layout.downloads for layout in settings.layouts)
    if is_in_working_folder(settings.dir, settings.train, has_download):
        settings = replace(settings, dir=str(Path.cwd()))
    closest: dict[str, str] | None = None  # the fewest missing names, each with its split
    for layout in _layouts(settings):
        if layout.direction not in (None, "-".join(settings.languages)):
            raise UserError(
                f"data={settings.name} is for {layout.direction} only. "
                "For the other direction, distil the original corpus with nat-distill."
            )
        roots = _roots(settings, layout)
        found, missing = _find_splits(settings, layout, roots)
        if not missing:
            reading = replace(settings.reading, iwslt_recipe=layout.iwslt_recipe)
            return _assemble(settings, layout, roots, found, reading)
        if closest is None or len(missing) < len(closest):
            closest = missing
    raise UserError(_describe_missing(settings, closest or {}))


def _layouts(settings: DataSettings) -> list[Layout]:
    """Return the layouts to try, with the user's own patterns in them."""
    overrides = {name: value for name in SPLITS if (value := getattr(settings, name)) is not None}
    layouts = [replace(layout, **overrides) for layout in settings.layouts]
    if settings.dir is None:
        return [next((layout for layout in layouts if layout.downloads), layouts[0])]
    if on_disk := [each for each in layouts if _file_patterns(each, "train")]:
        return on_disk
    if not any(_file_patterns(layouts[0], split) for split in SPLITS):
        raise UserError(
            f"data={settings.name} reads no folder, so data.dir would be ignored. "
            "For your own files, add data=text (or tsv, csv, tmx, jsonl, parquet or fairseq)."
        )
    return layouts


def _patterns(layout: Layout, split: str) -> list[str]:
    patterns = getattr(layout, split)
    if not patterns:
        raise UserError(f"This corpus needs data.{split}: a file pattern, or sacrebleu:SET.")
    return [str(each) for each in (patterns if isinstance(patterns, list) else [patterns])]


def _file_patterns(layout: Layout, split: str) -> list[str]:
    return [each for each in _patterns(layout, split) if not NAMED_SET.fullmatch(each)]


def _roots(settings: DataSettings, layout: Layout) -> list[Path]:
    """Return the folders to look in, after any downloading and extracting."""
    if settings.dir is None:
        folder = settings.cache / "downloads" / str(settings.name)
        try:
            files = [fetch(download, folder, settings.mirror) for download in layout.downloads]
        except UserError as fault:
            names = ", ".join(map(file_name, layout.downloads))
            raise UserError(f"{fault} Or put {names} in a folder and pass data.dir=DIR.") from None
        roots = [folder] if files else []
    else:
        given = Path(settings.dir).expanduser()
        if is_archive(given):
            folder = extract(given, settings.cache)
            return [folder, *sorted(entry for entry in folder.iterdir() if entry.is_dir())]
        if not given.exists():
            raise UserError(f"data.dir={given} does not exist.")
        if not given.is_dir():
            raise UserError(
                f"data.dir={given} is not a folder or an archive. For one table, use data.train."
            )
        roots, files = [given], [given / file_name(download) for download in layout.downloads]
    return roots + [extract(file, settings.cache) for file in files if is_archive(file)]


def _find_splits(
    settings: DataSettings, layout: Layout, roots: list[Path]
) -> tuple[_Found, dict[str, str]]:
    """Return the files of each pattern, and each missing name with the split that needs it."""
    found: _Found = {}
    missing: dict[str, str] = {}
    for split in SPLITS:
        is_typed = getattr(settings, split) is not None
        for pattern in _file_patterns(layout, split):
            files = _find_files(pattern, roots + [Path.cwd()] * is_typed, settings.languages)
            # An archive given as data.dir may hold nothing but the training table.
            if split == "train" and not is_typed and list(files.values()) == [[]]:
                archive = Path(settings.dir or "").expanduser()
                if is_archive(archive) and len(_tables_in(archive, settings)) == 1:
                    files = {pattern: [archive]}
            found[pattern] = files
            missing |= {name: split for name, paths in files.items() if not paths}
    return found, missing


def _describe_missing(settings: DataSettings, missing: dict[str, str]) -> str:
    names, advice = ", ".join(missing), settings.where_to_get or ""
    untyped = [s for s in SPLITS[1:] if s in missing.values() and getattr(settings, s) is None]
    if untyped and "train" not in missing.values():
        samples = " ".join(f"data.{split}=sample:1000" for split in untyped)
        advice = f"To hold out some training pairs instead, add {samples}. {advice}"
    if settings.dir is None:
        return f"data={settings.name} needs data.dir=DIR, a folder with {names}. {advice}"
    return f"{settings.dir} has no {names} (plain or compressed). {advice}"


def _assemble(
    settings: DataSettings, layout: Layout, roots: list[Path], found: _Found, reading: Reading
) -> Corpus:
    codes = Path(settings.codes).expanduser() if settings.codes else None
    if codes is not None and not codes.is_file():
        raise UserError(f"data.codes={codes} is not a file.")
    if codes is None and layout.codes is not None:
        codes = next(chain(*_find_files(layout.codes, roots, settings.languages).values()), None)
    splits: dict[str, Split] = {}
    sample_sizes: dict[str, int] = {}
    valid_every = None
    for name in SPLITS:
        patterns = _patterns(layout, name)
        if name == "valid" and (every := re.fullmatch(r"every:([2-9]|[1-9]\d+)", patterns[0])):
            valid_every = int(every[1])
            continue
        if name != "train" and (size := re.fullmatch(r"sample:([1-9]\d*)", " ".join(patterns))):
            sample_sizes[name] = int(size[1])
            continue
        parts = [part for each in patterns for part in _parts(each, found, settings, reading)]
        form = parts[0].form or settings.text
        if form is None:
            expected = splits["train"].form if splits else layout.text
            # A held-out set from elsewhere need not be in the training text's form.
            may_differ = getattr(settings, name) is not None or (codes and expected == "segmented")
            form = form_of(Split(parts, expected), bool(splits and may_differ))
        splits[name] = Split(parts, form)
        if splits["train"].form == "segmented" != form and codes is None:
            raise UserError(
                f"{splits[name].name} is {form} text, and the training text is segmented. "
                "Add data.codes=FILE, so that it can be segmented alike."
            )
    if splits["train"].form == "raw" and not settings.codes and settings.tokenizer != "bpe":
        codes = None  # they only happen to lie beside the text
    sources = [part for split in splits.values() for part in split.parts]
    drawn = with_samples(splits, sample_sizes) if sample_sizes else {}
    return Corpus(splits | drawn, valid_every, codes, sources)


def _parts(
    pattern: str, found: _Found, settings: DataSettings, reading: Reading
) -> list[PairSource]:
    """Open the files that a pattern has matched, or the set that it names."""
    languages = settings.languages
    if pattern in found:
        sides = list(found[pattern].values())
        for path in chain(*sides):
            only_copy(path)
        if len(sides) == 1:
            return [table(_table_in(path, settings), reading) for path in sides[0]]
        if len(sides[0]) != len(sides[1]):
            raise UserError(
                f"{pattern} matches {len(sides[0])} {languages[0]} files, "
                f"but {len(sides[1])} {languages[1]} files."
            )
        return [TwoFiles(a, b, reading) for a, b in zip(*sides, strict=True)]
    kind, _, name = pattern.partition(":")
    if kind in GRAMMARS:
        return [Generated(kind, name, reading)]
    if kind == "sacrebleu":
        return [sacrebleu_set(name, languages)]
    if kind == "every":
        raise UserError(f"{pattern}: only data.valid can be every:N, with N of at least 2.")
    if kind == "sample":
        raise UserError(
            f"{pattern}: data.valid and data.test can be sample:N, where N is a number of pairs, "
            "and it cannot be part of a list."
        )
    if settings.dataset is None:
        raise UserError(f"data={settings.name} needs data.dataset=NAME, a Hugging Face dataset.")
    return [HubSplit(settings.dataset, settings.subset, name, reading)]


def _table_in(path: Path, settings: DataSettings) -> Path:
    """Return the file itself or, for an archive, the one table that it holds."""
    if not is_archive(path):
        return path
    if len(tables := _tables_in(path, settings)) != 1:
        names = ", ".join(each.name for each in tables[:10]) or "no table"
        raise UserError(
            f"{path} holds {names}. Name the file with data.dir={path} data.train=FILE."
        )
    return tables[0]


def _tables_in(archive: Path, settings: DataSettings) -> list[Path]:
    files = sorted(path for path in extract(archive, settings.cache).rglob("*") if path.is_file())
    return [
        path
        for path in files
        if format_suffix(path) in TABLES and not _NOT_A_CORPUS.match(path.name)
    ]


def _find_files(pattern: str, roots: list[Path], languages: Pair) -> dict[str, list[Path]]:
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
    """Return the files that match. `a.TSV.gz` also answers to `a.TSV` and `a.tsv`."""
    plain = {each: Path(uncompressed_name(each)) for each in _entries(folder)}
    names = {each: {each.name, p.name, p.stem + p.suffix.lower()} for each, p in plain.items()}
    return [each for each in _named(pattern, names) if not each.is_dir()]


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
