"""Validation BLEU from every exit layer."""

from collections.abc import Sequence
from functools import partial

from nat_lightning.base.settings import checked_argument
from nat_lightning.inference.inspection import first_pass_by_layer
from nat_lightning.training.callbacks.diagnostic import Diagnostic, wandb_runs
from nat_lightning.training.module import TranslationModule


class LayerBleu(Diagnostic):
    """Logs `val/bleu_layer_K`, the one-pass BLEU when the decoder exits at layer K.

    One forward pass gives every layer. Each number of passes T in `iterations` adds
    `val/bleu_T{T}_layer_K`, and costs a decoding for each layer.
    """

    def __init__(self, iterations: Sequence[int] = ()) -> None:
        key = "callbacks.layer_bleu.iterations"
        counts = [checked_argument(key, count, int, ge=1) for count in iterations]
        self._iterations = [count for count in counts if count > 1]

    def diagnose(self, module: TranslationModule) -> None:
        depth, card = module.network.depth, module.engine.model.card
        if not module.network.is_parallel:
            return
        validation = module.held_out_pass
        outputs = validation.map_across_ranks(
            partial(first_pass_by_layer, validation.engine), validation.scorer.held_out.sources
        )
        layers = range(1, depth + 1)
        scores = {1: [validation.bleu(layer) for layer in zip(*outputs, strict=True)]}
        metrics = {f"val/bleu_layer_{k}": bleu for k, bleu in zip(layers, scores[1], strict=True)}
        for count in self._iterations if card.iterative else []:
            exits = layers if card.early_exit else [depth]
            found = {
                k: validation.bleu_with(module.validation_decoding(iterations=count, layers=k))
                for k in exits
            }
            metrics |= {f"val/bleu_T{count}_layer_{k}": bleu for k, bleu in found.items()}
            if card.early_exit:
                scores[count] = list(found.values())
        module.log_scores(metrics)
        for run in wandb_runs(module):
            lines = {f"T={count}": row for count, row in scores.items()}
            run.log_lines(
                "val/layers_by_pass", "exit layer", list(layers), lines, module.global_step
            )
