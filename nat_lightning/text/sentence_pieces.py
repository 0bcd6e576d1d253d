"""Subwords from one SentencePiece model for both languages."""

from __future__ import annotations

import io
import re
from collections.abc import Iterable, Sequence

import sentencepiece

from nat_lightning.errors import UserError
from nat_lightning.text.vocabulary import BOS, EOS, PAD, UNK

MODEL_FILE = "sentencepiece.model"
_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1b\x7f\u200b\u200e\u200f\ufeff]")


def _plainly_spaced(line: str) -> str:
    return " ".join(_INVISIBLE.sub(" ", line).split())


class SentencePieces:
    can_segment = True

    def __init__(self, serialized: bytes) -> None:
        self._serialized = serialized
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=serialized)

    @classmethod
    def learn(cls, lines: Iterable[str], vocab_size: int, coverage: float) -> SentencePieces:
        """Learn at most `vocab_size` BPE pieces: a small corpus may not have that many."""
        model = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=map(_plainly_spaced, lines),
                model_writer=model,
                model_type="bpe",
                vocab_size=vocab_size,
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
            )
        except (RuntimeError, ValueError) as fault:
            if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(fault)):
                raise UserError(
                    f"data.vocab_size={vocab_size} cannot hold the corpus's characters. "
                    f"Raise it above {needed[1]}, or lower data.character_coverage."
                ) from None
            raise UserError(f"Cannot learn a vocabulary from the training text: {fault}") from None
        return cls(model.getvalue())

    def __len__(self) -> int:
        return int(self._pieces.get_piece_size())

    def segment(self, lines: Sequence[str]) -> list[list[int]]:
        spaced = list(map(_plainly_spaced, lines))
        if len(lines) < 256:  # a list starts threads, which costs more than ten sentences do
            return list(map(self._pieces.encode, spaced))
        return list(self._pieces.encode(spaced))

    def split(self, line: str) -> list[str]:
        return list(self._pieces.encode(_plainly_spaced(line), out_type=str))

    def look_up(self, lines: Sequence[str]) -> list[list[int]]:
        # A reserved symbol's name, written in the text, is not that symbol.
        return [[max(UNK, i) for i in self._pieces.piece_to_id(line.split())] for line in lines]

    def pieces(self, ids: Sequence[int]) -> str:
        return " ".join(self._pieces.id_to_piece(list(ids)))

    def words(self, ids: Sequence[int]) -> str:
        # Parallel decoding can put two word boundaries side by side.
        return " ".join(self._pieces.decode(list(ids)).split())

    def files(self) -> dict[str, bytes]:
        return {MODEL_FILE: self._serialized}
