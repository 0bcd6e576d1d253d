"""Declares the settings of nat-analyze."""

from typing import Annotated, Literal

from pydantic import Field

from nat_lightning.base.settings import setting, settings


@settings()
class AnalysisSettings:
    """Which models are analysed, and on which sentences."""

    run: list[str] = setting(..., "A run or model folder. A list of them, or a sweep, is compared.")
    run_dir: str = setting("runs/analyze_${now:%Y-%m-%d_%H-%M-%S}", "The folder to write.")
    treebank: list[str] | None = setting(
        None, "CoNLL-U files. Without these or `examples`, the run's validation sentences are used."
    )
    examples: list[str] | None = setting(None, "JSON lines files of annotated sentences.")
    relations: list[str] | None = setting(
        ["nsubj", "obj", "amod", "advmod"], "The dependency relations to probe."
    )
    language: str | None = setting(
        None, "The language of those files; by default from a name like `en_gum-ud-dev.conllu`."
    )
    show: list[str] | None = setting(
        None,
        "Sentences to draw, as `\"show=['One, two.','Three.']\"`; by default two of the text's.",
    )
    decoder_sentences: int = setting(
        50, "The number of sentences translated to label the decoder's heads.", ge=0
    )
    pattern_share: float = setting(
        0.9,
        "The share of words that must follow a pattern for a head to get its label.",
        gt=0,
        le=1,
    )
    device: str = setting("auto", "`auto`, `cpu`, `cuda` or `cuda:N`.")
    seed: int = setting(
        1, "Seeds the untrained model, the random controls and fine-tuning.", ge=0, le=2**32 - 1
    )
    trust_config: bool = setting(
        False, "Whether a run's `config.yaml` may import an objective that is not built in."
    )


@settings("data")
class MovedCorpus:
    """Where the run's corpus is now, if it has moved. Only `pruning.method=l0` reads it."""

    dir: str | None = setting(None, "In place of the run's `data.dir`.")
    distilled: str | None = setting(None, "In place of the run's `data.distilled`.")


@settings("importance")
class ImportanceSettings:
    """How attention heads are ranked by their effect on the loss."""

    sentences: int = setting(256, "The number of validation pairs to measure on.", ge=0)
    normalise: bool = setting(True, "Whether each attention block's figures have unit length.")


@settings("pruning")
class PruningSettings:
    """How attention heads are removed."""

    method: Literal["gradient", "l0"] | None = setting(None, "How to prune; null prunes nothing.")
    attention: list[Literal["encoder", "decoder", "cross"]] = setting(
        ["encoder", "decoder", "cross"], "The kinds of head that may be removed.", min_length=1
    )
    share: float = setting(
        0.3, "The point of the curve nearest to this share of those heads is saved.", ge=0.01, le=1
    )
    split: Literal["valid", "test"] = setting("test", "The set that the curve is scored on.")
    random_orders: int = setting(3, "Random controls at each point of the curve.", ge=0, le=100)
    step: float = setting(0.1, "For `gradient`, the share removed in each round.", ge=0.01, le=1)
    penalties: list[Annotated[float, Field(ge=0, le=1000)]] = setting(
        [0.3], "For `l0`, the penalties. Each gets a fine-tuning of its own.", min_length=1
    )
    updates: int = setting(200, "For `l0`, the length of a fine-tuning.", ge=1)
    rate_factor: float = setting(
        0.1, "For `l0`, the share of the run's peak learning rates to use.", ge=0, le=10
    )
    gate_lr: float = setting(0.1, "For `l0`, the gates' learning rate.", ge=0, le=10)

    @property
    def kinds(self) -> tuple[str, ...]:
        """The kinds of block to prune. CMLMC's causal attention counts as the decoder's."""
        return (*self.attention, *["causal"] * ("decoder" in self.attention))

    def random_seeds(self, seed: int) -> range:
        """Returns one seed for each random control. Different run seeds share none."""
        return range(seed * self.random_orders, (seed + 1) * self.random_orders)
