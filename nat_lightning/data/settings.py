"""The `data` section of a run's config."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import platformdirs

from nat_lightning.errors import UserError, require_choice, require_number, require_whole_number
from nat_lightning.text.tokenizer import FORMS

SPLITS = ("train", "valid", "test")
CONVENTIONS = ("sacrebleu", "tokenized", "compound")


@dataclass
class Download:
    url: str
    checksum: str | None = None  # "sha256:..." or "md5:..."
    size: int | None = None


@dataclass
class Layout:
    """One way in which a corpus's files may be named. Each split is a pattern or a list of them."""

    train: Any
    valid: Any
    test: Any
    text: str = "raw"
    codes: str | None = None
    direction: str | None = None  # the only one that these files are right for
    iwslt_recipe: bool = False
    downloads: list[Download] = field(default_factory=list)


@dataclass
class DataSettings:
    """Defaults and meanings are in conf/shared/data.yaml."""

    name: str
    src: str | None
    tgt: str | None
    layouts: list[Layout]
    dir: str | None
    train: Any
    valid: Any
    test: Any
    dataset: str | None
    subset: str | None
    fields: list[str] | None
    text: str | None
    mirror: str | None
    where_to_get: str | None
    distilled: str | None
    tokenizer: str
    vocab_size: int
    character_coverage: float
    codes: str | None
    lowercase: bool
    romanian: str
    max_length: int
    max_words: int | None
    max_ratio: float | None
    convention: str | None
    tokens_per_update: int
    micro_batch_tokens: int
    cache_dir: str | None

    def __post_init__(self) -> None:
        if not self.src or not self.tgt:
            raise UserError(f"data={self.name} needs its languages, as in data.src=de data.tgt=en.")
        if "False" in (self.src, self.tgt):
            raise UserError("YAML reads the language code no as false. Write it in quotes: 'no'.")
        if self.src == self.tgt:
            raise UserError(f"data.src and data.tgt are both {self.src}. They must differ.")
        if self.fields is not None and len(self.fields) != 2:
            raise UserError("data.fields must name two fields: 'data.fields=[SOURCE,TARGET]'.")
        require_choice("data.tokenizer", self.tokenizer, ("sentencepiece", "bpe"))
        require_choice("data.text", self.text or "raw", FORMS)
        require_choice("data.convention", self.convention or "sacrebleu", CONVENTIONS)
        require_whole_number("data.vocab_size", self.vocab_size, least=8, most=1_000_000)
        require_number("data.character_coverage", self.character_coverage, 0.98, 1)
        require_whole_number("data.max_length", self.max_length, least=8, most=510)
        require_whole_number("data.tokens_per_update", self.tokens_per_update)
        require_whole_number("data.micro_batch_tokens", self.micro_batch_tokens)

    @property
    def languages(self) -> tuple[str, str]:
        return str(self.src), str(self.tgt)

    @property
    def cache(self) -> Path:
        """data.cache_dir, else $NAT_CACHE_DIR, else the user's cache folder."""
        default = os.environ.get("NAT_CACHE_DIR") or platformdirs.user_cache_dir("nat-lightning")
        return Path(self.cache_dir or default).expanduser()
