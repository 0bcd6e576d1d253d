"""What distillation asks of a teacher, and our own and external models in that role."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from nat_lightning.base.errors import UserError
from nat_lightning.inference.decoding import checked_decoding, requested_search
from nat_lightning.inference.external import DEFAULT_BEAM, ExternalName, external_grid
from nat_lightning.inference.loading import load_engine
from nat_lightning.inference.model_paths import model_hash
from nat_lightning.store.identity import Source


class Teacher(Protocol):
    """A model that translates a corpus's sources for distillation."""

    record: dict[str, Any]  # everything that decides its output; "text" is the output's form
    system: str | None  # a hash that its other seeds share

    def translate(self, lines: list[str], first_line: int) -> list[str]:
        """Translate each line. `first_line` is the number of the first, for warnings."""


class OwnTeacher:
    """A model of this toolkit as the teacher. An autoregressive one has beam 5 by default."""

    def __init__(
        self,
        path: str,
        languages: tuple[str, str],
        form: str,
        decode: dict[str, Any],
        device: str,
        precision: str,
        batch_tokens: int | None,
    ) -> None:
        engine = load_engine(path, device, precision, batch_tokens, text=form)
        model = engine.model
        src, tgt = languages
        if model.direction != f"{src}-{tgt}":
            raise UserError(
                f"The teacher translates {model.direction}, but the corpus is {src}-{tgt}."
            )
        if not model.family.is_parallel and "beam" in requested_search(model, decode).keys:
            decode = {**decode, "beam": decode.get("beam") or DEFAULT_BEAM}
        if form == "raw" and model.tokenizer.rules.moses and not model.tokenizer.rules.robust:
            # Moses does not tokenise its own detokenised output back to the same tokens.
            # A robust tokenizer's tokens hold marks that only another such tokenizer can read.
            engine = replace(engine, target_form="tokenized")
        self._engine, self._decoding = engine, checked_decoding(model, None, decode)
        self.system = Source.at(path).system
        self.record = {
            "model": model.card.name,
            "text": engine.target_form,
            "sha256": model_hash(Path(path)),
            **self._decoding.flat(),
        }

    def translate(self, lines: list[str], first_line: int) -> list[str]:
        """Translate each line, in batches."""
        return [each.text for each in self._engine.translate(lines, self._decoding, first_line)]


class ExternalTeacher:
    """A Hugging Face or CTranslate2 model as the teacher."""

    def __init__(
        self,
        named: ExternalName,
        form: str,
        decode: dict[str, Any],
        device: str,
        precision: str,
        batch_tokens: int | None,
    ) -> None:
        if form != "raw":
            raise UserError(f"{named.name} reads raw text, and this corpus is {form}.")
        self._decoding, *others = external_grid(decode)
        if others:
            raise UserError("A corpus is distilled with one decode.beam and one length penalty.")
        self._model = named.open(device, precision, batch_tokens)
        self.system: str | None = None
        self.record = {
            "model": self._model.name,
            "text": form,
            **self._model.identity,
            "beam": self._decoding.beam,
            "length_penalty": self._decoding.length_penalty,
        }

    def translate(self, lines: list[str], first_line: int) -> list[str]:
        """Translate each line, in batches."""
        return self._model.translate(lines, self._decoding, first_line)
