"""Joins fairseq's two dictionaries into one tokenizer, and lays its tables out to match."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from nat_lightning.errors import UserError
from nat_lightning.text.codes import Segmenter, read_codes
from nat_lightning.text.fairseq_dictionary import RESERVED, read_dictionary
from nat_lightning.text.listed_pieces import CONTINUES, UNKNOWN, WORD_START, ListedPieces
from nat_lightning.text.tokenizer import Tokenizer
from nat_lightning.text.words import WordRules

# What our reserved ids are in fairseq, whose mask is unk. The list of pieces begins with unk.
_OUR_RESERVED = ["<pad>", "<s>", "</s>", UNKNOWN]
_CODES_NAMES = ("code", "codes", "bpe.codes", "bpecodes", "sentencepiece.bpe.model")


@dataclass(frozen=True)
class Dictionary:
    """One language's dict.LANG.txt."""

    path: Path
    pieces: list[str]  # by fairseq's id
    counts: dict[str, int]

    @classmethod
    def read(cls, folder: Path, language: str) -> "Dictionary":
        """Read the dictionary of `language` in `folder`."""
        path = folder / f"dict.{language}.txt"
        if not path.is_file():
            raise UserError(
                f"{path} does not exist. Give the data-bin that the model was trained on as "
                "--dictionaries, and its languages as --src and --tgt."
            )
        pieces, counts = read_dictionary(path)
        piece, times = Counter(pieces).most_common(1)[0]
        if times > 1:
            raise UserError(f"{path} gives {piece} a second id, which is not implemented.")
        return cls(path, pieces, dict(zip(pieces[len(RESERVED) :], counts, strict=True)))

    def reindexed(self, name: str, table: Tensor, pieces: list[str]) -> Tensor:
        """Reorder a table's rows by our ids. A piece that it lacks gets unk's row."""
        if len(table) != len(self.pieces):
            raise UserError(
                f"{self.path} has {len(self.pieces):,} symbols with the four reserved ones, but "
                f"{name} has {len(table):,} rows. It must be the one from training."
            )
        ids = {piece: index for index, piece in enumerate(self.pieces)}
        rows = [ids.get(piece, ids[UNKNOWN]) for piece in (*_OUR_RESERVED, *pieces)]
        return table[torch.tensor(rows)]


def joint_pieces(source: Dictionary, target: Dictionary) -> list[str]:
    """List unk, the target's pieces and then the source's, which the output layer leaves out."""
    return list(dict.fromkeys([UNKNOWN, *target.counts, *source.counts]))


def joint_tokenizer(
    source: Dictionary,
    target: Dictionary,
    languages: tuple[str, str],
    codes_path: Path | None,
    moses: bool | None,
    lowercase: bool | None,
) -> Tokenizer:
    """Make the tokenizer for both sides. What is not given is judged from the dictionaries."""
    pieces = joint_pieces(source, target)
    starts = sum(piece.startswith(WORD_START) for piece in pieces)
    continued = sum(piece.endswith(CONTINUES) for piece in pieces)
    marker = WORD_START if starts > continued else CONTINUES
    beside = (source.path.with_name(name) for name in _CODES_NAMES)
    codes_path = codes_path or next((path for path in beside if path.is_file()), None)
    codes = read_codes(codes_path) if codes_path else None
    if codes is not None and isinstance(codes, Segmenter) != (marker == WORD_START):
        raise UserError(
            f"{codes_path} does not write the {marker} pieces of {source.path}. "
            "A SentencePiece model's name must end in .model."
        )
    if moses is None:
        marks = {"&apos;", "&quot;", "@-@"} & {piece.removeprefix(WORD_START) for piece in pieces}
        moses = marker == CONTINUES or bool(marks)
    words = ([piece.removeprefix(WORD_START) for piece in each.counts] for each in (source, target))
    rules = WordRules(*languages, moses=moses).as_seen_in(*words)
    if lowercase is not None:
        rules = replace(rules, lowercase=lowercase)
    return Tokenizer(rules, ListedPieces(marker, codes, pieces))
