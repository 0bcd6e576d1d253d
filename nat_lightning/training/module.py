"""The LightningModule. It trains any network with any objective, and validates by translating."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.strategies import ParallelStrategy

from nat_lightning.base.errors import UserError
from nat_lightning.base.settings import parse
from nat_lightning.data.batching import Update
from nat_lightning.inference import checkpoint as stored
from nat_lightning.inference.backends.fine_tuned import load_model
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.inference.decoding import resolve_decoding
from nat_lightning.inference.engine import Engine
from nat_lightning.inference.translator import Translator
from nat_lightning.objectives.losses import Objective, Step, update_loss
from nat_lightning.search.decoding import Decoding
from nat_lightning.store.migrate import VERSIONS
from nat_lightning.store.ownership import require_place_for
from nat_lightning.training import updates
from nat_lightning.training.datamodule import HeldOutBatch, HeldOutPass, TranslationDataModule
from nat_lightning.training.hyperparameters import describe_objective, rebuild_objective
from nat_lightning.training.initialisation import model_from_values, require_fitting_corpus
from nat_lightning.training.optimiser import MuonAdamW
from nat_lightning.training.settings import OptimiserSettings


class DivergedError(UserError):
    """The loss or the weights are no longer finite."""


class TranslationModule(pl.LightningModule):
    """A translation model with its objective and optimiser, for any `pl.Trainer`.

    Make one with `nat_lightning.build`, `for_data` or `load_from_checkpoint`. `optim` holds
    nat-train's `optim.` keys, and `seed` decides dropout and the objective's draws.
    """

    def __init__(
        self,
        model: Model,
        objective: Objective | None,
        *,
        optim: Mapping[str, Any] | None = None,
        seed: int = 1,
        compile: bool = False,
    ) -> None:
        super().__init__()
        # An update is several micro-batches, whose number differs between updates and devices.
        self.automatic_optimization = False
        self.network, self.tokenizer = model.network.train(), model.tokenizer
        self.objective, self.optim = objective, parse(OptimiserSettings, optim or {})
        self.engine = Engine(model)
        self.runs_diagnostics = True  # nat-train turns them off for some validations
        self._seed = seed
        self._pass: HeldOutPass | None = None
        self._skipped, self._overflowed = 0, False
        if compile:
            updates.compile_layers(self.network)
        plain = {
            "model": {"version": VERSIONS["model"], **model.description},
            "objective": describe_objective(objective),
            "optim": asdict(self.optim),
            "seed": seed,
        }
        self.save_hyperparameters(json.loads(json.dumps(plain)))

    @classmethod
    def for_data(
        cls,
        data: TranslationDataModule,
        objective: Objective | None = None,
        *,
        optim: Mapping[str, Any] | None = None,
        seed: int = 1,
        compile: bool = False,
        **model: Any,
    ) -> Self:
        """Make a new model with this corpus's vocabulary. By default it is a small LayerGLAT.

        The other keywords are nat-train's `size.` and `model.network.` keys, and `name`,
        `dropout`, `trim_output`, `decoding` and `trained_for` from its `model.` keys.
        """
        made, objective = model_from_values(data, objective, seed, **model)
        return cls(made, objective, optim=optim, seed=seed, compile=compile)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | Path, map_location: Any = None, **arguments: Any
    ) -> Self:
        """Open a checkpoint of this or an earlier release. `arguments` replace the stored ones.

        No code is run or imported, so an objective of your own must be given again to train on.
        """
        path = Path(checkpoint_path).expanduser()
        checkpoint = stored.read_checkpoint(path)
        with stored.as_model_folder(path, checkpoint) as folder:
            model = load_model(folder)
        arguments.pop("weights_only", None)  # Lightning's argument, which is always true here
        strict = arguments.pop("strict", False)
        recorded = {key: checkpoint["hyper_parameters"][key] for key in ("optim", "seed")}
        recorded["objective"] = rebuild_objective(checkpoint["hyper_parameters"]["objective"])
        module = cls(model, **recorded | arguments)
        module.on_load_checkpoint(checkpoint)
        module.load_state_dict(checkpoint["state_dict"], strict)  # for a subclass's own weights
        return module.to(map_location or "cpu")

    def save(self, folder: str | Path) -> None:
        """Write a model folder, which `Translator.load` and every command can open."""
        folder = Path(folder).expanduser().resolve()
        require_place_for(folder, "model")
        self.engine.model.save(folder)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.setdefault(stored.OURS, {}).update(
            version=VERSIONS["checkpoint"],
            model=self.hparams["model"],
            tokenizer=self.tokenizer.files(),
            source_counts=self.engine.model.source_counts,
            skipped_updates=self._skipped,
        )

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if checkpoint.get(stored.OURS, {}).get("tokenizer") != self.tokenizer.files():
            raise UserError(
                "That checkpoint is from a model with another vocabulary. Open it with "
                "TranslationModule.load_from_checkpoint."
            )
        self._skipped = checkpoint[stored.OURS].get("skipped_updates", 0)

    def forward(self, lines: Iterable[str], **decoding: Any) -> list[str]:
        """Translate sentences with the present weights, as `Translator.translate` does."""
        was_training = self.network.training
        self.network.eval()
        try:
            return Translator(self.engine).translate(lines, **decoding)
        finally:
            self.network.train(was_training)

    def configure_callbacks(self) -> list[pl.Callback]:
        # This is the only hook that runs before Lightning refuses these options less helpfully.
        if self.trainer.state.fn == "fit":
            updates.refuse_automatic_optimisation(self.trainer)
        return []

    def setup(self, stage: str) -> None:
        if stage == "fit" and self.objective is None:
            raise UserError(
                "This checkpoint's objective is not built in, and a stored file never imports "
                "code. To train on, pass it: load_from_checkpoint(path, objective=...)."
            )
        model = replace(self.engine.model, precision=updates.precision_of(self.trainer))
        self.engine = replace(self.engine, model=model)
        data = getattr(self.trainer, "datamodule", None)
        if isinstance(data, TranslationDataModule):
            self.engine = replace(self.engine, batch_tokens=data.settings.micro_batch_tokens)
            if stage == "fit":
                require_fitting_corpus(self.engine.model, data.prepared)

    def configure_optimizers(self) -> MuonAdamW:
        return MuonAdamW(self, self.optim, half=self.engine.model.precision == "bf16")

    def on_train_start(self) -> None:
        self._total_updates = updates.planned_updates(self.trainer)
        self._means = updates.RunningMeans(self.device, self.trainer.world_size)
        self._scaler = getattr(self.trainer.precision_plugin, "scaler", None)  # only fp16 has one

    def training_step(self, update: Update, batch_idx: int) -> None:
        assert self.objective is not None
        step, total, ranks = self.global_step, self._total_updates, self.trainer.world_size
        # Seeding from the step is what makes a resumed run exact without saving random state.
        shared, own = (_seed_for(self._seed, step, who) for who in (0, 1 + self.global_rank))
        torch.manual_seed(own)
        terms: list[tuple[str, Any, Any]] = [("loss", 0, 1 / ranks)]  # name, total and count
        for index, batch in enumerate(update.batches, 1):
            with self._deferred_sync(index < len(update.batches)):
                losses = self.objective(self.network, batch, Step(step, total, shared))
                loss = update.weight * update_loss(losses, update.tokens, update.sentences)
                with torch.autocast(self.device.type, enabled=False):
                    # DDP averages the devices' gradients, and their shares are meant to add up.
                    self.manual_backward(loss * ranks)
            terms.append(("loss", loss.detach(), 0))
            for name, term in losses.items():
                terms.append(
                    (name, term.total.detach() * update.weight, term.count * update.weight)
                )
        if step == 0:
            updates.report_unused_weights(self.trainer, self.network)

        optimiser: Any = self.optimizers()
        optimiser.set_rate_factor(self.optim.rate_factor(step + 1, total))
        with torch.autocast(self.device.type, enabled=False):
            optimiser.step()
        optimiser.zero_grad()
        if self._scaler is not None and self._overflowed:
            self._skipped += 1
            updates.require_usable_scale(self._scaler, self._skipped, step + 1)
        else:
            for each in terms:
                self._means.add(*each)
        is_logged = self.trainer._logger_connector.should_update_logs or step + 1 in (1, total)
        if is_logged and not self.trainer.should_stop:
            self._log_means()

    def on_train_batch_end(self, *_: Any) -> None:
        if self.trainer.should_stop:  # Lightning logs the last step too, and callbacks decide it
            self._log_means()

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        limit = self.optim.clip_norm or torch.inf
        norm = torch.nn.utils.clip_grad_norm_(self.parameters(), limit, foreach=True)
        # fp16's loss scaling overflows now and then by design, and skips that update.
        self._overflowed = self._scaler is not None and not norm.isfinite()
        self._means.add("grad_norm", norm.nan_to_num(0, 0), norm.isfinite())

    def _deferred_sync(self, defer: bool) -> AbstractContextManager[None]:
        strategy = self.trainer.strategy
        if defer and isinstance(strategy, ParallelStrategy):
            return strategy.block_backward_sync()
        return nullcontext()

    def _log_means(self) -> None:
        means = self._means.take()
        if self._scaler is not None:  # under fp16 a loss may overflow, and only the weights count
            self._require_finite()
            means |= {"skipped_updates": self._skipped, "loss_scale": self._scaler.get_scale()}
        elif means:
            self._require_finite(means["loss"])
        if means:
            means["lr"] = self.trainer.optimizers[0].param_groups[0]["lr"]
        for name, mean in means.items():
            # On the CPU, since Lightning reads the progress bar's values at every step.
            self.log(f"train/{name}", torch.tensor(float(mean)), prog_bar=name == "loss")

    def _require_finite(self, loss: float = 0.0) -> None:
        weights = torch.nn.utils.get_total_norm(list(self.parameters()))
        if not (math.isfinite(loss) and weights.isfinite()):
            raise DivergedError(
                f"The loss or the weights became non-finite by update {self.global_step}, so "
                "training stopped without saving. Earlier checkpoints are intact. Try a new run "
                "with a lower optim.lr and optim.muon_lr."
            )

    def on_validation_start(self) -> None:
        self._pass = None
        self._require_finite()

    def on_test_start(self) -> None:
        self._pass = None

    def validation_step(self, batch: HeldOutBatch, batch_idx: int) -> Any:
        return self._translate(batch)

    def test_step(self, batch: HeldOutBatch, batch_idx: int) -> Any:
        return self._translate(batch)

    def predict_step(self, batch: HeldOutBatch | Iterable[str], batch_idx: int) -> list[str]:
        if not isinstance(batch, HeldOutBatch):
            return self.forward(batch)
        engine = replace(self.engine, source_form=batch.scorer.held_out.form)
        return Translator(engine).translate(batch.sources)

    def on_validation_epoch_end(self) -> None:
        self.log_scores({"val/bleu": self.held_out_bleu()}, prog_bar=True)

    def on_test_epoch_end(self) -> None:
        self.log_scores({"test/bleu": self.held_out_bleu()}, prog_bar=True)

    def validation_decoding(self, **changes: Any) -> Decoding:
        """Return the model's own decoding, as nat-evaluate finds it with these `changes`."""
        return resolve_decoding(self.engine.model, **changes)

    @property
    def held_out_pass(self) -> HeldOutPass:
        """The validation or test that is running, or that ran last."""
        assert self._pass is not None
        return self._pass

    def held_out_bleu(self) -> float:
        """Return the corpus BLEU of that validation or test. Every device must call this."""
        return self.held_out_pass.score

    def log_scores(self, scores: Mapping[str, float], prog_bar: bool = False) -> None:
        """Log corpus-level scores, which are the same on every device."""
        self.log_dict(scores, prog_bar, sync_dist=True, reduce_fx="max")

    def _translate(self, batch: HeldOutBatch) -> list[str]:
        self._pass = self._pass or HeldOutPass(self.engine, batch.scorer, self.trainer.strategy)
        return self._pass.add(batch, self.validation_decoding())


def _seed_for(*path: int) -> int:
    return int(np.random.SeedSequence(path).generate_state(1)[0])
