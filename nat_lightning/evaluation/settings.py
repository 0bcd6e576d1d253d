"""The keys of nat-evaluate."""

from typing import Literal

from nat_lightning.base.errors import UserError
from nat_lightning.base.settings import setting, settings
from nat_lightning.data.settings import Convention, TextForm

_Split = Literal["valid", "test"]


@settings()
class EvaluationSettings:
    """Which model is scored, on which text, and where the results go."""

    run: str = setting(
        ..., "A run, model or sweep folder, a Hugging Face model, or a CTranslate2 folder."
    )
    run_dir: str = setting("runs/evaluate_${now:%Y-%m-%d_%H-%M-%S}", "The folder to write.")
    held_out: str | None = setting(None, "Another run, whose held-out sets are scored instead.")
    split: _Split | list[_Split] = setting("test", "Which of the run's held-out sets to score.")
    source: str | None = setting(None, "The source file of another test set.")
    reference: str | None = setting(None, "The reference file of that test set.")
    languages: list[str] | None = setting(
        None,
        "Their languages, as `[en,de]`, for an external model; by default the files' extensions.",
        min_length=2,
        max_length=2,
    )
    text: TextForm | None = setting(None, "The form of those two files; subwords are recognised.")
    encoding: str | None = setting(None, "Their encoding, such as `cp1252`; by default UTF-8.")
    convention: Convention | None = setting(
        None, "How the headline BLEU is computed; by default as for the run's corpus."
    )
    ter: bool = setting(True, "Whether to compute TER, which can take longer than decoding.")
    metrics: list[str] = setting([], "More metrics, by name, such as `sentence_chrf`.")
    best_by: str | None = setting(None, "The metric that a sweeper optimises; by default BLEU.")
    reranker: str | None = setting(None, "An `at` or external model to choose among candidates.")
    seed: int = setting(1, "Seeds each decoding, for a search that samples.", ge=0, le=2**32 - 1)
    device: str = setting("auto", "`auto`, `cpu`, `cuda` or `cuda:N`.")
    precision: Literal["auto", "bf16", "fp16", "fp32"] = setting("fp32", "What to decode in.")
    batch_tokens: int | None = setting(
        None, "Source tokens in a batch; by default as suits the device.", ge=1
    )

    def __post_init__(self) -> None:
        if not self.split:
            raise UserError("split is an empty list.")
        if (self.source is None) != (self.reference is None):
            raise UserError("source=FILE and reference=FILE go together.")
        if self.held_out is not None and self.source is not None:
            raise UserError("Name one test set: held_out=RUN, or source=FILE reference=FILE.")


@settings("decode")
class OracleSettings:
    """The key under `decode` that only an evaluation can honour, since it needs references."""

    oracle_length: bool | None = setting(
        None, "Whether to decode at each reference's length. Such scores are marked."
    )
