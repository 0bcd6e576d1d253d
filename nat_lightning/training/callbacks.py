"""Diagnostics that run at each regular validation, and never change what is learned."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, cast

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from nat_lightning.base.settings import checked_argument
from nat_lightning.data.batch import Batch, batches_by_length, is_content
from nat_lightning.evaluation.samples import (
    COLUMNS,
    EncodedPair,
    fitting_pairs,
    sample_indices,
    sample_rows,
    trace,
)
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.inference.devices import autocast
from nat_lightning.inference.engine import Engine
from nat_lightning.models.mask_filling import MaskFillingNetwork
from nat_lightning.search.decoding import Decoding
from nat_lightning.text.vocabulary import MASK
from nat_lightning.training.loggers import WandbRun
from nat_lightning.training.module import TranslationModule


class Diagnostic(pl.Callback, ABC):
    """A callback that examines the model at the end of a validation, on the same sentences."""

    def on_validation_epoch_end(self, trainer: pl.Trainer, module: Any) -> None:
        if module.runs_diagnostics and not trainer.sanity_checking:
            self.diagnose(module)

    @abstractmethod
    def diagnose(self, module: TranslationModule) -> None:
        """Measure and log. Every device calls this, since they share the work."""


def wandb_runs(module: TranslationModule) -> list[WandbRun]:
    """Return nat-train's W&B logger on the first device, and nothing elsewhere."""
    return [logger for logger in module.loggers if isinstance(logger, WandbRun)]


class LayerBleu(Diagnostic):
    """Logs `val/bleu_layer_K`, the BLEU of the model's own decoding when it exits at layer K.

    Each number of passes T in `iterations` adds `val/bleu_T{T}_layer_K`. Every curve costs a
    decoding for each layer.
    """

    def __init__(self, iterations: Sequence[int] = ()) -> None:
        key = "callbacks.layer_bleu.iterations"
        self._iterations = [checked_argument(key, count, int, ge=1) for count in iterations]

    def diagnose(self, module: TranslationModule) -> None:
        model, own = module.engine.model, module.validation_decoding()
        if not model.is_parallel:
            return
        validation, reads = module.held_out_pass, model.declared_search(own).reads
        known = {own: validation.score}

        def bleu(**changes: int) -> float:
            if (decoding := module.validation_decoding(**changes)) not in known:
                known[decoding] = validation.bleu_with(decoding)
            return known[decoding]

        layers = model.exits if "layers" in reads else [model.depth]
        metrics = {f"val/bleu_layer_{k}": bleu(layers=k) for k in layers}
        scores = {own.iterations: list(metrics.values())}
        for count in self._iterations if model.card.iterative and "iterations" in reads else []:
            exits = layers if model.card.early_exit else [model.depth]
            found = {k: bleu(iterations=count, layers=k) for k in exits}
            metrics |= {f"val/bleu_T{count}_layer_{k}": score for k, score in found.items()}
            if model.card.early_exit:
                scores[count] = list(found.values())
        module.log_scores(metrics)
        for run in wandb_runs(module):
            lines = {f"T={count}": row for count, row in scores.items()}
            run.log_lines(
                "val/layers_by_pass", "exit layer", list(layers), lines, module.global_step
            )


@dataclass(frozen=True)
class _Outcome:
    """One sentence, glanced at from one layer with one λ1."""

    text: str
    wrong_share: float
    revealed: int  # positions, which for CTC are frames
    hidden: int
    right: int  # of the hidden


