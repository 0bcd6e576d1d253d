"""Opens a model in the back end that it needs. Only that back end's libraries are imported."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Literal

from nat_lightning.base.errors import UserError, needing_full_install, warn
from nat_lightning.base.settings import checked_argument
from nat_lightning.inference.backend import Backend
from nat_lightning.inference.backends.onnx import Export
from nat_lightning.inference.engine import Engine
from nat_lightning.inference.external import (
    ExternalName,
    ExternalSettings,
    ctranslate2_folder,
    is_ours,
)
from nat_lightning.inference.folder import is_export, model_folder
from nat_lightning.text.tokenizer import FORMS
from nat_lightning.text.words import WordRules


def open_engine(
    name: str | Path,
    device: str,
    precision: str,
    batch_tokens: int | None = None,
    *,
    reranker: str | Path | None = None,
    text: str | None = None,
    compile: bool = False,
    reranker_prefix: str | None = None,
    rules: WordRules | None = None,
    external: ExternalSettings | None = None,
) -> Engine:
    """Load a model to translate with. `Translator.load` and `open_backend` explain the rest."""
    if reranker_prefix is not None and reranker is None:
        raise UserError("A reranker's prefix is given, but no reranker.")
    external = external or ExternalSettings(reranker_prefix)
    if (rules is None or is_ours(name)) and (reranker is None or is_ours(reranker)):
        external.require_unused()
    form: str = checked_argument("text", text or "raw", Literal[*FORMS])
    model, teacher = open_backend(name, device, precision, rules, external), None
    if reranker is not None:
        with needing_full_install("A reranker"):
            rules = model.tokenizer.rules
            teacher = open_backend(reranker, model.device_name, precision, rules, external)
    source_form = form
    if text is None and not model.can_segment:
        warn("This model was trained without its subword codes, so its input must be segmented.")
        source_form = "segmented"
    return Engine(model.compiled() if compile else model, batch_tokens, teacher, source_form, form)


def open_backend(
    name: str | Path,
    device: str,
    precision: str,
    rules: WordRules | None = None,
    external: ExternalSettings | None = None,
) -> Backend:
    """Load a model, and run no code from its folder or repository.

    Given the `rules` of the text, which name its languages, it may be an external model.
    """
    device = str(device)
    if rules is not None and not is_ours(name):
        from nat_lightning.inference.backends.ctranslate2 import CTranslate2Model
        from nat_lightning.inference.backends.hub import HubModel

        raw = replace(rules, moses=False, robust=False)
        named = ExternalName(str(name), raw, external or ExternalSettings())
        kind = CTranslate2Model if ctranslate2_folder(name) else HubModel
        return kind(named, device, precision)
    folder = model_folder(Path(name))
    if not is_export(folder):
        with needing_full_install(f"{name} is no export, so it"):
            from nat_lightning.inference.backends.fine_tuned import load_model

        return load_model(folder).on(device, precision)
    if device not in ("auto", "cpu") or precision not in ("auto", "fp32"):
        raise UserError(
            f"{name} is an export, which runs on the CPU as it was written. For another "
            "device or precision, give the model it was made from."
        )
    torch = sys.modules.get("torch")  # if it is loaded, set_num_threads holds for exports too
    return Export.load(folder, torch.get_num_threads() if torch else None)
