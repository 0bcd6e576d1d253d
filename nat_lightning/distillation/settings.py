"""The top-level keys of nat-distill."""

from typing import Literal

from nat_lightning.base.errors import UserError
from nat_lightning.base.settings import setting, settings


@settings()
class DistillationSettings:
    """Which teacher translates, on what, and which part of the corpus."""

    teacher: str = setting(
        ..., "A run or model folder, a Hugging Face model, or a CTranslate2 folder."
    )
    run_dir: str = setting(..., "The folder to write.")
    monolingual: str | list[str] | None = setting(
        None, "A file of more source sentences to translate, or a list of files."
    )
    shard: int = setting(0, "This process's part of the corpus, counted from 0.", ge=0)
    shards: int = setting(1, "The number of parts.", ge=1)
    chunk_lines: int = setting(2000, "Lines saved at a time: the most that a kill can lose.", ge=1)
    device: str = setting("auto", "`auto`, `cpu`, `cuda` or `cuda:N`.")
    precision: Literal["auto", "bf16", "fp16", "fp32"] = setting("auto", "What to decode in.")
    batch_tokens: int | None = setting(
        None, "Source tokens in a batch; by default as suits the device.", ge=1
    )

    def __post_init__(self) -> None:
        if self.shard >= self.shards:
            raise UserError(
                f"shard must be a whole number from 0 to {self.shards - 1}, not {self.shard}."
            )
