"""Names the report's files for what they hold, and replaces the last report's with them."""

import re
import unicodedata
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from nat_lightning.base.errors import UserError
from nat_lightning.store.files import write_bytes
from nat_lightning.store.ownership import OwnFiles
from nat_lightning.text.lines import read_lines

# Release 0.1.0 wrote these kinds beside the page, with a number in place of their subject.
# Each maps to what its files are called now.
_RELEASED_KINDS = {
    **{kind: kind for kind in ("bleu", "published", "runs", "speed", "probes", "top_heads")},
    **{kind: kind for kind in ("quality_speed", "bleu_by_length", "learning_curves", "pruning")},
    "details": "scores",
    "frontier": "speed_frontier",
    "figure2_exit_layers": "exit_layers",
    "figure3_glance_ratio": "glance_ratio",
    "figure4_glance_layer": "glance_layer",
    "glance_probe": "lambda1_probe",
    "heads": "head_maps",
    "attention": "attention",
    "slides_coreference": "coreference_heads",
    "slides_svo": "svo_heads",
    "slides_functions": "head_functions",
}
_LONGEST_SUBJECT = 80
_SIGNATURE = b'<meta name="generator" content="nat-report">'
_SECONDS_TO_COPY = 0.1  # a copied folder's files get new times, in any order
TABLES, FIGURES = "tables", "figures"


class ReportFiles:
    """Collects the contents of a report's files, by their paths within its folder."""

    def __init__(self, out: Path) -> None:
        self._index = out / "index.html"
        if self._index.exists() and _SIGNATURE not in self._index.read_bytes():
            raise UserError(f"{self._index} exists and is not a report. Choose another --out.")
        for folder in (out / TABLES, out / FIGURES):
            if folder.is_file():
                raise UserError(f"{folder} is a file, where the report needs a folder. Move it.")
        self._contents: dict[str, bytes] = {}
        self._stems: set[str] = set()

    def new_stem(self, folder: str, name: str, subject: str) -> str:
        """Returns an unused path without a suffix, such as "tables/scores_toy-de-en-test"."""
        kind = _kind(name)
        words = [_plain(_RELEASED_KINDS.get(kind, kind)), _plain(subject.replace("_", "-"))]
        stem = first = f"{folder}/{'_'.join(filter(None, words))}"
        copies = 1
        while stem in self._stems:
            copies += 1
            stem = f"{first}-{copies}"
        self._stems.add(stem)
        return stem

    def add(self, stem: str, name: str, by_suffix: dict[str, bytes]) -> None:
        """Adds the files of one table or figure, with copies under any name that 0.1.0 gave it."""
        for path in (stem, name) if _kind(name) in _RELEASED_KINDS else (stem,):
            self._contents |= {f"{path}.{suffix}": each for suffix, each in by_suffix.items()}

    def write(self, page: str) -> Path:
        """Writes the page and all the files, and returns the page's path.

        The last report's other files are deleted, so that no stale score gets into a paper.
        """
        own = OwnFiles(self._index.parent, "report", partial(_files_of_old_report, self._index))
        with own.replacing() as new:
            for name, content in {self._index.name: page.encode(), **self._contents}.items():
                write_bytes(new / name, content)
        return self._index


def _files_of_old_report(index: Path) -> Iterator[Path]:
    """Yields the unedited files of a report of release 0.1.0, which listed no checksums.

    That release wrote the page last, so a newer file has been edited.
    """
    listing = index.with_name(".report-files")
    if listing.is_file() and index.is_file():
        yield listing
        latest = index.stat().st_mtime + _SECONDS_TO_COPY
        paths = (index.with_name(Path(name).name) for name in read_lines(listing) if name)
        yield from (path for path in paths if path.is_file() and path.stat().st_mtime <= latest)


def _kind(name: str) -> str:
    """Strips the number from a name such as "details_1" or "attention_1_cross_2"."""
    return re.sub(r"_\d+(_(encoder|cross)_\d+)?$", "", name)


def _plain(text: str) -> str:
    """Keeps only what every file system and LaTeX's \\includegraphics take."""
    letters = unicodedata.normalize("NFKD", text.replace("λ", "lambda")).encode("ascii", "ignore")
    return "-".join(re.findall(r"\w+", letters.decode().lower()))[:_LONGEST_SUBJECT]
