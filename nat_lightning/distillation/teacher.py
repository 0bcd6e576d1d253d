"""A teacher: a model of any back end, with the settings that it distils with."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sacrebleu import corpus_chrf

from nat_lightning.base.errors import UserError
from nat_lightning.base.terminal import say
from nat_lightning.distillation.settings import DistillationSettings
from nat_lightning.inference.decoding import checked_decoding, requested_search
from nat_lightning.inference.external import DEFAULT_BEAM, ExternalSettings
from nat_lightning.inference.loading import open_engine
from nat_lightning.store.identity import Source
from nat_lightning.text.words import WordRules

_LEAST_AGREEMENT = 85  # chrF. Rounding to int8 costs a few points, and a wrong conversion most


class Teacher:
    """A model with the settings that it distils with. `beam` is for an autoregressive one."""

    def __init__(
        self,
        settings: DistillationSettings,
        external: ExternalSettings,
        languages: tuple[str, str],
        form: str,
        decode: dict[str, Any],
        beam: int = DEFAULT_BEAM,
    ) -> None:
        grid = {key: each if isinstance(each, list) else [each] for key, each in decode.items()}
        if several := [key for key, values in grid.items() if len(values) != 1]:
            raise UserError(f"A corpus is distilled with one value of decode.{several[0]}.")
        decode = {key: value for key, (value,) in grid.items()}
        running = settings.teacher, settings.device, settings.precision, settings.batch_tokens
        engine = open_engine(*running, text=form, rules=WordRules(*languages), external=external)
        model, rules = engine.model, engine.model.tokenizer.rules
        if model.languages != languages:
            ours = "-".join(languages)
            raise UserError(f"The teacher translates {model.direction}, and the corpus is {ours}.")
        if not model.is_parallel and "beam" in requested_search(model, decode).keys:
            decode["beam"] = decode.get("beam") or beam
        if form == "raw" and rules.moses and not rules.robust:
            # Moses does not tokenise its own detokenised output back to the same tokens.
            # A robust tokenizer's tokens hold marks that only another such tokenizer can read.
            engine = replace(engine, target_form="tokenized")
        self._engine, self._decoding = engine, checked_decoding(model, None, decode)
        self._may_convert = settings.precision == "auto"
        self.system = Source.at(settings.teacher).system  # a hash that its other seeds share
        # Everything that decides its output.
        self.record = {
            "model": model.card.name,
            "text": engine.target_form,
            **model.identity,
            **self._decoding.flat(),
        }

    def prefer_int8(self, sample: list[str]) -> None:
        """Go on in CTranslate2's int8, if the model converts and then agrees with itself."""
        own = self._engine
        try:
            if not self._may_convert or (converted := own.model.in_int8()) is None:
                return
            fast = replace(own, model=converted)
            outputs, expected = (
                [each.text for each in engine.translate(sample, self._decoding, None)]
                for engine in (fast, own)
            )
        except UserError as fault:
            return say(f"Distilling in {own.model.runtime}. {fault}")
        agreement = corpus_chrf(outputs, [expected]).score
        self._engine = fast if agreement >= _LEAST_AGREEMENT else own
        say(
            f"Distilling in {self._engine.model.runtime}. On {len(sample)} sentences, the output "
            f"of {converted.runtime} has chrF {agreement:.1f} against that of {own.model.runtime}."
        )

    def translate(
        self, lines: list[str], first_line: int, show: Callable[[int], None]
    ) -> list[str]:
        """Translate each line, and `show` how many are done. `first_line` is for warnings."""
        sizes: list[int] = []

        def count(size: int) -> None:
            sizes.append(size)
            if sum(sizes) < len(lines):  # a long line's pieces count too
                show(sum(sizes))

        found = self._engine.translate(lines, self._decoding, first_line, after_batch=count)
        return [each.text for each in found]