class GlanceProbe(Diagnostic):
    """Logs under `glance/` what a glance from each layer reveals, and how much that helps.

    It tries each λ1 in `ratios` on the first `sentences` of the validation set.
    """

    def __init__(
        self, ratios: Sequence[float] = (0, 0.1, 0.3, 0.5, 0.7), sentences: int = 100
    ) -> None:
        key = "callbacks.glance_probe"
        # A ratio keeps its type, since it is written into the names of the curves.
        self._ratios = [
            checked_argument(f"{key}.ratios", x, int | float, ge=0, le=1) for x in ratios
        ]
        self._sentences = checked_argument(f"{key}.sentences", sentences, int, ge=1)

    def diagnose(self, module: TranslationModule) -> None:
        if not module.network.can_glance or not self._ratios:
            return
        validation = module.held_out_pass
        examples = fitting_pairs(module.engine.model, validation.scorer.held_out, self._sentences)
        if not examples:
            return
        outcomes = validation.map_across_ranks(partial(self._probe, validation.engine), examples)
        layers = range(1, module.network.depth + 1)
        metrics: dict[str, float] = {}
        for layer, ratio in product(layers, self._ratios):
            found = [sentence[layer, ratio] for sentence in outcomes]
            revealed = sum(each.revealed for each in found)
            hidden = sum(each.hidden for each in found)
            bleu = validation.bleu([each.text for each in found], only=[e.index for e in examples])
            key = f"glance/layer_{layer}/lambda1_{ratio:g}"
            metrics |= {
                f"glance/lambda2_layer_{layer}": sum(each.wrong_share for each in found)
                / len(found),
                f"{key}/revealed": revealed / (revealed + hidden),
                f"{key}/accuracy": sum(each.right for each in found) / max(1, hidden),
                f"{key}/oracle_bleu": bleu,
            }
        module.log_scores(metrics)
        for run, measure in product(wandb_runs(module), ("revealed", "accuracy", "oracle_bleu")):
            lines = {
                f"glance from layer {layer}": [
                    metrics[f"glance/layer_{layer}/lambda1_{ratio:g}/{measure}"]
                    for ratio in self._ratios
                ]
                for layer in layers
            }
            run.log_lines(
                f"glance/{measure}_by_lambda1", "λ1", self._ratios, lines, module.global_step
            )

    def _probe(
        self, engine: Engine[Model], examples: Sequence[EncodedPair]
    ) -> list[dict[tuple[int, float], _Outcome]]:
        network, decoding = cast(MaskFillingNetwork, engine.model.network), Decoding()
        outcomes: list[dict[tuple[int, float], _Outcome]] = [{} for _ in examples]
        for group in batches_by_length(
            [len(each.target) for each in examples], engine.token_budget
        ):
            members = [examples[index] for index in group]
            batch = Batch.of([m.source for m in members], [m.target for m in members]).to(
                engine.model.device
            )
            with torch.inference_mode(), autocast(engine.model.device, engine.model.precision):
                memory = network.encode(batch.source)
                masks, glances = network.glance_alignments(memory, batch)
                # A sentence keeps its draws, so curves move with the model and not with chance.
                draws = torch.stack([_draws(m.index, masks.size(1)) for m in members]).to(
                    masks.device
                )
                unaided, _ = network.read_layer(
                    network.decode(memory, masks), masks, memory, decoding
                )
                for (layer, glance), ratio in product(enumerate(glances, 1), self._ratios):
                    given, filled = glance.reveal(masks, ratio, draws), unaided
                    if ratio:
                        states = network.decode(memory, given)
                        filled, _ = network.read_layer(states, given, memory, decoding)
                    hidden = given == MASK
                    counts = is_content(given), hidden, hidden & (filled == glance.aligned)
                    columns = glance.wrong_share[:, 0], *(each.sum(1) for each in counts)
                    for index, row, *figures in zip(
                        group,
                        network.written(filled, decoding).tolist(),
                        *(c.tolist() for c in columns),
                        strict=True,
                    ):
                        outcomes[index][layer, ratio] = _Outcome(engine.text_of(row), *figures)
        return outcomes


def _draws(seed: int, length: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng(seed).random(length))


class Samples(Diagnostic):
    """Logs `val/samples` to W&B: the first `sentences`, traced through `iterations` passes."""

    def __init__(self, sentences: int, iterations: int) -> None:
        self._sentences = checked_argument("callbacks.samples.sentences", sentences, int, ge=1)
        self._iterations = checked_argument("callbacks.samples.iterations", iterations, int, ge=1)

    def diagnose(self, module: TranslationModule) -> None:
        validation = module.held_out_pass
        engine, held_out = validation.engine, validation.scorer.held_out
        indices = sample_indices(engine, held_out, self._sentences)
        traces = validation.map_across_ranks(
            partial(trace, engine, iterations=self._iterations),
            [held_out.sources[i] for i in indices],
        )
        rows = [
            [row[name] for name in COLUMNS]
            for row in sample_rows(engine, held_out, indices, traces)
        ]
        for run in wandb_runs(module):
            run.log_table("val/samples", list(COLUMNS), rows, module.global_step)
