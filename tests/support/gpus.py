"""Makes torch and the NVIDIA driver answer as they would on a machine with GPUs."""

import torch


def pretend_gpus(monkeypatch, count, opened=None):
    """torch finds `count` working cards. Each one that a kernel runs on is added to `opened`."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    note = ([] if opened is None else opened).append
    monkeypatch.setattr("nat_lightning.inference.devices.require_working", note)


def pretend_unusable_card(monkeypatch, answer="Tesla T4, 535.104.05", cuda="13.0"):
    """nvidia-smi gives this `answer`, and a torch built for `cuda` finds no card."""
    pretend_gpus(monkeypatch, 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)  # it asks the driver, not CUDA
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr("nat_lightning.inference.devices._ask_driver", lambda: answer)
