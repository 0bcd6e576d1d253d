"""Prepares the systems to time. A system is one model in one runtime.

An untrained model has no natural stopping point, so we make its output as long as its input.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import torch

from nat_lightning.base.settings import listed
from nat_lightning.base.terminal import say
from nat_lightning.convert.to_ctranslate2 import convert, is_expressible
from nat_lightning.convert.to_onnx import export
from nat_lightning.evaluation.external_results import for_raw_output
from nat_lightning.evaluation.grid import expand_grid
from nat_lightning.inference.decoding import requested_search
from nat_lightning.inference.external import (
    ExternalName,
    ctranslate2_folder,
    external_grid,
    recorded,
)
from nat_lightning.inference.folder import ModelCard
from nat_lightning.inference.model import Model
from nat_lightning.layers.architecture import Architecture
from nat_lightning.models.families import build_network
from nat_lightning.search.decoding import Decoding
from nat_lightning.search.registry import declaration
from nat_lightning.text.tokenizer import Tokenizer
from nat_lightning.text.vocabulary import FIRST_CONTENT_ID
from nat_lightning.text.words import WordRules


@dataclass(frozen=True)
class NamedModel:
    """A model to benchmark, with its name in the results and the folder that holds it."""

    name: str
    folder: Path
    model: Model
    is_trained: bool


@dataclass(frozen=True)
class ModelFiles:
    """The files that a timing process loads."""

    model: Path  # a model folder or an export
    forces_lengths: bool  # whether each output is made as long as its source
    converted: Path | None = None  # a CTranslate2 model, to run in its place
    external: ExternalName | None = None  # a model from elsewhere, to run in its place


@dataclass(frozen=True)
class System:
    """A model in one runtime, with the decoding settings to time it under."""

    named_model: NamedModel
    runtime: str
    files: ModelFiles
    decodings: list[Decoding]

    @property
    def name(self) -> str:
        """The model's name in the results."""
        return self.named_model.name

    @property
    def rules(self) -> WordRules:
        """The word rules that its output is scored with."""
        return self.named_model.model.tokenizer.rules

    def described(self, decoding: Decoding) -> dict[str, Any]:
        """Return the keys of a row that depend on the model."""
        model = self.named_model.model
        parameters = model.network.parameter_count(decoding.layers or model.network.depth)
        settings = model.search(decoding).recorded(decoding)
        return {**settings, "reranker": None, "parameters": parameters}

    @property
    def weights(self) -> str:
        """Whether the weights are trained, untrained, or a stand-in.

        A stand-in has a trained model's architecture in a runtime that cannot reproduce its output.
        """
        if not self.named_model.is_trained:
            return "untrained"
        return "stand-in" if self.files.forces_lengths else "trained"


def systems_of(
    named_model: NamedModel,
    runtimes: list[str],
    grid: dict[str, Any],
    scratch: Path,
    shortlist_text: list[str] | None = None,
) -> Iterator[System]:
    """Yield the model's system for each runtime, converting it into `scratch` if needed.

    The runtimes fp32 and int8 mean ONNX Runtime or CTranslate2, as the model's family declares.
    """
    model, files = named_model.model, ModelFiles(named_model.folder, not named_model.is_trained)
    decodings = expand_grid(model, _own_grid(model, grid))
    if model.origin is not None:
        yield System(
            named_model, _onnx(model.origin.precision, model.origin.has_shortlist), files, decodings
        )
        return
    for runtime in runtimes:
        if runtime == "pytorch":
            yield System(named_model, "PyTorch", files, decodings)
        elif model.family.runtime == "ctranslate2":
            folder = Path(mkdtemp(dir=scratch))
            convert(model.module, folder, runtime == "int8")
            forces_lengths = files.forces_lengths or not is_expressible(model.module)
            converted = ModelFiles(files.model, forces_lengths, folder)
            yield System(named_model, f"CTranslate2 {runtime}", converted, decodings)
        else:
            for depth in dict.fromkeys(decoding.layers for decoding in decodings):
                say(f"Exporting {named_model.name} in {runtime}, to exit at layer {depth}")
                folder = Path(mkdtemp(dir=scratch))
                export(files.model, folder, runtime == "int8", depth, shortlist_text)
                exiting = [decoding for decoding in decodings if decoding.layers == depth]
                label = _onnx(runtime, shortlist_text is not None)
                yield System(named_model, label, replace(files, model=folder), exiting)


def _own_grid(model: Model, grid: dict[str, Any]) -> dict[str, Any]:
    """Cut a grid that all models share down to the searches and settings that this one honours."""
    names = [name for name in listed(grid.get("search")) if model.searches.suits(declaration(name))]
    searches: dict[str, Any] = {"search": names or [model.card.decoding.search]}
    axes = {
        name: (value or [None]) if isinstance(value, list) else [value]
        for name, value in (grid | searches).items()
        if name != "layers"  # it chooses no search, and may be "all"
    }
    points = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
    honoured = {key for point in points for key in requested_search(model, point).keys}
    if model.origin is not None:
        honoured.discard("layers")
    return {name: value for name, value in grid.items() if name in honoured} | searches


def _onnx(precision: str, has_shortlist: bool) -> str:
    return f"ONNX {precision}{', shortlist' * has_shortlist}"


@dataclass(frozen=True)
class ExternalSystem:
    """An external model in its own runtime. It has the members that timing asks of a `System`."""

    name: str
    runtime: str
    files: ModelFiles
    decodings: list[Decoding]
    rules: WordRules
    revision: str
    parameters: int | None
    weights = "trained"

    @classmethod
    def of(cls, named: ExternalName, rules: WordRules, grid: dict[str, Any]) -> "ExternalSystem":
        """Load the model once here, so that a fault in it shows before anything is timed."""
        model = named.open("cpu", "auto")
        files = ModelFiles(Path(named.name), False, external=named)
        decodings = external_grid(grid, refuses_others=False)
        about = for_raw_output(rules), model.revision, model.parameters
        # CTranslate2 runs in the type that it was saved in, such as int8_float32.
        saved = model.precision.partition("_")[0] if ctranslate2_folder(named.name) else ""
        return cls(model.name, f"{model.runtime} {saved}".strip(), files, decodings, *about)

    def described(self, decoding: Decoding) -> dict[str, Any]:
        """Return the keys of a row that depend on the model."""
        return {**recorded(decoding), "reranker": None, "parameters": self.parameters}


@torch.no_grad()
def untrained_model(architecture: Architecture, tokenizer: Tokenizer, card: ModelCard) -> Model:
    """Build a model with seeded random weights that writes as many tokens as it reads."""
    torch.manual_seed(0)
    network = build_network(replace(architecture, vocab_size=len(tokenizer))).eval()
    network.initialise()
    network.embedding.weight[:FIRST_CONTENT_ID] = 0  # so that eos never comes by chance
    network.keep_source_length()
    return Model(network, tokenizer, card)
