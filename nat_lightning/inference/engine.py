"""Text in, text out: casing, long lines, batches and candidates. Every back end shares this."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any

from nat_lightning.base.errors import warn
from nat_lightning.base.settings import checked_argument
from nat_lightning.inference.runtime_model import RuntimeModel
from nat_lightning.inference.searches import ARRAY_SEARCHES
from nat_lightning.inference.searches.length_beam import GROUP_POSITIONS, Found
from nat_lightning.search.decoding import Decoding
from nat_lightning.text.sentences import join_sentences, require_translatable, split_to_fit
from nat_lightning.text.vocabulary import batches_by_length, content_ids, padded_rows


@dataclass(frozen=True)
class Candidate:
    """One translation that the search found."""

    text: str
    score: float  # log-probability per token


@dataclass(frozen=True)
class Translation:
    """A line's best translation, and the others that the search found."""

    text: str
    score: float | None  # None for a blank line
    passes: int
    candidates: tuple[Candidate, ...]  # best first


_BLANK = Translation("", None, 0, ())
_EXPORT_STATES = 1 << 18  # numbers in one layer's states, which then stay in a core's cache


@dataclass(frozen=True)
class RuntimeEngine:
    """Translates with an export. `inference.engine.Engine` adds the PyTorch back end to it."""

    model: RuntimeModel
    precision: str = "fp32"
    batch_tokens: int | None = None
    reranker: object = None  # only the PyTorch back end has one
    source_form: str = "raw"
    target_form: str = "raw"
    # Runs a plug-in's search on an export: (name, network, source, decoding) -> Found.
    plugin_search: Callable[..., Found] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.batch_tokens is not None:
            checked_argument("batch_tokens", self.batch_tokens, int, ge=1, strict=True)

    @property
    def token_budget(self) -> int:
        """The source tokens in a batch."""
        config = self.model.network.architecture
        # Only targets of a predicted length gain from a larger batch, by being regrouped.
        default = GROUP_POSITIONS if config.upsample else _EXPORT_STATES // config.width
        return self.batch_tokens or default

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        """Return each source line's ids, without bos and eos."""
        return self.model.tokenizer.encode(lines, "source", self.source_form)

    def text_of(self, row: list[int], form: str | None = None) -> str:
        """Return the text of a row's content tokens."""
        return self.model.tokenizer.decode(content_ids(row), form or self.target_form)

    def batches(self, lengths: dict[int, int], candidates: int = 1) -> list[list[int]]:
        """Group the keys of `lengths` into batches of similar length that fit the token budget."""
        # A pass holds every position of every candidate, or every frame, at once.
        upsample = self.model.network.architecture.upsample or 1
        budget, keys = int(self.token_budget / candidates / upsample), list(lengths)
        groups = batches_by_length(list(lengths.values()), budget)
        return [[keys[member] for member in group] for group in groups]

    def translate(
        self, lines: Sequence[str], decoding: Decoding, first_line: int | None = 1
    ) -> list[Translation]:
        """Translate the lines in batches. `first_line` numbers them in messages.

        It is None for the sentences of a text whose size has been checked already.
        """
        for number, line in () if first_line is None else enumerate(lines, first_line):
            require_translatable(line, f"Line {number}")
        tokenizer, given = self.model.tokenizer, lines
        if self.source_form == "raw" and self.target_form != "segmented":
            lines = list(map(tokenizer.ordinary_case, lines))
        texts, sources, ends = self._pieces(lines, first_line)
        translated = self._in_batches(texts, sources, decoding)
        if len(texts) > len(lines):
            translated = [self._joined(translated[start:end]) for start, end in pairwise(ends)]
        return [
            each
            if line == source
            else _rewritten(each, partial(tokenizer.restore_case, source=source))
            for each, line, source in zip(translated, lines, given, strict=True)
        ]

    def _pieces(
        self, lines: Sequence[str], first_line: int | None
    ) -> tuple[list[str], list[list[int]], list[int]]:
        """Cut lines to the model's limit. Return the texts, their ids, and where each line ends."""
        limit, language = self.model.source_limit, self.model.tokenizer.rules.source_language
        texts: list[str] = []
        sources: list[list[int]] = []
        ends = [0]
        for number, (line, ids) in enumerate(
            zip(lines, self.encode(lines), strict=True), first_line or 1
        ):
            if len(ids) > limit:
                pieces = split_to_fit(line, lambda x: len(self.encode([x])[0]) <= limit, language)
                where = f"Line {number}" if first_line else f'The sentence "{line[:30]}..."'
                warn(
                    f"{where} has {len(ids)} tokens, more than this model's limit of "
                    f"{limit}. It is translated in {len(pieces)} pieces."
                )
                texts += pieces
                sources += self.encode(pieces)
            else:
                texts.append(line)
                sources.append(ids)
            ends.append(len(texts))
        return texts, sources, ends

    def _in_batches(
        self, texts: list[str], sources: list[list[int]], decoding: Decoding
    ) -> list[Translation]:
        translated = [_BLANK] * len(sources)
        network = self.model.network
        lengths = {index: len(ids) for index, ids in enumerate(sources) if ids}
        batches = self.batches(lengths, decoding.length_beam)

        def search(network: Any, batch: list[int]) -> None:
            found = self._search(
                network, [texts[i] for i in batch], [sources[i] for i in batch], decoding
            )
            for index, each in zip(batch, map(self._translation, *found), strict=True):
                translated[index] = each

        if self.model.origin is not None and 1 < network.threads <= len(batches) // 2:
            from concurrent.futures import ThreadPoolExecutor  # slow to import

            # Many batches go faster side by side, each on one thread.
            with ThreadPoolExecutor(network.threads) as pool:
                list(pool.map(partial(search, replace(network, threads=1)), batches))
        else:
            for batch in batches:
                search(network, batch)
        return translated

    def _search(
        self, network: Any, texts: list[str], sources: list[list[int]], decoding: Decoding
    ) -> Found:
        name = self.model.declared_search(decoding).name
        if name not in ARRAY_SEARCHES and self.plugin_search is not None:
            return self.plugin_search(name, network, padded_rows(sources), decoding)
        return ARRAY_SEARCHES[name](network, padded_rows(sources), decoding)

    def _translation(self, rows: list[list[int]], scores: list[float], passes: int) -> Translation:
        candidates = tuple(
            Candidate(self.text_of(row), score)
            for rank, (row, score) in enumerate(zip(rows, scores, strict=True))
            if rank == 0 or score != -math.inf
        )
        return Translation(candidates[0].text, candidates[0].score, passes, candidates)

    def _joined(self, pieces: list[Translation]) -> Translation:
        if len(pieces) == 1:
            return pieces[0]
        texts = [piece.text for piece in pieces if piece.text]
        if self.target_form == "raw":
            text = join_sentences(texts, language=self.model.tokenizer.rules.target_language)
        else:
            text = " ".join(texts)  # tokens are spaced in any script
        scores = [piece.score for piece in pieces if piece.score is not None]
        score, passes = math.fsum(scores) / len(scores), max(piece.passes for piece in pieces)
        return Translation(text, score, passes, (Candidate(text, score),))


def _rewritten(translation: Translation, rewrite: Callable[[str], str]) -> Translation:
    candidates = tuple(replace(each, text=rewrite(each.text)) for each in translation.candidates)
    return replace(translation, text=rewrite(translation.text), candidates=candidates)
