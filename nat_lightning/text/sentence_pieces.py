"""Subwords from one SentencePiece model for both languages."""

from __future__ import annotations

import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

import sentencepiece

from nat_lightning.base.errors import UserError
from nat_lightning.text.listed_pieces import split_at_spaces
from nat_lightning.text.normalization import collapse_spaces
from nat_lightning.text.vocabulary import BOS, BYTE_PIECES, EOS, PAD, UNK, printable_line

MODEL_FILE = "sentencepiece.model"
# A model without byte fallback was trained with these as spaces, like every no-break space.
_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1b\x7f\u200b\u200e\u200f\ufeff]")


def _plainly_spaced(line: str) -> str:
    return " ".join(_INVISIBLE.sub(" ", line).split())


class SentencePieces:
    """A SentencePiece model. One with byte fallback also keeps no-break spaces."""

    can_segment = True

    def __init__(self, serialized: bytes) -> None:
        self._serialized = serialized
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=serialized)
        self._has_bytes = self._pieces.is_byte(self._pieces.piece_to_id(BYTE_PIECES[0]))
        self._spaced = collapse_spaces if self._has_bytes else _plainly_spaced

    @classmethod
    def learn(
        cls, lines: Iterable[str], vocab_size: int, coverage: float, robust: bool = False
    ) -> SentencePieces:
        """Learn at most `vocab_size` BPE pieces: a small corpus may not have that many.

        A `robust` model cuts numbers into digits, and has 256 byte pieces beyond `vocab_size`.
        """
        model, byte_count = io.BytesIO(), len(BYTE_PIECES) * robust
        # Even as false they would be stored, and so change the data's fingerprint.
        options: dict[str, Any] = {"byte_fallback": True, "split_digits": True} if robust else {}
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=map(collapse_spaces if robust else _plainly_spaced, lines),
                model_writer=model,
                model_type="bpe",
                vocab_size=vocab_size + byte_count,
                hard_vocab_limit=False,
                # The default, NFKC, would stop a model from ever writing "…" or Chinese commas.
                normalization_rule_name="identity",
                character_coverage=coverage,
                pad_id=PAD,
                bos_id=BOS,
                eos_id=EOS,
                unk_id=UNK,
                # Takes the one free id, MASK. No text encodes to a control symbol.
                control_symbols=["<mask>"],
                minloglevel=2,
                **options,
            )
        except (RuntimeError, ValueError) as fault:
            if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(fault)):
                raise UserError(
                    f"data.vocab_size={vocab_size} cannot hold the corpus's characters. "
                    f"Raise it above {int(needed[1]) - byte_count}, "
                    "or lower data.character_coverage."
                ) from None
            raise UserError(f"Cannot learn a vocabulary from the training text: {fault}") from None
        return cls(model.getvalue())

    def __len__(self) -> int:
        return int(self._pieces.get_piece_size())

    def vocabulary(self) -> list[str]:
        """Return every piece, in the order of its id."""
        return list(self._pieces.id_to_piece(list(range(len(self)))))

    def segment(self, lines: Sequence[str]) -> list[list[int]]:
        """Cut each line into the ids of its pieces."""
        spaced = list(map(self._spaced, lines))
        if len(lines) < 256:  # a list starts threads, which costs more than ten sentences do
            return list(map(self._pieces.encode, spaced))
        return list(self._pieces.encode(spaced))

    def split(self, line: str) -> list[str]:
        """Cut a line into pieces."""
        return list(self._pieces.encode(self._spaced(line), out_type=str))

    def look_up(self, lines: Sequence[str]) -> list[list[int]]:
        """Return the ids of lines that are already cut into pieces."""
        split = split_at_spaces if self._has_bytes else str.split
        # A reserved symbol's name, written in the text, is not that symbol.
        return [[max(UNK, i) for i in self._pieces.piece_to_id(split(line))] for line in lines]

    def pieces(self, ids: Sequence[int]) -> str:
        """Write ids as pieces with spaces between them."""
        return " ".join(self._pieces.id_to_piece(list(ids)))

    def words(self, ids: Sequence[int]) -> str:
        """Join the pieces of `ids` into words."""
        text = self._pieces.decode(list(ids))
        # Parallel decoding can put two word boundaries side by side.
        return printable_line(text) if self._has_bytes else " ".join(text.split())

    def files(self) -> dict[str, bytes]:
        """Return the model's file, by name."""
        return {MODEL_FILE: self._serialized}
