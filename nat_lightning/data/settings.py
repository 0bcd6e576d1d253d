"""The `data` section of a run's config."""

import os
import re
from pathlib import Path
from typing import Literal

import platformdirs

from nat_lightning.base.errors import UserError
from nat_lightning.base.settings import setting, settings
from nat_lightning.data.formats.source import Reading
from nat_lightning.text.lines import Encoding

SPLITS = ("train", "valid", "test")
Convention = Literal["sacrebleu", "tokenized", "compound"]
TextForm = Literal["raw", "tokenized", "segmented"]
Patterns = str | list[str] | None
NAMED_SET = re.compile(r"(toy|demo|hub|sacrebleu|every|sample):(.+)")  # names no file


@settings("data.layouts.downloads")
class Download:
    """One file of a corpus that can be downloaded."""

    url: str = setting(..., "Where the file is published.")
    checksum: str | None = setting(None, "Its checksum, as `sha256:...` or `md5:...`.")
    size: int | None = setting(None, "Its size in bytes.", ge=0)


@settings("data.layouts")
class Layout:
    """One way in which a corpus's files may be named."""

    train: Patterns = setting(..., "A pattern for the training files, or a list of them.")
    valid: Patterns = setting(..., "The same for the validation files.")
    test: Patterns = setting(..., "The same for the test files.")
    text: TextForm = setting("raw", "The form of the text in those files.")
    codes: str | None = setting(None, "A pattern for the subword codes that come with them.")
    direction: str | None = setting(None, "The only direction that the files are right for.")
    iwslt_recipe: bool = setting(False, "Whether to prepare them as fairseq's IWSLT recipe does.")
    downloads: list[Download] = setting([], "The files to download if there is no `data.dir`.")


@settings("data.augment")
class AugmentSettings:
    """The share of training pairs that each change touches. Null follows `data.robust`."""

    upper_case: float | None = setting(None, "Sources in capitals; 0.07 by default.", ge=0, le=1)
    title_case: float | None = setting(None, "Sources in Title Case; 0.05 by default.", ge=0, le=1)
    no_full_stop: float | None = setting(
        None, "Pairs that lose their final full stop; 0.1 by default.", ge=0, le=1
    )
    copy: float | None = setting(
        None, "Pairs that gain a number, code or symbol to copy; 0.15 by default.", ge=0, le=1
    )


