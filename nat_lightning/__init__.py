"""Non-autoregressive translation on PyTorch Lightning and Hydra."""

import importlib
from typing import TYPE_CHECKING, Any

from nat_lightning.base.errors import TranslationWarning, UserError
from nat_lightning.version import __version__ as __version__

if TYPE_CHECKING:
    from nat_lightning.config.training import build
    from nat_lightning.inference.translator import Translator
    from nat_lightning.training.callbacks import GlanceProbe, LayerBleu
    from nat_lightning.training.datamodule import TranslationDataModule
    from nat_lightning.training.module import TranslationModule

__all__ = [
    "GlanceProbe",
    "LayerBleu",
    "TranslationDataModule",
    "TranslationModule",
    "TranslationWarning",
    "Translator",
    "UserError",
    "build",
]

# Imported on demand, so that `--help` needs no torch and translating needs no Lightning.
_MODULES = {
    "GlanceProbe": "training.callbacks",
    "LayerBleu": "training.callbacks",
    "TranslationDataModule": "training.datamodule",
    "TranslationModule": "training.module",
    "Translator": "inference.translator",
    "build": "config.training",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
