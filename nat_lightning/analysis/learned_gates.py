"""Learns hard-concrete L0 gates while the network is fine-tuned (Voita et al. 2019)."""

import copy
import math
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor

from nat_lightning.analysis.heads import ByHead, gating
from nat_lightning.analysis.settings import PruningSettings
from nat_lightning.base.errors import UserError
from nat_lightning.base.settings import parse
from nat_lightning.data.batch import Batch
from nat_lightning.data.settings import DataSettings
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.inference.devices import choose_precision
from nat_lightning.layers.network import Network
from nat_lightning.objectives.losses import Losses, Objective, Step
from nat_lightning.training.datamodule import TranslationDataModule
from nat_lightning.training.fitting import quiet_trainer
from nat_lightning.training.module import DivergedError, TranslationModule
from nat_lightning.training.monitor import Progress
from nat_lightning.training.settings import OptimiserSettings

_TEMPERATURE, _STRETCH, _INITIAL_LOGIT = 0.33, 0.1, 3.0


def _stretched(logits: Tensor) -> Tensor:
    """Stretches a sigmoid past 0 and 1 and clips it, so that a gate can close exactly."""
    return ((1 + 2 * _STRETCH) * logits.sigmoid() - _STRETCH).clamp(0, 1)


def sampled_gate(logits: Tensor) -> Tensor:
    """Draws each gate from its hard-concrete distribution."""
    return _stretched((torch.rand_like(logits).logit(1e-6) + logits) / _TEMPERATURE)


def chance_of_open(logits: Tensor) -> Tensor:
    """Returns the probability that each sampled gate is above zero."""
    return (logits + _TEMPERATURE * math.log(1 + 1 / _STRETCH)).sigmoid()


class LearnedGates(pl.Callback):
    """An objective that samples a gate for each head, and the callback that learns those gates.

    The loss gains `penalty` times the mean, over blocks, of the expected number of open heads.
    """

    def __init__(self, objective: Objective, heads: ByHead, penalty: float, lr: float) -> None:
        self._objective, self._penalty = objective, penalty
        self._logits = {
            block: (row * _INITIAL_LOGIT).requires_grad_() for block, row in heads.items()
        }
        self._optimiser = torch.optim.Adam([{"params": list(self._logits.values())}], lr)

    def __call__(self, network: Network, batch: Batch, step: Step) -> Losses:
        gates = {block: sampled_gate(row) for block, row in self._logits.items()}
        with gating(network, gates):
            # The objective's own schedules stay where training left them, at their end.
            return self._objective(network, batch, Step(1, 1, step.seed))

    def on_train_batch_end(self, *_: Any) -> None:
        for row in self._logits.values():
            (self._penalty * chance_of_open(row).sum() / len(self._logits)).backward()
        self._optimiser.step()
        self._optimiser.zero_grad()

    def gates(self) -> ByHead:
        """Returns the learned gates, without noise."""
        return {block: _stretched(row.detach()) for block, row in self._logits.items()}


class FineTuning:
    """Trains copies of a model's network further, with the run's objective and corpus."""

    def __init__(
        self,
        model: Model,
        objective: Objective,
        config: dict[str, Any],
        moved: dict[str, str | None],
        settings: PruningSettings,
        seed: int,
    ) -> None:
        """Loads the training corpus of a run's config, from where `moved` says that it is now."""
        places = {
            key: str(Path(path).expanduser().resolve()) for key, path in moved.items() if path
        }
        corpus = parse(DataSettings, config["data"] | places)
        self.data = TranslationDataModule(corpus, vocabulary=model.tokenizer, seed=seed)
        if self.data.prepared.output_size > len(model.network.output_weight):
            raise UserError(
                "The corpus has target pieces that the model cannot write: it has changed."
            )
        self.model, self.objective, self.settings, self.seed = model, objective, settings, seed
        # The run's optimiser, with lower rates that fall linearly from the start.
        optim, factor = parse(OptimiserSettings, config["optim"]), settings.rate_factor
        rates = {"lr": factor * optim.lr, "muon_lr": optim.muon_lr and factor * optim.muon_lr}
        schedule = {"schedule": "linear", "warmup_steps": 0, "decay_fraction": 1}
        self._optim = asdict(optim) | rates | schedule

    def __call__(self, original: Network, heads: ByHead, penalty: float) -> tuple[Network, ByHead]:
        """Returns a fine-tuned copy, and the gates learned for `heads`, which may be empty."""
        network, device = copy.deepcopy(original), original.device
        # Pruning the encoder alone trains only its layers, and not the shared embeddings.
        network.requires_grad_(self.settings.attention != ["encoder"]).encoder.requires_grad_(True)
        learned = LearnedGates(self.objective, heads, penalty, self.settings.gate_lr)
        module = TranslationModule(
            replace(self.model, network=network), learned, optim=self._optim, seed=self.seed
        )
        # Never fp16, whose loss scaling would not reach the gates' own optimiser.
        precision = "bf16" if choose_precision("auto", device) == "bf16" else "fp32"
        with quiet_trainer(
            precision,
            accelerator=device.type,
            devices=[device.index] if device.type == "cuda" else 1,
            max_steps=self.settings.updates,
            limit_val_batches=0,
            logger=False,
            callbacks=[learned, Progress("Fine-tuning")],
        ) as trainer:
            try:
                trainer.fit(module, self.data)
            except DivergedError:
                raise UserError("Fine-tuning diverged. Lower pruning.rate_factor.") from None
        return network.to(device).requires_grad_(True).eval(), learned.gates()
