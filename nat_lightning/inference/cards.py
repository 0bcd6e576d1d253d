"""Finds NVIDIA cards that the installed torch cannot use, and says how to put that right."""

import os
import shutil
import subprocess

import torch

from nat_lightning.errors import UserError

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
