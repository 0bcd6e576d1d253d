"""fp16 training with Lightning's loss scaler, which also works on the CPU."""

from dataclasses import replace

import pytest
import pytorch_lightning as pl
import torch
from helpers import ROOT, config
from pytorch_lightning.plugins import MixedPrecision

from nat_lightning import TranslationDataModule, TranslationModule, UserError
from nat_lightning.training.resuming import forbidden_changes

pytestmark = pytest.mark.filterwarnings("ignore:::pytorch_lightning")


def fit(steps, overflowing, scale=256.0, resumed=None):
    """Train a small model whose loss is NaN at the `overflowing` steps, which count from 0."""
    corpus = {"dir": ROOT / "tests/released/0.1.0/corpus", "src": "de", "tgt": "en"}
    data = TranslationDataModule(**corpus, vocab_size=200, tokens_per_update=60)
    shape = {"width": 16, "ffn_width": 16, "heads": 2, "encoder_layers": 1, "decoder_layers": 1}
    module = TranslationModule.for_data(data, **shape)
    usual = module.objective

    def objective(network, batch, step):
        factor = torch.nan if module.global_step in overflowing else 1
        losses = usual(network, batch, step)
        return {name: replace(term, total=term.total * factor) for name, term in losses.items()}

    module.objective = objective
    trainer = pl.Trainer(
        accelerator="cpu",
        plugins=MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=scale)),
        **{"max_steps": steps, "limit_val_batches": 0, "log_every_n_steps": 2, "logger": False},
        **{"enable_progress_bar": False, "enable_model_summary": False},
    )
    trainer.fit(module, data, ckpt_path=resumed)
    return trainer


def test_skipped_updates_are_survived_and_counted_over_resumes():
    trainer = fit(4, overflowing={0, 2})
    logged = trainer.callback_metrics
    assert (logged["train/skipped_updates"], logged["train/loss_scale"]) == (2, 64)
    assert logged["train/loss"].isfinite()
    assert trainer.optimizers[0].state[trainer.model.network.embedding.weight]["step"] == 2
    trainer.save_checkpoint("four.ckpt")
    assert fit(6, {5}, resumed="four.ckpt").callback_metrics["train/skipped_updates"] == 3


def test_a_run_that_always_overflows_stops_and_may_go_on_in_another_precision():
    with pytest.raises(UserError, match=r"4 of 4 updates.*trainer.precision=bf16"):
        fit(9, overflowing=range(9), scale=0.001)
    assert not forbidden_changes(config("trainer.precision=fp16"), config("trainer.precision=bf16"))
