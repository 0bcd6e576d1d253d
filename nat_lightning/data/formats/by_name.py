"""Which reader a one-language file needs, by its name."""

from collections.abc import Callable, Iterator
from pathlib import Path

from nat_lightning.data.formats import fairseq, markup
from nat_lightning.text.lines import read_lines


def format_suffix(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).suffix


def line_reader(path: Path, iwslt_recipe: bool = False) -> Callable[[Path], Iterator[str]]:
    if path.name.startswith("train.tags."):
        return markup.read_tagged
    return {
        ".bin": fairseq.read_binarised,
        ".sgm": markup.read_segments,
        ".sgml": markup.read_segments,
        ".xml": markup.read_xml_as_recipe if iwslt_recipe else markup.read_xml,
    }.get(format_suffix(path), read_lines)


def read_any(path: Path) -> Iterator[str]:
    return line_reader(path)(path)