@settings("data")
class DataSettings:
    """Where a corpus is, and how it is cleaned, split into subwords and batched."""

    name: str | None = setting(None, "The corpus's name, in results and the default `run_dir`.")
    src: str | None = setting(None, "The source language's code.")
    tgt: str | None = setting(None, "The target language's code.")
    dir: str | None = setting(None, "A folder or archive with the corpus, in place of a download.")
    train: Patterns = setting(None, "A pattern for other training files, or a list of them.")
    valid: Patterns = setting(None, "The same for validation, or `sample:N` or `every:N`.")
    test: Patterns = setting(None, "The same for the test set, or `sample:N`.")
    text: TextForm | None = setting(None, "The form of the text; by default the corpus's.")
    dataset: str | None = setting(None, "A Hugging Face dataset.")
    subset: str | None = setting(None, "The dataset's configuration; by default the language pair.")
    fields: list[str] | None = setting(
        None, "A table's source and target columns, by heading or by position from 1."
    )
    encoding: str | None = setting(None, "The files' encoding, such as `cp1252`; by default UTF-8.")
    tmx_variables: bool | None = setting(
        None, "Whether a TMX's `<ph>%s</ph>` and the like stay in the text; by default they do."
    )
    mirror: str | None = setting(None, "A URL from which to download the same file names.")
    distilled: str | None = setting(
        None, "A folder written by `nat-distill`, or a file of another teacher's output."
    )
    drop_failures: bool = setting(
        False, "Whether to drop a teacher's loops, copies and outputs of a far wrong length."
    )
    tokenizer: Literal["sentencepiece", "bpe"] = setting(
        "sentencepiece", "The kind of subwords; `bpe` is Moses and subword-nmt."
    )
    vocab_size: int = setting(
        8000, "The most pieces to learn; for `bpe`, the merges.", ge=8, le=1_000_000
    )
    character_coverage: float = setting(
        1.0, "The share of the text's characters that SentencePiece keeps.", ge=0.98, le=1
    )
    codes: str | None = setting(
        None, "Subword-nmt codes or a SentencePiece `.model`, to use as they are."
    )
    lowercase: bool = setting(False, "Whether to lower the case of both sides, and of new input.")
    romanian: Literal["comma", "cedilla", "strip", "keep"] = setting(
        "comma", "How Romanian diacritics are written."
    )
    robust: bool = setting(
        True,
        "For raw text: byte fallback, single digits, no invisible marks, and `augment`.",
    )
    augment: AugmentSettings = setting(AugmentSettings(), "Random changes to the training pairs.")
    max_length: int = setting(
        256, "In tokens. Longer training pairs are dropped, and longer inputs split.", ge=8, le=510
    )
    max_words: int | None = setting(None, "Pairs with more words on a side are dropped.")
    max_ratio: float | None = setting(
        None, "Pairs whose lengths differ by a greater factor are dropped.", allow_inf_nan=True
    )
    convention: Convention | None = setting(
        None, "How the headline BLEU is computed; by default as suits the text's form."
    )
    tokens_per_update: int = setting(2048, "Target tokens in an update, over all devices.", ge=1)
    length_buckets: int = setting(
        2, "The fewest groups of sentences, each of one length, in an update.", ge=1
    )
    micro_batch_tokens: int = setting(
        4096, "Padded tokens, frames or vertices in one pass. Lower it to save memory.", ge=1
    )
    cache_dir: str | None = setting(
        None, "Where downloads and prepared data are kept; by default the user's cache."
    )
    layouts: list[Layout] = setting([], "The ways in which the corpus's files may be named.")
    where_to_get: str | None = setting(None, "What to tell a user whose files are not found.")

    def __post_init__(self) -> None:
        if not self.src or not self.tgt:
            raise UserError(f"data={self.name} needs its languages, as in data.src=de data.tgt=en.")
        if self.src == self.tgt:
            raise UserError(f"data.src and data.tgt are both {self.src}. They must differ.")
        if self.fields is not None and not len(self.fields) == len(set(self.fields)) == 2:
            raise UserError("data.fields must name two fields: 'data.fields=[SOURCE,TARGET]'.")
        Encoding(self.encoding, "data.encoding=")  # refuses an unknown name

    @property
    def languages(self) -> tuple[str, str]:
        """The source's and the target's language codes."""
        return str(self.src), str(self.tgt)

    @property
    def reading(self) -> Reading:
        """What the readers need to know about the corpus's files."""
        fields = (self.fields[0], self.fields[1]) if self.fields else None
        encoding = Encoding(self.encoding, "data.encoding=")
        return Reading(
            self.languages, fields, encoding, tmx_variables=self.tmx_variables is not False
        )

    @property
    def cache(self) -> Path:
        """data.cache_dir, else $NAT_CACHE_DIR, else the user's cache folder."""
        default = os.environ.get("NAT_CACHE_DIR") or platformdirs.user_cache_dir("nat-lightning")
        return Path(self.cache_dir or default).expanduser()


def is_in_working_folder(folder: object, train: object, has_download: bool) -> bool:
    """Tell whether `data.dir` defaults to the working folder, since `data.train` is relative."""
    patterns = [] if train is None else map(str, train if isinstance(train, list) else [train])
    files = [Path(each).expanduser() for each in patterns if not NAMED_SET.fullmatch(each)]
    return folder is None and not has_download and not all(map(Path.is_absolute, files))
