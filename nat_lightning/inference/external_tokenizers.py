"""The tokenizers of external models, and how such a model is told its task and languages."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import langcodes
import sentencepiece

from nat_lightning.base.errors import UserError, import_extra
from nat_lightning.inference.backend import Tokens
from nat_lightning.inference.external import ExternalName, ExternalTokenizer

# As M2M100, NLLB and mBART write them: __de__, deu_Latn, de_DE.
_LANGUAGE_TOKEN = re.compile(r"__[a-z]{2,3}__|[a-z]{3}_[A-Z][a-z]{3}|[a-z]{2}_[A-Z]{2}")


class HubTokenizer(ExternalTokenizer):
    """A Hugging Face tokenizer, set to the model's two languages. It gives ids."""

    def __init__(self, loaded: Any, named: ExternalName, adds_special: bool = True) -> None:
        self.loaded, self.rules, self._adds_special = loaded, named.rules, adds_special
        self.target_start = []
        codes = named.settings.language_codes or list(named.languages)
        own = [getattr(loaded, side, None) for side in ("source_lang", "target_lang")]
        if all(isinstance(code, str) and len(code) == 2 for code in own) and own != codes:
            raise UserError(
                f"{named.name} translates {'-'.join(map(str, own))}, not {'-'.join(codes)}."
            )
        if hasattr(loaded, "src_lang"):
            source, target = language_tokens(named, loaded.all_special_tokens)
            loaded.src_lang, loaded.tgt_lang = source.strip("_"), target.strip("_")
            self.target_start = [loaded.convert_tokens_to_ids(target)]

    def source(self, line: str) -> Tokens:
        return list(self.loaded(line, add_special_tokens=self._adds_special)["input_ids"])

    def target(self, line: str) -> Tokens:
        return list(self.loaded(text_target=line, add_special_tokens=False)["input_ids"])

    def text(self, tokens: Tokens) -> str:
        return str(self.loaded.decode(tokens, skip_special_tokens=True))


class HubPieces(ExternalTokenizer):
    """A Hugging Face tokenizer that gives pieces in place of ids, as CTranslate2 takes them."""

    def __init__(self, by_ids: HubTokenizer) -> None:
        self._by_ids, self._pieces = by_ids, by_ids.loaded.convert_ids_to_tokens
        self.rules, self.target_start = by_ids.rules, self._pieces(by_ids.target_start)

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
        is_multilingual = any(map(_LANGUAGE_TOKEN.fullmatch, vocabulary))
        has_codes = is_multilingual or named.settings.language_codes
        tokens = language_tokens(named, vocabulary) if has_codes else []
        self._start, self.target_start, self._end = tokens[:1], tokens[1:], end
        self.rules = named.rules

    def source(self, line: str) -> Tokens:
        return [*self._start, *self._source.encode(line, out_type=str), *self._end]

    def target(self, line: str) -> Tokens:
        return list(self._target.encode(line, out_type=str))

    def text(self, tokens: Tokens) -> str:
        known = [token for token in tokens[len(self.target_start) :] if token != "<unk>"]
        text = self._target.decode(known)
        return str(text).replace("▁", " ")  # a piece from the other side's model keeps its mark


def language_tokens(named: ExternalName, tokens: Collection[str]) -> list[str]:
    """Find a multilingual model's token for each of the two languages."""
    codes, found = named.settings.language_codes or named.languages, []
    for code in codes:
        exact = [each for each in (f"__{code}__", code) if each in tokens]
        if not named.settings.language_codes:  # "de" is also a piece of a word
            exact = [each for each in exact if _LANGUAGE_TOKEN.fullmatch(each)]
        if len(matches := exact[:1] or _of_language(code, tokens)) != 1:
            raise UserError(
                f"{named.name} has no language tokens {' and '.join(codes)}. Name its own, as in "
                "'language_codes=[deu_Latn,eng_Latn]'."
            )
        found += matches
    return found


def _of_language(code: str, tokens: Collection[str]) -> list[str]:
    if not langcodes.tag_is_valid(code):
        return []
    wanted = langcodes.get(code).maximize()
    tags = {
        each: langcodes.get(each.strip("_")) for each in filter(_LANGUAGE_TOKEN.fullmatch, tokens)
    }
    return [
        token
        for token, tag in tags.items()
        if tag.language == wanted.language and tag.script in (None, wanted.script)
    ]


def task_prefix(named: ExternalName, config: Any) -> str:
    """Find the words that tell T5 its task in its Hugging Face config. Other models have none."""
    if named.settings.prefix is not None:
        return named.settings.prefix
    tasks = getattr(config, "task_specific_params", None) or {}
    translations = {key: task for key, task in tasks.items() if key.startswith("translation_")}
    if not translations:
        return ""
    if (key := "translation_{}_to_{}".format(*named.languages)) not in translations:
        known = ", ".join(key.removeprefix("translation_") for key in translations)
        raise UserError(f"{named.name} translates {known}, not {'_to_'.join(named.languages)}.")
    return str(translations[key].get("prefix", ""))


def from_pretrained(kind: str, name: str, failure: str) -> Any:
    """Load with the `transformers` class `kind`, or raise a `UserError` that starts `failure`."""
    transformers = import_extra("transformers", "hub")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with loading(failure):
        source = str(Path(name).expanduser())
        return getattr(transformers, kind).from_pretrained(source, trust_remote_code=False)


@contextmanager
def loading(failure: str) -> Iterator[None]:
    """Report any fault of another toolkit's loader after the words `failure`."""
    try:
        yield
    except Exception as fault:  # their errors have no common base
        cause = str(fault).strip().partition("\n")[0]
        raise UserError(f"{failure}: {cause}") from None
