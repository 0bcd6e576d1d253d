"""The Python interface to a trained model. It imports torch only for a model that needs it."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nat_lightning.base.errors import UserError
from nat_lightning.documents.spans import Patterns, SpanFinder, Terms
from nat_lightning.documents.translation import SURROGATE
from nat_lightning.inference.decoding import checked_decoding
from nat_lightning.inference.engine import Engine, PairScore, Translation
from nat_lightning.inference.loading import open_engine
from nat_lightning.inference.pipeline import Pipeline

if TYPE_CHECKING:
    from nat_lightning.inference.tracing import Trace


class Translator:
    """Text in, text out. Make one with `Translator.load`."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    @classmethod
    def load(
        cls,
        path: str | Path,
        *,
        device: str = "auto",
        precision: str = "fp32",
        batch_tokens: int | None = None,
        reranker: str | Path | None = None,
        text: str | None = None,
        compile: bool = False,
        reranker_prefix: str | None = None,
    ) -> Translator:
        """Load a model folder, a run folder, an export or one checkpoint file.

        In fp32 a sentence's translation does not depend on the others; `precision="auto"` is
        faster. `reranker` is an autoregressive model that chooses among length candidates: ours,
        or a Hugging Face or CTranslate2 model, whose sources then start with `reranker_prefix`.
        `text` is the form of input and output: raw by default, or tokenized, or segmented.
        `compile` uses torch.compile and, on a GPU, CUDA graphs. The first calls are slow.
        """
        engine = open_engine(
            path,
            device,
            precision,
            batch_tokens,
            reranker=reranker,
            text=text,
            compile=compile,
            reranker_prefix=reranker_prefix,
        )
        return cls(engine)

    def translate(
        self,
        lines: Iterable[str],
        *,
        protect: Patterns = (),
        terms: Terms = (),
        **decoding: Any,
    ) -> list[str]:
        """Translate each line, in order. Omitted settings are the model's defaults.

        Links, placeholders, tags, emoji and numbers are kept, as are matches of the regular
        expressions in `protect`, and the words or phrases in `terms`. As a mapping, `terms` is a
        glossary, and gives each term the translation that it must get.

        Settings: iterations, length_beam, layers, length_candidates, kept_scores, path,
        blank_penalty, remove_repeats, beam, length_penalty, search, and that search's own.
        """
        results = self.translate_scored(lines, protect=protect, terms=terms, **decoding)
        return [each.text for each in results]

    def translate_scored(
        self,
        lines: Iterable[str],
        *,
        protect: Patterns = (),
        terms: Terms = (),
        **decoding: Any,
    ) -> list[Translation]:
        """Translate as `translate` does, giving each `text`, `score`, `passes` and `candidates`."""
        return self._pipeline(protect, terms, decoding).translate_lines(_as_lines(lines))

    def translate_document(
        self,
        text: str,
        *,
        format: str = "markdown",
        protect: Patterns = (),
        terms: Terms = (),
        **decoding: Any,
    ) -> str:
        """Translate the text of a document sentence by sentence, and keep all else as it is.

        `format` is markdown, which may hold HTML, or html, or text. The other arguments are those
        of `translate`.
        """
        return self._pipeline(protect, terms, decoding).translate_document(text, format)[0]

    def score(self, sources: Iterable[str], targets: Iterable[str]) -> list[PairScore]:
        """Return the model's log-probability of each target, given the source at the same place.

        Each result has the `score`, its `mean` per token, the `tokens` and their `token_scores`.
        """
        return self._engine.score(_as_lines(sources), _as_lines(targets))

    def trace(self, line: str, **decoding: Any) -> Trace:
        """Show what every decoder layer writes in every pass, as one sentence is translated.

        Each entry has the `pass` and `layer`, the `text`, and for each position its `tokens`,
        `probabilities` and whether it was `masked`. It takes the settings of `translate`, and
        shows the same input: stand-ins for spans, and several sentences one after another.
        """
        first, *others = self._pipeline((), (), decoding).traces(_as_lines([line])[0])
        first.extend(stage for trace in others for stage in trace)
        return first

    def _pipeline(self, protect: Patterns, terms: Terms, decoding: dict[str, Any]) -> Pipeline:
        settings = checked_decoding(self._engine.model, self._engine.reranker, decoding)
        return Pipeline(self._engine, settings, SpanFinder(protect, terms))


def _as_lines(lines: Iterable[str]) -> list[str]:
    if isinstance(lines, str | bytes):
        raise UserError("Pass a list of sentences, such as [text], not one string.")
    lines = list(lines)
    for number, line in enumerate(lines, 1):
        if not isinstance(line, str):
            raise UserError(f"Line {number} is a {type(line).__name__}, not a string.")
        if SURROGATE.search(line):
            raise UserError(f"Line {number} is not valid Unicode: it has a lone surrogate.")
    return lines
