"""A trained or exported model, and its folder. Loading one executes nothing from it."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from nat_lightning.base.errors import UserError
from nat_lightning.inference.backends.onnx import OnnxNetwork
from nat_lightning.inference.checkpoint import as_model_folder
from nat_lightning.inference.folder import (
    ModelCard,
    is_export,
    model_folder,
    reading_folder,
)
from nat_lightning.inference.graphs import GraphNetwork
from nat_lightning.inference.runtime_model import RuntimeModel, load_export
from nat_lightning.layers.architecture import Architecture
from nat_lightning.layers.network import Network
from nat_lightning.models.families import build_network, family_of, searches_of
from nat_lightning.search.decoding import Decoding
from nat_lightning.search.registry import SEARCHES, FamilySearches, Search
from nat_lightning.store.files import file_hash, write_bytes, write_versioned
from nat_lightning.store.ownership import described_files
from nat_lightning.text.tokenizer import Tokenizer

__all__ = ["Model", "ModelCard", "model_folder"]

WEIGHTS, _COUNTS = "model.safetensors", "source_counts.json"


@dataclass(frozen=True)
class Model(RuntimeModel):
    """A model for code that uses PyTorch. Its network is eager, compiled or exported."""

    network: Network | GraphNetwork | OnnxNetwork
    source_counts: list[int] | None = None  # how often each id occurs in the training source

    def __post_init__(self) -> None:
        if not isinstance(self.network, OnnxNetwork):
            ids = self.tokenizer.repeatable_ids
            self.network.repeatable_ids = torch.tensor(ids, dtype=torch.long)

    @property
    def family(self) -> type[Network]:
        """The network's class, which says how the model is used. An export has one too."""
        return family_of(self.network.architecture)

    @property
    def searches(self) -> FamilySearches:
        return super().searches if self.origin else searches_of(self.network.architecture)

    def search(self, decoding: Decoding) -> Search:
        """Return the PyTorch function of `declared_search`."""
        return SEARCHES.get(self.declared_search(decoding).name)

    @property
    def module(self) -> Network:
        """The network, for work that needs its weights."""
        if not isinstance(self.network, Network):
            raise UserError(
                "An export can only translate. Give the run or model folder it was made from."
            )
        return self.network

    @property
    def label(self) -> str:
        """The name, and enough of a hash to tell two models of that name apart."""
        embeddings = self.module.output_weight.detach().cpu().numpy()
        return f"{self.card.name}-{hashlib.sha256(embeddings.tobytes()).hexdigest()[:6]}"

    @property
    def description(self) -> dict[str, Any]:
        """The plain values from which the model is rebuilt, other than weights and tokenizer."""
        return {**asdict(self.card), "architecture": asdict(self.network.architecture)}

    def save(self, folder: Path, set_aside: bool = False) -> None:
        """Write a model folder. `set_aside` is as for `OwnFiles.replacing`."""
        weights = {name: tensor.cpu() for name, tensor in self.module.state_dict().items()}
        files = {WEIGHTS: safetensors.torch.save(weights)}
        if self.source_counts is not None:
            files[_COUNTS] = json.dumps(self.source_counts).encode()
        self.write(folder, "model", files, set_aside)

    def write(
        self,
        folder: Path,
        kind: str,
        files: dict[str, bytes],
        set_aside: bool = False,
        **details: Any,
    ) -> None:
        """Write a folder of that kind, with the tokenizer and a description beside `files`."""
        files = {**files, **self.tokenizer.files()}
        with described_files(folder, kind).replacing(set_aside) as partial:
            for name, content in files.items():
                write_bytes(partial / name, content)
            description = {
                **self.description,
                **details,
                "sha256": {name: file_hash(partial / name) for name in files},
            }
            write_versioned(partial / f"{kind}.json", kind, description)

    @classmethod
    def load(cls, path: Path) -> Model:
        """Load a model folder, a run folder, an export or one checkpoint file."""
        folder = model_folder(path)
        if folder.is_file():
            with as_model_folder(folder) as unpacked:
                return cls.load(unpacked)
        if is_export(folder):
            return cls(**vars(load_export(folder, torch.get_num_threads())))
        with reading_folder(folder, "model") as (description, files):
            network = build_network(Architecture(**description.pop("architecture"))).eval()
            network.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
            counts = json.loads((folder / _COUNTS).read_bytes()) if _COUNTS in files else None
            return cls(network, Tokenizer.load(folder), ModelCard.of(description), None, counts)
