"""Choosing a device, with torch and the driver answering as they do on machines with GPUs."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import ROOT, nat, train
from support.gpus import pretend_gpus, pretend_unusable_card

from nat_lightning import UserError
from nat_lightning.benchmark.run import common_device
from nat_lightning.inference.backends.onnx import Export
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.inference.devices import choose_device, explaining_memory, require_working
from nat_lightning.report.tables import speed_table
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.training.settings import TrainerSettings

RELEASED = ROOT / "tests/released/0.1.0"
CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("answer", "cuda", "words"),
    [
        ("Tesla T4, 535.104.05\nTesla T4, 535.104.05", "13.0", "driver 580 or later.*TORCH=cu126"),
        ("Tesla T4, 470.57.02", "12.6", "Upgrade the driver to 525"),
        ("NVIDIA H100 PCIe, 580.65.06", None, "H100.*without CUDA.*TORCH=cu130"),
        ("NVIDIA H100 PCIe, 580.65.06", "13.0", "cannot start CUDA"),
        ("Failed to initialize NVML: Driver/library version mismatch", "13.0", "Reboot"),
    ],
)
def test_a_card_that_torch_cannot_use_is_never_passed_over(answer, cuda, words, monkeypatch):
    pretend_unusable_card(monkeypatch, answer, cuda)
    for name in ("auto", "cuda", "cuda:0"):
        with pytest.raises(UserError, match=words):
            choose_device(name)
    assert choose_device("cpu") == CPU
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert choose_device("auto") == CPU


@pytest.mark.parametrize("answer", ["", "No devices were found", "NVIDIA-SMI has failed, sorry."])
def test_a_machine_without_a_card_uses_its_cpu(answer, monkeypatch):
    pretend_unusable_card(monkeypatch, answer)
    assert choose_device("auto") == CPU


def test_every_command_stops_at_an_unusable_card(monkeypatch):
    pretend_unusable_card(monkeypatch)
    run = RELEASED / "run"
    corpus = "data=text", f"data.dir={RELEASED}/corpus", "data.src=de", "data.tgt=en"
    for outcome in (
        train("trained"),
        train("trained", "trainer.devices=2"),
        nat("translate", run, stdin="Der Hund."),
        nat("evaluate", f"run={run}", "run_dir=scored"),
        nat("distill", f"teacher={run}", *corpus, "run_dir=distilled"),
        nat("benchmark", f"run={run}", "runtime=pytorch", "run_dir=timed"),
        nat("analyze", f"run={run}", "run_dir=analysed", "logger=csv"),
    ):
        outcome.refused("Tesla T4", "TORCH=cu126")
    assert nat("translate", run, "--device", "cpu", stdin="Der Hund.").ok().out.strip()


@pytest.mark.parametrize(
    ("cause", "capability", "words"),
    [
        ("no kernel image is available for execution on the device", (7, 0), "7.0.*TORCH=cu126"),
        ("no kernel image is available for execution on the device", (12, 0), "TORCH=cu130"),
        ("CUDA-capable device(s) is/are busy or unavailable", (8, 0), "busy.*nvidia-smi"),
    ],
)
def test_a_card_that_runs_no_kernel_is_explained(cause, capability, words, monkeypatch):
    def ones(*_, **__):
        raise RuntimeError(f"CUDA error: {cause}\nCUDA kernel errors might be reported later.")

    monkeypatch.setattr(torch, "ones", ones)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    with pytest.raises(UserError, match=words):
        require_working(torch.device("cuda:0"))


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: out of memory",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "ncclUnhandledCudaError: Call to CUDA function failed. Cuda failure 2 'out of memory'",
    ],
)
def test_a_shared_card_that_is_full_is_explained(message):
    with pytest.raises(UserError, match=r"nvidia-smi\. Lower it"), explaining_memory("Lower it."):
        raise RuntimeError(message)
    with pytest.raises(RuntimeError, match="assert"), explaining_memory("Lower it."):
        raise RuntimeError("CUDA error: device-side assert triggered")


@pytest.mark.parametrize(
    ("devices", "gpus"), [(2, [0, 1]), ("auto", [0, 1, 2, 3]), ([3, 2], [3, 2])]
)
def test_each_rank_opens_its_own_card_and_no_other(devices, gpus, monkeypatch):
    pretend_gpus(monkeypatch, 4, opened := [])
    monkeypatch.setenv("LOCAL_RANK", "1")
    settings = TrainerSettings(devices=devices)
    assert (settings.gpus, settings.device_count, opened) == (gpus, len(gpus), [])
    assert [settings.device] == opened == [torch.device("cuda", gpus[1])]
    assert TrainerSettings(devices=devices, accelerator="cpu").device == CPU


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("trainer.devices=[0,2]", "needs 3 GPUs"),
        ("trainer.devices=[1,1]", "different GPUs"),
        ("trainer.devices=[]", "different GPUs"),
        ("trainer.accelerator=cuda:1", "trainer.devices=[1]"),
    ],
)
def test_wrong_gpus_are_refused(override, words, monkeypatch):
    pretend_gpus(monkeypatch, 2)
    train("run", override).refused(words)


def named(runtime, is_export=False):
    library, conversion = (Export.library, None) if is_export else (Model.library, runtime)
    model = SimpleNamespace(library=library, conversion=conversion)
    return SimpleNamespace(name="mine", model=model)


def test_a_benchmarks_systems_share_one_device(monkeypatch):
    pretend_gpus(monkeypatch, 1)
    student, teacher, both = named("onnx"), named("ctranslate2"), ["pytorch", "int8"]
    gpu = torch.device("cuda:0")
    assert common_device("auto", [student, teacher], both) == (CPU, [both, both])
    assert common_device("auto", [teacher], both) == (gpu, [both])
    assert common_device("auto", [student], ["pytorch"]) == (gpu, [["pytorch"]])
    assert common_device("cuda", [student, teacher], both) == (gpu, [["pytorch"], both])
    with pytest.raises(UserError, match="cannot be compared"):
        common_device("cuda", [named("onnx", is_export=True), teacher], ["pytorch"])


def test_an_old_benchmark_that_mixed_devices_says_so():
    document = json.loads((RELEASED / "benchmark/benchmark.json").read_text())
    document["pytorch"]["device"], row = "cuda", document["results"][0]
    document["results"] = [row | {"runtime": name} for name in ("PyTorch", "ONNX int8")]
    Path("benchmark.json").write_text(json.dumps(document))
    table = speed_table(RunFolder(Path()).read_benchmark())
    assert [each[table.headers.index("Device")] for each in table.rows] == ["cuda", "cpu"]
    assert "different devices" in table.note
