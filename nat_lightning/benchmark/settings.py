"""The keys of nat-benchmark."""

from typing import Annotated, Literal

from pydantic import Field

from nat_lightning.base.errors import UserError
from nat_lightning.base.settings import setting, settings
from nat_lightning.data.settings import TextForm

_Count = Annotated[int, Field(ge=1)]


@settings()
class BenchmarkSettings:
    """Which systems are timed, on which text and on what hardware."""

    run: list[str] | None = setting(
        None, "Runs, models, exports, sweeps, Hugging Face models or CTranslate2 folders."
    )
    untrained: list[str] | None = setting(
        None, "Models to time untrained, at `size` or at given depths: `[layerglat,at:12-1]`."
    )
    runtime: list[Literal["pytorch", "fp32", "int8"]] = setting(
        ["pytorch", "int8"],
        "`fp32` and `int8` are ONNX Runtime, or CTranslate2 for an autoregressive model.",
        min_length=1,
    )
    shortlist: list[str] | None = setting(
        None,
        "A source and a target file, to learn shortlists from. In int8, a run has its own.",
        min_length=2,
        max_length=2,
    )
    run_dir: str = setting("runs/benchmark_${now:%Y-%m-%d_%H-%M-%S}", "The folder to write.")
    source: str | None = setting(
        None, "The text to translate; by default the first run's test set."
    )
    reference: str | None = setting(None, "Its reference file, for BLEU.")
    languages: list[str] | None = setting(
        None, "As `[en,de]`, if only external models are timed.", min_length=2, max_length=2
    )
    text: TextForm | None = setting(None, "The form of those two files; subwords are recognised.")
    encoding: str | None = setting(None, "Their encoding, such as `cp1252`; by default UTF-8.")
    device: str = setting(
        "auto", "`auto`, `cpu`, `cuda` or `cuda:N`, for all systems. With ONNX, `auto` is the CPU."
    )
    precision: Literal["auto", "bf16", "fp16", "fp32"] = setting("auto", "What PyTorch decodes in.")
    compile: bool = setting(
        False, "Whether PyTorch systems use `torch.compile` and, on a GPU, CUDA graphs."
    )

    def __post_init__(self) -> None:
        if self.reference is not None and self.source is None:
            raise UserError("reference=FILE needs source=FILE.")
        if not (self.run or self.untrained):
            raise UserError("Say what to time: run=DIR, or untrained=layerglat. See --help.")


@settings("protocol")
class Protocol:
    """How much text is timed, how often, and among which threads and batch sizes."""

    sentences: int = setting(1000, "Sentences that are timed in batches, and scored.", ge=1)
    latency_sentences: int = setting(200, "The first of those, timed one at a time.", ge=1)
    repeats: int = setting(3, "How often each timing is repeated.", ge=1)
    threads: list[_Count] | None = setting(
        None, "Each system gets its fastest of these; by default one, half and all.", min_length=1
    )
    batch_tokens: list[_Count] = setting(
        [512, 1024, 2048, 8192], "Each system gets its fastest of these batch sizes.", min_length=1
    )

    @property
    def thread_counts(self) -> list[int]:
        """`threads`, or its default on this machine."""
        import torch

        most = torch.get_num_threads()
        return self.threads or sorted({1, max(1, most // 2), most})
