"""Chooses the one device on which a benchmark's systems are compared."""

import torch

from nat_lightning.benchmark.systems import NamedModel
from nat_lightning.errors import UserError
from nat_lightning.inference.devices import choose_device
from nat_lightning.progress import say


def common_device(
    name: str, models: list[NamedModel], runtimes: list[str]
) -> tuple[torch.device, list[list[str]]]:
    """Return the device, and the runtimes that each model is timed in there.

    ONNX Runtime is used on the CPU only. So with an ONNX system `auto` means the CPU for all, and
    a GPU that is asked for by name leaves those systems out.
    """
    on_gpu = [[each for each in runtimes if not _is_onnx(model, each)] for model in models]
    has_onnx = any(own != runtimes for own in on_gpu)
    if name == "auto" and has_onnx:
        if torch.cuda.is_available():
            say("All systems are timed on the CPU, as ONNX needs. For the GPU, add device=cuda.")
        name = "cpu"
    device = choose_device(name)
    if device.type == "cpu" or not has_onnx:
        return device, [runtimes] * len(models)
    for model, own in zip(models, on_gpu, strict=True):
        if not own:
            raise UserError(
                f"{model.name} would run in ONNX Runtime on the CPU, and cannot be compared with "
                f"systems on {device}. Use device=cpu, or time its PyTorch model with "
                "runtime=pytorch."
            )
    say(f"The ONNX systems are left out, since they cannot run on {device}.")
    return device, on_gpu


def _is_onnx(named_model: NamedModel, runtime: str) -> bool:
    model = named_model.model
    is_converted = runtime != "pytorch" and model.family.runtime != "ctranslate2"
    return model.origin is not None or is_converted
