"""Tells an external model its languages and its task, or refuses one that would write another."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from langcodes import Language, tag_is_valid

from nat_lightning.base.errors import UserError
from nat_lightning.inference.external import ExternalName

# As M2M100, NLLB and mBART write them: __de__, deu_Latn, de_DE.
LANGUAGE_TOKEN = re.compile(r"__[a-z]{2,3}__|[a-z]{3}_[A-Z][a-z]{3}|[a-z]{2}_[A-Z]{2}")
MBART_TOKEN = re.compile(r"[a-z]{2}_[A-Z]{2}")  # its second part is often no region, as in en_XX
# What Marian and MADLAD put before a source to choose the target: >>deu<<, <2de>.
TARGET_TAG = re.compile(r">>([\w-]+)<<|<2([\w-]+)>")

# What these models mean by a code, where Unicode's tables know it as another language or script.
_ALIASES = {"nb": "no", "pbt": "ps", "quy": "qu", "Hang": "Kore"}
_ADVICE = "If it has other codes for them, name those, as in 'language_codes=[deu_Latn,eng_Latn]'."


def language_tokens(named: ExternalName, tokens: Collection[str]) -> list[str]:
    """Find a multilingual model's token for each of the two languages."""
    codes = {
        token: token[:2] if MBART_TOKEN.fullmatch(token) else token.strip("_")
        for token in filter(LANGUAGE_TOKEN.fullmatch, tokens)
    }
    found = []
    for code in _codes(named):
        # Only the user's own code may be any token, since "de" is also a piece of a word.
        known = tokens if named.settings.language_codes else codes
        exact = [each for each in (f"__{code}__", code) if each in known]
        if (token := exact[0] if exact else _closest(code, codes)) is None:
            raise UserError(
                f"{named.name} has no language tokens {' and '.join(_codes(named))}. {_ADVICE}"
            )
        found.append(token)
    return found


def require_direction(named: ExternalName, own: Sequence[str | None], has_tags: bool) -> None:
    """Refuse a model whose `own` source or target is another language than the text's.

    A side may be a list, as de+fr, or a group that cannot be compared, as mul or ROMANCE.
    """
    for side, (declared, wanted) in enumerate(zip(own, _codes(named), strict=True)):
        if not declared or (side and has_tags):
            continue
        codes = declared.split("+")
        is_comparable = side or all(map(_is_one_language, codes))
        if is_comparable and not any(_is_same(code, wanted) for code in codes):
            raise UserError(
                f"{named.name} translates {own[0]}-{own[1]}, not {'-'.join(_codes(named))}. If "
                f"those are its codes for these, add 'language_codes=[{own[0]},{own[1]}]'."
            )


def source_prefix(named: ExternalName, tokens: Collection[str], config: Any) -> str:
    """Return what goes before each source: the target's tag, the user's prefix, or T5's task."""
    given, target = named.settings.prefix, _codes(named)[1]
    matches = filter(None, map(TARGET_TAG.fullmatch, tokens))
    tags = {match[0]: match[1] or match[2] for match in matches}
    if typed := TARGET_TAG.match(given or ""):
        if typed[0] not in tags:
            raise UserError(f"The prefix {typed[0]} is not in the vocabulary of {named.name}.")
        if not _is_same(tags[typed[0]], target):
            raise UserError(
                f"The prefix {typed[0]} asks for another language than {target}. Leave it out or, "
                f"if it is meant, add 'language_codes=[{_codes(named)[0]},{tags[typed[0]]}]'."
            )
    elif tags:
        exact = [tag for tag, code in tags.items() if target in (tag, code)]
        tag = exact[0] if exact else _closest(target, tags)
        if tag is None:
            some = ", ".join(sorted(tags.values())[:12]) + ", ..." * (len(tags) > 12)
            raise UserError(
                f"{named.name} has no tag for {target}. It writes {some}. To choose one, add "
                f"'language_codes=[{_codes(named)[0]},CODE]'."
            )
        return f"{tag} {given or ''}"
    return _task_prefix(named, config) if given is None else given


def _task_prefix(named: ExternalName, config: Any) -> str:
    """Find the words that tell T5 its task in its Hugging Face config. Other models have none."""
    tasks = getattr(config, "task_specific_params", None) or {}
    translations = {
        key.removeprefix("translation_"): task
        for key, task in tasks.items()
        if key.startswith("translation_")
    }
    for pair, task in translations.items():
        if all(map(_is_same, pair.split("_to_"), _codes(named))):
            return str(task.get("prefix", ""))
    if translations:
        known, wanted = ", ".join(translations), "_to_".join(named.languages)
        raise UserError(f"{named.name} translates {known}, not {wanted}.")
    return ""


def _codes(named: ExternalName) -> Sequence[str]:
    return named.settings.language_codes or named.languages


def _parsed(code: str) -> Language:
    """Parse a code so that `deu` is `de`, and `arb` is `ar`. An invalid one is only itself."""
    if not tag_is_valid(code):
        return Language.make(code.lower())
    tag = Language.get(code).prefer_macrolanguage()
    language, script = (_ALIASES.get(part or "", part) for part in (tag.language, tag.script))
    return Language.make(language, script=script, territory=tag.territory)


def _alpha3(code: str) -> str:
    return Language.get(code, normalize=False).to_alpha3() if tag_is_valid(code) else code


def _is_same(first: str, second: str) -> bool:
    return _parsed(first).language == _parsed(second).language


def _is_one_language(code: str) -> bool:
    """Tell a language from a family's code, such as `gem`, for which no speakers are counted."""
    return tag_is_valid(code) and _parsed(code).speaking_population() > 0


def _closest(code: str, codes: dict[str, str]) -> str | None:
    """Choose the token of that language, in its script, and of its region if it names one."""
    asked = _parsed(code)
    wanted, ranked = asked.maximize(), []
    for token, tag in ((token, _parsed(each)) for token, each in codes.items()):
        is_written_alike = tag.language == asked.language and tag.maximize().script == wanted.script
        if is_written_alike and tag.territory in (None, wanted.territory):
            is_alias = _alpha3(codes[token]) != _alpha3(code)  # Unicode takes Twi for Akan
            ranked.append((is_alias, tag.territory != asked.territory, tag.script is None, token))
    return min(ranked)[-1] if ranked else None
