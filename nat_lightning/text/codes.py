"""Codes that split a word into pieces: subword-nmt merges, or a user's SentencePiece model."""

from __future__ import annotations

import contextlib
import io
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import sentencepiece

from nat_lightning.errors import UserError, import_extra
from nat_lightning.text.lines import read_lines

_MERGES_FILE, _MODEL_FILE = "bpe.codes", "segmenter.model"
_VERSIONS = (["0.1"], ["0.2"], ["0.1.0"], ["0.2.0"])  # of subword-nmt's format


class Merges:
    """Byte-pair merges in subword-nmt's format."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._bpe = import_extra("subword_nmt.apply_bpe", "moses").BPE(io.StringIO(text))

    @classmethod
    def read(cls, path: Path) -> Merges:
        """Read the codes of subword-nmt or of fastBPE."""
        lines: list[str] = []
        for number, line in enumerate(read_lines(path), 1):
            fields = line.strip(" ").split(" ")
            # fastBPE adds a count to each merge, and joins "</w>" to the last letter as 0.2 does.
            if len(fields) == 3 and fields[2].isdecimal():
                lines += ["#version: 0.2"] * (not lines) + [" ".join(fields[:2])]
            elif not lines and fields[0] == "#version:" and fields[1:] not in _VERSIONS:
                raise UserError(f"{path}, line {number}: the version must be 0.1 or 0.2.")
            elif len(fields) == 2:
                lines.append(" ".join(fields))
            elif line.strip():
                raise UserError(f"{path}, line {number}: a BPE merge must be two symbols.")
        if all(line.startswith("#version:") for line in lines):
            raise UserError(f"{path} holds no BPE merges.")
        return cls("\n".join(lines) + "\n")

    @classmethod
    def learn(cls, words: Iterable[str], merges: int) -> Merges:
        """Learn at most `merges` merges from running words."""
        counts = (f"{word} {count}" for word, count in Counter(words).items())
        learn_bpe, codes = import_extra("subword_nmt.learn_bpe", "moses").learn_bpe, io.StringIO()
        with contextlib.redirect_stderr(io.StringIO()):
            learn_bpe(counts, codes, merges, is_dict=True)
        if codes.getvalue().count("\n") < 2:
            raise UserError("The training text is too short to learn any BPE merge from.")
        return cls(codes.getvalue())

    def split(self, word: str) -> list[str]:
        """Cut a word into pieces."""
        self._bpe.cache.clear()  # subword-nmt's cache is unbounded; the caller keeps a bounded one
        return list(self._bpe.segment_tokens([word]))

    def files(self) -> dict[str, bytes]:
        """Return the codes' file, by name."""
        return {_MERGES_FILE: self._text.encode()}


class Segmenter:
    """A user's SentencePiece model, used only to split words."""

    def __init__(self, path: Path) -> None:
        try:
            self._serialized = path.read_bytes()
            self._model = sentencepiece.SentencePieceProcessor(model_proto=self._serialized)
            self.split("a")  # an empty file fails only when it is used
        except (OSError, RuntimeError):
            raise UserError(f"{path} is not a readable SentencePiece model.") from None

    def split(self, word: str) -> list[str]:
        """Cut a word into pieces."""
        return list(self._model.encode(word, out_type=str))

    def files(self) -> dict[str, bytes]:
        """Return the model's file, by name."""
        return {_MODEL_FILE: self._serialized}


Codes = Merges | Segmenter


def read_codes(path: Path) -> Codes:
    """Read a SentencePiece `.model`, or else a file of merges."""
    return Segmenter(path) if path.suffix == ".model" else Merges.read(path)


def stored_codes(folder: Path) -> Codes | None:
    """Read the codes that were stored with a tokenizer, if it has any."""
    paths = [folder / name for name in (_MERGES_FILE, _MODEL_FILE)]
    return next((read_codes(path) for path in paths if path.exists()), None)
