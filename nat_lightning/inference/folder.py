"""The folder of a model or an export: finding it, and reading its checked description."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nat_lightning.base.errors import UserError
from nat_lightning.search.decoding import Decoding
from nat_lightning.store.files import file_hash, read_versioned
from nat_lightning.store.ownership import finish_replacing
from nat_lightning.text.languages import UNSPACED_SCRIPTS, count_words

WEIGHTS = "model.safetensors"
DIRECTION = "direction.json"  # what a fine-tuned Hugging Face model is told of its languages
_EXAMPLE_WORDS = 8  # enough to show the model at work, and few enough to read its trace


@dataclass(frozen=True)
class ModelCard:
    """What a stored model says about its own use."""

    name: str
    max_length: int  # the most source tokens translated at once
    decoding: Decoding  # the defaults
    iterative: bool  # trained to improve over passes
    early_exit: bool  # trained to translate from every layer
    search_provider: str | None = None  # the package or file of a plug-in's search, for a message
    example: str | None = None  # a source sentence, from `choose_example`

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "ModelCard":
        """Make one from its stored values."""
        return cls(**{**stored, "decoding": Decoding(**stored["decoding"])})


@dataclass(frozen=True)
class Origin:
    """What an export was made from."""

    path: str  # of the model folder, from the export's
    sha256: str  # of its weights
    precision: str  # of the export: fp32 or int8
    has_shortlist: bool = False


def is_export(folder: Path) -> bool:
    """Tell whether `folder` is what nat-export writes."""
    return (folder / "export.json").is_file()


def is_fine_tuned(folder: Path) -> bool:
    """Tell whether a model folder holds a Hugging Face model that nat-train has fine-tuned."""
    return (folder / DIRECTION).is_file()


def is_checkpoint(path: Path) -> bool:
    """Tell whether `path` is a file that is named like a checkpoint, or is an archive as one is."""
    import zipfile  # slow to import, and a folder does not need it

    return path.is_file() and (path.suffix == ".ckpt" or zipfile.is_zipfile(path))


def model_folder(path: Path) -> Path:
    """Find the model folder at `path`, or in the run there. A checkpoint stands for one."""
    path = path.expanduser()
    for folder in (path, path / "model"):
        finish_replacing(folder)
        if (folder / "model.json").is_file() or is_export(folder):
            return folder
    if is_checkpoint(path):
        return path
    if not path.exists():
        raise UserError(f"There is no model at {path}: the folder does not exist.")
    if (path / "checkpoints").is_dir():
        raise UserError(
            f"The run in {path} has no model yet. Rerun its command to finish it, "
            "or give one of its checkpoints."
        )
    raise UserError(f"{path} is not a nat-lightning model or run folder: it has no model.json.")


@contextmanager
def reading_folder(folder: Path, kind: str) -> Iterator[tuple[dict[str, Any], dict[str, str]]]:
    """Give the folder's description and the checksums of its other files, which are intact.

    A fault in what the caller builds from them is reported as a wrong description.
    """
    description = read_versioned(folder / f"{kind}.json", kind)
    try:
        for name, expected in (hashes := description.pop("sha256")).items():
            _require_intact(folder / Path(name).name, expected, kind)
        yield description, hashes
    except UserError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError, RuntimeError, OSError) as fault:
        cause = " ".join(repr(fault).split())[:200]
        raise UserError(
            f"{folder / kind}.json does not describe the model beside it: {cause}"
        ) from None


def _require_intact(path: Path, expected_hash: str, kind: str) -> None:
    if not path.is_file():
        raise UserError(f"{path} is missing. Copy the whole model folder.")
    if file_hash(path) != expected_hash:
        raise UserError(
            f"{path} is truncated, damaged or from another model: its checksum differs from "
            f"the one in {kind}.json. Copy the model folder again."
        )


def choose_example(sources: Iterable[str]) -> str | None:
    """Choose an ordinary sentence that gives little of a corpus away, if there is one.

    It has no digit, address or markup, and each of its words is in another sentence too. Of those
    near a handy length, it is the one whose rarest word is commonest.
    """
    word = re.compile(rf"[{UNSPACED_SCRIPTS}]|[^\s\d!-@{UNSPACED_SCRIPTS}]+")
    words = {line.strip(): set(word.findall(line.casefold())) for line in sources}
    counts = Counter(each for own in words.values() for each in own)
    rarest = {
        line: min(counts[each] for each in own)
        for line, own in words.items()
        if own and not re.search(r"[\d@/<>{}%*_`#]|\w\.[a-z]", line)
    }

    def rank(line: str) -> tuple[float, int]:
        return -max(2, abs(count_words(line) - _EXAMPLE_WORDS)), rarest[line]

    return max((line for line in rarest if rarest[line] > 1), key=rank, default=None)
