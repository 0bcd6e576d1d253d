"""What every command asks of an autoregressive model from another toolkit. Its text is raw."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, ClassVar, TypeVar

from nat_lightning.base.errors import UserError, warn
from nat_lightning.inference.devices import choose_device
from nat_lightning.inference.external import ExternalName
from nat_lightning.inference.external_tokenizers import ExternalTokenizer, Tokens
from nat_lightning.search.decoding import Decoding
from nat_lightning.text.sentences import join_sentences, require_translatable, split_to_fit
from nat_lightning.text.vocabulary import batches_by_length

MAX_TOKENS = 400
Result = TypeVar("Result")


class ExternalModel(ABC):
    """Translates and scores lines. A subclass loads the model, and runs one batch."""

    runtime: ClassVar[str]
    name: str  # without the path to it
    revision: str  # a commit, or a hash of the weights
    precision: str
    parameters: int | None = None
    tokenizer: ExternalTokenizer
    prefix: str

    def __init__(self, named: ExternalName, device: str, batch_tokens: int | None) -> None:
        self.named, self.device = named, choose_device(device)
        self.batch_tokens = batch_tokens or (1024 if self.device.type == "cpu" else 4096)

    @property
    def direction(self) -> str:
        """The two languages, as in "de-en"."""
        return "-".join(self.named.languages)

    @property
    def label(self) -> str:
        """The name, and enough of the revision to tell two models of that name apart."""
        return f"{self.name}-{self.revision[:6]}"

    @property
    def identity(self) -> dict[str, Any]:
        """What decides its output, besides its name and the search."""
        codes = self.named.settings.language_codes
        return {"revision": self.revision, "prefix": self.prefix, "language_codes": codes}

    def require_raw(self, form: str) -> None:
        """Refuse text in any other form."""
        if form != "raw":
            raise UserError(f"{self.name} reads raw text, and this is {form}.")

    def fits(self, line: str) -> bool:
        """Tell whether the line is translated whole."""
        return len(self.tokenizer.source(line)) <= MAX_TOKENS

    def translate(self, lines: Sequence[str], decoding: Decoding, first_line: int = 1) -> list[str]:
        """Translate each line. One that is too long for the model is translated in pieces."""
        pieces = [self._pieces(line, number) for number, line in enumerate(lines, first_line)]
        sources = [self.tokenizer.source(self.prefix + piece) for line in pieces for piece in line]

        def translate_batch(batch: list[int]) -> list[str]:
            longest = min(2 * max(len(sources[index]) for index in batch) + 10, 510)
            found = self._search([sources[index] for index in batch], decoding, longest)
            return list(map(self.tokenizer.text, found))

        remaining = iter(self._in_batches(list(map(len, sources)), translate_batch))
        language = self.named.languages[1]
        joined = (join_sentences(islice(remaining, len(line)), language) for line in pieces)
        return [" ".join(line.split()) for line in joined]

    def mean_scores(self, sources: Sequence[str], targets: Sequence[str]) -> list[float]:
        """Score each target's log-probability per token, eos included. Long texts are cut short."""
        start = self.tokenizer.target_start
        given = [self.tokenizer.source(self.prefix + line)[:MAX_TOKENS] for line in sources]
        forced = [start + self.tokenizer.target(line)[:MAX_TOKENS] for line in targets]

        def score_batch(batch: list[int]) -> list[float]:
            rows = self._forced_scores([given[i] for i in batch], [forced[i] for i in batch])
            return [sum(row[len(start) :]) / (len(row) - len(start)) for row in rows]

        lengths = [max(map(len, pair)) for pair in zip(given, forced, strict=True)]
        return self._in_batches(lengths, score_batch)

    def _in_batches(
        self, lengths: list[int], work: Callable[[list[int]], list[Result]]
    ) -> list[Result]:
        results: dict[int, Result] = {}
        for batch in batches_by_length(lengths, self.batch_tokens):
            results.update(zip(batch, work(batch), strict=True))
        return [results[index] for index in range(len(lengths))]

    def _pieces(self, line: str, number: int) -> list[str]:
        require_translatable(line, f"Line {number}")
        if self.fits(line):
            return [line] if line.strip() else []
        warn(f"Line {number} is too long for {self.name}, and is translated in pieces.")
        return split_to_fit(line, self.fits, self.named.languages[0])

    @abstractmethod
    def _search(self, sources: list[Tokens], decoding: Decoding, longest: int) -> list[Tokens]:
        """Find the best translation of each source, as at most `longest` tokens."""

    @abstractmethod
    def _forced_scores(self, sources: list[Tokens], targets: list[Tokens]) -> list[list[float]]:
        """Return the log-probability of each target's tokens, and then of eos."""
