"""What the engine asks of a model, whichever library runs it. `backends/` has the answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, Self

from nat_lightning.base.errors import UserError
from nat_lightning.inference.folder import ModelCard
from nat_lightning.search.decoding import Declaration, Decoding
from nat_lightning.search.registry import FamilySearches
from nat_lightning.text.vocabulary import content_ids
from nat_lightning.text.words import Side, WordRules

Tokens = list[Any]  # ids, or pieces for a CTranslate2 folder
NOTHING = "·"  # in a trace, a blank frame or a vertex that the path skips


class Found(NamedTuple):
    """Each sentence's candidates, best first."""

    tokens: list[list[Tokens]]  # [sentences, candidates, length], with special tokens
    scores: list[list[float]]  # -inf marks an empty slot, and NaN a search that gives no score
    passes: list[int]  # decoder passes used, or 0 if they are not counted


@dataclass(frozen=True)
class Stage:
    """One layer's output in one pass. Its lists have an entry for each decoder position."""

    iteration: int  # from 1
    layer: int  # from 1
    text: str
    tokens: list[str]
    probabilities: list[float]
    masked: list[bool]  # whether the pass's input was a mask there


class TextCodec(Protocol):
    """Turns text into a model's tokens and back. `text.tokenizer.Tokenizer` is ours."""

    @property
    def rules(self) -> WordRules:
        """The languages, and how the output is to be scored."""

    def encode(self, lines: Sequence[str], side: Side = ..., form: str = ...) -> list[Tokens]:
        """Return each line's tokens. A blank line has none."""

    def decode(self, ids: Tokens, form: str = ...) -> str:
        """Return the target text of these tokens."""

    def ordinary_case(self, line: str) -> str:
        """Rewrite a raw source in the case that the model expects."""

    def restore_case(self, translation: str, source: str) -> str:
        """Undo `ordinary_case` in the translation."""


@dataclass(frozen=True)
class Library:
    """What a benchmark must know of the library that runs a model."""

    module: str
    takes_precision: bool = True  # if not, a model's files fix it
    is_cpu_only: bool = False
    has_workers: bool = False  # whether `with_threads` can share the threads among streams


class Backend(Protocol):
    """A loaded model. A new back end subclasses this, and `loading.open_backend` chooses it.

    The values and bodies here are those of an autoregressive model that can only translate.
    """

    library: ClassVar[Library]
    is_raw_only: ClassVar[bool] = False  # whether it reads no tokenised or segmented text
    can_trace: ClassVar[bool] = False

    card: ModelCard
    tokenizer: TextCodec
    searches: FamilySearches  # those that suit it
    checksum: str  # of the weights that were loaded
    precision: str
    runtime: str  # as a benchmark names it, such as "ONNX int8"
    conversion: str | None = None  # the runtime that it can be converted for
    threads: int | None = None  # of one call; None if calls share one pool and so cannot overlap

    source_limit: int  # the most tokens translated at once
    can_segment: bool = True  # if it cannot cut text into subwords, its input must come segmented
    depth: int | None = None  # the number of decoder layers, if it is known
    exits: Sequence[int] = ()  # the layers that it can exit at
    is_parallel: bool = False  # whether one pass predicts every position
    predicts_length: bool = False  # whether it chooses a target's length before its tokens
    upsample: float = 1  # the decoder's positions for each source token

    @property
    def batch_tokens(self) -> int:
        """The source tokens in a batch, unless the user chooses."""

    def generate(self, sources: list[Tokens], decoding: Decoding) -> Found:
        """Translate one batch."""

    def parameter_count(self, depth: int | None) -> int | None:
        """Count the parameters used when the decoder exits at that layer, if that is known."""
        return None

    def forced_scores(self, sources: list[Tokens], targets: list[Tokens]) -> list[list[float]]:
        """Return the log-probability of each target's tokens, and then of its end.

        An autoregressive model also takes several consecutive targets for each source.
        """
        raise UserError(only_translates("score"))

    def trace(
        self, source: Tokens, decoding: Decoding, form: str, translation: Callable[[], str]
    ) -> list[Stage]:
        """Record every layer of every pass, for the candidate that gives `translation`."""
        raise UserError(only_translates("trace"))

    def likeliest_lengths(self, sources: list[Tokens]) -> list[int]:
        """Return each target's likeliest number of tokens, if it `predicts_length`."""
        raise UserError(f"The {self.card.name} model predicts no length.")

    def given_lengths(self, lengths: list[int]) -> Self:
        """Return a model for one batch, which `predicts_length` as these numbers of tokens."""
        raise UserError(f"The {self.card.name} model predicts no length.")

    def compiled(self) -> Self:
        """Return the same model under torch.compile."""
        raise UserError(only_translates("compile"))

    def in_int8(self) -> "Backend | None":
        """Convert it for CTranslate2, if it is of a kind that distils there. That may fail."""
        return None

    def text_of(self, row: Tokens, form: str) -> str:
        """Return the text of a row that `generate` gave."""
        return self.tokenizer.decode(content_ids(row), form)

    @property
    def device_name(self) -> str:
        """Where it runs, as torch names devices."""
        return "cpu"

    def with_threads(self, threads: int, streams: int = 1) -> Self:
        """Return the model on so many threads, shared by `streams` batches, if it can choose."""
        return self

    def side_by_side(self, batches: int, decoding: Decoding) -> tuple[int, Self]:
        """Say how many of these batches to run at once, and give the model that runs each."""
        return 1, self

    @property
    def languages(self) -> tuple[str, str]:
        """The source language and the target language."""
        return self.tokenizer.rules.source_language, self.tokenizer.rules.target_language

    @property
    def direction(self) -> str:
        """The two languages, as in "de-en"."""
        return "-".join(self.languages)

    @property
    def label(self) -> str:
        """The name, and enough of a hash to tell two models of that name apart."""
        return f"{self.card.name}-{self.checksum[:6]}"

    @property
    def identity(self) -> dict[str, Any]:
        """What decides its output, besides its name and the search."""
        return {"sha256": self.checksum}

    @property
    def described(self) -> dict[str, Any]:
        """Its keys in a results file."""
        by_layer = [self.parameter_count(layer + 1) for layer in range(self.depth or 0)]
        return {
            "model": self.card.name,
            "direction": self.direction,
            "target_language": self.tokenizer.rules.target_language,
            "lowercase": self.tokenizer.rules.lowercase,
            "decoder_layers": self.depth,
            "parameters_by_layer": by_layer or None,
            "precision": self.precision,
            "exported": False,
        }

    def declared_search(self, decoding: Decoding) -> Declaration:
        """Return the search that `decoding` names, or else the family's own for those settings."""
        is_default = decoding.search == self.card.decoding.search
        return self.searches.chosen(decoding, self.card.search_provider if is_default else None)


def only_translates(task: str) -> str:
    """Return the message for asking a converted model to do that task."""
    return (
        f"An export can only translate. To {task}, give the run or model folder it was made from."
    )
