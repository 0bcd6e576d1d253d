"""The tokenizers of external models, and the loading of their parts."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sentencepiece

from nat_lightning.base.errors import UserError, import_extra
from nat_lightning.inference.backend import Tokens
from nat_lightning.inference.external import ExternalName, ExternalTokenizer
from nat_lightning.inference.external_languages import (
    LANGUAGE_TOKEN,
    MBART_TOKEN,
    TARGET_TAG,
    language_tokens,
    require_direction,
)


class HubTokenizer(ExternalTokenizer):
    """A Hugging Face tokenizer, set to the model's two languages. It gives ids."""

    def __init__(self, loaded: Any, named: ExternalName, adds_special: bool = True) -> None:
        self.loaded, self.rules, self._adds_special = loaded, named.rules, adds_special
        self.target_start = []
        self.vocabulary = {*loaded.get_vocab(), *loaded.all_special_tokens}
        # mBART-25 starts its decoder with the language. The others write it after their start.
        self.starts_with_language = type(loaded).__name__.startswith("MBartTokenizer")
        if isinstance(getattr(type(loaded), "src_lang", None), property):  # it can be chosen
            source, target = language_tokens(named, self.vocabulary)
            loaded.src_lang, loaded.tgt_lang = source.strip("_"), target.strip("_")
            self.target_start = [loaded.convert_tokens_to_ids(target)]
        elif any(map(LANGUAGE_TOKEN.fullmatch, loaded.all_special_tokens)):
            raise UserError(
                f"{named.name} is multilingual, but its tokenizer, a {type(loaded).__name__}, "
                "cannot be told the languages. Save it with the tokenizer of its original."
            )
        else:
            own = [  # by Marian's names, or else FSMT's
                getattr(loaded, marian, None) or getattr(loaded, fsmt, None)
                for marian, fsmt in (("source_lang", "src_lang"), ("target_lang", "tgt_lang"))
            ]
            require_direction(named, own, any(map(TARGET_TAG.fullmatch, self.vocabulary)))

    def source(self, line: str) -> Tokens:
        return list(self.loaded(line, add_special_tokens=self._adds_special)["input_ids"])

    def target(self, line: str) -> Tokens:
        if getattr(self.loaded, "src_vocab_size", 0) != getattr(self.loaded, "tgt_vocab_size", 0):
            raise UserError("An FSMT model with two vocabularies cannot rerank.")
        return list(self.loaded(text_target=line, add_special_tokens=False)["input_ids"])

    def text(self, tokens: Tokens) -> str:
        return str(self.loaded.decode(tokens, skip_special_tokens=True))


class HubPieces(ExternalTokenizer):
    """A Hugging Face tokenizer that gives pieces in place of ids, as CTranslate2 takes them."""

    def __init__(self, by_ids: HubTokenizer) -> None:
        self._by_ids, self._pieces = by_ids, by_ids.loaded.convert_ids_to_tokens
        self.rules, self.target_start = by_ids.rules, self._pieces(by_ids.target_start)
        self.starts_with_language = by_ids.starts_with_language

    def source(self, line: str) -> Tokens:
        return list(self._pieces(self._by_ids.source(line)))

    def target(self, line: str) -> Tokens:
        return list(self._pieces(self._by_ids.target(line)))

    def text(self, tokens: Tokens) -> str:
        return self._by_ids.text(self._by_ids.loaded.convert_tokens_to_ids(tokens))


class PieceTokenizer(ExternalTokenizer):
    """A SentencePiece model for each side, with the tokens that go around a source."""

    def __init__(
        self, files: tuple[Path, Path], named: ExternalName, vocabulary: list[str], end: list[str]
    ) -> None:
        with loading(
            f"{' and '.join(map(str, dict.fromkeys(files)))} must be SentencePiece models"
        ):
            self._source, self._target = (
                sentencepiece.SentencePieceProcessor(model_file=str(path)) for path in files
            )
        is_multilingual = any(map(LANGUAGE_TOKEN.fullmatch, vocabulary))
        has_tags = any(map(TARGET_TAG.fullmatch, vocabulary))
        has_codes = is_multilingual or (named.settings.language_codes and not has_tags)
        tokens = language_tokens(named, vocabulary) if has_codes else []
        self.rules, self.target_start = named.rules, tokens[1:]
        # mBART-25, which has no Afrikaans, puts the language last. mBART-50 puts it first.
        is_mbart = any(map(MBART_TOKEN.fullmatch, tokens))
        self.starts_with_language = is_mbart and "af_ZA" not in vocabulary
        self._around = ([], end + tokens[:1]) if self.starts_with_language else (tokens[:1], end)

    def source(self, line: str) -> Tokens:
        # Marian's tag is a token of the vocabulary that SentencePiece does not know.
        match = TARGET_TAG.match(line) if self.prefix.startswith(">>") else None
        tag, text = ([match[0]], line[match.end() :]) if match else ([], line)
        return [*self._around[0], *tag, *self._source.encode(text, out_type=str), *self._around[1]]

    def target(self, line: str) -> Tokens:
        return list(self._target.encode(line, out_type=str))

    def text(self, tokens: Tokens) -> str:
        known = [token for token in tokens if token not in ("<unk>", *self.target_start)]
        text = self._target.decode(known)
        return str(text).replace("▁", " ")  # a piece from the other side's model keeps its mark


def from_pretrained(kind: str, name: str, failure: str, **options: Any) -> Any:
    """Load with the `transformers` class `kind`, or raise a `UserError` that starts `failure`."""
    transformers = import_extra("transformers", "hub")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with loading(failure):
        source = str(Path(name).expanduser())
        loader = getattr(transformers, kind)
        return loader.from_pretrained(source, trust_remote_code=False, **options)


@contextmanager
def loading(failure: str) -> Iterator[None]:
    """Report any fault of another toolkit's loader after the words `failure`."""
    try:
        yield
    except Exception as fault:  # their errors have no common base
        cause = str(fault).strip().partition("\n")[0]
        raise UserError(f"{failure}: {cause}") from None
