"""A table of a few validation sentences, as each layer and pass translates them."""

from functools import partial

from nat_lightning.base.settings import checked_argument
from nat_lightning.evaluation.samples import COLUMNS, sample_indices, sample_rows
from nat_lightning.inference.tracing import trace
from nat_lightning.training.callbacks.diagnostic import Diagnostic, wandb_runs
from nat_lightning.training.module import TranslationModule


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
