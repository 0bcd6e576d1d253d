"""Loads a model into the back end that it needs. torch is imported only for that back end."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

from nat_lightning.base.errors import UserError, needing_full_install, warn
from nat_lightning.base.settings import checked_argument
from nat_lightning.inference.engine import RuntimeEngine
from nat_lightning.inference.folder import is_export, model_folder
from nat_lightning.inference.runtime_model import RuntimeModel, load_export
from nat_lightning.inference.searches.length_beam import Found
from nat_lightning.search.decoding import Decoding
from nat_lightning.text.tokenizer import FORMS

if TYPE_CHECKING:
    from nat_lightning.inference.backends.pytorch import Engine
    from nat_lightning.inference.external import ExternalSettings
    from nat_lightning.inference.tracing import Trace


def open_engine(
    path: str | Path,
    device: str,
    precision: str,
    batch_tokens: int | None = None,
    *,
    reranker: str | Path | None = None,
    text: str | None = None,
    compile: bool = False,
    reranker_prefix: str | None = None,
) -> RuntimeEngine:
    """Load a model to translate with. An export without a reranker is loaded without torch."""
    folder = model_folder(Path(path))
    if reranker_prefix is not None and reranker is None:
        raise UserError("A reranker's prefix is given, but no reranker.")
    if reranker is not None or not is_export(folder):
        with needing_full_install("A reranker" if reranker else f"{path} is no export, so it"):
            from nat_lightning.inference.external import ExternalSettings

            return load_engine(
                path,
                device,
                precision,
                batch_tokens,
                reranker=reranker,
                text=text,
                compile=compile,
                external=ExternalSettings(reranker_prefix),
            )
    _require_defaults(path, device, precision, compile)
    torch = sys.modules.get("torch")  # if it is loaded, set_num_threads holds for exports too
    model = load_export(folder, torch.get_num_threads() if torch else None)
    forms = _forms(model, text)
    return RuntimeEngine(model, "fp32", batch_tokens, None, *forms, plugin_search=_plugin_search)


def load_engine(
    path: str | Path,
    device: str,
    precision: str,
    batch_tokens: int | None = None,
    *,
    reranker: str | Path | None = None,
    text: str | None = None,
    compile: bool = False,
    external: ExternalSettings | None = None,
) -> Engine:
    """Load a model into the PyTorch back end. `Translator.load` explains the arguments."""
    from nat_lightning.inference.backends.pytorch import Engine
    from nat_lightning.inference.devices import choose_device, choose_precision, explaining_memory
    from nat_lightning.inference.model import Model
    from nat_lightning.inference.reranking import load_reranker

    if is_export(model_folder(Path(path))):
        _require_defaults(path, device, precision, compile)
        device, precision = "cpu", "fp32"
    target = choose_device(str(device))
    asked, precision = precision, choose_precision(precision, target)
    model = Model.load(Path(path))
    with explaining_memory("The model does not fit. Use another GPU, or the CPU."):
        if model.origin is None:
            model.module.to(target)
        teacher = load_reranker(reranker, model, target, asked, external)
    engine = Engine(model, precision, batch_tokens, teacher, *_forms(model, text))
    return engine.compiled() if compile else engine


def trace_with(engine: RuntimeEngine, line: str, decoding: Decoding) -> Trace:
    """Trace one line. Only a PyTorch model can show its layers."""
    if engine.model.origin is not None:
        raise UserError(
            "An export can only translate. To trace, give the run or model folder it was made from."
        )
    from nat_lightning.inference.tracing import Trace, trace_line

    return Trace.of(trace_line(cast("Engine", engine), line, decoding))


def _require_defaults(export: str | Path, device: str, precision: str, compile: bool) -> None:
    if compile or str(device) not in ("auto", "cpu") or precision not in ("auto", "fp32"):
        raise UserError(
            f"{export} is an export, which runs on the CPU as it was written. For another "
            "device or precision, or to compile, give the model it was made from."
        )


def _forms(model: RuntimeModel, text: str | None) -> tuple[str, str]:
    """Choose the forms of the source text and of the target text."""
    form: str = checked_argument("text", text or "raw", Literal[*FORMS])
    if text is None and not model.tokenizer.subwords.can_segment:
        warn("This model was trained without its subword codes, so its input must be segmented.")
        return "segmented", form
    return form, form


def _plugin_search(*arguments: Any) -> Found:
    from nat_lightning.inference.plugin_search import torch_search

    return torch_search(*arguments)
