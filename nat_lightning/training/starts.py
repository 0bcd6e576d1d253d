"""What a run starts from: a network of ours, or a released one that it fine-tunes."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Protocol

import psutil
import torch

from nat_lightning.base.cores import CGROUP
from nat_lightning.base.errors import UserError, import_extra
from nat_lightning.data.prepared import PreparedData
from nat_lightning.data.settings import DataSettings
from nat_lightning.inference.backends.fine_tuned import FineTuned, PretrainedTokenizer, tokenizer_of
from nat_lightning.inference.backends.hub import HubModel, safe_precision
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.inference.checkpoint import unpacked
from nat_lightning.inference.devices import choose_precision
from nat_lightning.inference.external import ExternalName
from nat_lightning.inference.folder import ModelCard, choose_example
from nat_lightning.layers.architecture import Architecture
from nat_lightning.text.tokenizer import Tokenizer
from nat_lightning.training.initialisation import initial_model
from nat_lightning.training.settings import TrainerSettings


class Start(Protocol):
    """Makes a run's first model, and says what that asks of the corpus and the machine."""

    validates_first: ClassVar[bool]  # whether the untouched model competes with the checkpoints

    @property
    def tokenizer(self) -> Tokenizer | None:
        """The vocabulary that comes with the weights, if any."""

    def stored_tokenizer(self, files: dict[str, bytes]) -> Tokenizer:
        """Make the tokenizer whose files a checkpoint holds."""

    def model(self, data: PreparedData, card: ModelCard, seed: int, like: Path | None) -> Model:
        """Make the model as it is before its first update, in the shape of a checkpoint `like`."""

    def renumbers(self, data: DataSettings) -> bool:
        """Tell whether the inherited pieces get new ids, with those of the targets first."""
        return False

    def precision(self, trainer: TrainerSettings) -> str:
        """Return what `trainer.precision` comes to."""
        return choose_precision(trainer.precision, trainer.device)

    def require_room(self, trainer: TrainerSettings, data: DataSettings) -> None:
        """Refuse a machine whose memory is plainly too small."""
        return


@dataclass(frozen=True)
class OurNetwork(Start):
    """A network of ours, with random weights or those of a parent."""

    validates_first = False

    architecture: Architecture  # its vocab_size is set once the data is prepared
    trim_output: bool  # predict only the tokens that the training targets hold
    parent: Model | None

    @property
    def tokenizer(self) -> Tokenizer | None:
        return self.parent.tokenizer if self.parent else None

    def stored_tokenizer(self, files: dict[str, bytes]) -> Tokenizer:
        with unpacked(files) as folder:
            return Tokenizer.load(folder)

    def model(self, data: PreparedData, card: ModelCard, seed: int, like: Path | None) -> Model:
        architecture = self.architecture
        if like and self.parent:  # the config alone does not fix that shape
            architecture = Model.load(like).network.architecture
        return initial_model(data, architecture, card, seed, self.trim_output, self.parent)

    def renumbers(self, data: DataSettings) -> bool:
        # A teacher's misspelt word can be cut into a piece that only sources had. In the teacher's
        # order, one such piece would double the output layer.
        is_teacher = self.parent is not None and not self.parent.network.is_parallel
        return bool(is_teacher and data.distilled and self.trim_output)


@dataclass(frozen=True)
class ReleasedModel(Start):
    """A Hugging Face model. Its weights are fetched only when they are first needed."""

    validates_first = True

    named: ExternalName
    config: Any  # the model's own, with the run's dropout

    @cached_property
    def _hub(self) -> HubModel:
        return HubModel(self.named, "cpu", "fp32", config=self.config, dtype=torch.float32)

    @cached_property
    def tokenizer(self) -> PretrainedTokenizer:
        return tokenizer_of(self._hub)

    def stored_tokenizer(self, files: dict[str, bytes]) -> PretrainedTokenizer:
        return replace(self.tokenizer, stored=files)  # which another version may write differently

    def model(self, data: PreparedData, card: ModelCard, seed: int, like: Path | None) -> Model:
        card = replace(card, example=choose_example(data.held_out["valid"].joined_sources))
        return FineTuned.of(self._hub, self.stored_tokenizer(data.tokenizer.files()), card)

    def precision(self, trainer: TrainerSettings) -> str:
        return safe_precision(self.named.name, self.config, trainer.precision, trainer.device)

    def require_room(self, trainer: TrainerSettings, data: DataSettings) -> None:
        with torch.device("meta"):
            kind = import_extra("transformers", "hub").AutoModelForSeq2SeqLM
            weights = kind.from_config(self.config).num_parameters()
        # In fp32: weights, gradients and AdamW's two moments, and three copies of the logits.
        training = 16 * weights + 12 * data.micro_batch_tokens * self.config.vocab_size
        saving = 12 * weights  # a checkpoint is put together in memory
        if trainer.gpus:
            card = torch.cuda.get_device_properties(trainer.device).total_memory
            needs = {"The GPU": (training, card), "This machine": (2 * saving, _memory())}
        else:
            needs = {"This machine": (training * trainer.device_count + saving, _memory())}
        for place, (needed, found) in needs.items():
            if needed > found:
                raise UserError(
                    f"{place} has {found / 1e9:.1f} GB of memory, and fine-tuning the "
                    f"{weights / 1e6:,.0f} million weights of {self.named.name} takes at least "
                    f"{needed / 1e9:.1f} GB. Use a smaller model or a larger machine."
                )


def _memory() -> int:
    """Return the machine's bytes of memory, or a container's limit if that is lower."""
    total = int(psutil.virtual_memory().total)
    with suppress(OSError, ValueError):  # without a limit, the file says "max"
        return min(total, int((CGROUP / "memory.max").read_text()))
    return total
