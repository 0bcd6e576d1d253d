"""What Hugging Face and CTranslate2 models share, and how they are told from ours."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from math import nan
from pathlib import Path
from typing import Any, ClassVar

from nat_lightning.base.errors import UserError
from nat_lightning.base.settings import setting, settings
from nat_lightning.inference.backend import Backend, Found, Tokens
from nat_lightning.inference.folder import ModelCard, is_fine_tuned
from nat_lightning.search.decoding import Decoding
from nat_lightning.search.registry import FamilySearches
from nat_lightning.text.vocabulary import batches_by_length
from nat_lightning.text.words import Side, WordRules

DEFAULT_BEAM = 5
_MAX_TOKENS = 400


@settings()
class ExternalSettings:
    """What a Hugging Face or CTranslate2 model needs to be told, besides its languages."""

    prefix: str | None = setting(
        None, "Text before an external model's sources. T5's, and a language tag, are automatic."
    )
    language_codes: list[str] | None = setting(
        None,
        "A multilingual model's own codes, as `[deu_Latn,eng_Latn]`, if they are not found.",
        min_length=2,
        max_length=2,
    )
    tokenizer: str | None = setting(
        None, "The tokenizer of a CTranslate2 folder that has none: a name, a folder or a file."
    )

    def require_unused(self) -> None:
        """Refuse any of these settings, for a command that has no external model."""
        if given := [name for name, value in vars(self).items() if value is not None]:
            raise UserError(f"{given[0]} is for a Hugging Face or CTranslate2 model, not for ours.")


@dataclass(frozen=True)
class ExternalName:
    """A Hugging Face model's name or folder, or a CTranslate2 folder, for one direction."""

    name: str
    rules: WordRules  # of the text that it is given, and is scored on
    settings: ExternalSettings

    @property
    def languages(self) -> tuple[str, str]:
        """The source language and the target language."""
        return self.rules.source_language, self.rules.target_language


def ctranslate2_folder(name: str | Path) -> Path | None:
    """Find the folder of a CTranslate2 model's weights. An Argos package has them in `model/`."""
    path = Path(name).expanduser()
    return next((each for each in (path, path / "model") if (each / "model.bin").is_file()), None)


def is_ours(name: str | Path) -> bool:
    """Tell whether `name` is meant as one of our models, rather than an external one."""
    path = Path(name).expanduser()
    if path.exists():
        is_theirs = (path / "config.json").is_file() or ctranslate2_folder(path)
        return is_fine_tuned(path) or not is_theirs
    return (
        isinstance(name, Path)
        or name.count("/") > 1
        or name.startswith((".", "/", "~"))
        or (path.parent.name != "" and path.parent.is_dir())
    )


class ExternalTokenizer(ABC):
    """Turns raw text into another toolkit's tokens and back. It leaves the case to the model."""

    rules: WordRules
    prefix = ""  # goes before each source
    target_start: Tokens  # what a multilingual model is made to write first: its language
    starts_with_language = False  # whether that stands in place of the decoder's start

    @abstractmethod
    def source(self, line: str) -> Tokens:
        """Return the tokens that the encoder is given, special ones included."""

    @abstractmethod
    def target(self, line: str) -> Tokens:
        """Return the line's own tokens in the target's vocabulary."""

    @abstractmethod
    def text(self, tokens: Tokens) -> str:
        """Return the text of a translation, without its special tokens."""

    def encode(
        self, lines: Sequence[str], side: Side = "source", form: str = "raw"
    ) -> list[Tokens]:
        if side == "target":
            return list(map(self.target, lines))
        return [self.source(self.prefix + line) if line.strip() else [] for line in lines]

    def decode(self, ids: Tokens, form: str = "raw") -> str:
        return " ".join(self.text(ids).split())

    def ordinary_case(self, line: str) -> str:
        return line

    def restore_case(self, translation: str, source: str) -> str:
        return translation


class ExternalModel(Backend):
    """An autoregressive model from another toolkit. A subclass loads it, and runs one batch."""

    toolkit: ClassVar[str]
    is_raw_only = True
    source_limit = _MAX_TOKENS
    tokenizer: ExternalTokenizer

    def __init__(self, named: ExternalName, name: str, revision: str) -> None:
        self.named, self.checksum = named, revision
        self.card = ModelCard(name, _MAX_TOKENS, Decoding(beam=DEFAULT_BEAM), False, False)
        self.searches = FamilySearches(self.toolkit, "", ["beam"])

    @property
    def batch_tokens(self) -> int:
        return 1024 if self.device_name == "cpu" else 4096

    @property
    def identity(self) -> dict[str, Any]:
        prefix, codes = self.tokenizer.prefix, self.named.settings.language_codes
        return {"revision": self.checksum, "prefix": prefix, "language_codes": codes}

    @property
    def described(self) -> dict[str, Any]:
        external = {"runtime": self.toolkit, **self.identity}
        # A report names two systems of one name by their differences in `trained_with`.
        brief = external | {"revision": self.checksum[:8]}
        return super().described | {"external": external, "trained_with": brief}

    def text_of(self, row: Tokens, form: str) -> str:
        return self.tokenizer.decode(row)

    def generate(self, sources: list[Tokens], decoding: Decoding) -> Found:
        rows = self._search(sources, decoding, min(2 * max(map(len, sources)) + 10, 510))
        return Found([[row] for row in rows], [[nan]] * len(rows), [0] * len(rows))

    def forced_scores(self, sources: list[Tokens], targets: list[Tokens]) -> list[list[float]]:
        start, shared = self.tokenizer.target_start, len(targets) // len(sources)
        given = [tokens[:_MAX_TOKENS] for tokens in sources for _ in range(shared)]
        forced = [start + tokens[:_MAX_TOKENS] for tokens in targets]
        lengths = [max(map(len, pair)) for pair in zip(given, forced, strict=True)]
        scores: dict[int, list[float]] = {}
        # A student's batch of candidates is too large for a model with this many logits.
        for batch in batches_by_length(lengths, self.batch_tokens):
            rows = self._forced_scores([given[i] for i in batch], [forced[i] for i in batch])
            scores.update(zip(batch, rows, strict=True))
        return [scores[index][len(start) - len(row) - 1 :] for index, row in enumerate(forced)]

    @abstractmethod
    def _search(self, sources: list[Tokens], decoding: Decoding, longest: int) -> list[Tokens]:
        """Find the best translation of each source, as at most `longest` tokens."""

    @abstractmethod
    def _forced_scores(self, sources: list[Tokens], targets: list[Tokens]) -> list[list[float]]:
        """Return the log-probability of each target's tokens, and then of eos."""
