"""A trained model, and the folder that stores it. Loading one executes nothing from it."""

from __future__ import annotations

import hashlib
from dataclasses import asdict, dataclass
from pathlib import Path

import safetensors.torch

from nat_lightning.errors import UserError
from nat_lightning.layers.architecture import Architecture
from nat_lightning.networks.base import Network
from nat_lightning.networks.families import build_network
from nat_lightning.search.decoding import Decoding
from nat_lightning.storage import (
    file_hash,
    read_versioned,
    write_bytes,
    write_versioned,
    writing_folder,
)
from nat_lightning.text.tokenizer import Tokenizer

VERSION = 1
_DESCRIPTION, _WEIGHTS = "model.json", "model.safetensors"


@dataclass(frozen=True)
class ModelCard:
    name: str
    max_length: int  # the most source tokens translated at once
    decoding: Decoding  # the defaults
    iterative: bool  # trained to improve over passes
    early_exit: bool  # trained to translate from every layer


@dataclass(frozen=True)
class Model:
    network: Network
    tokenizer: Tokenizer
    card: ModelCard

    @property
    def direction(self) -> str:
        return f"{self.tokenizer.rules.source_language}-{self.tokenizer.rules.target_language}"

    @property
    def label(self) -> str:
        """The name, and enough of a hash to tell two models of that name apart."""
        embeddings = self.network.table.detach().cpu().numpy()
        return f"{self.card.name}-{hashlib.sha256(embeddings.tobytes()).hexdigest()[:6]}"

    def save(self, folder: Path) -> None:
        weights = {name: tensor.cpu() for name, tensor in self.network.state_dict().items()}
        files = {_WEIGHTS: safetensors.torch.save(weights), **self.tokenizer.files()}
        with writing_folder(folder) as partial:
            for name, content in files.items():
                write_bytes(partial / name, content)
            description = {
                **asdict(self.card),
                "architecture": asdict(self.network.architecture),
                "sha256": {name: file_hash(partial / name) for name in files},
            }
            write_versioned(partial / _DESCRIPTION, "model", VERSION, description)

    @classmethod
    def load(cls, path: Path) -> Model:
        folder = model_folder(path)
        description = read_versioned(folder / _DESCRIPTION, "model", VERSION)
        try:
            for name, expected in description.pop("sha256").items():
                _require_intact(folder / Path(name).name, expected)
            network = build_network(Architecture(**description.pop("architecture")))
            network.load_state_dict(safetensors.torch.load_file(folder / _WEIGHTS))
            card = ModelCard(**{**description, "decoding": Decoding(**description["decoding"])})
            return cls(network.eval(), Tokenizer.load(folder), card)
        except UserError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError, RuntimeError, OSError) as fault:
            cause = " ".join(repr(fault).split())[:200]
            raise UserError(
                f"{folder / _DESCRIPTION} does not describe the model beside it: {cause}"
            ) from None


def model_folder(path: Path) -> Path:
    """`path` itself, or the model folder of the run at `path`."""
    path = path.expanduser()
    for folder in (path, path / "model"):
        if (folder / _DESCRIPTION).is_file():
            return folder
    if not path.exists():
        raise UserError(f"There is no model at {path}: the folder does not exist.")
    if (path / "checkpoints").is_dir():
        raise UserError(f"The run in {path} has no model yet. Rerun its command to finish it.")
    raise UserError(f"{path} is not a nat-lightning model or run folder: it has no {_DESCRIPTION}.")


def model_hash(path: Path) -> str:
    return file_hash(model_folder(path) / _WEIGHTS)


def _require_intact(path: Path, expected_hash: str) -> None:
    if not path.is_file():
        raise UserError(f"{path} is missing. Copy the whole model folder.")
    if file_hash(path) != expected_hash:
        raise UserError(
            f"{path} is truncated, damaged or from another model: its checksum differs from "
            f"the one in {_DESCRIPTION}. Copy the model folder again."
        )
