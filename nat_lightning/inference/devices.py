"""The device and the precision to run on."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch

from nat_lightning.errors import UserError
from nat_lightning.inference.cards import refuse_unseen_card, require_working
from nat_lightning.settings import checked_argument

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
# How CUDA, cuBLAS, cuDNN and NCCL fail when they find no room outside torch's own allocator.
_CARD_IS_FULL = ("CUDA error: out of memory", "_STATUS_ALLOC_FAILED", "'out of memory'")


def choose_device(name: str) -> torch.device:
    """Return the device for `auto`, `cpu`, `cuda` (or `gpu`) or `cuda:N`, once it has worked.

    `auto` is the CPU only where there is no GPU. A card that torch cannot use raises `UserError`.
    """
    kind, _, index = name.partition(":")
    is_gpu = kind in ("cuda", "gpu") and (not index or index.isdecimal())
    if not (is_gpu or name in ("auto", "cpu")):
        raise UserError(f"The device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    if not count_gpus(kind, least=int(index or 0) + 1):
        return torch.device("cpu")
    device = torch.device("cuda", int(index) if index else torch.cuda.current_device())
    require_working(device)
    return device


def count_gpus(accelerator: str, least: int = 1) -> int:
    """Count the GPUs that `auto`, `cpu` or `gpu` can use: 0 on the CPU. No card is opened."""
    if accelerator == "cpu":
        return 0
    # device_count alone also counts cards whose driver is too old for this torch.
    if not torch.cuda.is_available():
        refuse_unseen_card()
        if accelerator == "auto":
            return 0
        raise UserError(
            f"A GPU was asked for, but torch {torch.__version__} finds no CUDA device. "
            "Use cpu or auto."
        )
    if (found := torch.cuda.device_count()) < least:
        raise UserError(f"That needs {least} GPUs, but this machine has {found}.")
    return found


def choose_precision(name: str, device: torch.device) -> str:
    """Check a precision. `auto` becomes bf16 where it is native, fp16 on older cards, or fp32."""
    checked_argument("precision", name, Literal["auto", *_DTYPES])
    if device.type == "cuda":
        native = "bf16" if torch.cuda.get_device_capability(device)[0] >= 8 else "fp16"
    elif name == "fp16":
        raise UserError("precision fp16 needs a GPU. On the CPU use auto, bf16 or fp32.")
    else:
        native = "bf16" if _cpu_has_bf16() else "fp32"
        _limit_kernel_caches()
    return native if name == "auto" else name


def _limit_kernel_caches() -> None:
    """Shrink oneDNN's cache of 1,024 kernels, which fragments the heap, in fp32 too.

    Shapes recur within a batch and seldom after it. The limits are read at the first kernel.
    """
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, "64")


def _cpu_has_bf16() -> bool:
    # oneDNN also "supports" bf16 on any AVX-512 core, by emulation that is slower than fp32.
    return bool(
        torch.backends.mkldnn.is_available()
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        and torch.cpu._is_avx512_bf16_supported()
    )


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """Return the context in which a model computes in this precision."""
    if precision == "fp32":
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, _DTYPES[precision])


@contextmanager
def explaining_memory(advice: str) -> Iterator[None]:
    """Turn running out of memory, on any device, into a `UserError` that ends with `advice`."""
    try:
        yield
    except (RuntimeError, MemoryError) as fault:
        if any(words in str(fault) for words in _CARD_IS_FULL):
            raise UserError(
                "Out of memory on the GPU, which another program may be using: see nvidia-smi. "
                f"{advice}"
            ) from None
        # The CPU allocator raises a plain RuntimeError.
        is_typed = isinstance(fault, torch.OutOfMemoryError | MemoryError)
        if is_typed or "allocate memory" in str(fault):
            raise UserError(f"Out of memory. {advice}") from None
        raise


@contextmanager
def inference_context(device: torch.device, precision: str, advice: str) -> Iterator[None]:
    """Run a model in this precision, without gradients. `advice` is for running out of memory."""
    with torch.inference_mode(), autocast(device, precision), explaining_memory(advice):
        yield
