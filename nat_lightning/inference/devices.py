"""The device and the precision to run on."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch

from nat_lightning.base.errors import UserError
from nat_lightning.base.settings import checked_argument

_INDEX = "https://download.pytorch.org/whl"
_LOWEST_DRIVER = {12: 525, 13: 580}  # for each major version of CUDA
# Compute capabilities. CUDA 13 has no kernels below Turing, and CUDA 12.6 has none for Blackwell.
_TURING, _BLACKWELL = 7.5, 10.0
_USE_CPU = (
    "To run on the CPU, say so: trainer.accelerator=cpu, device=cpu or --device cpu, "
    "or CUDA_VISIBLE_DEVICES= for every command."
)


def refuse_unseen_card() -> None:
    """Raise `UserError` if the driver shows a card. It is called when torch has found none."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1", "NoDevFiles")
    if is_hidden or not (answer := _ask_driver()):
        return
    if "version mismatch" in answer:
        raise UserError(
            "This machine has a GPU, but its NVIDIA driver does not match the loaded kernel "
            f"module, as after an upgrade. Reboot it. {_USE_CPU}"
        )
    name, _, driver = answer.splitlines()[0].rpartition(", ")
    if not (major := driver.partition(".")[0]).isdecimal():  # its message for having no card
        return
    found = f"This machine has a GPU ({name}, driver {driver}), but torch {torch.__version__}"
    cuda = torch.version.cuda
    if cuda is None:
        cause, remedy = "is built without CUDA.", _for_driver(int(major))
    elif int(major) < (lowest := _LOWEST_DRIVER.get(int(cuda.partition(".")[0]), 0)):
        cause = f"is built for CUDA {cuda}, which needs driver {lowest} or later."
        remedy = _for_driver(int(major))
    else:
        cause = "cannot start CUDA."
        remedy = "Check CUDA_VISIBLE_DEVICES, and that this job or container was given the card."
    raise UserError(f"{found} {cause} {remedy} {_USE_CPU}")


def require_working(device: torch.device) -> None:
    """Run one kernel on the card, and raise `UserError` with the cause if that fails."""
    try:
        torch.ones(1, device=device).item()
    except RuntimeError as fault:
        cause = str(fault).strip().splitlines()[0].rstrip(".")
        remedy = "Another program may be holding it: see nvidia-smi."
        if "no kernel image" in cause:
            major, minor = torch.cuda.get_device_capability(device)
            remedy = f"This build has no kernels for compute capability {major}.{minor}."
            if not _TURING <= major + minor / 10 < _BLACKWELL:
                remedy += f" {_install('cu130' if major >= _BLACKWELL else 'cu126')}"
        raise UserError(
            f"torch {torch.__version__} cannot use {device}: {cause}. {remedy} {_USE_CPU}"
        ) from None


def _ask_driver() -> str:
    """Ask nvidia-smi for a line of "name, driver" for each card. It may give a message instead."""
    if shutil.which("nvidia-smi") is None:
        return ""
    command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def _for_driver(driver: int) -> str:
    if driver < _LOWEST_DRIVER[12]:
        return f"Upgrade the driver to {_LOWEST_DRIVER[12]} or later."
    if driver < _LOWEST_DRIVER[13]:
        return _install("cu126")
    return f"{_install('cu130')} A V100 or an older card needs cu126."


def _install(build: str) -> str:
    version = torch.__version__.partition("+")[0]
    return (
        f"Install the {build} build, with `make install TORCH={build}` or "
        f"`pip install torch=={version}+{build} --index-url {_INDEX}/{build}`."
    )


DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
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
    checked_argument("precision", name, Literal["auto", *DTYPES])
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
    return torch.autocast(device.type, DTYPES[precision])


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
