"""Text in, text out: casing, long lines, batches and candidates. Every back end shares this."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Generic

from typing_extensions import TypeVar

from nat_lightning.base.errors import UserError, warn
from nat_lightning.base.settings import checked_argument
from nat_lightning.inference.backend import Backend, Found, Stage, Tokens, only_translates
from nat_lightning.search.decoding import Decoding
from nat_lightning.text.sentences import (
    MAX_CHARACTERS,
    join_sentences,
    require_translatable,
    split_to_fit,
)
from nat_lightning.text.vocabulary import batches_by_length

if TYPE_CHECKING:
    from nat_lightning.inference.tracing import Trace

Kind = TypeVar("Kind", bound=Backend, default=Backend, covariant=True)
END = "</s>"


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


@dataclass(frozen=True)
class PairScore:
    """The log-probability of a target given its source. It is NaN for a pair that is not scored."""

    score: float  # -inf if the model cannot write the target
    tokens: tuple[str, ...]  # the target's pieces, then END
    token_scores: tuple[float, ...]  # they add up to `score`

    @property
    def mean(self) -> float:
        """The log-probability per token, the end included."""
        return self.score / max(1, len(self.tokens))


_BLANK = Translation("", None, 0, ())


@dataclass(frozen=True)
class Engine(Generic[Kind]):
    """A model, with the batch size, the reranker and the forms of text that it runs with."""

    model: Kind
    batch_tokens: int | None = None
    reranker: Backend | None = None  # an autoregressive model that orders the candidates
    source_form: str = "raw"
    target_form: str = "raw"

    def __post_init__(self) -> None:
        if self.batch_tokens is not None:
            checked_argument("batch_tokens", self.batch_tokens, int, ge=1, strict=True)
        for each in (self.model, self.reranker):
            if each and each.is_raw_only and self.source_form != "raw":
                raise UserError(
                    f"{each.card.name} reads raw text, and this text is {self.source_form}."
                )
        if self.reranker is not None:
            _require_reranker(self.model, self.reranker)

    @property
    def token_budget(self) -> int:
        """The source tokens in a batch."""
        return self.batch_tokens or self.model.batch_tokens

    def encode(self, lines: Sequence[str]) -> list[Tokens]:
        """Return each source line's tokens."""
        return self.model.tokenizer.encode(lines, "source", self.source_form)

    def text_of(self, row: Tokens, form: str | None = None) -> str:
        """Return the text of a row's content tokens."""
        return self.model.text_of(row, form or self.target_form)

    def batches(self, lengths: dict[int, int], candidates: int = 1) -> list[list[int]]:
        """Group the keys of `lengths` into batches of similar length that fit the token budget."""
        # A pass holds every position of every candidate, or every frame, at once.
        budget, keys = int(self.token_budget / candidates / self.model.upsample), list(lengths)
        groups = batches_by_length(list(lengths.values()), budget)
        return [[keys[member] for member in group] for group in groups]

    def translate(
        self,
        lines: Sequence[str],
        decoding: Decoding,
        first_line: int | None = 1,
        before_batch: Callable[[], None] | None = None,
        references: Sequence[str] | None = None,
        after_batch: Callable[[int], None] | None = None,
    ) -> list[Translation]:
        """Translate the lines in batches. An exception from `before_batch` ends the work.

        `first_line` numbers the lines in messages. It is None for the sentences of a text whose
        size has been checked already. With `references`, the model is told their lengths.
        `after_batch` is given each batch's number of sentences.
        """
        for number, line in () if first_line is None else enumerate(lines, first_line):
            require_translatable(line, f"Line {number}")
        ordinary = self._in_ordinary_case(lines)
        texts, sources, ends = self._pieces(ordinary, first_line)
        wanted = None
        if references is not None:
            # The pieces of a long line share its reference's length.
            wanted = [
                round(length * len(piece) / (sum(map(len, sources[start:end])) or 1))
                for length, (start, end) in zip(
                    self._reference_lengths(lines, references), pairwise(ends), strict=True
                )
                for piece in sources[start:end]
            ]
        translated = self._in_batches(texts, sources, decoding, before_batch, after_batch, wanted)
        if len(texts) > len(lines):
            translated = [self._joined(translated[start:end]) for start, end in pairwise(ends)]
        restore = self.model.tokenizer.restore_case
        return [
            each if line == given else _rewritten(each, partial(restore, source=given))
            for each, line, given in zip(translated, ordinary, lines, strict=True)
        ]

    def score(
        self, sources: Sequence[str], targets: Sequence[str], first_line: int = 1
    ) -> list[PairScore]:
        """Score each pair, but for those with a blank source or a side too long for the model."""
        if len(sources) != len(targets):
            raise UserError(f"There are {len(sources)} sources but {len(targets)} targets.")
        tokenizer, limit = self.model.tokenizer, self.model.card.max_length
        # A line past the hard limit is cut short, and is then still too long for any model.
        given = self.encode([line[:MAX_CHARACTERS] for line in sources])
        forced = tokenizer.encode([x[:MAX_CHARACTERS] for x in targets], "target", self.target_form)
        lengths = {}
        for index, pair in enumerate(zip(given, forced, strict=True)):
            length = max(map(len, pair))
            if length > limit or max(len(sources[index]), len(targets[index])) > MAX_CHARACTERS:
                warn(
                    f"Line {first_line + index} is over this model's limit of {limit} tokens, "
                    "and is not scored."
                )
            elif pair[0]:
                lengths[index] = length
        scores = [PairScore(math.nan, (), ())] * len(sources)
        for batch in self.batches(lengths):
            rows = self.model.forced_scores([given[i] for i in batch], [forced[i] for i in batch])
            for index, row in zip(batch, rows, strict=True):
                pieces = (tokenizer.decode([token], "segmented") for token in forced[index])
                scores[index] = PairScore(math.fsum(row), (*pieces, END), tuple(row))
        return scores

    def length_accuracy(self, lines: Sequence[str], references: Sequence[str]) -> float | None:
        """Return the share of sentences whose likeliest length is their reference's, in tokens.

        Blank and over-long lines do not count. It is None for a model that predicts no length.
        """
        if not self.model.predicts_length:
            return None
        sources, limit = self.encode(self._in_ordinary_case(lines)), self.model.source_limit
        wanted = self._reference_lengths(lines, references)
        fitting = {i: len(x) for i, x in enumerate(sources) if 0 < len(x) <= limit and wanted[i]}
        right = 0
        for batch in self.batches(fitting):
            found = self.model.likeliest_lengths([sources[index] for index in batch])
            right += sum(wanted[i] == length for i, length in zip(batch, found, strict=True))
        return right / len(fitting) if fitting else None

    def trace(self, line: str, decoding: Decoding) -> Trace:
        """Show what every layer writes in every pass, as `translate` reads the line."""
        from nat_lightning.inference.tracing import Trace  # rich is slow to import

        return Trace.of(self.stages(line, decoding))

    def stages(self, line: str, decoding: Decoding) -> list[Stage]:
        """Return the entries of the line's trace. A blank line has none."""
        model = self.model
        if not model.can_trace:
            raise UserError(only_translates("trace"))
        (ordinary,) = self._in_ordinary_case([line])
        (source,) = self.encode([ordinary])
        if len(source) > model.source_limit:
            raise UserError(
                f"A trace is of one sentence of at most {model.source_limit} tokens, "
                f"and this one has {len(source)}."
            )
        if not source:
            return []
        stages = model.trace(
            source, decoding, self.target_form, lambda: self.translate([ordinary], decoding)[0].text
        )
        if ordinary == line:
            return stages
        return [replace(x, text=model.tokenizer.restore_case(x.text, line)) for x in stages]

    def _reference_lengths(self, lines: Sequence[str], references: Sequence[str]) -> list[int]:
        """Count the tokens of references, which are in the form of the sources."""
        # A line in capitals is translated in ordinary case, which takes fewer tokens.
        written = [
            text.capitalize() if text.isupper() and line != ordinary else text
            for text, line, ordinary in zip(
                references, lines, self._in_ordinary_case(lines), strict=True
            )
        ]
        return list(map(len, self.model.tokenizer.encode(written, "target", self.source_form)))

    def _in_ordinary_case(self, lines: Sequence[str]) -> Sequence[str]:
        if self.source_form != "raw" or self.target_form == "segmented":
            return lines
        return list(map(self.model.tokenizer.ordinary_case, lines))

    def _pieces(
        self, lines: Sequence[str], first_line: int | None
    ) -> tuple[list[str], list[Tokens], list[int]]:
        """Cut lines to the model's limit. Return the texts, their ids, and where each line ends."""
        limit, language = self.model.source_limit, self.model.languages[0]
        texts: list[str] = []
        sources: list[Tokens] = []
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
        self,
        texts: list[str],
        sources: list[Tokens],
        decoding: Decoding,
        before_batch: Callable[[], None] | None,
        after_batch: Callable[[int], None] | None,
        wanted: list[int] | None,
    ) -> list[Translation]:
        translated = [_BLANK] * len(sources)
        lengths = {index: len(tokens) for index, tokens in enumerate(sources) if tokens}
        batches = self.batches(lengths, decoding.length_beam)
        streams, model = self.model.side_by_side(len(batches), decoding)

        def search(batch: list[int]) -> None:
            if before_batch is not None:
                before_batch()
            told = model if wanted is None else model.given_lengths([wanted[i] for i in batch])
            found = told.generate([sources[index] for index in batch], decoding)
            if self.reranker is not None:
                found = self._reranked(self.reranker, [texts[index] for index in batch], found)
            for index, each in zip(batch, map(self._translation, *found), strict=True):
                translated[index] = each
            if after_batch is not None:
                after_batch(len(batch))

        if streams > 1:
            from concurrent.futures import ThreadPoolExecutor  # slow to import

            with ThreadPoolExecutor(streams) as pool:
                list(pool.map(search, batches))
        else:
            list(map(search, batches))
        return translated

    def _reranked(self, teacher: Backend, texts: list[str], found: Found) -> Found:
        if (count := max(map(len, found.tokens))) == 1:
            return found
        rows = [row for each in found.tokens for row in [*each, *[each[0]] * (count - len(each))]]
        candidates = [self.text_of(row, self.source_form) for row in rows]
        judged = mean_scores(teacher, texts, candidates, self.source_form)
        reranked = Found([], [], found.passes)
        for start, tokens, own in zip(range(0, len(rows), count), *found[:2], strict=True):
            # An empty slot stays empty.
            scores = [x if x == -math.inf else judged[slot] for slot, x in enumerate(own, start)]
            order = sorted(range(len(scores)), key=scores.__getitem__, reverse=True)
            reranked.tokens.append([tokens[index] for index in order])
            reranked.scores.append([scores[index] for index in order])
        return reranked

    def _translation(self, rows: list[Tokens], scores: list[float], passes: int) -> Translation:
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
            text = join_sentences(texts, language=self.model.languages[1])
        else:
            text = " ".join(texts)  # tokens are spaced in any script
        scores = [piece.score for piece in pieces if piece.score is not None]
        score, passes = math.fsum(scores) / len(scores), max(piece.passes for piece in pieces)
        return Translation(text, score, passes, (Candidate(text, score),))


def _rewritten(translation: Translation, rewrite: Callable[[str], str]) -> Translation:
    candidates = tuple(replace(each, text=rewrite(each.text)) for each in translation.candidates)
    return replace(translation, text=rewrite(translation.text), candidates=candidates)


def mean_scores(
    teacher: Backend, sources: Sequence[str], candidates: Sequence[str], form: str = "raw"
) -> list[float]:
    """Return each candidate's log-probability per token. Consecutive ones may share a source.

    It works on text, so the candidates' model need not share the teacher's vocabulary.
    """
    encode = teacher.tokenizer.encode
    sides = encode(sources, "source", form), encode(candidates, "target", form)
    return [math.fsum(row) / len(row) for row in teacher.forced_scores(*sides)]


def _require_reranker(model: Backend, teacher: Backend) -> None:
    if teacher.is_parallel:
        raise UserError(f"A reranker must be autoregressive (model=at), not {teacher.card.name}.")
    if not model.is_parallel:
        raise UserError(f"The {model.card.name} model has no length candidates to rerank.")
    if model.direction != teacher.direction:
        raise UserError(
            f"The reranker translates {teacher.direction}, but the model {model.direction}."
        )
